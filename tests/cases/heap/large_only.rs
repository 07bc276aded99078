//! `--large-only` misses no block of 16 KiB or more, and records no other.

use super::{Allocator, command_entry, figure, on_each};

fn is_exact_through_every_entry_point(allocator: Allocator) {
    let capture = allocator.trace(&["--large-only"], "mixed_sizes.c", &[]);
    capture.folded("heap", "live").assert_under(&["churn"], figure(&capture, "live_bytes"));
    let allocated = capture.folded("heap", "allocated");
    allocated.assert_under(&["churn"], figure(&capture, "allocated_bytes"));
    let heap = &command_entry(&capture)["heap"];
    assert_eq!(heap["mode"], "large-only");
    assert!(heap["allocations"].is_null(), "{heap}");
}
on_each!(is_exact_through_every_entry_point: glibc => Glibc, musl => Musl, jemalloc => Jemalloc,
    static_jemalloc => StaticJemalloc, mimalloc => Mimalloc, tcmalloc => Tcmalloc);

fn spares_small_calls_their_traps(allocator: Allocator) {
    let capture = allocator.trace(&["--large-only"], "call_paths.c", &[]);
    capture.folded("heap", "peak").assert_under(&["main"], 8_000_000);
    // Of its 38,000 calls, only those that refill or flush the allocator's cache leave the fast path.
    let hits = command_entry(&capture)["heap"]["probe_hits"].as_u64().unwrap();
    assert!(hits < 1000, "{hits} traps");
}
on_each!(spares_small_calls_their_traps: jemalloc => Jemalloc, static_jemalloc => StaticJemalloc);
