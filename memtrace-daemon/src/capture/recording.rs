//! What `report` opens: one capture, or the series of them in the daemon's state folder.

use std::{
    fs,
    ops::ControlFlow,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use rustc_hash::FxHashMap;

use super::{FILE_NAME, file::Reader};
use crate::model::{Process, ProcessId, Snapshot};

pub struct Recording {
    /// Oldest first, and never empty.
    segments: Vec<Segment>,
    /// Warnings about what could not be read.
    pub damage: Vec<String>,
}

#[derive(Clone)]
struct Segment {
    path: PathBuf,
    size: u64,
    start: Timestamp,
    first: Timestamp,
    last: Timestamp,
}

impl Segment {
    fn open(path: PathBuf) -> Result<Self> {
        let mut reader = Reader::open(&path)?;
        let (first, last) = reader.span()?.with_context(|| {
            format!("{} holds no complete snapshot: tracing stopped too soon", path.display())
        })?;
        Ok(Self { path, size: reader.size, start: reader.start.min(first), first, last })
    }
}

impl Recording {
    /// Takes a capture, its folder, a state folder or a state folder's history.
    pub fn open(path: &Path) -> Result<Self> {
        let capture = if path.is_dir() { path.join(FILE_NAME) } else { path.into() };
        if !path.is_dir() || capture.try_exists().unwrap_or(true) {
            return Ok(Self { segments: vec![Segment::open(capture)?], damage: Vec::new() });
        }
        let history = if path.ends_with("history") { path.into() } else { path.join("history") };
        let (mut segments, mut damage) = (Vec::new(), Vec::new());
        if history.is_dir() {
            let entries = fs::read_dir(&history).with_context(|| {
                format!("cannot read {}; try again with sudo", history.display())
            })?;
            let captures = entries.flatten().map(|entry| entry.path().join(FILE_NAME));
            for capture in captures.filter(|capture| capture.exists()) {
                match Segment::open(capture) {
                    Ok(segment) => segments.push(segment),
                    Err(error) => damage.push(format!("left out a part of the history: {error}")),
                }
            }
        }
        if segments.is_empty() {
            bail!(
                "{} holds no capture: name the folder that run or attach wrote, or the daemon's \
                 state folder",
                path.display()
            );
        }
        segments.sort_by_key(|segment| segment.first);
        Ok(Self { segments, damage })
    }

    /// When tracing began.
    pub fn start(&self) -> Timestamp {
        self.segments[0].start
    }

    /// The time of the last snapshot.
    pub fn end(&self) -> Timestamp {
        self.segments[self.segments.len() - 1].last
    }

    /// Keeps the segments that are needed to know the state at each time from `from` to `to`.
    pub fn narrow_to_span(&mut self, from: Timestamp, to: Timestamp) {
        let begun_by = |time| self.segments.partition_point(|segment| segment.first <= time).max(1);
        let (first, end) = (begun_by(from) - 1, begun_by(to));
        self.segments.truncate(end);
        self.segments.drain(..first.min(end - 1));
    }

    /// Keeps the newest segment, or the newest that knows this pid. Books run on from one
    /// segment to the next, so it has the whole life of each of its processes.
    pub fn narrow_to_newest(&mut self, pid: Option<u32>) -> Result<()> {
        let mut chosen = self.segments.len() - 1;
        if let Some(pid) = pid.filter(|_| chosen > 0) {
            for index in (0..self.segments.len()).rev() {
                let mut one = Self { segments: vec![self.segments[index].clone()], damage: vec![] };
                let search = one.replay(|snapshot, _| {
                    let is_there = snapshot.processes.iter().any(|process| process.info.pid == pid);
                    if is_there { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
                })?;
                if search.is_break() {
                    chosen = index;
                    break;
                }
            }
        }
        self.segments = vec![self.segments.swap_remove(chosen)];
        Ok(())
    }

    /// Visits each snapshot, with the part of the bytes that has been read, until told to stop.
    pub fn replay(
        &mut self,
        mut visit: impl FnMut(&Snapshot, f64) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        let total: u64 = self.segments.iter().map(|segment| segment.size).sum();
        let mut done = 0;
        let mut ids = (self.segments.len() > 1).then(Renumbering::default);
        for segment in &self.segments {
            let mut reader = Reader::open(&segment.path)?;
            let mut has_snapshot = false;
            loop {
                let mut snapshot = match reader.next_snapshot() {
                    Ok(Some(snapshot)) => snapshot,
                    Ok(None) => break,
                    Err(error) if !has_snapshot && ids.is_none() => {
                        bail!("{} is damaged from its start: {error}", segment.path.display())
                    }
                    Err(error) => {
                        self.damage.push(format!(
                            "{} is damaged after byte {} of {} ({error}); the report stops at the \
                             last snapshot before that",
                            reader.path.display(),
                            reader.position,
                            reader.size
                        ));
                        break;
                    }
                };
                has_snapshot = true;
                if let Some(ids) = &mut ids {
                    ids.apply(&mut snapshot);
                }
                if visit(&snapshot, (done + reader.position) as f64 / total as f64).is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            done += segment.size;
        }
        Ok(ControlFlow::Continue(()))
    }
}

/// Gives a process one id across segments, although each start of the daemon counts afresh.
#[derive(Default)]
struct Renumbering {
    ids: FxHashMap<(u32, Timestamp, u32), ProcessId>,
    /// The latest of each running process as read, and as renumbered.
    latest: FxHashMap<ProcessId, [Arc<Process>; 2]>,
}

impl Renumbering {
    fn apply(&mut self, snapshot: &mut Snapshot) {
        let mut earlier = std::mem::take(&mut self.latest);
        for process in snapshot.processes.iter_mut().filter(|process| !process.info.is_remainder())
        {
            let next = ProcessId(self.ids.len() as u32);
            let info = &process.info;
            let id = *self.ids.entry((info.pid, info.start_time, info.exec_index)).or_insert(next);
            let read = process.clone();
            match earlier.remove(&id) {
                Some([same, renumbered]) if Arc::ptr_eq(&same, process) => *process = renumbered,
                _ => Arc::make_mut(&mut Arc::make_mut(process).info).id = id,
            }
            self.latest.insert(id, [read, process.clone()]);
        }
    }
}
