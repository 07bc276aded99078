//! Programs whose allocators no probe can see.

use super::*;

#[test]
fn a_polars_with_a_stripped_jemalloc_is_explained() {
    let mut script = Command::new(python(&["polars==0.16.16"]));
    let capture = run(&[], script.arg(source("pages/old_polars.py")));
    let printed = capture.output.stdout.strip_prefix("rows 10000000\npeak ").unwrap();
    assert_near(tree_peak(&capture), printed.trim().parse().unwrap(), 0.05);
    let peak = capture.folded("resident", "peak");
    let labels = ["[unexplained]", "[stack lost]", "[incomplete stack]"];
    let without_stack =
        peak.bytes_where(|stack| labels.iter().any(|label| stack.passes_through(&[label])));
    println!(
        "{without_stack} of {} bytes have no whole stack; the kernel's peak is {printed}",
        peak.total()
    );
    assert!(without_stack * 20 <= peak.total(), "{peak}");
    let warnings = capture.json()["warnings"].to_string();
    assert!(warnings.contains("jemalloc") && warnings.contains("polars.abi3.so"), "{warnings}");
}

#[test]
fn a_leak_in_go_is_named_with_and_without_symbols() {
    for flags in [[].as_slice(), &["-ldflags=-s -w"]] {
        let live =
            run(&[], &Command::new(workload("pages/leak.go", flags))).folded("resident", "live");
        let leaked = live.under(&["runtime.goexit", "main.serve", "main.rememberRequest"]);
        assert!((60 * MIB..72 * MIB).contains(&leaked), "{live}");
    }
}

#[test]
fn a_leak_in_node_is_named_through_its_perf_map() {
    setup::require_npm().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let mut node = Command::new("node");
    node.args(["--perf-basic-prof", "--interpreted-frames-native-stack", "--no-turbo-inlining"]);
    // Otherwise the collector's own threads are first to touch some of the pages.
    node.arg("--single-threaded-gc");
    let capture = run(&["--no-heap"], node.arg(source("pages/leak.js")).current_dir(&folder));
    let pid = &capture.json()["processes"][0]["pid"];
    std::fs::remove_file(format!("/tmp/perf-{pid}.map")).unwrap();
    // Node frees its heap before it exits.
    let peak = capture.folded("resident", "peak");
    let leaked = peak.under(&["*serve *", "*rememberRequest *"]);
    println!("{leaked} of {} bytes are under the leaking function", peak.total());
    assert!(leaked >= 100_000_000, "{peak}");
}
