//! Runs the tracing cases, or any command, in QEMU on Debian's kernels.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Result, ensure};
use clap::Args;
use memtrace_tests::setup::{self, say};
use memtrace_tests::source;
use memtrace_tests::vm::{BINARY, Kernel, Machine};

use crate::cases::{build_cases, build_memtrace, privileged};
use crate::shell::{self, run};

/// The topics whose outcome depends on the kernel.
const TRACING_CASES: &[&str] = &[
    "gpu::cuda::",
    "harmless::",
    "heap::accounting::",
    "heap::call_paths::",
    "heap::large_only::",
    "heap::mapped::",
    "python::",
    "resident::",
    "stacks::",
    "transparency::",
    "trees::",
];
/// Cases that need a tool that the guests lack, or hours of emulation.
const HOST_ONLY_CASES: &[&str] =
    &["million_blocks", "a_debugger", "dask_workers", "in_a_guest", "in_node"];
/// Each loads the BPF programs. Between them they attach, hold, fork and take return probes.
const SHORT_CASES: &[&str] = &[
    "harmless::a_seccomp_filter",
    "heap::accounting::awkward_calls::glibc",
    "heap::mapped::ranges_are_cut_moved_and_overlaid::glibc",
    "resident::pages::a_spike_between_snapshots",
    "trees::a_forked_child",
];
const CASES_IN_GUEST: &str = "/usr/local/bin/cases";
const TIME_LIMIT: Duration = Duration::from_secs(3600);

#[derive(Args)]
pub struct Options {
    /// Run the cases whose names contain one of these, instead of all tracing cases
    #[arg(conflicts_with = "sh")]
    cases: Vec<String>,
    /// Run the few cases that `cargo xtask test` runs in the guests
    #[arg(long, conflicts_with_all = ["cases", "sh"])]
    short: bool,
    /// Use only this kernel: 6.1 or 6.12
    #[arg(long, value_parser = parse_kernel)]
    kernel: Option<Kernel>,
    /// Run a shell script as root instead, with memtrace on the PATH
    #[arg(long, value_name = "SCRIPT")]
    sh: Option<String>,
    /// Copy this file or folder to the same path in the guest
    #[arg(long, value_name = "PATH")]
    copy: Vec<PathBuf>,
    /// Boot with systemd
    #[arg(long)]
    systemd: bool,
}

fn parse_kernel(version: &str) -> Result<Kernel, &'static str> {
    let known = Kernel::ALL.into_iter().find(|kernel| kernel.to_string() == version);
    known.ok_or("choose 6.1 or 6.12")
}

/// What each guest is given, and what it does.
struct Job {
    /// Paths on the host and in the guest.
    files: Vec<(PathBuf, PathBuf)>,
    script: String,
    systemd: bool,
}

pub fn main(options: Options) -> Result<()> {
    let memtrace = build_memtrace()?;
    let mut job = match options.sh {
        Some(script) => Job { files: vec![(memtrace, BINARY.into())], script, systemd: false },
        None if options.short => Job::of_cases(&memtrace, SHORT_CASES)?,
        None if options.cases.is_empty() => Job::of_cases(&memtrace, TRACING_CASES)?,
        None => Job::of_cases(&memtrace, &options.cases)?,
    };
    job.systemd = options.systemd;
    for path in options.copy {
        job.copy(std::path::absolute(path)?);
    }
    job.run_on(options.kernel.as_ref().map_or(&Kernel::ALL, std::slice::from_ref))
}

pub fn run_short_set(memtrace: &Path) -> Result<()> {
    Job::of_cases(memtrace, SHORT_CASES)?.run_on(&Kernel::ALL)
}

impl Job {
    fn of_cases(memtrace: &Path, filters: &[impl AsRef<str>]) -> Result<Self> {
        let cases = build_cases()?;
        let filters: Vec<&str> = filters.iter().map(AsRef::as_ref).collect();
        let names = setup::output_of(shell::command(&cases).arg("--list"))?;
        for filter in &filters {
            ensure!(names.contains(filter), "no case has {filter} in its name");
        }

        let skips = HOST_ONLY_CASES.iter().flat_map(|&name| ["--skip", name]);
        let arguments: Vec<&str> = filters.into_iter().chain(skips).collect();

        say("running the cases here first, to compile and list what they use");
        let list = shell::target().join("used-cache-entries");
        fs::write(&list, "")?;
        let mut on_host = privileged(&cases);
        on_host.env("MEMTRACE_BIN", memtrace).env(setup::USED_ENTRIES_VARIABLE, &list);
        run(on_host.arg("--quiet").args(&arguments))?;

        let script = format!(
            "MEMTRACE_BIN={BINARY} {}=1 {}='{}' {CASES_IN_GUEST} '{}'",
            setup::GUEST_VARIABLE,
            setup::CACHE_VARIABLE,
            setup::cache().display(),
            arguments.join("' '"),
        );
        let files = vec![(memtrace.into(), BINARY.into()), (cases, CASES_IN_GUEST.into())];
        let mut job = Self { files, script, systemd: false };
        job.copy(source(""));
        for entry in fs::read_to_string(&list)?.lines().collect::<BTreeSet<_>>() {
            job.copy(entry.into());
        }
        Ok(job)
    }

    fn copy(&mut self, path: PathBuf) {
        self.files.push((path.clone(), path));
    }

    fn run_on(&self, kernels: &[Kernel]) -> Result<()> {
        let failed: Vec<String> = thread::scope(|scope| {
            let guests: Vec<_> = kernels
                .iter()
                .map(|&kernel| (kernel, scope.spawn(move || self.passes(kernel))))
                .collect();
            (guests.into_iter())
                .filter_map(|(kernel, guest)| {
                    (!guest.join().unwrap_or(false)).then(|| kernel.to_string())
                })
                .collect()
        });
        ensure!(failed.is_empty(), "failed on Linux {}", failed.join(" and "));
        Ok(())
    }

    fn passes(&self, kernel: Kernel) -> bool {
        say(format_args!("booting Linux {kernel}"));
        let mut machine = Machine::without_memtrace(kernel).time_limit(TIME_LIMIT);
        for (host, guest) in &self.files {
            machine = machine.file(host, guest);
        }
        if self.systemd {
            machine = machine.systemd();
        }
        let outcome = machine.boot().sh(&self.script);
        println!("==> Linux {kernel}, {outcome}");
        outcome.status.success()
    }
}
