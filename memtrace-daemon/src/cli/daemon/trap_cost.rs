//! Measures what one trap costs on this machine, by probing a child that times itself.

use std::{
    hint::black_box,
    io::{self, BufRead, BufReader, Write},
    process::{Child, Command, ExitCode, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nix::time::ClockId;

use crate::{
    collect::{Adoption, Control},
    model::HeapMode,
};

/// The hidden command that runs [`time_calls`].
pub const COMMAND: &str = "time-calls";
const ROUND: Duration = Duration::from_millis(4);
const ROUNDS: usize = 5;
/// Dearer than on the machines measured so far, so that the budget errs on the safe side.
pub const FALLBACK: Duration = Duration::from_micros(2);

/// Without `mode`, the child keeps the probes that every process gets.
pub fn measure(control: &Control, mode: Option<HeapMode>) -> Duration {
    let mut command = Command::new("/proc/self/exe");
    let spawned = command.arg(COMMAND).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let measured = spawned.map_err(Into::into).and_then(|mut child| {
        let cost = probe(&mut child, control, mode);
        // Closing its input ends it.
        drop(child.stdin.take());
        child.wait()?;
        cost
    });
    measured.unwrap_or_else(|error| {
        log::warn!("cannot measure the cost of a trap, so taking it as {FALLBACK:?}: {error:#}");
        FALLBACK
    })
}

fn probe(child: &mut Child, control: &Control, mode: Option<HeapMode>) -> Result<Duration> {
    let pid = child.id();
    let (Some(input), Some(output)) = (&mut child.stdin, &mut child.stdout) else {
        unreachable!("both are piped")
    };
    let mut answers = BufReader::new(output).lines();
    let mut round = || -> Result<Duration> {
        input.write_all(b"\n")?;
        Ok(Duration::from_nanos(answers.next().context("the child has died")??.parse()?))
    };
    round()?;
    let id = control.adopt(pid, Adoption::Running)?;
    mode.into_iter().for_each(|mode| control.set_heap(id, mode));
    // The first walk of a stack is left to user space, and costs far more than later ones.
    round()?;
    control.sync();
    let hits = || control.probe_hits(&[id]).first().map_or(0, |&(_, hits)| hits);
    let mut costs = Vec::new();
    for _ in 0..ROUNDS {
        let before = hits();
        // The calls themselves take about a hundredth of this.
        let spent = round()?;
        let traps = u32::try_from(hits().saturating_sub(before))?;
        ensure!(traps > 0, "its allocator took no probes");
        costs.push(spent / traps);
    }
    costs.sort();
    Ok(costs[ROUNDS / 2])
}

/// For each line of input, allocates and frees for a while, and prints the CPU nanoseconds taken.
pub fn time_calls() -> Result<ExitCode> {
    let cpu = || ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from);
    for _ in io::stdin().lines().map_while(Result::ok) {
        let start = cpu()?;
        while cpu()? - start < ROUND {
            (0..64).for_each(|_| drop(black_box(Box::new([0u8; 64]))));
        }
        writeln!(io::stdout(), "{}", (cpu()? - start).as_nanos())?;
    }
    Ok(ExitCode::SUCCESS)
}
