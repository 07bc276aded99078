//! Keeps the state folder within its size and age.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use super::folder::{self, Folder};
use crate::config::HistoryConfig;

/// OOM profiles may take one part in this many, so that a crash loop cannot erase the history.
const OOM_SHARE: u64 = 4;

/// A capture's folder.
struct Entry {
    path: PathBuf,
    bytes: u64,
    /// Since it was last written.
    age: Duration,
}

/// Deletes what is too old or too much, and returns the bytes that remain.
pub fn prune(folder: &Folder, config: &HistoryConfig, current: Option<&Path>) -> u64 {
    let profiles = entries(&folder.oom);
    let newest = profiles.last().filter(|entry| entry.age <= config.max_age);
    let spared = newest.map(|entry| entry.path.as_path());
    let oom_bytes = keep_newest(&profiles, config.max_size / OOM_SHARE, config.max_age, spared);
    let room = config.max_size.saturating_sub(oom_bytes);
    oom_bytes + keep_newest(&entries(&folder.history), room, config.max_age, current)
}

/// False if there was nothing to remove.
pub fn remove_oldest_history(folder: &Folder, current: Option<&Path>) -> bool {
    let oldest = entries(&folder.history).into_iter().find(|entry| Some(&*entry.path) != current);
    oldest.is_some_and(|entry| remove(&entry))
}

fn keep_newest(entries: &[Entry], max_bytes: u64, max_age: Duration, spared: Option<&Path>) -> u64 {
    let mut bytes = entries.iter().map(|entry| entry.bytes).sum();
    for entry in entries.iter().filter(|entry| Some(&*entry.path) != spared) {
        if (bytes > max_bytes || entry.age > max_age) && remove(entry) {
            bytes -= entry.bytes;
        }
    }
    bytes
}

fn remove(entry: &Entry) -> bool {
    let outcome = fs::remove_dir_all(&entry.path);
    outcome
        .inspect_err(|error| log::debug!("cannot delete {}: {error}", entry.path.display()))
        .is_ok()
}

/// The oldest first.
fn entries(parent: &Path) -> Vec<Entry> {
    let listing = |path: &Path| fs::read_dir(path).into_iter().flatten().flatten();
    let mut entries: Vec<_> = listing(parent)
        .filter(|item| item.file_name().to_str().is_some_and(folder::is_ours))
        .map(|item| {
            let path = item.path();
            let files: Vec<_> = listing(&path).filter_map(|file| file.metadata().ok()).collect();
            let written = files.iter().filter_map(|file| file.modified().ok()).max();
            Entry {
                bytes: files.iter().map(fs::Metadata::len).sum(),
                age: written.map_or(Duration::MAX, |time| time.elapsed().unwrap_or_default()),
                path,
            }
        })
        .collect();
    entries.sort_by(|a, b| a.path.cmp(&b.path));
    entries
}
