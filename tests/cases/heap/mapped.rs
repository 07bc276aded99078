//! Anonymous mappings are ranges.

use memtrace_tests::*;

use super::{Allocator, on_each};

fn ranges_are_cut_moved_and_overlaid(allocator: Allocator) {
    let live = allocator.trace(&[], "mappings.c", &[]).folded("mapped", "live");
    let expected = [
        ("whole", 7 * MIB),
        ("odd_length", 8 * KIB),
        ("shared", 3 * MIB),
        ("unmapped", 0),
        ("trimmed", 7 * MIB),
        ("holed", 8 * MIB),
        ("overlaid", 6 * MIB),
        ("overlay", 2 * MIB),
        ("under_file", 5 * MIB),
        ("maps_file", 0),
        ("pieces", 3 * MIB / 2),
        ("before_remap", 0),
        ("grown", 40 * MIB),
        ("shrunk", MIB),
        ("moved", 4 * MIB),
        ("remap_target", MIB),
        ("remap_refused", 2 * MIB),
        ("failures", 0),
        ("through_malloc", 0),
    ];
    for (function, bytes) in expected {
        live.assert_under(&[function], bytes);
    }
}
on_each!(ranges_are_cut_moved_and_overlaid: glibc => Glibc, static_musl => StaticMusl,
    jemalloc => Jemalloc, mimalloc => Mimalloc, tcmalloc => Tcmalloc);
