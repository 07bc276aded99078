//! One turn of a workload under one tool.

use std::time::Instant;

use anyhow::{Context, Result};
use memtrace_tests::{Child, FoldedStack, KIB, start_run, status_field};

use super::table::Sample;
use super::workload::Workload;
use super::{floor, peers};

#[derive(Clone, Copy)]
pub enum Tool {
    Untraced,
    /// Empty BPF programs on the probes that memtrace places.
    Floor,
    /// `memtrace run` with these options.
    Memtrace(&'static [&'static str]),
    Memleak,
    Heaptrack,
    JemallocProfiler,
    Memray,
}

impl Tool {
    pub const DEFAULT: Self = Self::Memtrace(&[]);
    pub const EXACT: Self = Self::Memtrace(&["--exact"]);
    pub const LARGE_ONLY: Self = Self::Memtrace(&["--large-only"]);
    pub const NO_HEAP: Self = Self::Memtrace(&["--no-heap"]);

    pub fn label(self) -> String {
        match self {
            Self::Untraced => "untraced".into(),
            Self::Floor => "empty probes".into(),
            Self::Memtrace(options) => [&["memtrace"], options].concat().join(" "),
            Self::Memleak => "bcc memleak".into(),
            Self::Heaptrack => "heaptrack".into(),
            Self::JemallocProfiler => "jemalloc's profiler".into(),
            Self::Memray => "memray --native".into(),
        }
    }

    pub fn is_peer(self) -> bool {
        !matches!(self, Self::Untraced | Self::Floor | Self::Memtrace(_))
    }

    pub fn trace(self, workload: &Workload) -> Result<Sample> {
        match self {
            Self::Untraced => untraced(workload),
            Self::Floor => floor::trace(workload),
            Self::Memtrace(options) => memtrace(workload, options),
            Self::Memleak => peers::memleak(workload),
            Self::Heaptrack => peers::heaptrack(workload),
            Self::JemallocProfiler => peers::jemalloc_profiler(workload),
            Self::Memray => peers::memray(workload),
        }
        .with_context(|| self.label())
    }
}

fn untraced(workload: &Workload) -> Result<Sample> {
    let mut child = Child::spawn_ready(&mut workload.command());
    let value = workload.work(&mut child)?;
    let bytes = |field| -> Result<u64> {
        Ok(status_field(child.pid(), field).trim_end_matches(" kB").parse::<u64>()? * KIB)
    };
    let actual_bytes = Some(bytes("VmHWM")? - bytes("RssFile")?);
    Ok(Sample { actual_bytes, ..value.into() })
}

fn memtrace(workload: &Workload, options: &[&str]) -> Result<Sample> {
    let mut tracing = start_run(options, &workload.command());
    tracing.expect("ready");
    let value = workload.work(&mut tracing)?;
    let released = Instant::now();
    workload.release(&mut tracing)?;
    let capture = tracing.wait().success();
    let seconds_to_finish = released.elapsed().as_secs_f64();

    // Bytes under nothing but memtrace's own labels are counted, but not explained.
    let has_code =
        |stack: &FoldedStack| stack.frames[1..].iter().any(|frame| !frame.starts_with('['));
    let kinds =
        if options.contains(&"--no-heap") { &["resident"][..] } else { &["heap", "resident"] };
    let found =
        kinds.iter().map(|&kind| (kind, capture.folded(kind, "peak").bytes_where(has_code)));
    let json = capture.json();
    let losses = json["lost"].as_object().context("the report counts no losses")?;
    let lost = losses.values().filter_map(|count| count.as_u64()).sum();
    Ok(Sample { found: found.collect(), seconds_to_finish, lost, ..value.into() })
}
