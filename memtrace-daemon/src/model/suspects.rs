//! Ranks stacks by sustained growth.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use rustc_hash::FxHashMap;

use super::{
    Evidence, HeapMode, Memory, Process, ProcessId, Snapshot, Stack, Suspect,
    trend::{Trend, seconds},
};

const MAX_SUSPECTS: usize = 200;
/// Stacks followed in one process. Beyond it, those that hold the least are dropped.
const MAX_TRENDS: usize = 256;
const MIN_GROWTH_BYTES: u64 = 1 << 20;
/// Sampled books grow in steps of one interval, so a few steps prove nothing.
const MIN_GROWTH_SAMPLES: u64 = 4;
/// The time constant of recent growth.
const RECENT_SECONDS: f64 = 15.0;
/// Finished books that ran for longer than this were not a burst.
const MAX_BURST_SECONDS: f64 = 60.0;
/// The weight that earlier bursts keep when a new one ends.
const BURST_DECAY: f64 = 0.8;
const MIN_BURST_SHARE: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SuspectRules {
    pub min_bytes_per_hour: u64,
    /// How far back growth is judged.
    pub window: Duration,
}

/// How fast a process grows, in bytes an hour.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Pace {
    /// Of its anonymous, shared and swapped memory, over the last few snapshots.
    pub recent: f64,
    /// Of the same memory, if it has kept growing, otherwise 0.
    pub sustained: f64,
    /// Of its heap books, over the last few snapshots.
    pub recent_heap: f64,
}

#[derive(Default)]
pub struct Detective {
    cases: FxHashMap<ProcessId, Case>,
    last_time: Timestamp,
}

/// What has been seen of one process.
struct Case {
    last: Arc<Process>,
    pace: Pace,
    footprint: Trend,
    /// Only stacks that have grown at some time. Each entry keeps its key's address in use.
    trends: FxHashMap<(Memory, StackKey), (Stack, Trend)>,
    survivors: FxHashMap<StackKey, (Stack, f64)>,
    suspects: Vec<Suspect>,
}

type StackKey = usize;

fn key(stack: &Stack) -> StackKey {
    Arc::as_ptr(stack).addr()
}

impl Detective {
    /// Takes every snapshot, in order, and returns the suspects, the fastest first.
    pub fn observe(&mut self, snapshot: &Snapshot, rules: SuspectRules) -> Vec<Suspect> {
        let (before, now) = (std::mem::replace(&mut self.last_time, snapshot.time), snapshot.time);
        let mut known = std::mem::take(&mut self.cases);
        self.cases.reserve(known.len());
        for process in snapshot.processes.iter().filter(|process| process.ended.is_none()) {
            let case = match known.remove(&process.info.id) {
                Some(mut case) => {
                    case.observe(process, before, now, rules);
                    case
                }
                None => Case::open(process),
            };
            self.cases.insert(process.info.id, case);
        }
        let mut suspects: Vec<_> =
            self.cases.values().flat_map(|case| &case.suspects).cloned().collect();
        suspects.sort_by(|a, b| b.bytes_per_hour.total_cmp(&a.bytes_per_hour));
        suspects.truncate(MAX_SUSPECTS);
        suspects
    }

    pub fn pace(&self, id: ProcessId) -> Pace {
        self.cases.get(&id).map(|case| case.pace).unwrap_or_default()
    }
}

impl Case {
    fn open(process: &Arc<Process>) -> Self {
        Self {
            last: process.clone(),
            pace: Pace::default(),
            footprint: Trend::default(),
            trends: FxHashMap::default(),
            survivors: FxHashMap::default(),
            suspects: Vec::new(),
        }
    }

    fn observe(
        &mut self,
        process: &Arc<Process>,
        before: Timestamp,
        now: Timestamp,
        rules: SuspectRules,
    ) {
        let last = std::mem::replace(&mut self.last, process.clone());
        let same_books = last.heap.since == process.heap.since;
        let heap = |process: &Process| live_bytes(process, Memory::Heap) as f64;
        let heap_gain = heap(process) - if same_books { heap(&last) } else { 0.0 };
        let gain = footprint(process) as f64 - footprint(&last) as f64;
        let elapsed = seconds(before, now);
        self.pace.recent = smoothed(self.pace.recent, gain, elapsed);
        self.pace.recent_heap = smoothed(self.pace.recent_heap, heap_gain, elapsed);
        // Most processes are idle. Their trends catch up when they next change.
        if Arc::ptr_eq(&last, process) && self.suspects.is_empty() && self.pace.sustained == 0.0 {
            return;
        }
        self.footprint.push(before, footprint(&last), rules.window);
        self.footprint.push(now, footprint(process), rules.window);
        if !same_books || process.heap.until.is_some() {
            self.trends.retain(|(memory, _), _| *memory != Memory::Heap);
        }
        for memory in Memory::ALL {
            match memory {
                Memory::Heap if process.heap.until.is_some() => {}
                Memory::Heap if !same_books => {
                    self.follow(memory, None, process.heap.since.unwrap_or(before), now, rules);
                }
                _ => self.follow(memory, Some(&last), before, now, rules),
            }
        }
        if process.heap.until != last.heap.until {
            self.count_survivors();
        }
        self.judge(rules);
    }

    fn follow(
        &mut self,
        memory: Memory,
        last: Option<&Process>,
        before: Timestamp,
        now: Timestamp,
        rules: SuspectRules,
    ) {
        let Some(usage) = &self.last.usage[memory] else { return };
        let earlier = last.map(|last| live_by_stack(last, memory)).unwrap_or_default();
        let current = live_by_stack(&self.last, memory);
        let bytes = |table: &FxHashMap<StackKey, u64>, key| table.get(&key).copied().unwrap_or(0);
        for entry in &usage.stacks {
            let key = key(&entry.stack);
            if entry.live.bytes > bytes(&earlier, key) {
                let unseen = || (entry.stack.clone(), Trend::default());
                self.trends.entry((memory, key)).or_insert_with(unseen);
            }
        }
        for (&(_, key), (_, trend)) in self.trends.iter_mut().filter(|(key, _)| key.0 == memory) {
            trend.push(before, bytes(&earlier, key), rules.window);
            trend.push(now, bytes(&current, key), rules.window);
        }
        keep_largest(&mut self.trends, |(_, trend)| trend.latest_bytes() as f64);
    }

    fn count_survivors(&mut self) {
        let heap = &self.last.heap;
        let (Some(since), Some(until), Some(usage)) =
            (heap.since, heap.until, &self.last.usage[Memory::Heap])
        else {
            return;
        };
        if seconds(since, until) > MAX_BURST_SECONDS || heap.mode == HeapMode::LargeOnly {
            return;
        }
        self.survivors.values_mut().for_each(|(_, weight)| *weight *= BURST_DECAY);
        for entry in usage.stacks.iter().filter(|entry| entry.live.bytes > 0) {
            // A burst's end also catches scratch blocks in use. They are a sliver of what their
            // stack allocated, where leaked blocks are most of it.
            let live = entry.live.bytes as f64;
            let weight = live * live / entry.allocated.bytes.max(entry.live.bytes) as f64;
            let unseen = || (entry.stack.clone(), 0.0);
            self.survivors.entry(key(&entry.stack)).or_insert_with(unseen).1 += weight;
        }
        keep_largest(&mut self.survivors, |(_, weight)| *weight);
    }

    fn judge(&mut self, rules: SuspectRules) {
        let process = &self.last;
        let overall = self.footprint.growth(MIN_GROWTH_BYTES);
        self.pace.sustained = overall.map_or(0.0, |growth| growth.bytes_per_hour);
        let suspect = |stack: &Stack, evidence, bytes_per_hour, since| Suspect {
            process: process.info.clone(),
            stack: stack.clone(),
            evidence,
            bytes_per_hour,
            since,
        };
        let mut suspects = Vec::new();
        for (&(memory, _), (stack, trend)) in &self.trends {
            let min_bytes = match (memory, process.heap.mode) {
                (Memory::Heap, HeapMode::Sampled { interval_bytes }) => {
                    MIN_GROWTH_BYTES.max(interval_bytes.saturating_mul(MIN_GROWTH_SAMPLES))
                }
                _ => MIN_GROWTH_BYTES,
            };
            let Some(growth) = trend.growth(min_bytes) else { continue };
            // Books that began late also grow while a full cache replaces its older blocks.
            // That cannot take them far beyond the process's size, even with sampling's error.
            let may_be_turnover = memory == Memory::Heap
                && self.pace.sustained.max(self.pace.recent) < growth.bytes_per_hour / 4.0
                && live_bytes(process, memory) / 2 <= footprint(process);
            if !may_be_turnover {
                let evidence = Evidence::Books(memory);
                suspects.push(suspect(stack, evidence, growth.bytes_per_hour, growth.since));
            }
        }
        let rate_of = |suspects: &[Suspect], memory| -> f64 {
            let of_kind = suspects.iter().filter(|suspect| suspect.evidence.memory() == memory);
            of_kind.map(|suspect| suspect.bytes_per_hour).sum()
        };
        // Bursts miss the frees between them, so they only share out growth that the kernel's
        // counters have proved.
        match overall {
            Some(growth) if rate_of(&suspects, Memory::Heap) == 0.0 => {
                let total: f64 = self.survivors.values().map(|(_, weight)| weight).sum();
                for (stack, weight) in self.survivors.values() {
                    if weight / total >= MIN_BURST_SHARE {
                        let rate = growth.bytes_per_hour * weight / total;
                        suspects.push(suspect(stack, Evidence::Bursts, rate, growth.since));
                    }
                }
            }
            _ => {}
        }
        // First touch can blame the wrong function, so it yields to evidence that names an owner.
        let owned = rate_of(&suspects, Memory::Heap) + rate_of(&suspects, Memory::Mapped);
        if owned >= rate_of(&suspects, Memory::Resident) / 2.0 {
            suspects.retain(|suspect| suspect.evidence.memory() != Memory::Resident);
        }
        suspects.retain(|suspect| suspect.bytes_per_hour >= rules.min_bytes_per_hour as f64);
        self.suspects = suspects;
    }
}

/// Swap counts, or a leak would seem to stop when its pages start to leave RAM.
pub fn footprint(process: &Process) -> u64 {
    process.rss.anon + process.rss.shmem + process.rss.swap
}

fn live_bytes(process: &Process, memory: Memory) -> u64 {
    process.usage[memory].as_ref().map_or(0, |usage| usage.total.live_bytes)
}

fn live_by_stack(process: &Process, memory: Memory) -> FxHashMap<StackKey, u64> {
    let stacks = process.usage[memory].iter().flat_map(|usage| &usage.stacks);
    stacks.map(|entry| (key(&entry.stack), entry.live.bytes)).collect()
}

/// An exponential moving average of a rate, in bytes an hour, over uneven intervals.
fn smoothed(average: f64, gain: f64, elapsed: f64) -> f64 {
    if elapsed <= 0.0 {
        return average;
    }
    let kept = (-elapsed / RECENT_SECONDS).exp();
    average * kept + gain / elapsed * 3600.0 * (1.0 - kept)
}

fn keep_largest<K, V>(table: &mut FxHashMap<K, V>, size: impl Fn(&V) -> f64) {
    if table.len() > MAX_TRENDS {
        let mut sizes: Vec<f64> = table.values().map(&size).collect();
        let (_, &mut first_dropped, _) =
            sizes.select_nth_unstable_by(MAX_TRENDS, |a, b| b.total_cmp(a));
        let mut ties_kept = MAX_TRENDS - sizes.iter().filter(|&&size| size > first_dropped).count();
        table.retain(|_, value| {
            let keeps_tie = size(value) == first_dropped && ties_kept > 0;
            ties_kept -= usize::from(keeps_tie);
            keeps_tie || size(value) > first_dropped
        });
    }
}

#[cfg(test)]
mod tests;
