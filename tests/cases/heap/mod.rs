//! The heap's and the mappings' books, against workloads with known answers.

mod accounting;
mod call_paths;
mod capacities;
mod discovery;
mod large_only;
mod mapped;
mod real_programs;

use std::{path::PathBuf, process::Command};

use memtrace_tests::{Build, Capture, debian, run};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Allocator {
    Glibc,
    StaticGlibc,
    Musl,
    StaticMusl,
    Jemalloc,
    StaticJemalloc,
    Mimalloc,
    Tcmalloc,
}

impl Allocator {
    fn name(self) -> &'static str {
        match self {
            Self::Glibc | Self::StaticGlibc => "glibc",
            Self::Musl | Self::StaticMusl => "musl",
            Self::Jemalloc | Self::StaticJemalloc => "jemalloc",
            Self::Mimalloc => "mimalloc",
            Self::Tcmalloc => "tcmalloc",
        }
    }

    /// Builds a C or C++ workload on this allocator.
    fn build(self, source: &str) -> PathBuf {
        let (packages, flags): (&[&str], &[&str]) = match self {
            Self::Glibc => (&[], &[]),
            Self::StaticGlibc => (&[], &["-static"]),
            Self::Musl => (&["musl-tools"], &[]),
            Self::StaticMusl => (&["musl-tools"], &["-static"]),
            Self::Jemalloc => (&["libjemalloc-dev"], &["-DJEMALLOC", "-ljemalloc"]),
            Self::StaticJemalloc => {
                (&["libjemalloc-dev"], &["-DJEMALLOC", "-l:libjemalloc_pic.a", "-lm"])
            }
            Self::Mimalloc => (&["libmimalloc-dev"], &["-DMIMALLOC", "-lmimalloc"]),
            Self::Tcmalloc => (&["libtcmalloc-minimal4"], &["-l:libtcmalloc_minimal.so.4"]),
        };
        debian(packages);
        let build = Build::new(source).flags(flags);
        if self.name() == "musl" { build.compiler("musl-gcc") } else { build }.compile()
    }

    /// Traces a workload, and checks that this allocator was found in it.
    #[track_caller]
    fn trace(self, options: &[&str], source: &str, arguments: &[&str]) -> Capture {
        let capture = run(options, Command::new(self.build(source)).args(arguments));
        assert_has_allocator(&capture, self.name());
        capture
    }
}

/// Makes a test of `$check(allocator)` for each allocator named.
macro_rules! on_each {
    ($check:ident: $($test:ident => $allocator:ident),+ $(,)?) => {
        mod $check {
            $(#[test]
            fn $test() {
                super::$check(crate::heap::Allocator::$allocator);
            })+
        }
    };
}
use on_each;

/// The traced command's entry in the JSON report.
#[track_caller]
fn command_entry(capture: &Capture) -> serde_json::Value {
    let json = capture.json();
    json["processes"].as_array().and_then(|all| all.last()).expect("a process").clone()
}

#[track_caller]
fn assert_has_allocator(capture: &Capture, name: &str) {
    let allocators = &command_entry(capture)["allocators"];
    let names = allocators.as_array().expect("a list of allocators");
    assert!(names.contains(&name.into()), "{name} is not among {allocators}");
}

/// The value that a workload printed as `NAME VALUE`.
#[track_caller]
fn figure(capture: &Capture, name: &str) -> u64 {
    let value = capture.output.stdout.lines().find_map(|line| line.strip_prefix(name));
    value.and_then(|value| value.trim().parse().ok()).expect("the workload prints the figure")
}
