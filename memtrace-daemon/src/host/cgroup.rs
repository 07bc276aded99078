//! The cgroup v2 tree.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use anyhow::{Context, Result, ensure};
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};

/// A process's path in the tree.
pub fn of_process(pid: u32) -> Option<String> {
    let text = super::process::read(pid, "cgroup")?;
    String::from_utf8_lossy(&text)
        .lines()
        .find_map(|line| line.strip_prefix("0::"))
        .map(str::to_owned)
}

/// The id by which BPF knows the folder's cgroup.
pub fn id(folder: &Path) -> Result<u64> {
    let cannot_open = || format!("cannot open the cgroup {}", folder.display());
    let is_cgroup =
        statfs(folder).with_context(cannot_open)?.filesystem_type() == CGROUP2_SUPER_MAGIC;
    ensure!(
        is_cgroup && folder.is_dir(),
        "{} is not a cgroup v2 folder; `findmnt -t cgroup2` shows where those are",
        folder.display()
    );
    Ok(fs::metadata(folder).with_context(cannot_open)?.ino())
}

/// The processes in a folder and in those below it.
pub fn members(folder: &Path) -> Vec<u32> {
    let listed = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
    // Those outside memtrace's PID namespace are listed as 0.
    let mut pids: Vec<u32> =
        listed.lines().filter_map(|line| line.parse().ok()).filter(|pid| *pid != 0).collect();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            pids.extend(members(&entry.path()));
        }
    }
    pids
}
