//! Anonymous mappings are ranges.

use memtrace_tests::*;

use super::{Allocator, on_each};

fn ranges_are_cut_moved_and_overlaid(allocator: Allocator) {
    for options in [&[][..], &["--large-only"]] {
        assert_ranges(&allocator.trace(options, "mappings.c", &[]).folded("mapped", "live"));
    }
}
on_each!(ranges_are_cut_moved_and_overlaid: glibc => Glibc, static_musl => StaticMusl,
    jemalloc => Jemalloc, mimalloc => Mimalloc, tcmalloc => Tcmalloc);

fn assert_ranges(live: &Folded) {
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
    // Beyond these, only the loader and a thread's stack map anything: the allocator's own do not show.
    let booked: u64 = expected.iter().map(|(_, bytes)| bytes).sum();
    let runtime = live.bytes_where(|stack| {
        // Only glibc's debug files name the loader's functions.
        let is_loader = (stack.passes_through(&["_dl_start*"])
            || stack.frames[1].starts_with("ld-linux"))
            && !stack.passes_through(&["_dl_init"]);
        is_loader || stack.passes_through(&["*pthread_create*"])
    });
    assert_eq!(live.total(), booked + runtime, "{live}");
}
