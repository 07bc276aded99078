//! Reading captures: every format, windows, comparisons, the page and `top`.

mod captures;
mod exports;
mod page;
mod top;
mod windows;

use std::process::Command;

use memtrace_tests::*;
use serde_json::Value;

/// phases.py, traced with a snapshot in each phase.
struct Phases {
    capture: Capture,
    /// For each phase, a time at which it was over and in a snapshot, and the next had not begun.
    times: [String; 3],
}

fn phases(leaked_mib: u64) -> Phases {
    let mut script = CPython::debian().script("../reports/phases.py");
    let mut tracing = start_run(&["--interval", "50ms"], script.arg(leaked_mib.to_string()));
    let times = ["load", "join", "leak"].map(|function| {
        tracing.expect("done");
        // The first snapshot to show the phase may have begun before it was over.
        let mut first = None;
        let time = eventually("a second snapshot of the phase", || {
            let live = ["--format", "json", "--view", "live"];
            let report = finish(memtrace(&["report"]).arg(tracing.folder()).args(live));
            let json: Value = serde_json::from_str(&report.stdout).ok()?;
            let is_there = bytes_of(&json["sites"], function, "bytes") >= 1 << 20;
            let time = is_there.then(|| json["end_time"].as_str().unwrap().to_owned())?;
            (*first.get_or_insert_with(|| time.clone()) != time).then_some(time)
        });
        tracing.send("");
        time
    });
    Phases { capture: tracing.wait().success(), times }
}

/// The sum of one figure over a function's entries in a list of sites.
fn bytes_of(sites: &Value, function: &str, figure: &str) -> i64 {
    let is_its =
        |site: &&Value| site["site"].as_str().unwrap().starts_with(&format!("{function} ("));
    sites.as_array().unwrap().iter().filter(is_its).map(|site| site[figure].as_i64().unwrap()).sum()
}

/// The same, rounded: each block has a header, and the interpreter adds a sample or two.
fn mib_of(sites: &Value, function: &str, figure: &str) -> i64 {
    (bytes_of(sites, function, figure) as f64 / MIB as f64).round() as i64
}

fn json_of(command: &mut Command) -> Value {
    serde_json::from_str(&finish(command.args(["--format", "json"])).success().stdout).unwrap()
}

fn odd_names() -> Capture {
    run(&[], &CPython::debian().script("../reports/odd_names.py"))
}
