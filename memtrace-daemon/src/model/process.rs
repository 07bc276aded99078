//! One traced process at one moment.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Amount, GpuUse, PerMemory, Usage, Warning};

/// Names one program image within one run of memtrace: a fork and an exec each get a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProcessId(pub u32);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProcessInfo {
    pub id: ProcessId,
    pub pid: u32,
    pub ppid: u32,
    pub start_time: Timestamp,
    /// Execs seen in this process before this image.
    pub exec_index: u32,
    pub comm: String,
    pub uid: u32,
    /// The path in the cgroup v2 tree.
    pub cgroup: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub info: Arc<ProcessInfo>,
    /// When it exited or called exec. Its figures are then final, with `live` as it was just
    /// before, and later snapshots leave it out.
    pub ended: Option<Timestamp>,
    /// The kernel chose it as the victim of a memory shortage.
    pub oom_killed: bool,
    pub heap: Heap,
    pub rss: Rss,
    /// `None` where the kind was not measured.
    pub usage: PerMemory<Option<Usage>>,
    /// NVML's account of this process, by device.
    pub gpu: Vec<GpuUse>,
    /// What went unrecorded, by reason.
    pub lost: BTreeMap<String, u64>,
    pub warnings: Vec<Warning>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HeapMode {
    Off,
    /// Blocks of 16 KiB and more, exactly.
    LargeOnly,
    Sampled {
        interval_bytes: u64,
    },
    Exact,
}

impl HeapMode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::LargeOnly => "large-only",
            Self::Sampled { .. } => "sampled",
            Self::Exact => "exact",
        }
    }
}

/// How a process's heap is traced.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Heap {
    pub mode: HeapMode,
    /// When the heap books began. Older blocks are in no figure.
    pub since: Option<Timestamp>,
    /// When the probes came off, if the books are those of a finished burst: `live` is then what
    /// was born after `since` and still held at this moment.
    pub until: Option<Timestamp>,
    pub allocators: Vec<AllocatorUsage>,
    /// Calls trapped in this process's life, which is what its probes cost.
    pub probe_hits: u64,
    /// An estimate of the CPU time that they took. Only the daemon makes one.
    pub probe_cost: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AllocatorUsage {
    /// `glibc`, `jemalloc`, …. Copies of one allocator in several files share an entry.
    pub name: String,
    pub live_bytes: u64,
    pub allocated: Amount,
    /// Under large-only, its small blocks take no trap.
    pub has_slow_paths: bool,
}

/// The kernel's own counters, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rss {
    pub anon: u64,
    pub file: u64,
    pub shmem: u64,
    pub swap: u64,
}
