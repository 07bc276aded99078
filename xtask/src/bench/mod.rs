//! Runs memtrace and its peers side by side, in turns, and prints Markdown tables.

mod floor;
mod peers;
mod scenarios;
mod table;
mod tool;
mod workload;

use std::{fs, panic, thread};

use anyhow::{Result, ensure};
use clap::Args;
use clap::builder::{PossibleValue, PossibleValuesParser};
use memtrace_tests::setup::say;

use self::scenarios::SCENARIOS;
use self::table::{Contender, Limit, Row, Target};
use crate::cases::rerun_with_memtrace;

#[derive(Args)]
pub struct Options {
    /// Run only these
    #[arg(value_parser = PossibleValuesParser::new(
        SCENARIOS.iter().map(|scenario| PossibleValue::new(scenario.name).help(scenario.about))
    ))]
    scenarios: Vec<String>,
    /// One short round: shows that everything works, but not how fast
    #[arg(long)]
    quick: bool,
    /// How many turns each tool gets
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Leave out memleak, heaptrack, jemalloc's profiler and memray, and the targets set by them
    #[arg(long)]
    no_peers: bool,
}

/// What a scenario measures with, and reports to.
pub struct Bench {
    /// A scenario should shrink its work to a few seconds.
    pub quick: bool,
    rounds: u16,
    peers: bool,
    targets: Vec<Target>,
}

impl Bench {
    /// Runs the contenders in turns and prints their table, with ratios to the first.
    fn measure<const N: usize>(
        &self,
        title: &str,
        unit: &str,
        mut contenders: [Contender; N],
    ) -> Result<[Row; N]> {
        say(format_args!("measuring: {title}"));
        let mut rows = contenders.each_ref().map(Row::new);
        for _ in 0..if self.quick { 1 } else { self.rounds } {
            for (contender, row) in contenders.iter_mut().zip(&mut rows) {
                if self.peers || !contender.is_peer {
                    row.samples.push((contender.run)()?);
                }
            }
        }
        table::print_rows(title, unit, &rows);
        Ok(rows)
    }

    /// The same benchmark with more turns, for a difference that is small beside the noise.
    fn with_more_rounds(&self, factor: u16) -> Self {
        Self { rounds: self.rounds.saturating_mul(factor), targets: Vec::new(), ..*self }
    }

    /// Adds a line to the closing table. A figure that rests on a skipped peer is not a number.
    fn target(&mut self, measure: &str, value: f64, limit: Limit) {
        if !value.is_nan() {
            self.targets.push(Target { measure: measure.to_owned(), value, limit });
        }
    }
}

pub fn main(options: Options) -> Result<()> {
    if let Some(outcome) = rerun_with_memtrace() {
        return outcome;
    }
    println!("{}\n", describe_machine()?);
    let Options { scenarios, quick, rounds, no_peers } = options;
    let mut bench = Bench { quick, rounds, peers: !no_peers, targets: Vec::new() };
    let mut failed = Vec::new();
    for scenario in SCENARIOS {
        if !scenarios.is_empty() && !scenarios.iter().any(|name| name == scenario.name) {
            continue;
        }
        // The harness fails by panicking, which must not cost the other scenarios their results.
        match panic::catch_unwind(panic::AssertUnwindSafe(|| (scenario.run)(&mut bench))) {
            Ok(Ok(())) => continue,
            Ok(Err(error)) => eprintln!("{}: {error:#}", scenario.name),
            Err(_) => {}
        }
        failed.push(scenario.name);
    }
    table::print_targets(&bench.targets);
    ensure!(failed.is_empty(), "could not measure: {}", failed.join(", "));
    Ok(())
}

fn describe_machine() -> Result<String> {
    let cpus = fs::read_to_string("/proc/cpuinfo")?;
    let model = cpus.lines().find_map(|line| line.strip_prefix("model name")).unwrap_or_default();
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let cores = thread::available_parallelism()?;
    Ok(format!(
        "{}, {cores} cores, Linux {}",
        model.trim_start_matches(['\t', ':', ' ']),
        kernel.trim()
    ))
}
