//! The state folder's layout, and careful writes to it.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, ErrorKind, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;

use crate::{
    model::{Memory, Profile},
    report::{self, Format, View},
};

/// Starts the name of each capture's folder, so that names sort by time.
const TIME_FORMAT: &str = "%Y%m%dT%H%M%S%.3fZ";

pub struct Folder {
    pub history: PathBuf,
    pub oom: PathBuf,
    /// The kernel releases it however the daemon ends.
    _lock: File,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self> {
        let unwritable =
            || format!("cannot write to {}; choose another with --state-dir", path.display());
        let (history, oom) = (path.join("history"), path.join("oom"));
        for folder in [&history, &oom] {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(folder)
                .with_context(unwritable)?;
        }
        let lock = File::open(&history).with_context(unwritable)?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            bail!("another daemon uses {}; choose another with --state-dir", path.display());
        }
        Ok(Self { history, oom, _lock: lock })
    }
}

pub fn time_name(time: Timestamp) -> String {
    time.strftime(TIME_FORMAT).to_string()
}

/// Only folders that the daemon named are ever deleted.
pub fn is_ours(name: &str) -> bool {
    let time = name.split('-').next().unwrap_or_default();
    jiff::civil::DateTime::strptime(TIME_FORMAT, time).is_ok()
}

pub fn is_full(error: &anyhow::Error) -> bool {
    let kinds = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    kinds
        .map(io::Error::kind)
        .any(|kind| matches!(kind, ErrorKind::StorageFull | ErrorKind::QuotaExceeded))
}

/// Writes `heap.svg` and `resident.svg`, of those kinds that were measured.
pub fn write_flame_graphs(folder: &Path, profile: &Profile) -> Result<()> {
    let is_measured = |&memory: &Memory| {
        profile.processes.values().any(|process| process.usage[memory].is_some())
    };
    [Memory::Heap, Memory::Resident].into_iter().filter(is_measured).try_for_each(|memory| {
        write_report(&folder.join(format!("{}.svg", memory.name())), profile, Format::Svg, memory)
    })
}

/// Replaces the file in one step, so that a crash or a full disk leaves the old one whole.
pub fn write_report(path: &Path, profile: &Profile, format: Format, memory: Memory) -> Result<()> {
    let options = report::Options {
        format,
        memory,
        view: View::Live,
        with_source: false,
        ..Default::default()
    };
    let mut bytes = Vec::new();
    report::render(profile, &options, &mut bytes)?;
    let draft = path.with_extension("new");
    let outcome = File::create(&draft)
        .and_then(|mut file| file.write_all(&bytes).and_then(|()| file.sync_data()))
        .and_then(|()| fs::rename(&draft, path));
    if outcome.is_err() {
        let _ = fs::remove_file(&draft);
    }
    outcome.with_context(|| format!("cannot write {}", path.display()))
}
