//! What can be learned from an executable or library on disk.

mod allocators;
mod cuda;
mod elf;
mod go;
mod linkage;
mod probes;
mod unwind;
mod x86;

pub use allocators::is_allocator_function;
pub use cuda::CudaProbe;
pub use elf::{Binary, Symbol};
pub use go::GoTable;
pub use probes::{AllocatorProbes, Probe, ProbeOptions, ProbePlan};
pub use unwind::Unwinder;
