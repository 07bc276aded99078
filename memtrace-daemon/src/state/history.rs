//! Saves snapshots in segments: ordinary captures, which can be deleted one at a time.

use std::{
    cmp::Reverse,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::folder::{self, Folder};
use crate::{
    capture,
    config::HistoryConfig,
    model::{Memory, Process, Profile, Snapshot, Warning},
};

/// Of the processes that end between two saved snapshots, this many are kept.
const MAX_ENDED: usize = 100;
const MAX_SEGMENT_AGE: Duration = Duration::from_hours(1);
/// Below the size at which a capture is thinned out.
const MAX_SEGMENT_BYTES: u64 = 12 << 20;
/// Retention deletes whole segments, so each is at most this part of its limits.
const SEGMENTS_AT_LEAST: u32 = 8;
const SAVES_PER_FLAME_GRAPH: u64 = 10;

#[derive(Default)]
pub struct History {
    segment: Option<Segment>,
    unsaved: Option<Arc<Snapshot>>,
    /// Those that ended since the last save.
    ended: Vec<Arc<Process>>,
    has_dropped_ended: bool,
    saved_at: Option<Instant>,
}

struct Segment {
    path: PathBuf,
    writer: capture::Writer,
    began: Instant,
    saves: u64,
}

impl History {
    pub fn add(&mut self, snapshot: Arc<Snapshot>) {
        let ended = snapshot.processes.iter().filter(|process| process.ended.is_some());
        self.ended.extend(ended.cloned());
        if self.ended.len() > MAX_ENDED {
            self.ended.sort_by_key(|process| {
                let resident = process.usage[Memory::Resident].as_ref();
                Reverse((process.oom_killed, resident.map(|usage| usage.total.peak_bytes)))
            });
            self.ended.truncate(MAX_ENDED);
            self.has_dropped_ended = true;
        }
        self.unsaved = Some(snapshot);
    }

    pub fn is_due(&self, config: &HistoryConfig) -> bool {
        // A snapshot that comes a moment early must not put the save off until the next one.
        self.saved_at.is_none_or(|time| time.elapsed() >= config.interval.mul_f64(0.95))
    }

    /// The segment being written.
    pub fn current(&self) -> Option<&Path> {
        self.segment.as_ref().map(|segment| segment.path.as_path())
    }

    pub fn save(&mut self, folder: &Folder, config: &HistoryConfig, is_last: bool) -> Result<()> {
        let Some(snapshot) = self.take_unsaved() else { return Ok(()) };
        self.saved_at = Some(Instant::now());
        let segment = match self.segment.take().filter(|segment| segment.has_room(config)) {
            Some(segment) => segment,
            None => Segment::create(folder.history.join(folder::time_name(snapshot.time)))?,
        };
        let segment = self.segment.insert(segment);
        segment.writer.append(&snapshot)?;
        segment.writer.sync()?;
        segment.saves += 1;
        if is_last || segment.saves % SAVES_PER_FLAME_GRAPH == 1 {
            let mut profile = Profile::bounded();
            profile.add(&snapshot);
            folder::write_flame_graphs(&segment.path, &profile)?;
        }
        Ok(())
    }

    fn take_unsaved(&mut self) -> Option<Snapshot> {
        let mut snapshot = Arc::unwrap_or_clone(self.unsaved.take()?);
        snapshot.processes.retain(|process| process.ended.is_none());
        snapshot.processes.append(&mut self.ended);
        if std::mem::take(&mut self.has_dropped_ended) {
            let text = format!(
                "of the processes that ended between two saved snapshots, history keeps only the \
                 {MAX_ENDED} largest"
            );
            snapshot.warnings.push(Warning { memory: None, text });
        }
        Some(snapshot)
    }
}

impl Segment {
    fn create(path: PathBuf) -> Result<Self> {
        let writer = capture::Writer::create(&path, false).inspect_err(|_| {
            // Fails, as it should, unless the folder is empty.
            let _ = std::fs::remove_dir(&path);
        })?;
        Ok(Self { path, writer, began: Instant::now(), saves: 0 })
    }

    fn has_room(&self, config: &HistoryConfig) -> bool {
        self.began.elapsed() < MAX_SEGMENT_AGE.min(config.max_age / SEGMENTS_AT_LEAST)
            && self.writer.size() < MAX_SEGMENT_BYTES.min(config.max_size / u64::from(SEGMENTS_AT_LEAST))
            // Someone may have cleared the folder to make room.
            && self.path.join(capture::FILE_NAME).exists()
    }
}
