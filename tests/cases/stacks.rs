//! Whole stacks, and their names.

use std::{fs, path::Path, process::Command};

use memtrace_tests::*;
use nix::sys::signal::Signal;

fn awkward(flags: &[&str]) -> Folded {
    let program = workload("awkward_stacks.c", &[&["-pthread"], flags].concat());
    run(&["--exact"], &Command::new(program)).folded("heap", "live")
}

fn assert_whole(live: &Folded) {
    let deep = |root| [[root].as_slice(), &["descend"; 300], &["malloc"]].concat();
    live.assert_under(&deep("main"), 2 * 1000);
    live.assert_under(&deep("worker"), 2 * 2000);
    live.assert_under(&["_start", "main", "interrupted", "on_signal"], 2 * 3000);
    live.assert_under(&["_start", "main", "realigned"], 2 * 4000);
    live.assert_under(&["_start", "main", "b"], 2 * 6000);
    live.assert_under(&["[incomplete stack]"], 2 * 7000);
    live.assert_under(&["[incomplete stack]", "from_unwalkable"], 2 * 7000);
    live.assert_under(&["[stack too deep]", "descend"], 2 * 8000);
}

#[test]
fn deep_interrupted_and_realigned_stacks_are_whole_or_labelled() {
    assert_whole(&awkward(&[]));
}

#[test]
fn a_static_program_is_walked_too() {
    assert_whole(&awkward(&["-static"]));
}

#[test]
fn a_separate_debug_file_gives_lines_and_inlined_frames() {
    debian(&["binutils"]);
    let folder = tempfile::tempdir().unwrap();
    let (program, debug) = (folder.path().join("program"), folder.path().join("program.debug"));
    let built = workload("awkward_stacks.c", &["-pthread", "-g"]);
    let objcopy = |option: &str, to: &Path| {
        finish(Command::new("objcopy").args(option.split(' ')).arg(&built).arg(to)).success()
    };
    objcopy("--only-keep-debug", &debug);
    objcopy(&format!("--strip-all --add-gnu-debuglink={}", debug.display()), &program);

    let capture = run(&["--exact"], &Command::new(&program));
    capture
        .folded("heap", "live")
        .assert_under(&["main", "calls_inlined", "inlined_helper", "malloc"], 2 * 5000);
    let text = fs::read_to_string(source("awkward_stacks.c")).unwrap();
    let line = text.lines().position(|line| line.contains("malloc(5000)")).unwrap() + 1;
    let json = capture.json();
    let site = json["sites"]
        .as_array()
        .unwrap()
        .iter()
        .find(|site| site["function"] == "inlined_helper")
        .unwrap();
    assert!(
        site["file"].as_str().unwrap().ends_with("awkward_stacks.c") && site["line"] == line,
        "{site}"
    );
}

#[test]
fn a_process_that_is_gone_before_memtrace_looks_is_named() {
    let program = workload("pages/through_malloc.c", &[]);
    let mut shell = Command::new("sh");
    let mut shell = Child::spawn_ready(
        shell.args(["-c", r#"echo ready; read go; "$0"; echo done; read end"#]).arg(program),
    );
    let tracing = attach(shell.pid(), &[]);
    tracing.signal(Signal::SIGSTOP);
    shell.send("go");
    shell.expect("done");
    tracing.signal(Signal::SIGCONT);
    let named =
        tracing.stop().folded("resident", "live").under(&["_start", "main", "one_filled_block"]);
    assert_near(named, 30 << 20, 0.05);
}

#[test]
fn an_overrun_of_the_ring_loses_names_but_no_bytes() {
    let mut leaker = Child::spawn_ready(Command::new(workload("many_callers.c", &[])).arg("10"));
    let tracing = attach(leaker.pid(), &["--exact", "--ring-size", "64KiB"]);
    tracing.signal(Signal::SIGSTOP);
    leaker.send("go");
    leaker.expect("done");
    tracing.signal(Signal::SIGCONT);
    let capture = tracing.stop();
    let live = capture.folded("heap", "live");
    assert_eq!(live.total(), 1024 * 100, "{live}");
    assert!(live.under(&["[stack lost]"]) > 0, "{live}");
    assert!(capture.report(&[]).contains("--ring-size"));
}

#[test]
fn run_holds_a_thread_rather_than_lose_a_name() {
    let mut leaker = Command::new(workload("many_callers.c", &[]));
    let live = run(&["--exact", "--ring-size", "128KiB"], leaker.arg("10")).folded("heap", "live");
    let paths = live
        .stacks
        .iter()
        .filter(|stack| stack.passes_through(&["main", "branch"]) && stack.bytes == 100);
    assert_eq!(paths.count(), 1024, "{live}");
}
