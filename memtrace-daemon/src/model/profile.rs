//! Snapshots folded into one account of a whole trace, ended processes included.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use jiff::Timestamp;

use super::{
    GpuDevice, Memory, PerMemory, Process, ProcessId, Resolution, Snapshot, Source, Timeline,
    Total, Warning, remainder, saturating_sum,
};

/// How many ended processes a bounded profile keeps by themselves.
const MAX_ENDED: usize = 200;
const MAX_WARNINGS: usize = 100;

/// Cloning it copies only pointers.
#[derive(Clone, Debug)]
pub struct Profile {
    /// When tracing began: the origin of offsets.
    pub start: Option<Timestamp>,
    /// The time of the latest snapshot.
    pub time: Timestamp,
    /// Each at its latest.
    pub processes: BTreeMap<ProcessId, Arc<Process>>,
    pub tree: PerMemory<Option<Total>>,
    /// The most that NVML gave for all processes in one snapshot.
    pub nvml_peak_bytes: Option<u64>,
    pub gpus: Vec<GpuDevice>,
    pub sources: BTreeMap<String, Arc<Source>>,
    pub lost: BTreeMap<String, u64>,
    pub warnings: Vec<Warning>,
    pub timeline: Timeline,
    /// Set when the figures are those of a part of the trace.
    pub part: Option<Part>,
    running: Vec<ProcessId>,
    /// In a bounded profile, the ended processes that are not merged yet, oldest first.
    ended: Option<VecDeque<ProcessId>>,
}

#[derive(Clone, Debug)]
pub struct Part {
    pub from: Timestamp,
    pub to: Timestamp,
    /// The processes as they were at `from`.
    pub before: Vec<Arc<Process>>,
}

impl Profile {
    pub fn new(timeline: Timeline) -> Self {
        Self {
            start: None,
            time: Timestamp::default(),
            processes: BTreeMap::new(),
            tree: PerMemory::default(),
            nvml_peak_bytes: None,
            gpus: Vec::new(),
            sources: BTreeMap::new(),
            lost: BTreeMap::new(),
            warnings: Vec::new(),
            timeline,
            part: None,
            running: Vec::new(),
            ended: None,
        }
    }

    /// For a server, which may run for ever. It keeps no source text, and merges old ended
    /// processes by name, so that totals of allocated bytes never fall.
    pub fn bounded() -> Self {
        let timeline = Timeline::new(Resolution { points: 96, stacks: 200 }, None);
        Self { ended: Some(VecDeque::new()), ..Self::new(timeline) }
    }

    /// A bounded profile describes the present, in which an ended process holds nothing.
    pub fn is_bounded(&self) -> bool {
        self.ended.is_some()
    }

    pub fn add(&mut self, snapshot: &Snapshot) {
        self.start.get_or_insert(snapshot.time);
        self.time = snapshot.time;
        self.tree = snapshot.tree;
        self.gpus.clone_from(&snapshot.gpus);
        self.lost.clone_from(&snapshot.lost);
        self.timeline.add(snapshot);
        if self.is_bounded() {
            self.warnings.clear();
        } else {
            let sources = snapshot.sources.iter();
            self.sources.extend(sources.map(|source| (source.file.clone(), source.clone())));
        }
        for warning in &snapshot.warnings {
            if self.warnings.len() < MAX_WARNINGS && !self.warnings.contains(warning) {
                self.warnings.push(warning.clone());
            }
        }
        self.add_processes(snapshot);

        let running = snapshot.processes.iter().filter(|process| process.ended.is_none());
        let nvml =
            running.filter_map(|process| process.nvml_live_bytes()).reduce(u64::saturating_add);
        self.nvml_peak_bytes = self.nvml_peak_bytes.max(nvml);
    }

    fn add_processes(&mut self, snapshot: &Snapshot) {
        let mut running = Vec::new();
        let mut ended = Vec::new();
        for process in &snapshot.processes {
            let id = process.info.id;
            if process.ended.is_some() { &mut ended } else { &mut running }.push(id);
            if let Some(earlier) = self.processes.insert(id, process.clone())
                && self.is_bounded()
                && earlier.heap.since != process.heap.since
            {
                // Its heap books began afresh.
                remainder::merge(&mut self.processes, &earlier, &[Memory::Heap], &self.tree);
            }
        }
        running.sort_unstable();
        for id in std::mem::replace(&mut self.running, running) {
            // One that vanished is no longer traced, which for its figures is an end.
            if self.running.binary_search(&id).is_err()
                && let Some(process) = self.processes.get_mut(&id)
                && process.ended.is_none()
            {
                Arc::make_mut(process).ended = Some(snapshot.time);
                ended.push(id);
            }
        }
        let Some(queue) = &mut self.ended else { return };
        queue.extend(ended);
        for id in queue.drain(..queue.len().saturating_sub(MAX_ENDED)) {
            if let Some(process) = self.processes.remove(&id) {
                remainder::merge(&mut self.processes, &process, &Memory::ALL, &self.tree);
            }
        }
    }

    /// The images of the latest process with this pid, oldest first.
    pub fn images(&self, pid: u32) -> Vec<&Arc<Process>> {
        let mut images: Vec<_> =
            self.processes.values().filter(|process| process.info.pid == pid).collect();
        let latest = images.iter().map(|process| process.info.start_time).max();
        images.retain(|process| Some(process.info.start_time) == latest);
        images.sort_by_key(|process| process.info.exec_index);
        images
    }
}

impl Process {
    /// NVML's figure over all devices.
    pub fn nvml_live_bytes(&self) -> Option<u64> {
        let mut figures = self.gpu.iter().filter_map(|device| device.live_bytes).peekable();
        figures.peek().is_some().then(|| saturating_sum(figures))
    }

    /// The sum of its peaks on each device, which NVML does not date.
    pub fn nvml_peak_bytes(&self) -> Option<u64> {
        let peaks = self.gpu.iter().filter_map(|device| device.peak_bytes.max(device.live_bytes));
        peaks.reduce(u64::saturating_add)
    }
}
