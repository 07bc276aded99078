//! Python lines over the data libraries, whose memory is native and taken on pools of threads.

use std::fs;
use std::process::Command;

use memtrace_tests::*;
use serde_json::Value;

use crate::python::{at, line_of};

const CURRENT: [&str; 5] =
    ["polars==2.2.0", "pandas==3.1.2", "numpy==2.4.6", "pyarrow==27.0.0", "duckdb==2.0.1"];
/// Ten million 64-bit numbers.
const COLUMN: u64 = 80_000_000;

/// Each building line holds two columns, and a join adds at least one.
#[track_caller]
fn assert_lines_show_their_memory(capture: &Capture, memory: &str, libraries: &[&str]) {
    let report = capture.report(&["--by", "line", "--format", "json"]);
    let report: Value = serde_json::from_str(&report).unwrap();
    let lines = report["lines"].as_array().unwrap();
    let peak = capture.folded(memory, "peak");
    for library in libraries {
        for (step, columns) in [("left", 2), ("right", 2), ("join", 1)] {
            let tag = format!("{library} {step}");
            let is_tagged = |line: &&Value| line["line"] == line_of("joins.py", &tag);
            let line = lines.iter().find(is_tagged).unwrap_or_else(|| panic!("no {tag}:\n{peak}"));
            assert!(line["text"].as_str().unwrap().ends_with(&tag));
            let bytes = line[memory]["peak_bytes"].as_u64().unwrap();
            assert!(bytes >= columns * COLUMN * 9 / 10, "{tag} has {bytes} in\n{peak}");
        }
    }
    let on_lines = peak.under(&["*/joins.py:*"]);
    assert!(on_lines >= peak.total() * 95 / 100, "{on_lines} of {} in\n{peak}", peak.total());
}

#[test]
fn polars_and_pandas_joins_land_on_the_scripts_lines() {
    let python = CPython::at(python(&CURRENT));
    let capture = run(&["--large-only"], python.script("joins.py").arg("pandas"));
    assert_lines_show_their_memory(&capture, "heap", &["polars", "pandas"]);
    let join = at("joins.py", "polars join");
    assert!(capture.folded("heap", "allocated").under(&[&join, "[worker thread]"]) > COLUMN / 2);
    let top_line = format!("joins.py:{}", line_of("joins.py", "polars left"));
    assert!(capture.output.stderr.contains(&top_line), "{}", capture.output.stderr);
}

#[test]
fn a_stripped_polars_lands_on_them_in_the_resident_view() {
    let python = CPython::at(python(&["polars==0.16.16"]));
    let capture = run(&["--no-heap"], &python.script("joins.py"));
    assert_lines_show_their_memory(&capture, "resident", &["polars"]);
}

#[test]
fn arrow_and_duckdb_pools_work_for_the_calling_line() {
    let folder = tempfile::tempdir().unwrap();
    let mut script = CPython::at(python(&CURRENT)).script("engines.py");
    let capture = run(&["--no-heap"], script.arg(folder.path().join("numbers.parquet")));
    let touched = capture.folded("resident", "allocated");
    for tag in ["arrow", "duckdb"] {
        let bytes = touched.under(&[&at("engines.py", tag)]);
        assert!(bytes > COLUMN / 2, "{tag} has {bytes} in\n{touched}");
    }
    assert!(touched.under(&[&at("engines.py", "arrow"), "[worker thread]"]) > COLUMN / 2);
}

/// Saves the page's Python blocks under the names in their first lines, and runs its commands.
#[test]
fn the_manuals_commands_work() {
    let page = fs::read_to_string(setup::workspace().join("docs/python.md")).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let bins =
        [binary(), python(&CURRENT)].map(|file| file.parent().unwrap().display().to_string());
    let path = format!("{}:/usr/bin:/bin", bins.join(":"));
    let mut printed = String::new();
    for block in page.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("python", code) => {
                let name = code.lines().next().unwrap().strip_prefix("# ").unwrap();
                fs::write(folder.path().join(name), code).unwrap();
            }
            ("sh", commands) => {
                let mut shell = Command::new("sh");
                shell.args(["-ec", &commands.replace("sudo ", "")]).current_dir(&folder);
                printed += &finish(shell.env_clear().env("PATH", &path)).success().stdout;
            }
            _ => {}
        }
    }
    for expected in ["left.join(right", "job.py", "block = bytearray", "over the limit"] {
        assert!(printed.contains(expected), "no {expected} in\n{printed}");
    }
}
