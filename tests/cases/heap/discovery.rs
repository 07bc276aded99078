//! Allocators are found under any name, and those that cannot be probed are named.

use std::{path::Path, process::Command};

use memtrace_tests::*;

use super::assert_has_allocator;

#[track_caller]
fn assert_warns(program: &Path, about: &str) {
    let json = run(&[], &Command::new(program)).json();
    let warnings = json["warnings"].as_array().unwrap().iter().filter_map(|text| text.as_str());
    let path = program.to_str().unwrap();
    let matching = warnings.filter(|text| text.contains(path) && text.contains(about));
    assert_eq!(matching.count(), 1, "no warning about {about} in {:#}", json["warnings"]);
}

#[test]
fn stripped_static_allocators_are_named() {
    debian(&["libjemalloc-dev", "musl-tools"]);
    let stripped = |flags: &[&str]| Build::new("call_paths.c").flags(["-s"]).flags(flags);
    let hidden_jemalloc = ["-l:libjemalloc_pic.a", "-lm", "-Wl,--exclude-libs,ALL"];
    assert_warns(&stripped(&hidden_jemalloc).compile(), "jemalloc");
    assert_warns(&stripped(&["-static"]).compile(), "glibc");
    assert_warns(&stripped(&["-static"]).compiler("musl-gcc").compile(), "stripped");
}

#[test]
fn jemalloc_is_found_under_a_prefix_never_seen_before() {
    debian(&["libjemalloc-dev", "binutils"]);
    let folder = tempfile::tempdir().unwrap();
    let renamed = folder.path().join("call_paths");
    let mut objcopy = Command::new("objcopy");
    let flags = ["-l:libjemalloc_pic.a", "-lm", "-Wl,--exclude-libs,ALL"];
    objcopy.arg("--prefix-symbols=embedded_").arg(workload("call_paths.c", &flags)).arg(&renamed);
    finish(&mut objcopy).success();
    let capture = run(&["--exact"], &Command::new(renamed));
    assert_has_allocator(&capture, "jemalloc");
    capture.folded("heap", "live").assert_under(&["*load_index"], 100 * 1001);
}

#[test]
fn a_wrapper_of_malloc_counts_once() {
    let program = workload("own_malloc.c", &["-DWRAPPER"]);
    for options in [&["--exact"][..], &["--exact", "--allocator-prefix", ""]] {
        let capture = run(options, &Command::new(&program));
        capture.folded("heap", "allocated").assert_under(&["leak"], 50 + 12345);
        assert_eq!(capture.json()["warnings"], serde_json::json!([]));
    }
}

#[test]
fn an_unknown_malloc_is_named_and_can_be_traced() {
    let program = workload("own_malloc.c", &[]);
    assert_warns(&program, "--allocator-prefix ''");
    let capture = run(&["--exact", "--allocator-prefix", ""], &Command::new(program));
    capture.folded("heap", "live").assert_under(&["leak"], 12345);
    capture.folded("mapped", "live").assert_under(&["leak"], 0);
}
