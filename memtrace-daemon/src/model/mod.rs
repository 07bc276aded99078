//! What memtrace knows, as plain values. Nothing here does I/O.

mod frame;
mod gpu;
mod memory;
mod process;
mod site;
mod snapshot;
mod text;
mod units;

pub use frame::{Frame, Language, Role, Stack, marker};
pub use gpu::{GpuDevice, GpuUse};
pub use memory::{Amount, Memory, PerMemory, StackUsage, Total, Usage};
pub use process::{AllocatorUsage, Heap, HeapMode, Process, ProcessId, ProcessInfo, Rss};
pub use site::{foldable, site, site_index};
pub use snapshot::{Snapshot, Source, Warning};
pub use text::printable;
pub use units::{format_duration, format_size, format_size_change, parse_duration, parse_size};
