//! Awkward calls leave the books right and the target unharmed.

use std::process::Command;

use memtrace_tests::*;

use super::{Allocator, command_entry, figure, on_each};

fn awkward_calls(allocator: Allocator) {
    let capture = allocator.trace(&["--exact"], "heap_edges.c", &[]);
    let (live, allocated) = (capture.folded("heap", "live"), capture.folded("heap", "allocated"));
    let has_own_interface = ["jemalloc", "mimalloc"].contains(&allocator.name());
    for (function, bytes) in [
        ("zeroed_array", 7 * 143),
        ("aligned_calls", 1000 + 200 + 30208 + 40 + 5),
        ("replaced", 0),
        ("realloc_moves", 3_000_000),
        ("realloc_shrinks", 4990),
        ("realloc_of_mapped", 90_000_000),
        ("realloc_of_null", 333),
        ("realloc_to_zero", 0),
        ("survives_failure", 555),
        ("array_grows", 11 * 101),
        ("freed_elsewhere", 0),
        ("own_interface", if has_own_interface { 1000 + 20_000 + 110 } else { 0 }),
    ] {
        live.assert_under(&["main", function], bytes);
    }
    // Nested calls would show here even if their blocks cancelled out.
    for (function, bytes) in [
        ("failed_calls", 0),
        ("overflowing_calloc", 0),
        ("realloc_fails", 0),
        ("zeroed_array", 7 * 143),
        ("aligned_calls", 1000 + 200 + 30208 + 40 + 5 + 600),
        ("realloc_moves", 3_000_000),
        ("realloc_of_null", 333),
        ("array_grows", 11 * 101),
        ("freed_elsewhere", 8888),
    ] {
        allocated.assert_under(&["main", function], bytes);
    }
    live.assert_under(&["library_allocates"], 13);
}
on_each!(awkward_calls: glibc => Glibc, static_glibc => StaticGlibc, musl => Musl,
    static_musl => StaticMusl, jemalloc => Jemalloc, static_jemalloc => StaticJemalloc,
    mimalloc => Mimalloc, tcmalloc => Tcmalloc);

fn cpp_operators(allocator: Allocator) {
    // Debian builds mimalloc as C, where a failed `new` aborts, traced or not.
    let can_throw = allocator != Allocator::Mimalloc;
    let arguments: &[&str] = if can_throw { &["fail"] } else { &[] };
    let capture = allocator.trace(&["--exact"], "operators.cpp", arguments);
    let live = capture.folded("heap", "live");
    live.assert_under(&["main", "kept"], 128 * 255);
    live.assert_under(&["deleted"], 0);
    live.assert_under(&["fail_in_every_form"], if can_throw { 4 * 999 } else { 0 });
    // The leaf is the operator that was called, whichever function it ended in.
    assert_eq!(live.under(&["kept", "lib*.so*+0x*"]), 0, "{live}");
    let allocated = capture.folded("heap", "allocated");
    allocated.assert_under(&["main", "kept"], 128 * 255);
    allocated.assert_under(&["main", "deleted"], 12 * (128 + 65536));

    let large = allocator.trace(&["--large-only"], "operators.cpp", arguments);
    let live = large.folded("heap", "live");
    live.assert_under(&["main", "kept"], 16384);
    live.assert_under(&["deleted"], 0);
    large.folded("heap", "allocated").assert_under(&["main", "deleted"], 12 * 65536);
}
on_each!(cpp_operators: glibc => Glibc, jemalloc => Jemalloc, static_jemalloc => StaticJemalloc,
    mimalloc => Mimalloc, tcmalloc => Tcmalloc);

fn million_blocks_among_threads(allocator: Allocator) {
    let capture = allocator.trace(&["--exact"], "block_exchange.c", &[]);
    let allocated = capture.folded("heap", "allocated");
    allocated.assert_under(&["exchange"], figure(&capture, "allocated_bytes"));
    capture.folded("heap", "live").assert_under(&["exchange"], figure(&capture, "live_bytes"));
    let report = capture.report(&["--format", "json", "--view", "live"]);
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    let sites = report["sites"].as_array().unwrap().iter();
    let sites = sites.filter(|site| site["function"] == "exchange");
    let blocks: u64 = sites.map(|site| site["blocks"].as_u64().unwrap()).sum();
    assert_eq!(blocks, figure(&capture, "live_blocks"));
}
on_each!(million_blocks_among_threads: glibc => Glibc, musl => Musl, jemalloc => Jemalloc,
    mimalloc => Mimalloc, tcmalloc => Tcmalloc);

#[test]
fn calls_interrupted_by_threads_signals_and_jumps() {
    let program = workload("interrupted_calls.c", &[]);
    let capture = run(&["--exact", "--allocator-prefix", "pool_"], &Command::new(program));
    let live = capture.folded("heap", "live");
    let own_bytes =
        |function, interruption| live.under(&[function]) - live.under(&[function, interruption]);
    live.assert_under(&["before_realloc"], 0);
    assert_eq!(own_bytes("slow_realloc", "run_other_thread"), 2000, "{live}");
    live.assert_under(&["reuses_address"], 70);
    live.assert_under(&["handler_allocates"], 2 * 31);
    assert_eq!(own_bytes("signalled", "handler_allocates"), 2 * 500, "{live}");
    live.assert_under(&["abandoned*"], 0);
    live.assert_under(&["after_jump"], 301 * 11);
    live.assert_under(&["outlives_jump"], 123);
}

#[test]
fn blocks_from_before_the_attach_are_not_subtracted() {
    let mut target = Child::spawn_ready(&mut Command::new(workload("older_blocks.c", &[])));
    let tracing = attach(target.pid(), &["--exact"]);
    target.send("go");
    target.wait().success();
    let capture = tracing.wait().success();
    let live = capture.folded("heap", "live");
    live.assert_under(&["resized"], 7000);
    live.assert_under(&["newer"], 1000);
    let heap = &command_entry(&capture)["heap"];
    assert_eq!((&heap["live_bytes"], &heap["live_blocks"]), (&8000.into(), &11.into()));
}
