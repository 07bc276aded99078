//! The last profile of a process that the kernel killed for memory.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use jiff::Timestamp;

use super::folder::{self, Folder};
use crate::{
    capture,
    model::{
        Memory, PerMemory, Process, Profile, Snapshot, SuspectRow, Timeline, Warning, format_size,
    },
    report::Format,
};

const MAX_SUSPECTS: usize = 5;

pub fn path(folder: &Folder, process: &Process) -> PathBuf {
    // A process can give itself any name, such as `../x`.
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
    let comm = process.info.comm.replace(|c| !is_plain(c), "_");
    let time = folder::time_name(process.ended.unwrap_or_else(Timestamp::now));
    folder.oom.join(format!("{time}-{comm}-{}", process.info.pid))
}

pub fn save(path: &Path, process: &Process, suspects: &[SuspectRow]) -> Result<()> {
    let snapshot = alone(process, suspects);
    let mut writer = capture::Writer::create(path, true)?;
    writer.append(&snapshot)?;
    writer.finish()?;
    let mut profile = Profile::new(Timeline::new(Format::Html.resolution(), None));
    profile.add(&snapshot);
    folder::write_flame_graphs(path, &profile)?;
    let memory =
        if process.usage[Memory::Heap].is_some() { Memory::Heap } else { Memory::Resident };
    folder::write_report(&path.join("report.html"), &profile, Format::Html, memory)
}

/// A snapshot in which this process is the whole tree, so that reports show its own peak.
fn alone(process: &Process, suspects: &[SuspectRow]) -> Snapshot {
    let mut process = process.clone();
    for usage in process.usage.0.iter_mut().flatten() {
        usage.tree_peak_bytes = usage.total.peak_bytes;
        usage.stacks.iter_mut().for_each(|stack| stack.at_tree_peak = stack.at_peak);
    }
    // Its books may have begun late, or be those of one burst. The ranking saw more than they do.
    let warnings = suspects.iter().take(MAX_SUSPECTS).map(|suspect| Warning {
        memory: None,
        text: format!(
            "leak suspect: {} grew by {} an hour (evidence: {})",
            suspect.site,
            format_size(suspect.bytes_per_hour as u64),
            suspect.evidence.name(),
        ),
    });
    Snapshot {
        time: process.ended.unwrap_or_else(Timestamp::now),
        tree: PerMemory::from_fn(|memory| process.usage[memory].as_ref().map(|usage| usage.total)),
        lost: process.lost.clone(),
        warnings: warnings.collect(),
        processes: vec![Arc::new(process)],
        ..Snapshot::default()
    }
}
