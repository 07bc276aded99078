//! Resident memory by the stack that first touched it.

mod pages;
mod runtimes;

use std::process::Command;

use memtrace_tests::*;

const MIB: u64 = 1 << 20;

/// Owners are kept by the 256 KiB, and the kernel's counters lag by up to 128 KiB a CPU.
#[track_caller]
fn assert_about(folded: &Folded, path: &[&str], bytes: u64) {
    let found = folded.under(path);
    assert!(
        found.abs_diff(bytes) <= MIB + bytes / 25,
        "{found} bytes under {path:?}, not {bytes}, in\n{folded}"
    );
}

fn tree_peak(capture: &Capture) -> u64 {
    capture.json()["peak"]["resident_bytes"].as_u64().unwrap()
}
