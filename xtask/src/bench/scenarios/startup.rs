use std::process::Command;
use std::time::Instant;

use anyhow::Result;
use memtrace_tests::{Child, attach, workload};

use super::Scenario;
use crate::bench::Bench;
use crate::bench::table::Contender;
use crate::bench::table::Limit::AtMost;

pub const SCENARIO: Scenario = Scenario { name: "startup", about: "starting and stopping", run };

fn run(bench: &mut Bench) -> Result<()> {
    let target = Child::spawn_ready(&mut Command::new(workload("stepped_leak.c", &[])));
    let run_true = Contender::new("`run -- true`", || {
        let start = Instant::now();
        memtrace_tests::run(&[], &Command::new("true"));
        Ok(start.elapsed().as_secs_f64())
    });
    let attach = Contender::new("`attach`, until probes are live", || {
        let start = Instant::now();
        let tracing = attach(target.pid(), &[]);
        let seconds = start.elapsed().as_secs_f64();
        tracing.stop();
        Ok(seconds)
    });
    let [run_true, attach] =
        bench.with_more_rounds(2).measure("Start-up", "s", [run_true, attach])?;
    bench.target("`run -- true`, s", run_true.median(), AtMost(0.5));
    bench.target("`attach` until probes are live, s", attach.median(), AtMost(0.3));
    Ok(())
}
