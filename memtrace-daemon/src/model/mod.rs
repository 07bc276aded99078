//! What memtrace knows, as plain values. Nothing here does I/O.

mod cgroup;
mod frame;
mod gpu;
mod memory;
mod moment;
mod overview;
mod process;
mod profile;
mod remainder;
#[cfg(test)]
pub mod sample;
mod site;
mod snapshot;
mod status;
mod suspects;
mod text;
mod timeline;
mod trend;
mod units;
mod window;

pub use cgroup::Placement;
pub use frame::{Frame, Language, Role, Stack, marker};
pub use gpu::{GpuDevice, GpuUse};
pub use memory::{Amount, Memory, PerMemory, StackUsage, Total, Usage};
pub use moment::Level;
pub use overview::{Overview, ProcessRow, SiteRow, SuspectRow};
pub use process::{AllocatorUsage, Heap, HeapMode, Process, ProcessId, ProcessInfo, Rss};
pub use profile::Profile;
pub use remainder::merge as merge_into_remainder;
pub use site::{INTERPRETER, foldable, site};
pub use snapshot::{Snapshot, Source, Warning};
pub use status::{CgroupMemory, DaemonStatus, Evidence, OomKill, OwnCost, ProcessStatus, Suspect};
pub use suspects::{Detective, Pace, SuspectRules, footprint};
pub use text::printable;
pub use timeline::{Point, Resolution, Timeline, Track, extremes, saturating_sum};
pub use units::{format_duration, format_size, format_size_change, parse_duration, parse_size};
pub use window::Window;
