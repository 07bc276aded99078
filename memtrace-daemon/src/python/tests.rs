//! Checks against real interpreters: their headers, their own line numbers, their own frames.

use std::{collections::BTreeSet, fs::File, path::Path, process::Command, sync::Arc};

use memtrace_common::{
    plain::Plain,
    python::{Reader, Scratch},
};
use memtrace_tests::{CPython, Child, finish, source};
use proptest::prelude::*;

use super::{Build, Merged, PythonProcess, detect, lines::LineTable, memory::LiveProcess};
use crate::binary::Binary;

fn open(path: &Path) -> Binary {
    Binary::open(File::open(path).unwrap(), path.into()).unwrap()
}

/// The file that holds the interpreter: the executable, or else its libpython.
fn build_of(python: &CPython) -> Build {
    let library = python.ask("os.path.join(*sysconfig.get_config_vars('LIBDIR', 'INSTSONAME'))");
    let in_library = || detect(&open(library.as_ref())).unwrap();
    detect(&open(&python.executable)).unwrap().or_else(in_library).unwrap()
}

#[test]
fn offsets_are_those_of_each_versions_headers() {
    memtrace_tests::debian(&["python3-dev"]);
    for python in CPython::all() {
        let include = python.ask("sysconfig.get_path('include')");
        let program =
            memtrace_tests::Build::new("python/offsets.c").flags(["-I", &include]).compile();
        let printed = finish(&mut Command::new(program)).success().stdout;
        let layout = format!("{:#?}", build_of(&python).layout);
        let ours: BTreeSet<&str> = (layout.lines())
            .filter_map(|line| line.trim().strip_suffix(','))
            .filter(|line| !line.ends_with(": 0") && !line.contains("_bytes"))
            .collect();
        let theirs = printed.lines().filter(|line| !line.ends_with(": 0")).collect();
        assert_eq!(ours, theirs, "{python}");
    }
}

#[test]
fn lines_agree_with_cpython_over_its_standard_library() {
    for python in CPython::each_version() {
        let dump = finish(&mut python.script("line_tables.py")).success().stdout;
        for record in dump.lines() {
            let [name, first_line, table, stretches] = record.split('\t').collect::<Vec<_>>()[..]
            else {
                panic!("{record}");
            };
            let byte = |at: usize| u8::from_str_radix(&table[at..at + 2], 16).unwrap();
            let table: Vec<u8> = (0..table.len()).step_by(2).map(byte).collect();
            let lines = LineTable::decode(python.minor, first_line.parse().unwrap(), &table);
            let numbers: Vec<u32> =
                stretches.split_whitespace().map(|n| n.parse().unwrap()).collect();
            for &[start, end, line] in numbers.as_chunks().0 {
                for offset in [start, end - 2] {
                    assert_eq!(
                        lines.line_at(offset).unwrap_or(0),
                        line,
                        "{python}: {name} at {offset}"
                    );
                }
            }
        }
        assert!(dump.lines().count() > 10_000, "{python}: {} code objects", dump.lines().count());
    }
}

/// Runs the code that BPF runs, on a process that has printed its own account of its frames.
#[test]
fn the_walk_finds_the_frames_that_python_reports() {
    for python in CPython::all() {
        let mut child = Child::spawn(&mut python.script("own_frames.py"));
        let [runtime, thread] =
            ["runtime", "thread"].map(|name| child.expect(name).trim().parse().unwrap());
        let expected = child.expect("frames").trim().to_owned();
        let build = Arc::new(build_of(&python));
        let interpreter = build.loaded_at(u64::wrapping_sub(runtime, build.loaded_at(0).runtime));
        let mut process = PythonProcess::new(build, interpreter, child.pid(), 0);
        let mut walk = || {
            let mut scratch = Scratch::zeroed();
            Reader::new(LiveProcess { pid: child.pid() }, &interpreter, &mut scratch)
                .capture(thread, true);
            let labels =
                process.name(&mut scratch.event.walk).interleave(&[]).into_iter().map(|merged| {
                    let Merged::Named(frame) = merged else { panic!("there are no native frames") };
                    frame.label().into_owned()
                });
            labels.collect::<Vec<_>>().join(";")
        };
        // It prints from the line on which it then waits, but may be at any instruction of it.
        assert_eq!(walk(), expected, "{python}");
        let sources = process.take_sources();
        let script = std::fs::read_to_string(source("python/own_frames.py")).unwrap();
        assert_eq!(sources.iter().map(|source| &source.text).collect::<Vec<_>>(), [&script]);
    }
}

#[test]
fn the_evaluators_cold_part_is_found_without_its_symbol() {
    let python = CPython::conda(9);
    let (binary, build) = (open(&python.executable), build_of(&python));
    let cold = binary.symbol("_PyEval_EvalFrameDefault.cold").unwrap();
    let (start, end) = (cold.address, cold.address + cold.size);
    let found = [start - 1, start, end - 1, end].map(|address| build.is_evaluator(address));
    assert_eq!(found, [false, true, true, false]);
}

#[test]
fn other_files_hold_no_interpreter() {
    for path in ["/bin/sh", "/lib/x86_64-linux-gnu/libc.so.6"] {
        assert!(detect(&open(path.as_ref())).unwrap().is_none(), "{path}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_bytes_decode_as_a_line_table(minor in 9..15u32, first_line: u32, table: Vec<u8>, offset: u32) {
        prop_assert_ne!(LineTable::decode(minor, first_line, &table).line_at(offset), Some(0));
    }

    #[test]
    fn a_damaged_table_of_offsets_is_refused(minor in 13..15u32, rest: Vec<u8>) {
        prop_assert!(super::layouts::described(minor, &[b"xdebugpy", &rest[..]].concat()).is_err());
    }
}
