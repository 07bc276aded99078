//! What memtrace knows, as plain values. Nothing here does I/O.

mod frame;
mod gpu;
mod memory;
mod process;
mod snapshot;
mod text;

pub use frame::{Frame, Language, Role, Stack, marker};
pub use gpu::{GpuDevice, GpuUse};
pub use memory::{Amount, Memory, PerMemory, StackUsage, Total, Usage};
pub use process::{AllocatorUsage, Heap, HeapMode, Process, ProcessId, ProcessInfo, Rss};
pub use snapshot::{Snapshot, Source, Warning};
pub use text::printable;
