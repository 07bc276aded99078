//! Device and pinned memory by stack. The sizes are those in `tests/workloads/gpu`.

use std::fs;

use memtrace_tests::*;

use super::{CONTEXT_BYTES, Machine, await_series, await_warning, live_report, scene};

const UNTRACKED: &str = "[CUDA context and untracked]";
const ONE_GPU: &str = "gpu GPU-a 85899345920 0 0 on";

fn live_entry(tracing: &Tracing, program: &Child) -> serde_json::Value {
    let report = live_report(tracing);
    let mut entries = report["processes"].as_array().into_iter().flatten();
    entries.find(|entry| entry["pid"] == program.pid()).cloned().unwrap_or_default()
}

#[test]
fn every_kind_of_allocation_is_exact_whatever_the_heap_options() {
    let device = [
        ("tiny", 3),
        ("plain", 5000 * MIB + 1),
        ("pitched", 1024 * 300),
        ("managed", 2_000_003),
        ("async", 3_000_005),
        ("async_ptsz", 4_000_007),
        ("pool", 5_000_009),
        ("pool_ptsz", 6_000_011),
    ];
    let pinned = [("alloc_host", 700_001), ("host_alloc", 800_003), ("host_register", 16_384)];
    for options in [&[][..], &["--no-heap"]] {
        let capture = run(options, &scene("kinds"));
        for (memory, functions) in [("gpu", &device[..]), ("pinned", &pinned)] {
            let [live, allocated] = ["live", "allocated"].map(|view| capture.folded(memory, view));
            for &(function, bytes) in functions {
                live.assert_under(&["main", function], bytes);
                allocated.assert_under(&["main", function], 2 * bytes);
            }
        }
        let peak = capture.folded("gpu", "peak");
        peak.assert_under(&["main", "looked_up"], 9_000_013);
        peak.assert_under(&["main", "refused"], 1001);
        let kept: u64 = device.iter().map(|(_, bytes)| bytes).sum();
        assert_eq!(capture.folded("gpu", "live").under(&["main"]), kept + 9_000_013 + 1001);
        assert_eq!(capture.process("calls")["pinned"]["peak_bytes"], 700_001 + 800_003 + 16_384);
    }
}

#[test]
fn virtual_memory_lives_until_its_last_handle_and_mapping_are_gone() {
    let capture = run(&["--no-heap"], &scene("virtual"));
    let [live, allocated] = ["live", "allocated"].map(|view| capture.folded("gpu", view));
    for (function, live_mib, allocated_mib) in [
        ("held_by_mapping", 2, 2),
        ("held_by_handle", 4, 4),
        ("held_by_second_mapping", 6, 6),
        ("held_by_retained_handle", 8, 8),
        ("shrunk_segment", 20, 100),
        ("never_mapped", 0, 10),
        ("backed_by_host", 0, 0),
    ] {
        live.assert_under(&[function], live_mib * MIB);
        allocated.assert_under(&[function], allocated_mib * MIB);
    }
    capture.folded("pinned", "live").assert_under(&["backed_by_host"], 12 * MIB);
}

#[test]
fn a_contexts_end_frees_its_own_memory_and_no_other() {
    let capture = run(&["--no-heap"], &scene("contexts"));
    let [device, pinned] = ["gpu", "pinned"].map(|memory| capture.folded(memory, "live"));
    let survives = 2 * MIB + 7;
    for function in ["in_kept", "in_kept_after_pop"] {
        device.assert_under(&[function], survives + 111);
        pinned.assert_under(&[function], 11_000);
    }
    for function in ["in_destroyed", "in_destroyed_by_worker", "in_reset", "in_released"] {
        device.assert_under(&[function], survives);
        pinned.assert_under(&[function], 0);
    }
}

#[test]
fn addresses_that_pass_between_threads_keep_the_books_exact() {
    let capture = run(&["--no-heap"], &scene("threads"));
    capture.folded("gpu", "live").assert_under(&["churn"], 4 * 1000);
    capture.folded("gpu", "allocated").assert_under(&["churn"], 4 * 2000 * 1000);
}

#[test]
fn a_reset_after_an_attach_frees_the_memory_of_a_context_that_was_never_seen() {
    let mut program = Child::spawn_ready(&mut scene("stepped"));
    let tracing = attach(program.pid(), &["--no-heap"]);
    program.send("");
    program.send("");
    program.wait().success();
    let capture = tracing.wait().success();
    capture.folded("gpu", "peak").assert_under(&["main", "step"], 128 * MIB);
    assert_eq!(["gpu", "pinned"].map(|memory| capture.folded(memory, "live").total()), [0, 0]);
    assert!(capture.output.stderr.contains("pinned before the CUDA probes"), "{}", capture.output);
}

#[test]
fn the_daemon_probes_a_running_program_and_shows_older_memory_as_untracked() {
    let machine = Machine::new(ONE_GPU);
    let cgroup = Cgroup::create();
    let mut program = Child::spawn_ready(cgroup.enter(machine.host(&mut scene("stepped"))));
    let daemon = machine.daemon(&cgroup, &[]);
    let pid = program.pid().to_string();
    // The kind is reported from the moment that its probes are live.
    eventually("the probes", || live_entry(&daemon, &program)["pinned"].as_object().cloned());
    for _ in 0..2 {
        program.send("");
        program.expect("stepped");
    }
    for (memory, bytes) in [("gpu", 128 * MIB), ("pinned", 2 * MIB)] {
        let site = [("memory", memory), ("site", "step")];
        await_series(|| daemon.metrics(), "memtrace_site_live_bytes", &site, Some(bytes));
    }
    let total = Some(CONTEXT_BYTES + 192 * MIB);
    await_series(|| daemon.metrics(), "memtrace_gpu_process_bytes", &[("pid", &pid)], total);
    let page = http::get(daemon.address(), "/report?format=folded&memory=gpu").success().text();
    Folded::parse(&page).assert_under(&[UNTRACKED], CONTEXT_BYTES + 64 * MIB);
}

#[test]
fn the_daemon_takes_the_probes_off_a_process_that_overspends_its_budget() {
    let cgroup = Cgroup::create();
    let program = Child::spawn_ready(cgroup.enter(&mut scene("busy")));
    let daemon = Machine::new("").daemon(&cgroup, &["--heap", "off"]);
    await_warning(&daemon, &["CUDA driver too often"]);
    let entry = live_entry(&daemon, &program);
    assert!(entry["gpu_traced"].is_null() && entry["heap"]["probe_hits"].as_u64() > Some(0));
    program.wait().success();
}

#[test]
fn a_full_table_is_counted_and_loses_no_allocated_byte() {
    let capture = run(&["--no-heap", "--max-blocks", "32"], &scene("kinds"));
    capture.folded("gpu", "allocated").assert_under(&["pool_ptsz"], 2 * 6_000_011);
    capture.folded("gpu", "live").assert_under(&["pool_ptsz"], 0);
    let report = capture.json();
    assert!(report["lost"]["gpu_table_full"].as_u64() > Some(0), "{report:#}");
    assert!(report["warnings"].to_string().contains("--max-blocks"), "{report:#}");
}

#[test]
fn a_python_script_gets_heap_device_and_pinned_memory_on_their_lines() {
    let script = source("python/gpu_lines.py");
    let text = fs::read_to_string(&script).unwrap();
    let line_of = |call| 1 + text.lines().position(|line| line.starts_with(call)).unwrap();
    let expected = [
        ("heap", line_of("malloc("), 30_000_001),
        ("gpu", line_of("allocate("), 512 * MIB),
        ("pinned", line_of("pin("), 20_000_003),
    ];
    let total = CONTEXT_BYTES + 512 * MIB;

    let machine = Machine::new(ONE_GPU);
    let mut python = CPython::debian().script("gpu_lines.py");
    let options = ["--exact", "--interval", "100ms", "--listen", "127.0.0.1:0"];
    let tracing = start_run(&options, machine.host(&mut python));
    await_series(|| tracing.metrics(), "memtrace_gpu_process_bytes", &[], Some(total));
    let capture = tracing.wait().success();

    let table = capture.report(&["--format", "json", "--by", "line"]);
    let table: serde_json::Value = serde_json::from_str(&table).unwrap();
    for (memory, line, bytes) in expected {
        let frame = format!("*(*gpu_lines.py:{line})");
        capture.folded(memory, "live").assert_under(&[&frame], bytes);
        let mut rows = table["lines"].as_array().unwrap().iter();
        let row = rows.find(|row| row["line"] == line && row["file"] == script.to_str().unwrap());
        assert_eq!(row.unwrap()[memory]["live_bytes"], bytes, "{memory} in {table:#}");
    }
    assert_eq!(table["peak"]["gpu_bytes"], total);
    capture.folded("gpu", "peak").assert_under(&[UNTRACKED], CONTEXT_BYTES);

    let by_line = capture.report(&["--by", "line"]);
    for shown in [&capture.output.stderr, &by_line] {
        assert!(shown.contains("812.0 MiB") && shown.contains("512.0 MiB"), "{shown}");
    }
    assert!(capture.report(&["--memory", "gpu"]).contains("made the pool grow"));
    assert!(capture.report(&["--memory", "gpu", "--format", "svg"]).contains(UNTRACKED));
    assert!(capture.report(&["--format", "perfetto"]).contains(&total.to_string()));
}
