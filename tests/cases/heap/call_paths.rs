//! Each call path gets its own bytes: exactly with `--exact`, and without bias when sampled.

use std::process::Command;

use memtrace_tests::*;

use super::{Allocator, assert_has_allocator, command_entry, on_each};

fn assert_exact_paths(capture: &Capture) {
    let kept = [
        (&["*main", "*hot_loop"][..], 2000 * 48),
        (&["*main", "*load_index", "*obtain"], 100 * 1001),
    ];
    let (live, peak) = (capture.folded("heap", "live"), capture.folded("heap", "peak"));
    for (path, bytes) in kept {
        live.assert_under(path, bytes);
        peak.assert_under(path, bytes);
    }
    live.assert_under(&["*spike"], 0);
    live.assert_under(&["*worker", "*obtain"], 300_000);
    live.assert_under(&[&["*main"][..], &["*descend"; 201], &["*obtain"]].concat(), 777);
    peak.assert_under(&["*main", "*spike"], 8_000_000);
    peak.assert_under(&["*worker"], 0);
    let allocated = capture.folded("heap", "allocated");
    allocated.assert_under(&["*main", "*hot_loop"], 20_000 * 48);
    allocated.assert_under(&["*main", "*spike"], 8_000_000);
}

fn in_c(allocator: Allocator) {
    assert_exact_paths(&allocator.trace(&["--exact"], "call_paths.c", &[]));
}
on_each!(in_c: glibc => Glibc, static_glibc => StaticGlibc, musl => Musl, jemalloc => Jemalloc,
    static_jemalloc => StaticJemalloc);

fn in_cpp(allocator: Allocator) {
    assert_exact_paths(&allocator.trace(&["--exact"], "call_paths.cpp", &[]));
}
on_each!(in_cpp: glibc => Glibc, jemalloc => Jemalloc, static_jemalloc => StaticJemalloc);

fn in_rust(allocator: Allocator) {
    debian(&["libjemalloc-dev"]);
    let flags: &[&str] = match allocator {
        Allocator::Jemalloc => &["--cfg=jemalloc", "-ljemalloc"],
        Allocator::StaticJemalloc => {
            &["--cfg=jemalloc", "-lstatic=jemalloc_pic", "-L/usr/lib/x86_64-linux-gnu"]
        }
        _ => &[],
    };
    let capture = run(&["--exact"], &Command::new(workload("call_paths.rs", flags)));
    assert_has_allocator(&capture, allocator.name());
    assert_exact_paths(&capture);
}
on_each!(in_rust: glibc => Glibc, jemalloc => Jemalloc, static_jemalloc => StaticJemalloc);

fn sampling_is_unbiased(allocator: Allocator) {
    let capture = allocator.trace(&[], "sampled_sizes.c", &[]);
    let (live, allocated) = (capture.folded("heap", "live"), capture.folded("heap", "allocated"));
    // A site gets 1,024 samples on average, so 20% is over six standard deviations.
    for site in ["small_blocks", "page_blocks", "half_interval_blocks"] {
        assert_near(live.under(&[site]), 64 * MIB, 0.2);
    }
    assert_near(allocated.under(&["freed_blocks"]), 64 * MIB, 0.2);
    live.assert_under(&["freed_blocks"], 0);
    live.assert_under(&["large_blocks"], 64 * MIB);

    // Totals are counted, not sampled. The C++ library that jemalloc links adds one block.
    let heap = &command_entry(&capture)["heap"];
    assert_eq!(heap["mode"], "sampled");
    let extra_calls = heap["allocations"].as_u64().unwrap() - (16384 * 18 + 2048 + 1024);
    let extra_bytes = heap["allocated_bytes"].as_u64().unwrap() - 5 * 64 * MIB;
    assert!(extra_calls <= 1 && extra_bytes <= extra_calls * 80 * KIB, "{heap}");
}
on_each!(sampling_is_unbiased: glibc => Glibc, jemalloc => Jemalloc);
