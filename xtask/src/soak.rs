//! Runs the daemon through constant process churn, and checks that it stays the same size.

use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use memtrace_tests::{Cgroup, Child, daemon, http, workload};

use crate::cases::rerun_with_memtrace;
use crate::footprint::{Footprint, cpu_seconds};

const SAMPLE_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Options {
    /// How long to run
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..))]
    minutes: u64,
    /// The pause between forks. Every other child starts two more processes
    #[arg(long, default_value_t = 100)]
    churn_ms: u32,
}

pub fn main(Options { minutes, churn_ms }: Options) -> Result<()> {
    if let Some(outcome) = rerun_with_memtrace() {
        return outcome;
    }
    let cgroup = Cgroup::create();
    let tracing = daemon(&cgroup, &[]);
    let mut churn = Command::new(workload("service.c", &[]));
    let _churn = Child::spawn_ready(cgroup.enter(churn.args(["churn", &churn_ms.to_string()])));

    println!("| Minute | RAM, MB | Maps, MB | Open files | CPU, s |\n|---|---|---|---|---|");
    let mut samples = Vec::new();
    for minute in 1..=minutes {
        for _ in 0..60 / SAMPLE_INTERVAL.as_secs() {
            sleep(SAMPLE_INTERVAL);
            for path in ["/metrics", "/debug/pprof/allocs"] {
                http::get(tracing.address(), path).success();
            }
            samples.push(Footprint::of(tracing.pid())?);
        }
        let Footprint { ram_mb, maps_mb, open_files, .. } = samples[samples.len() - 1];
        let cpu = cpu_seconds(tracing.pid())?;
        println!("| {minute} | {ram_mb:.1} | {maps_mb:.1} | {open_files} | {cpu:.1} |");
    }
    tracing.stop();

    // The first third is for caches to fill.
    let third = samples.len() / 3;
    let (middle, last) = (&samples[third..2 * third], &samples[2 * third..]);
    let mut grown = Vec::new();
    for (name, figure, slack) in [
        ("RAM, MB", (|sample| sample.ram_mb) as fn(&Footprint) -> f64, 1.0),
        ("maps, MB", |sample| sample.maps_mb, 1.0),
        ("open files", |sample| sample.open_files, 5.0),
    ] {
        let mean = |part: &[Footprint]| part.iter().map(figure).sum::<f64>() / part.len() as f64;
        println!(
            "\n{name}: {:.1} in the middle third, {:.1} in the last",
            mean(middle),
            mean(last)
        );
        if mean(last) > mean(middle) + slack {
            grown.push(name);
        }
    }
    ensure!(grown.is_empty(), "these grew: {}", grown.join("; "));
    Ok(())
}
