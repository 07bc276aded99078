//! Moments, windows and comparisons.

use std::fs;

use memtrace_tests::*;

use super::{Phases, json_of, mib_of, phases};

#[test]
fn a_window_or_a_moment_shows_that_part_of_the_program() {
    let Phases { capture, times: [loaded, joined, leaked] } = phases(8);
    let report =
        |options: &[&str]| json_of(memtrace(&["report"]).arg(capture.folder()).args(options));
    let sizes = |options: &[&str]| {
        let sites = &report(options)["sites"];
        ["load", "join", "leak"].map(|function| mib_of(sites, function, "bytes"))
    };
    assert_eq!(sizes(&[]), [24, 48, 0]);
    assert_eq!(sizes(&["--to", &loaded]), [24, 0, 0]);
    assert_eq!(sizes(&["--at", &joined]), [24, 48, 0]);
    assert_eq!(sizes(&["--from", &leaked]), [24, 0, 8]);
    assert_eq!(sizes(&["--from", &loaded, "--view", "allocated"]), [0, 48, 8]);
    assert_eq!(sizes(&["--from", "0s", "--to", "-0s"]), [24, 48, 0]);

    let window = ["--from", &joined, "--to", &leaked];
    let growth = |sites| ["load", "join", "leak"].map(|name| mib_of(sites, name, "change_bytes"));
    let in_window = report(&window);
    assert_eq!(growth(&in_window["growth"]), [0, -48, 8]);
    assert!(capture.report(&window).contains("what grew in this window"));
    let two_moments = json_of(memtrace(&["diff"]).arg(capture.folder()).args(window));
    assert_eq!(growth(&two_moments["sites"]), [0, -48, 8]);
    let sides = [&loaded, &leaked].map(|time| format!("{}@{time}", capture.folder().display()));
    let two_moments = json_of(memtrace(&["diff"]).args(sides));
    assert_eq!(growth(&two_moments["sites"]), [0, 0, 8]);

    let too_late = finish(memtrace(&["report", "--at", "3d"]).arg(capture.folder()));
    assert_one_line(&too_late, &["nothing at that time", "it covers"]);
}

#[test]
fn diff_matches_two_builds_by_name() {
    let leak = |flags: &[&str], steps| {
        let mut tracing =
            start_run(&["--exact"], &std::process::Command::new(workload("stepped_leak.c", flags)));
        (0..steps).for_each(|_| tracing.send(""));
        tracing.close_stdin();
        tracing.wait().success()
    };
    let (old, new) = (leak(&[], 1), leak(&["-O0", "-no-pie"], 3));
    let diff = |options: &[&str]| {
        finish(memtrace(&["diff"]).args([old.folder(), new.folder()]).args(options))
            .success()
            .stdout
    };
    let text = diff(&[]);
    assert!(
        text.starts_with("Heap at its peak went from 16.0 MiB to 48.0 MiB (+32.0 MiB)."),
        "{text}"
    );
    assert!(text.contains("+32.0 MiB  16.0 MiB  48.0 MiB  leak_block"), "{text}");
    let folded = diff(&["--format", "folded"]);
    let [line] = folded.lines().collect::<Vec<_>>()[..] else { panic!("{folded}") };
    assert!(
        line.contains("main;leak_block") && line.ends_with(&format!(" {} {}", 16 * MIB, 48 * MIB))
    );

    let picture = old.folder().join("diff.svg");
    diff(&["-o", picture.to_str().unwrap()]);
    assert!(fs::read_to_string(picture).unwrap().contains("leak_block (50,331,648 bytes"));
}
