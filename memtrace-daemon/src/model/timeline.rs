//! Memory over time, in bounded space: however long a trace is, its highs and lows stay.

use std::{cmp::Reverse, sync::Arc};

use jiff::Timestamp;
use rustc_hash::FxHashMap;

use super::{
    Frame, Memory, PerMemory, Process, ProcessId, ProcessInfo, Snapshot, Stack, marker,
    moment::{Level, Moment},
    site,
};

#[derive(Clone, Copy, Debug)]
pub struct Resolution {
    /// The most points in one track.
    pub points: usize,
    /// The stacks in one point, which its processes share by their size.
    pub stacks: usize,
}

#[derive(Clone, Debug)]
pub struct Timeline {
    resolution: Resolution,
    /// Follow this process instead of the whole tree.
    pub pid: Option<u32>,
    pub tracks: PerMemory<Track>,
    /// NVML's figure, which has no stacks.
    pub nvml: Track,
}

#[derive(Clone, Debug, Default)]
pub struct Track {
    pub points: Vec<Arc<Point>>,
    peak_bytes_seen: u64,
    /// Lets a process that has not changed keep its share.
    latest_shares: FxHashMap<ProcessId, (Arc<Process>, Arc<Share>)>,
}

#[derive(Debug)]
pub struct Point {
    pub time: Timestamp,
    pub bytes: u64,
    pub shares: Vec<Arc<Share>>,
}

/// One process's part of a point. What `stacks` and `sites` leave of `bytes` has no name here.
#[derive(Debug)]
pub struct Share {
    pub process: Arc<ProcessInfo>,
    pub bytes: u64,
    /// The largest stacks.
    pub stacks: Vec<(Stack, u64)>,
    /// The largest sites among the other stacks.
    pub sites: Vec<(Arc<Frame>, u64)>,
}

impl Timeline {
    pub fn new(resolution: Resolution, pid: Option<u32>) -> Self {
        Self { resolution, pid, tracks: PerMemory::default(), nvml: Track::default() }
    }

    pub fn add(&mut self, snapshot: &Snapshot) {
        for memory in Memory::ALL {
            let Some(latest) = Moment::latest(snapshot, memory, self.pid) else { continue };
            // A new peak gets a point of its own, so that a spike between snapshots shows.
            if let Some(mut peak) = Moment::peak(snapshot, memory, self.pid)
                && peak.bytes != self.tracks[memory].peak_bytes_seen
            {
                self.tracks[memory].peak_bytes_seen = peak.bytes;
                peak.time = peak.time.min(latest.time);
                self.add_moment(memory, &peak);
            }
            self.add_moment(memory, &latest);
        }
        self.add_nvml(snapshot);
    }

    pub(super) fn add_moment(&mut self, memory: Memory, moment: &Moment) {
        let track = &mut self.tracks[memory];
        let mut earlier = std::mem::take(&mut track.latest_shares);
        let mut shares = Vec::new();
        for (process, level) in &moment.holders {
            let is_live = *level == Level::Live;
            let share = match earlier.remove(&process.info.id) {
                Some((same, share)) if is_live && Arc::ptr_eq(&same, process) => share,
                other => {
                    track.latest_shares.extend(other.map(|kept| (process.info.id, kept)));
                    let (is_tree, stacks) = (self.pid.is_none(), self.resolution.stacks);
                    Arc::new(Share::new(process, memory, *level, is_tree, stacks, moment.bytes))
                }
            };
            if is_live {
                track.latest_shares.insert(process.info.id, (process.clone(), share.clone()));
            }
            if share.bytes > 0 {
                shares.push(share);
            }
        }
        track.push(Point { time: moment.time, bytes: moment.bytes, shares }, self.resolution);
    }

    fn add_nvml(&mut self, snapshot: &Snapshot) {
        let shares: Vec<_> = snapshot
            .processes
            .iter()
            .filter(|process| process.ended.is_none())
            .filter(|process| self.pid.is_none_or(|pid| pid == process.info.pid))
            .filter_map(|process| {
                let (bytes, process) = (process.nvml_live_bytes()?, process.info.clone());
                Some(Arc::new(Share { process, bytes, stacks: Vec::new(), sites: Vec::new() }))
            })
            .collect();
        let is_over = snapshot.processes.iter().all(|process| process.ended.is_some());
        if !shares.is_empty() || !(self.nvml.points.is_empty() || is_over) {
            let bytes = saturating_sum(shares.iter().map(|share| share.bytes));
            self.nvml.push(Point { time: snapshot.time, bytes, shares }, self.resolution);
        }
    }

    pub(super) fn keep_only_newest(&mut self) {
        for track in self.tracks.0.iter_mut().chain([&mut self.nvml]) {
            track.points.drain(..track.points.len().saturating_sub(1));
        }
    }
}

impl Track {
    fn push(&mut self, mut point: Point, resolution: Resolution) {
        // The clock can be set back.
        point.time = self.points.last().map_or(point.time, |last| point.time.max(last.time));
        self.points.push(Arc::new(point));
        if self.points.len() > resolution.points {
            let levels: Vec<_> =
                self.points.iter().map(|point| (point.time, point.bytes)).collect();
            let mut keep = extremes(&levels, resolution.points * 3 / 8).into_iter();
            self.points.retain(|_| keep.next() == Some(true));
        }
    }
}

/// Marks the first and last level, and the highest and lowest in each of `spans` equal spans.
pub fn extremes(levels: &[(Timestamp, u64)], spans: usize) -> Vec<bool> {
    let mut keep = vec![false; levels.len()];
    let times = || levels.iter().map(|(time, _)| time.as_nanosecond());
    let (Some(start), Some(end)) = (times().min(), times().max()) else { return keep };
    let mut lows_and_highs = vec![None; spans];
    for (index, time) in times().enumerate() {
        let span = (time - start) * spans as i128 / (end - start + 1);
        let (low, high) = lows_and_highs[span as usize].get_or_insert((index, index));
        if levels[index].1 < levels[*low].1 {
            *low = index;
        }
        if levels[index].1 > levels[*high].1 {
            *high = index;
        }
    }
    for (low, high) in lows_and_highs.into_iter().flatten().chain([(0, levels.len() - 1)]) {
        (keep[low], keep[high]) = (true, true);
    }
    keep
}

impl Share {
    fn new(
        process: &Process,
        memory: Memory,
        level: Level,
        is_tree: bool,
        point_stacks: usize,
        point_bytes: u64,
    ) -> Self {
        // In a tree, pages shared since a fork are the parent's.
        let counts = |stack: &Stack| {
            !(is_tree && memory == Memory::Resident)
                || stack.first().is_none_or(|root| root.name != marker::INHERITED)
        };
        let mut stacks: Vec<_> = process.usage[memory]
            .iter()
            .flat_map(|usage| &usage.stacks)
            .map(|usage| (&usage.stack, level.of(usage).bytes))
            .filter(|(stack, bytes)| *bytes > 0 && counts(stack))
            .collect();
        let bytes = saturating_sum(stacks.iter().map(|(_, bytes)| *bytes));
        let part = bytes as f64 / point_bytes.max(bytes).max(1) as f64;
        let limit = (part * point_stacks as f64).ceil() as usize;

        let mut sites = FxHashMap::default();
        for (stack, bytes) in split_off_smallest(&mut stacks, limit) {
            if let Some(site) = (limit > 0).then(|| site(stack)).flatten() {
                let sum = &mut sites.entry(Arc::as_ptr(site)).or_insert((site, 0u64)).1;
                *sum = sum.saturating_add(bytes);
            }
        }
        let mut sites: Vec<_> = sites.into_values().collect();
        split_off_smallest(&mut sites, limit.div_ceil(4));
        Self {
            process: process.info.clone(),
            bytes,
            stacks: stacks.iter().map(|&(stack, bytes)| (stack.clone(), bytes)).collect(),
            sites: sites.iter().map(|&(site, bytes)| (site.clone(), bytes)).collect(),
        }
    }
}

fn split_off_smallest<T>(items: &mut Vec<(T, u64)>, keep: usize) -> Vec<(T, u64)> {
    if items.len() <= keep {
        return Vec::new();
    }
    items.select_nth_unstable_by_key(keep, |(_, bytes)| Reverse(*bytes));
    items.split_off(keep)
}

/// Figures read from a file can be anything, and must not overflow.
pub fn saturating_sum(values: impl IntoIterator<Item = u64>) -> u64 {
    values.into_iter().fold(0, u64::saturating_add)
}
