//! What format 1 stores, and how that maps to the model.
//!
//! postcard encodes fields by position, so any change to these types is a new format. They are
//! apart from the model's so that the model is free to change.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{self, Amount, HeapMode, Language, Memory, Role};

/// Nanoseconds since 1970.
pub type Time = i64;

pub const MAX_STACK_DEPTH: usize = 8192;

/// An enum's position in these lists is its code in the file.
pub const KINDS: [Memory; 5] =
    [Memory::Heap, Memory::Mapped, Memory::Resident, Memory::Gpu, Memory::Pinned];
const LANGUAGES: [Language; 4] =
    [Language::Native, Language::Python, Language::Jit, Language::Marker];
const ROLES: [Role; 5] =
    [Role::Application, Role::Package, Role::Standard, Role::Interpreter, Role::Allocator];

/// One snapshot. A part that is `None` or not listed is as it was in the record before.
#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    /// Nothing from earlier records carries over.
    pub is_complete: bool,
    /// Frames and stacks are numbered in the order in which they appear.
    pub frames: Vec<Frame>,
    pub stacks: Vec<Vec<u32>>,
    pub processes: Vec<Process>,
    /// Processes that left the trace without ending.
    pub dropped: Vec<u32>,
    pub tree: [Option<Total>; 5],
    pub gpus: Option<Vec<GpuDevice>>,
    /// File names and their text.
    pub sources: Vec<(String, String)>,
    pub lost: Option<BTreeMap<String, u64>>,
    pub warnings: Option<Vec<Warning>>,
}

#[derive(Serialize, Deserialize)]
pub struct Frame {
    name: String,
    language: u8,
    role: u8,
    file: Option<String>,
    line: Option<u32>,
    module: Option<String>,
    inlined: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Process {
    pub id: u32,
    pub info: Option<ProcessInfo>,
    pub ended: Option<Time>,
    pub oom_killed: bool,
    /// Anonymous, file-backed, shared and swapped bytes.
    pub rss: [u64; 4],
    pub heap: Option<Heap>,
    pub gpu: Option<Vec<GpuUse>>,
    pub lost: Option<BTreeMap<String, u64>>,
    pub warnings: Option<Vec<Warning>>,
    pub usage: [UsageChange; 5],
}

#[derive(Serialize, Deserialize)]
pub struct ProcessInfo {
    pid: u32,
    ppid: u32,
    start_time: Time,
    exec_index: u32,
    comm: String,
    uid: u32,
    cgroup: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Heap {
    mode: Mode,
    since: Option<Time>,
    until: Option<Time>,
    /// Name, live bytes, allocated bytes and allocated blocks.
    allocators: Vec<(String, u64, u64, u64)>,
    probe_hits: u64,
    probe_nanos: Option<u64>,
}

#[derive(Serialize, Deserialize)]
enum Mode {
    Off,
    LargeOnly,
    Sampled(u64),
    Exact,
}

#[derive(Serialize, Deserialize)]
pub enum UsageChange {
    Same,
    NotMeasured,
    Changed(Usage),
}

#[derive(Serialize, Deserialize)]
pub struct Usage {
    pub total: Total,
    pub allocated: (u64, u64),
    pub tree_peak_bytes: u64,
    /// The stacks whose figures changed, by rising number. All zeros removes one.
    pub stacks: Vec<(u32, Figures)>,
}

/// Bytes and blocks: live, at the process's peak, at the tree's peak, and allocated.
pub type Figures = [u64; 8];

#[derive(Serialize, Deserialize)]
pub struct Total {
    live_bytes: u64,
    peak_bytes: u64,
    peak_time: Option<Time>,
}

#[derive(Serialize, Deserialize)]
pub struct GpuDevice {
    uuid: String,
    name: String,
    parent: Option<String>,
    total_bytes: Option<u64>,
    used_bytes: Option<u64>,
    reserved_bytes: Option<u64>,
    unexplained_bytes: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct GpuUse {
    uuid: String,
    live_bytes: Option<u64>,
    peak_bytes: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct Warning {
    kind: Option<u8>,
    text: String,
}

pub fn store_time(time: Timestamp) -> Time {
    time.as_nanosecond().clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

pub fn load_time(time: Time) -> Timestamp {
    // 64 bits of nanoseconds lie well within a timestamp's range.
    Timestamp::from_nanosecond(time.into()).unwrap_or_default()
}

pub fn store_figures(usage: &model::StackUsage) -> Figures {
    let amounts = [usage.live, usage.at_peak, usage.at_tree_peak, usage.allocated];
    std::array::from_fn(
        |at| if at % 2 == 0 { amounts[at / 2].bytes } else { amounts[at / 2].blocks },
    )
}

pub fn load_figures(stack: model::Stack, figures: Figures) -> model::StackUsage {
    let [live, at_peak, at_tree_peak, allocated] =
        [0, 2, 4, 6].map(|at| Amount { bytes: figures[at], blocks: figures[at + 1] });
    model::StackUsage { stack, live, at_peak, at_tree_peak, allocated }
}

fn code<T: PartialEq>(list: &[T], value: &T) -> u8 {
    list.iter().position(|item| item == value).expect("format 1 has a code for each value") as u8
}

fn value<T: Copy>(list: &[T], code: u8) -> Result<T> {
    list.get(usize::from(code)).copied().context("unknown code")
}

impl Frame {
    pub fn store(frame: &model::Frame) -> Self {
        let model::Frame { name, language, role, file, line, module, inlined } = frame.clone();
        let (language, role) = (code(&LANGUAGES, &language), code(&ROLES, &role));
        Self { name, language, role, file, line, module, inlined }
    }

    pub fn load(self) -> Result<model::Frame> {
        let Self { name, language, role, file, line, module, inlined } = self;
        let (language, role) = (value(&LANGUAGES, language)?, value(&ROLES, role)?);
        Ok(model::Frame { name, language, role, file, line, module, inlined })
    }
}

impl ProcessInfo {
    pub fn store(info: &model::ProcessInfo) -> Self {
        let model::ProcessInfo { pid, ppid, start_time, exec_index, comm, uid, cgroup, .. } =
            info.clone();
        Self { pid, ppid, start_time: store_time(start_time), exec_index, comm, uid, cgroup }
    }

    pub fn load(self, id: model::ProcessId) -> model::ProcessInfo {
        let Self { pid, ppid, start_time, exec_index, comm, uid, cgroup } = self;
        let start_time = load_time(start_time);
        model::ProcessInfo { id, pid, ppid, start_time, exec_index, comm, uid, cgroup }
    }
}

impl Heap {
    pub fn store(heap: &model::Heap) -> Self {
        let allocator = |usage: &model::AllocatorUsage| {
            (usage.name.clone(), usage.live_bytes, usage.allocated.bytes, usage.allocated.blocks)
        };
        Self {
            mode: match heap.mode {
                HeapMode::Off => Mode::Off,
                HeapMode::LargeOnly => Mode::LargeOnly,
                HeapMode::Sampled { interval_bytes } => Mode::Sampled(interval_bytes),
                HeapMode::Exact => Mode::Exact,
            },
            since: heap.since.map(store_time),
            until: heap.until.map(store_time),
            allocators: heap.allocators.iter().map(allocator).collect(),
            probe_hits: heap.probe_hits,
            probe_nanos: heap.probe_cost.and_then(|cost| cost.as_nanos().try_into().ok()),
        }
    }

    pub fn load(self) -> model::Heap {
        let allocator = |(name, live_bytes, bytes, blocks)| model::AllocatorUsage {
            has_slow_paths: false,
            name,
            live_bytes,
            allocated: Amount { bytes, blocks },
        };
        model::Heap {
            mode: match self.mode {
                Mode::Off => HeapMode::Off,
                Mode::LargeOnly => HeapMode::LargeOnly,
                Mode::Sampled(interval_bytes) => HeapMode::Sampled { interval_bytes },
                Mode::Exact => HeapMode::Exact,
            },
            since: self.since.map(load_time),
            until: self.until.map(load_time),
            allocators: self.allocators.into_iter().map(allocator).collect(),
            probe_hits: self.probe_hits,
            probe_cost: self.probe_nanos.map(std::time::Duration::from_nanos),
        }
    }
}

impl Total {
    pub fn store(model::Total { live_bytes, peak_bytes, peak_time }: model::Total) -> Self {
        Self { live_bytes, peak_bytes, peak_time: peak_time.map(store_time) }
    }

    pub fn load(self) -> model::Total {
        let Self { live_bytes, peak_bytes, peak_time } = self;
        model::Total { live_bytes, peak_bytes, peak_time: peak_time.map(load_time) }
    }
}

impl GpuDevice {
    pub fn store(device: &model::GpuDevice) -> Self {
        Self {
            uuid: device.uuid.clone(),
            name: device.name.clone(),
            parent: device.parent.clone(),
            total_bytes: device.total_bytes,
            used_bytes: device.used_bytes,
            reserved_bytes: device.reserved_bytes,
            unexplained_bytes: device.unexplained_bytes,
        }
    }

    pub fn load(self) -> model::GpuDevice {
        model::GpuDevice {
            uuid: self.uuid,
            name: self.name,
            parent: self.parent,
            total_bytes: self.total_bytes,
            used_bytes: self.used_bytes,
            reserved_bytes: self.reserved_bytes,
            unexplained_bytes: self.unexplained_bytes,
        }
    }
}

impl GpuUse {
    pub fn store(usage: &model::GpuUse) -> Self {
        Self {
            uuid: usage.uuid.clone(),
            live_bytes: usage.live_bytes,
            peak_bytes: usage.peak_bytes,
        }
    }

    pub fn load(self) -> model::GpuUse {
        model::GpuUse { uuid: self.uuid, live_bytes: self.live_bytes, peak_bytes: self.peak_bytes }
    }
}

impl Warning {
    pub fn store(warning: &model::Warning) -> Self {
        Self {
            kind: warning.memory.map(|memory| code(&KINDS, &memory)),
            text: warning.text.clone(),
        }
    }

    pub fn load(self) -> Result<model::Warning> {
        let memory = self.kind.map(|kind| value(&KINDS, kind)).transpose()?;
        Ok(model::Warning { memory, text: self.text })
    }
}
