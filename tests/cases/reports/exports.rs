//! The formats for other tools, read back by those tools where they exist.

use std::fs;
use std::process::Command;

use memtrace_tests::*;
use serde_json::Value;

use super::{Phases, mib_of, odd_names, phases};

/// What `go tool pprof -top` gives as the total, and as the bytes under a function.
fn pprof_bytes(source: &str, sample_type: &str, function: &str) -> (u64, u64) {
    debian(&["golang-go"]);
    let scratch = tempfile::tempdir().unwrap();
    let mut pprof = Command::new("go");
    pprof.args([
        "tool",
        "pprof",
        "-top",
        "-unit=B",
        "-nodefraction=0",
        "-sample_index",
        sample_type,
    ]);
    pprof.arg(source).env("PPROF_TMPDIR", scratch.path()).env("GOCACHE", setup::cache().join("go"));
    let table = finish(&mut pprof).success().stdout;
    let bytes = |line_ending: &str, word_from_end: usize| {
        let line = table.lines().find(|line| line.ends_with(line_ending));
        let word = line.and_then(|line| line.split_whitespace().nth_back(word_from_end));
        word.and_then(|word| word.trim_end_matches('B').parse().ok())
            .unwrap_or_else(|| panic!("{table}"))
    };
    (bytes(" total", 1), bytes(&format!(" {function}"), 2))
}

#[test]
fn go_tool_pprof_reads_the_live_endpoint_and_the_file() {
    let leaker = Command::new(workload("stepped_leak.c", &[]));
    let mut tracing = start_run(&["--exact", "--listen", "127.0.0.1:0"], &leaker);
    tracing.send("");
    eventually("the leak in a snapshot", || {
        (tracing.metrics().sum("memtrace_heap_live_bytes", &[])? == (16 * MIB) as f64).then_some(())
    });
    for (profile, sample_type) in [("heap", "inuse_space"), ("allocs", "alloc_space")] {
        let address = format!("http://{}/debug/pprof/{profile}", tracing.address());
        assert_eq!(pprof_bytes(&address, sample_type, "leak_block"), (16 * MIB, 16 * MIB));
    }

    tracing.send("");
    tracing.close_stdin();
    let capture = tracing.wait().success();
    let file = capture.folder().join("heap.pb.gz");
    capture.report(&["-o", file.to_str().unwrap()]);
    assert_eq!(capture.json()["peak"]["heap_bytes"], 32 * MIB);
    for sample_type in ["inuse_space", "alloc_space"] {
        assert_eq!(
            pprof_bytes(file.to_str().unwrap(), sample_type, "leak_block"),
            (32 * MIB, 32 * MIB)
        );
    }
}

#[test]
fn ndjson_and_perfetto_follow_memory_over_time() {
    let Phases { capture, times } = phases(8);
    let ndjson = capture.report(&["--format", "ndjson"]);
    let lines: Vec<Value> =
        ndjson.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.is_sorted_by_key(|line| line["offset_seconds"].as_f64()));
    for (time, expected) in times.iter().zip([[24, 0, 0], [24, 48, 0], [24, 0, 8]]) {
        let line = lines.iter().find(|line| line["time"] == **time).unwrap();
        assert_eq!(
            ["load", "join", "leak"].map(|name| mib_of(&line["sites"], name, "bytes")),
            expected
        );
    }
    assert_eq!(capture.report(&["--format", "ndjson", "--at", &times[1]]).lines().count(), 1);

    let trace: Value = serde_json::from_str(&capture.report(&["--format", "perfetto"])).unwrap();
    let pid = &capture.json()["processes"][0]["pid"];
    for kind in ["heap", "resident"] {
        let events = trace["traceEvents"].as_array().unwrap().iter();
        let counter: Vec<_> = events
            .filter(|event| event["ph"] == "C" && event["name"] == kind && event["pid"] == *pid)
            .collect();
        assert!(counter.len() >= 3 && counter.is_sorted_by_key(|event| event["ts"].as_u64()));
        let most = counter.iter().filter_map(|event| event["args"]["bytes"].as_u64()).max();
        assert_near(most.unwrap(), 75 * MIB, 0.1);
    }
}

#[test]
fn odd_names_stay_text_in_every_format() {
    let capture = odd_names();
    let is_obeyed = |c: char| c.is_control() && c != '\n';
    assert!(
        capture.output.stderr.contains("<img src=x") && !capture.output.stderr.contains(is_obeyed)
    );
    for format in ["text", "json", "folded", "svg", "ndjson", "perfetto"] {
        let report = capture.report(&["--format", format, "--by", "line"]);
        assert!(!report.replace('\t', "").contains(is_obeyed), "{format}: {report}");
    }

    let folded = capture.folded("heap", "peak");
    let name = "</script><img src=x onerror=\"window.obeyed=1\">'&amp,,  [31m \u{ffff}]]>--> 7 (*";
    assert_near(folded.under(&[name]), 32 * MIB, 0.01);
    let json = capture.json();
    assert!(json["sites"][0]["function"].as_str().unwrap().contains(";\n\x1b[31m\u{9b}"));
    assert_eq!(json["processes"][0]["comm"], "# <i>;\n\x1b[2J\u{fffd}\"");

    let titles = "import sys, xml.etree.ElementTree as xml\n\
                  for e in xml.parse(sys.argv[1]).findall('.//{*}title'): print(ascii(e.text))";
    let picture = capture.folder().join("flamegraph.svg");
    let titles = finish(Command::new("/usr/bin/python3").args(["-c", titles]).arg(&picture))
        .success()
        .stdout;
    assert!(titles.contains("'</script><img src=x") && titles.contains("<i>,"), "{titles}");
    assert!(!fs::read_to_string(picture).unwrap().contains("<img"));

    let file = capture.folder().join("heap.pprof");
    capture.report(&["-o", file.to_str().unwrap()]);
    let (total, _) = pprof_bytes(file.to_str().unwrap(), "inuse_space", "[module]");
    assert_eq!(total, folded.total());
}
