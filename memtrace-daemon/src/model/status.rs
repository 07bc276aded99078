//! What the daemon knows beyond a snapshot: trends, limits, and its own cost.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Memory, ProcessId, ProcessInfo, Stack};

#[derive(Clone, Debug, Default)]
pub struct DaemonStatus {
    pub processes: FxHashMap<ProcessId, ProcessStatus>,
    /// The fastest first.
    pub suspects: Vec<Suspect>,
    pub cgroups: Vec<CgroupMemory>,
    pub oom_kills: u64,
    /// The last few, oldest first.
    pub recent_oom_kills: Vec<OomKill>,
    pub own: OwnCost,
    /// CPU time that one trap takes from a probed process.
    pub trap_cost: Option<Duration>,
    /// What the probes have cost all processes, the ended ones included.
    pub heap_cost: Duration,
    pub state_bytes: u64,
    pub state_write_failures: u64,
    /// The config file was refused at the last reload, so older settings are in force.
    pub config_is_stale: bool,
    /// A longer wait for the next snapshot means that the tracer is stuck.
    pub stalled_after: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ProcessStatus {
    /// Of anonymous, shared and swapped memory, over the last few snapshots.
    pub growth_bytes_per_hour: f64,
    /// Too busy for constant probes, and growing, so it gets them in bursts.
    pub in_bursts: bool,
}

/// A stack whose memory has kept growing.
#[derive(Clone, Debug, PartialEq)]
pub struct Suspect {
    pub process: Arc<ProcessInfo>,
    pub stack: Stack,
    pub evidence: Evidence,
    pub bytes_per_hour: f64,
    pub since: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Evidence {
    /// The process's growth, shared out by the blocks that outlived bursts of heap probes.
    Bursts,
    /// The stack's own books of this kind.
    #[serde(untagged)]
    Books(Memory),
}

impl Evidence {
    pub fn memory(self) -> Memory {
        match self {
            Self::Books(memory) => memory,
            Self::Bursts => Memory::Heap,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Books(memory) => memory.name(),
            Self::Bursts => "bursts",
        }
    }
}

/// A cgroup with a memory limit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CgroupMemory {
    pub path: String,
    pub limit_bytes: u64,
    /// Without the inactive file cache, which the kernel drops before it kills.
    pub used_bytes: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct OomKill {
    pub process: Arc<ProcessInfo>,
    pub time: Timestamp,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OwnCost {
    pub cpu: Duration,
    pub resident_bytes: u64,
    pub bpf_map_bytes: u64,
    pub open_files: u64,
}
