//! Who held one kind of memory at one moment.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Amount, Memory, Process, Snapshot, StackUsage};

/// Which of a stack's levels describes a moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Live,
    OwnPeak,
    TreePeak,
}

impl Level {
    pub fn of(self, usage: &StackUsage) -> Amount {
        match self {
            Self::Live => usage.live,
            Self::OwnPeak => usage.at_peak,
            Self::TreePeak => usage.at_tree_peak,
        }
    }

    /// Where to read a process's part in the tree's peak, or `None` if it had ended by then.
    pub fn at_tree_peak(process: &Process, memory: Memory, tree_peak_bytes: u64) -> Option<Self> {
        let usage = process.usage[memory].as_ref()?;
        if usage.tree_peak_bytes >= tree_peak_bytes {
            Some(Self::TreePeak)
        } else {
            // Not read since that peak, so it has not changed since before it.
            process.ended.is_none().then_some(Self::Live)
        }
    }
}

#[derive(Clone, Debug)]
pub struct Moment {
    pub time: Timestamp,
    pub bytes: u64,
    pub holders: Vec<(Arc<Process>, Level)>,
}

impl Moment {
    /// The level of the tree, or of one pid, when the snapshot was taken. Once everything has
    /// ended it is the level just before the last exit, because zero would say nothing.
    pub fn latest(snapshot: &Snapshot, memory: Memory, pid: Option<u32>) -> Option<Self> {
        let tree = snapshot.tree[memory]?;
        let chosen = || {
            snapshot
                .processes
                .iter()
                .filter(|process| pid.is_none_or(|pid| pid == process.info.pid))
        };
        let mut processes: Vec<_> = chosen().filter(|process| process.ended.is_none()).collect();
        let is_running = !processes.is_empty();
        if !is_running {
            processes.push(chosen().max_by_key(|process| (process.ended, process.info.id))?);
        }
        let last = processes[0];
        let bytes = match pid {
            None if is_running => tree.live_bytes,
            _ => last.usage[memory].as_ref()?.total.live_bytes,
        };
        let holders = processes.into_iter().map(|process| (process.clone(), Level::Live)).collect();
        Some(Self { time: last.ended.unwrap_or(snapshot.time), bytes, holders })
    }

    /// The high-water mark so far of the tree, or of one pid.
    pub fn peak(snapshot: &Snapshot, memory: Memory, pid: Option<u32>) -> Option<Self> {
        if let Some(pid) = pid {
            let images = snapshot.processes.iter().filter(|process| process.info.pid == pid);
            let peaks = images.filter_map(|process| Self::own_peak(process, memory, snapshot.time));
            return peaks.max_by_key(|peak| peak.bytes);
        }
        let tree = snapshot.tree[memory]?;
        let holders = snapshot.processes.iter().filter_map(|process| {
            Some((process.clone(), Level::at_tree_peak(process, memory, tree.peak_bytes)?))
        });
        let time = tree.peak_time.unwrap_or(snapshot.time);
        Some(Self { time, bytes: tree.peak_bytes, holders: holders.collect() })
    }

    pub fn own_peak(process: &Arc<Process>, memory: Memory, now: Timestamp) -> Option<Self> {
        let total = process.usage[memory].as_ref()?.total;
        let holders = vec![(process.clone(), Level::OwnPeak)];
        Some(Self { time: total.peak_time.unwrap_or(now), bytes: total.peak_bytes, holders })
    }
}
