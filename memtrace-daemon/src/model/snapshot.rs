//! Everything known at one moment.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{GpuDevice, Memory, PerMemory, Process, Total};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub time: Timestamp,
    /// Those running, and those that ended since the snapshot before. One that has not changed
    /// keeps its allocation, so comparing pointers finds the changes.
    pub processes: Vec<Arc<Process>>,
    /// All traced processes together. The peak is of one moment, not a sum of peaks.
    pub tree: PerMemory<Option<Total>>,
    pub gpus: Vec<GpuDevice>,
    /// Source files first met since the snapshot before.
    pub sources: Vec<Arc<Source>>,
    /// What went unrecorded since memtrace started, by reason, the processes' losses included.
    pub lost: BTreeMap<String, u64>,
    /// Those that concern no single process.
    pub warnings: Vec<Warning>,
}

/// The text of one of the user's own source files, for annotated listings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    /// As in [`super::Frame::file`].
    pub file: String,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Warning {
    /// The one kind whose reports it affects, or `None` for all.
    pub memory: Option<Memory>,
    pub text: String,
}
