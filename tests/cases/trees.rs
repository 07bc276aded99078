//! Following fork, clone and exec, and the figures of a whole tree.

use std::process::Command;

use memtrace_tests::*;
use serde_json::Value;

const MB: u64 = 1_000_000;

fn family(way: &str) -> Command {
    let mut command = Command::new(workload("family.c", &[]));
    command.arg(way);
    command
}

/// The pids that were printed after `role`.
fn pids_of(capture: &Capture, role: &str) -> Vec<u32> {
    let lines = capture.output.stdout.lines();
    lines.filter_map(|line| line.strip_prefix(role)?.trim().parse().ok()).collect()
}

/// The JSON entries of the process that played `role`, oldest first.
fn images_of(capture: &Capture, role: &str) -> Vec<Value> {
    let pid = pids_of(capture, role)[0];
    let json = capture.json();
    json["processes"].as_array().unwrap().iter().filter(|it| it["pid"] == pid).cloned().collect()
}

fn live_bytes(images: &[Value]) -> Vec<u64> {
    images.iter().map(|image| image["heap"]["live_bytes"].as_u64().unwrap_or(0)).collect()
}

/// Checks that each function's bytes are booked to the process that called it.
#[track_caller]
fn assert_leaks(capture: &Capture, leaks: &[(&str, u64)]) {
    let stacks = capture.folded("heap", "allocated");
    for &(function, bytes) in leaks {
        stacks.assert_under(&[function], bytes);
        stacks.of_pid(pids_of(capture, function)[0]).assert_under(&[function], bytes);
    }
}

fn warns_of_threads(capture: &Capture) -> bool {
    let warnings = capture.json()["warnings"].to_string();
    warnings.contains("fork") && warnings.contains("threads")
}

#[test]
fn a_forked_child_starts_with_empty_books() {
    let capture = run(&["--exact"], &family("fork"));
    assert_leaks(&capture, &[("in_parent", 1000), ("in_child", 2000), ("in_grandchild", 3000)]);
    // The child has freed its copy of the parent's block, which changes neither's books.
    assert_eq!(live_bytes(&images_of(&capture, "in_parent")), [1000]);
    let child = images_of(&capture, "in_child");
    assert_eq!(live_bytes(&child), [2000]);
    assert_eq!(child[0]["ppid"], pids_of(&capture, "in_parent")[0]);
    assert!(!warns_of_threads(&capture));
}

#[test]
fn a_fork_with_several_threads_is_followed_and_noted() {
    let capture = run(&["--exact"], &family("threaded-fork"));
    assert_leaks(&capture, &[("in_child", 2000), ("in_grandchild", 3000)]);
    assert!(warns_of_threads(&capture), "{:#}", capture.json());
}

#[test]
fn clone_vfork_and_posix_spawn_are_followed() {
    assert_leaks(&run(&["--exact"], &family("clone")), &[("in_parent", 1000), ("in_child", 2000)]);
    for way in ["vfork", "spawn"] {
        let capture = run(&["--exact"], &family(way));
        assert_leaks(
            &capture,
            &[("in_parent", 1000), ("after_exec", 4000), ("in_successor", 5000)],
        );
    }
}

#[test]
fn exec_starts_a_new_entry_from_any_thread() {
    for way in ["exec", "threaded-exec"] {
        let capture = run(&["--exact"], &family(way));
        assert_leaks(&capture, &[("in_parent", 1000), ("after_exec", 4000)]);
        let images = images_of(&capture, "after_exec");
        let indices: Vec<_> = images.iter().map(|image| image["exec_index"].as_u64()).collect();
        assert_eq!(indices, [Some(0), Some(1)]);
        assert_eq!(images[0]["start_time"], images[1]["start_time"]);
        assert_eq!(live_bytes(&images)[1], 4000);
    }
}

#[test]
fn exec_from_a_thread_keeps_its_probes_however_the_main_threads_end_is_timed() {
    let mut target = shell("for round in $(seq 20); do \"$1\" threaded-exec; done");
    let capture = run(&["--exact"], target.arg(workload("family.c", &[])));
    capture.folded("heap", "allocated").assert_under(&["after_exec"], 20 * 4000);
}

#[test]
fn a_reused_pid_is_a_new_process() {
    let capture = run(&["--exact"], &family("reuse"));
    assert_eq!(pids_of(&capture, "in_child"), pids_of(&capture, "in_successor"));
    let images = images_of(&capture, "in_child");
    assert_eq!(live_bytes(&images), [2000, 5000]);
    assert_ne!(images[0]["start_time"], images[1]["start_time"]);
    assert_eq!(images[1]["exec_index"], 0);
}

/// Has a process whose main thread is gone leak until the leak shows.
fn await_leak_without_main_thread(
    mut tracing: Tracing,
    mut leak: impl FnMut(&mut Tracing),
) -> Tracing {
    eventually("a block from the remaining thread", || {
        leak(&mut tracing);
        let metrics = http::get(tracing.address(), "/metrics").text();
        let mut sites = metrics.lines().filter(|line| line.contains("memory=\"heap\""));
        sites.any(|line| line.contains("after_main_thread")).then_some(())
    });
    tracing
}

#[test]
fn tracing_goes_on_after_the_main_thread_exits() {
    let options = ["--exact", "--listen", "127.0.0.1:0", "--interval", "100ms"];
    let mut tracing = start_run(&options, &family("main-exits"));
    tracing.expect("alone");
    let tracing = await_leak_without_main_thread(tracing, |tracing| tracing.send(""));
    assert_leaks(&tracing.wait().success(), &[("in_parent", 1000)]);

    let mut target = Child::spawn(&mut family("main-exits"));
    target.expect("alone");
    await_leak_without_main_thread(attach(target.pid(), &options), |_| target.send("")).stop();
    target.wait().success();
}

#[test]
fn attach_follows_old_and_new_children_unless_told_not_to() {
    for (options, follows) in [(&[][..], true), (&["--no-children"], false)] {
        let mut parent = shell("\"$1\"; read line; sleep 0; echo done; read line");
        let mut parent = Child::spawn_ready(parent.arg(workload("stepped_leak.c", &[])));
        let tracing = attach(parent.pid(), options);
        parent.send("");
        parent.expect("leaked");
        parent.wait();
        let capture = tracing.wait().success();
        let leaked = capture.folded("heap", "peak").under(&["leak_block"]);
        assert_eq!(leaked, if follows { 16 * MIB } else { 0 });
        let json = capture.json();
        let saw_sleep =
            json["processes"].as_array().unwrap().iter().any(|it| it["comm"] == "sleep");
        assert_eq!(saw_sleep, follows, "{json:#}");
    }
}

#[test]
fn the_trees_peak_is_of_one_moment() {
    for (way, expected) in [("in-turn", 100 * MB), ("together", 300 * MB)] {
        let capture = run(&[], Command::new(workload("three_workers.c", &[])).arg(way));
        let json = capture.json();
        assert_near(json["peak"]["heap_bytes"].as_u64().unwrap(), expected, 0.01);
        assert_near(json["peak"]["resident_bytes"].as_u64().unwrap(), expected, 0.05);
        capture.folded("heap", "peak").assert_under(&["hold"], expected);
        let processes = json["processes"].as_array().unwrap();
        let workers = processes.iter().filter(|it| it["heap"]["peak_bytes"] == 100 * MB);
        assert_eq!(workers.count(), 3, "{json:#}");
    }
}

fn check_python_workers(python: &std::path::Path, way: &str) {
    let capture =
        run(&["--large-only"], Command::new(python).arg(source("worker_pool.py")).arg(way));
    let workers = pids_of(&capture, "worker");
    assert_eq!(workers.len(), 2, "{}", capture.output);
    let stacks = capture.folded("heap", "allocated");
    for worker in workers {
        assert_near(stacks.of_pid(worker).under(&["hold"]), 30 * MB, 0.01);
    }
}

#[test]
fn multiprocessing_workers_are_followed() {
    debian(&["python3"]);
    for method in ["fork", "spawn", "forkserver"] {
        check_python_workers("/usr/bin/python3".as_ref(), method);
    }
}

#[test]
fn dask_workers_are_followed() {
    check_python_workers(&python(&["dask==2025.5.1", "distributed==2025.5.1"]), "dask");
}
