//! A full table keeps the totals right, and every report that it affects says so.

use memtrace_tests::*;

use super::{Allocator, command_entry};

/// Checks that the loss is counted, that each format that can hold text names it, and the remedy.
#[track_caller]
fn assert_loss_is_shown(capture: &Capture, memory: &str, reason: &str, option: &str) {
    let json = capture.json();
    assert!(json["lost"][reason].as_u64() > Some(0), "{:#}", json["lost"]);
    assert!(json["warnings"].to_string().contains(option), "{:#}", json["warnings"]);
    for format in ["text", "svg", "html"] {
        let report = capture.report(&["--format", format, "--memory", memory]);
        assert!(report.contains(reason), "the {format} report does not mention {reason}");
    }
}

/// The calls and bytes of call_paths.c, whose C library allocates nothing for itself.
#[track_caller]
fn assert_totals_are_right(capture: &Capture) {
    let bytes = 20_000 * 48 + 100 * 1001 + 8_000_000 + 777 + 300_000;
    let heap = &command_entry(capture)["heap"];
    assert_eq!((&heap["allocations"], &heap["allocated_bytes"]), (&20_103.into(), &bytes.into()));
    assert_eq!(capture.folded("heap", "allocated").total(), bytes as u64);
}

#[test]
fn a_full_block_table_invents_no_leak() {
    let capture = Allocator::Musl.trace(&["--exact", "--max-blocks", "100"], "call_paths.c", &[]);
    assert_totals_are_right(&capture);
    capture.folded("heap", "live").assert_under(&["main"], 100 * 48);
    assert_loss_is_shown(&capture, "heap", "block_table_full", "--max-blocks");
}

#[test]
fn a_full_stack_table_keeps_the_bytes_under_a_label() {
    let capture = Allocator::Musl.trace(&["--exact", "--max-stacks", "2"], "call_paths.c", &[]);
    assert_totals_are_right(&capture);
    let live = capture.folded("heap", "live");
    assert_eq!(live.total(), 2000 * 48 + 100 * 1001 + 777 + 300_000, "{live}");
    assert!(live.under(&["[stack table full]"]) >= 300_000, "{live}");
    assert_loss_is_shown(&capture, "heap", "stack_table_full", "--max-stacks");
}

#[test]
fn a_full_thread_table_still_counts_calls() {
    let capture = Allocator::Musl.trace(&["--exact", "--max-threads", "1"], "call_paths.c", &[]);
    assert_totals_are_right(&capture);
    assert_loss_is_shown(&capture, "heap", "thread_table_full", "--max-threads");
}

#[test]
fn a_full_mapping_table_invents_no_leak() {
    let capture = Allocator::StaticMusl.trace(&["--max-mappings", "128"], "mappings.c", &["many"]);
    capture.folded("mapped", "allocated").assert_under(&["many_pages"], 300 * 4 * KIB);
    capture.folded("mapped", "peak").assert_under(&["many_pages"], 128 * 4 * KIB);
    capture.folded("mapped", "live").assert_under(&["many_pages"], 0);
    assert_loss_is_shown(&capture, "mapped", "mapping_table_full", "--max-mappings");
}
