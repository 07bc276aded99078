//! What the daemon itself costs, with default settings, among many mostly idle processes.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use memtrace_tests::setup::say;
use memtrace_tests::{Cgroup, Child, Tracing, daemon, eventually, http, workload};

use super::Scenario;
use crate::bench::Bench;
use crate::bench::table::Limit::AtMost;
use crate::footprint::{Footprint, cpu_seconds};

pub const SCENARIO: Scenario =
    Scenario { name: "daemon", about: "the daemon's own cost among 100 and 1,000 processes", run };

/// 1,000 of them hold 8 GiB.
const KIB_EACH: u32 = 8389;
const SNAPSHOT_INTERVAL: Duration = Duration::from_secs(10);

struct Costs {
    core_percent: f64,
    footprint: Footprint,
    scrape_ms: f64,
    series: usize,
    scrape_bytes: usize,
    stop_seconds: f64,
    seconds_to_accuse: f64,
}

fn run(bench: &mut Bench) -> Result<()> {
    // History is saved once a minute, so a whole minute has each kind of work in it.
    let (counts, snapshots) = if bench.quick { ([2, 20], 0) } else { ([100, 1000], 6) };
    let few = measure(counts[0], snapshots, false)?;
    let many = measure(counts[1], snapshots, !bench.quick)?;

    println!("### The daemon's own cost\n");
    println!(
        "| Processes | CPU, % of a core | RAM, MB | Maps, MB | Scrape, ms | Series | Scrape, kB | Stop, s |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    for (count, costs) in counts.iter().zip([&few, &many]) {
        let Costs { core_percent, footprint, scrape_ms, series, stop_seconds, .. } = costs;
        println!(
            "| {count} | {core_percent:.2} | {:.0} | {:.0} | {scrape_ms:.1} | {series} | {} | {stop_seconds:.2} |",
            footprint.peak_ram_mb,
            footprint.maps_mb,
            costs.scrape_bytes / 1000,
        );
    }
    println!();

    let figures = |costs: &Costs| {
        [
            ("CPU, % of a core", costs.core_percent, 1.0),
            ("RAM, MB", costs.footprint.peak_ram_mb, 150.0),
            ("kernel maps, MB", costs.footprint.maps_mb, 100.0),
            ("slowest scrape, ms", costs.scrape_ms, 50.0),
            ("stopping, s", costs.stop_seconds, 3.0),
        ]
    };
    let mut growth: f64 = 0.0;
    for ((name, value, limit), (_, base, _)) in figures(&many).into_iter().zip(figures(&few)) {
        bench.target(&format!("daemon with {} processes: {name}", counts[1]), value, AtMost(limit));
        growth = growth.max(value / base);
    }
    bench.target(
        "daemon: most that a cost grows with ten times the processes",
        growth,
        AtMost(10.0),
    );
    let accusing = "daemon: until a 1 MB/s leak heads the suspects with heap stacks, s";
    bench.target(accusing, many.seconds_to_accuse, AtMost(60.0));
    Ok(())
}

fn measure(count: u32, snapshots: u32, with_leak: bool) -> Result<Costs> {
    say(format_args!("measuring: the daemon among {count} processes"));
    let cgroup = Cgroup::create();
    let service = |arguments: &[&str]| {
        Child::spawn_ready(cgroup.enter(Command::new(workload("service.c", &[])).args(arguments)))
    };
    // Started first, so that it has a stack for every page.
    let tracing = daemon(&cgroup, &[]);
    let mut crowd = service(&["crowd", &count.to_string(), &KIB_EACH.to_string()]);
    crowd.expect("gathered");
    eventually("a snapshot of them all", || {
        tracing.metrics().sum("memtrace_processes", &[]).filter(|&seen| seen > count.into())
    });
    sleep(Duration::from_secs(2));

    let (start, cpu_before) = (Instant::now(), cpu_seconds(tracing.pid())?);
    let leaker = with_leak.then(|| service(&["leak", "1000000"]));
    let (mut scrape_ms, mut seconds_to_accuse) = (0.0, f64::NAN);
    for snapshot in 0..=snapshots {
        sleep((SNAPSHOT_INTERVAL * snapshot).saturating_sub(start.elapsed()));
        // The first scrape of each snapshot is the one that renders it.
        let asked = Instant::now();
        http::get(tracing.address(), "/metrics").success();
        scrape_ms = f64::max(scrape_ms, asked.elapsed().as_secs_f64() * 1e3);
        if leaker.is_some() && !seconds_to_accuse.is_finite() {
            let is_first = first_suspect(&tracing).as_deref() == Some("heap open_session");
            seconds_to_accuse =
                if is_first { start.elapsed().as_secs_f64() } else { f64::INFINITY };
        }
    }
    let cpu = cpu_seconds(tracing.pid())? - cpu_before;
    let core_percent = cpu / start.elapsed().as_secs_f64() * 100.0;
    let (metrics, footprint) = (tracing.metrics(), Footprint::of(tracing.pid())?);

    let stopping = Instant::now();
    let _state = tracing.stop();
    Ok(Costs {
        core_percent,
        footprint,
        scrape_ms,
        series: metrics.series.len(),
        scrape_bytes: metrics.text.len(),
        stop_seconds: stopping.elapsed().as_secs_f64(),
        seconds_to_accuse,
    })
}

/// Its evidence and its site.
fn first_suspect(tracing: &Tracing) -> Option<String> {
    let metrics = tracing.metrics();
    let suspects = metrics.select("memtrace_suspect_growth_bytes_per_second", &[]);
    let first = suspects.into_iter().max_by(|a, b| a.value.total_cmp(&b.value))?;
    Some(format!("{} {}", first.label("evidence"), first.label("site")))
}
