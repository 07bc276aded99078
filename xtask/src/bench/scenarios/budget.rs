//! What the daemon, with default settings, takes from busy programs over a minute.

use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use memtrace_tests::setup::{output_of, say};
use memtrace_tests::{Cgroup, Child, Tracing, daemon, eventually, workload};
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

use super::Scenario;
use crate::bench::Bench;
use crate::bench::table::Limit::AtMost;
use crate::bench::workload::Workload;

pub const SCENARIO: Scenario =
    Scenario { name: "budget", about: "what busy programs lose under the daemon", run };

fn run(bench: &mut Bench) -> Result<()> {
    let length = Duration::from_secs(if bench.quick { 1 } else { 60 });
    println!("### Busy programs under the daemon\n");
    tight_loop(bench, length)?;
    redis(bench, length)
}

/// The loop sees the breakpoints in its own code, so it can say just what they cost it.
fn tight_loop(bench: &mut Bench, length: Duration) -> Result<()> {
    say("measuring: a tight loop under the daemon");
    let cgroup = Cgroup::create();
    let mut command = Command::new(workload("hot_loop.c", &[]));
    let mut hot = Child::spawn_ready(cgroup.enter(command.arg(length.as_secs().to_string())));
    let tracing = daemon(&cgroup, &[]);
    hot.expect("probed");
    sleep(Duration::from_millis(500));
    hot.send("");
    let unprobed_ms: f64 = hot.expect("unprobed").parse()?;
    let result = hot.expect("result");
    let figures: Vec<f64> = result.split(' ').map(str::parse).collect::<Result<_, _>>()?;
    let [lost_percent, _, lost_ns] = figures[..].try_into()?;
    println!(
        "The tight loop lost {:.0} ms; the daemon's estimate was {:.0} ms.\n",
        lost_ns / 1e6,
        estimated_cost(&tracing)? * 1e3,
    );
    bench.target("daemon: a tight malloc loop's loss, %", lost_percent, AtMost(2.0));
    bench.target("daemon: until probes come off a hot process, ms", unprobed_ms, AtMost(250.0));
    Ok(())
}

/// Two servers and their clients share one core, so that the machine's noise falls on both alike.
/// Each pair gets half of it, which makes the daemon's budget weigh double.
fn redis(bench: &mut Bench, length: Duration) -> Result<()> {
    say("measuring: Redis under the daemon");
    let allowed = sched_getaffinity(Pid::this())?;
    let core = (0..CpuSet::count()).rfind(|&core| allowed.is_set(core) == Ok(true));
    let core = core.context("no core is allowed")?.to_string();
    let pinned = |command: &Command| {
        let mut pinned = Command::new("taskset");
        pinned.args(["-c", &core]).arg(command.get_program()).args(command.get_args());
        pinned
    };
    let cgroup = Cgroup::create();
    let servers = [Workload::redis()?, Workload::redis()?];
    let mut running = [
        Child::spawn(&mut pinned(&servers[0].command())),
        Child::spawn(cgroup.enter(&mut pinned(&servers[1].command()))),
    ];
    running.iter_mut().for_each(|server| drop(server.expect("ready to accept connections")));
    let tracing = daemon(&cgroup, &[]);
    let client = |server: &Workload, program| server.redis_client(program).context("not Redis");
    let mut clients = Vec::new();
    for server in &servers {
        let mut load = client(server, "redis-benchmark")?;
        load.args(["--csv", "-l", "-t", "set,get", "-r", "1000000", "-d", "1000"]);
        clients.push(Child::spawn(&mut pinned(&load)));
    }
    sleep(length);
    drop(clients);

    let mut rates = Vec::new();
    for server in &servers {
        let stats = output_of(client(server, "redis-cli")?.args(["info", "stats"]))?;
        let commands =
            stats.lines().find_map(|line| line.strip_prefix("total_commands_processed:"));
        rates.push(commands.context("no count")?.trim().parse::<f64>()? / length.as_secs_f64());
    }
    println!(
        "Redis served {:.0} commands a second, and its untraced twin on the same core {:.0}; \
         the daemon's estimate of its cost was {:.0} ms.\n",
        rates[1],
        rates[0],
        estimated_cost(&tracing)? * 1e3,
    );
    let lost_percent = (1.0 - rates[1] / rates[0]) * 100.0;
    bench.target("daemon: redis-benchmark's loss, %", lost_percent, AtMost(2.0));
    Ok(())
}

/// In seconds, from the next snapshot.
fn estimated_cost(tracing: &Tracing) -> Result<f64> {
    let figure = |name| tracing.metrics().sum(name, &[]);
    let last = figure("memtrace_snapshot_timestamp_seconds");
    eventually("a snapshot", || {
        figure("memtrace_snapshot_timestamp_seconds").filter(|&now| Some(now) != last)
    });
    figure("memtrace_self_probe_cost_seconds_total").context("the daemon gives no estimate")
}
