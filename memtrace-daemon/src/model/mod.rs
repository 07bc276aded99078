//! What memtrace knows, as plain values. Nothing here does I/O.

mod cgroup;
mod frame;
mod gpu;
mod memory;
mod overview;
mod process;
mod site;
mod snapshot;
mod status;
mod suspects;
mod text;
mod trend;
mod units;

pub use cgroup::Placement;
pub use frame::{Frame, Language, Role, Stack, marker};
pub use gpu::{GpuDevice, GpuUse};
pub use memory::{Amount, Memory, PerMemory, StackUsage, Total, Usage};
pub use overview::{Overview, ProcessRow, SiteRow, SuspectRow};
pub use process::{AllocatorUsage, Heap, HeapMode, Process, ProcessId, ProcessInfo, Rss};
pub use site::{foldable, site, site_index};
pub use snapshot::{Snapshot, Source, Warning};
pub use status::{CgroupMemory, DaemonStatus, Evidence, OomKill, OwnCost, ProcessStatus, Suspect};
pub use suspects::{Detective, Pace, SuspectRules, footprint};
pub use text::printable;
pub use units::{format_duration, format_size, format_size_change, parse_duration, parse_size};
