//! What can be learned from an executable or library on disk.

mod elf;
mod probes;

pub use elf::{Binary, Symbol};
pub use probes::{AllocatorProbes, Probe, ProbeOptions, ProbePlan};
