use std::cell::Cell;
use std::fs;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use memtrace_tests::browser::Browser;
use memtrace_tests::{Capture, binary, debian, finish, workload};

use super::Scenario;
use crate::bench::Bench;
use crate::bench::table::Contender;
use crate::bench::table::Limit::AtMost;

pub const SCENARIO: Scenario =
    Scenario { name: "reports", about: "rendering and opening a capture of many stacks", run };

fn run(bench: &mut Bench) -> Result<()> {
    debian(&["time"]);
    // Powers of ten.
    let powers = if bench.quick { [4, 5] } else { [5, 6] };
    let [small, large] = powers.map(trace);
    let (small, large) = (small?, large?);
    let usual = if bench.quick { &large } else { &small };

    let formats = ["text", "json", "folded", "svg", "html", "pprof"]
        .map(|format| Contender::new(format, move || Ok(render(usual, format)?.0)));
    let formats = bench.measure("Rendering 100,000 stacks", "s", formats)?;
    let slowest = formats.iter().map(|row| row.median()).fold(0.0, f64::max);
    bench.target("100,000 stacks, slowest format, s", slowest, AtMost(2.0));

    let kilobytes = [Cell::new(0.0), Cell::new(0.0)];
    let sides = [(0, &small), (1, &large)].map(|(side, capture)| {
        let kilobytes = &kilobytes[side];
        Contender::new(&format!("{} stacks", 10_u32.pow(powers[side])), move || {
            let (seconds, peak) = render(capture, "html")?;
            kilobytes.set(peak);
            Ok(seconds)
        })
    });
    let [few, many] = bench.measure("Rendering the page", "s", sides)?;
    bench.target("Ten times the stacks, time ratio", many.over(&few), AtMost(12.0));
    bench.target(
        "Ten times the stacks, memory ratio",
        kilobytes[1].get() / kilobytes[0].get(),
        AtMost(12.0),
    );

    let browser = Browser::start();
    let open = Contender::new("load, draw and zoom once", || {
        browser.open(&usual.folder().join("report.html"), "");
        browser.click(".box", "branch_");
        let painted = "new Promise(done => requestAnimationFrame(() => done(performance.now())))";
        Ok(browser.evaluate(painted).as_f64().unwrap_or(f64::NAN) / 1000.0)
    });
    let [open] = bench.measure("The page of 100,000 stacks in Chromium", "s", [open])?;
    bench.target("100,000 stacks, page usable, s", open.median(), AtMost(2.0));
    Ok(())
}

fn trace(power: u32) -> Result<Capture> {
    let mut program = Command::new(workload("reports/many_stacks.c", &[]));
    let options = ["--exact", "--max-stacks", "2000000", "--ring-size", "256MiB"];
    let capture = memtrace_tests::run(&options, program.arg(power.to_string()));
    let stacks = capture.report(&["--format", "folded"]).lines().count();
    ensure!(stacks >= 10_usize.pow(power), "only {stacks} stacks were captured");
    Ok(capture)
}

/// The seconds that it took, and its peak resident memory in kilobytes.
fn render(capture: &Capture, format: &str) -> Result<(f64, f64)> {
    let (output, usage) = (capture.folder().join("output"), capture.folder().join("usage"));
    let mut report = Command::new("/usr/bin/time");
    report.args(["-f", "%M", "-o"]).args([&usage, &binary()]);
    report.args(["report", "--format", format, "-o"]).args([output, capture.folder()]);
    let start = Instant::now();
    finish(&mut report).success();
    Ok((start.elapsed().as_secs_f64(), fs::read_to_string(usage)?.trim().parse()?))
}
