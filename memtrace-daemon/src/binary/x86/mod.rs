//! Reads x86-64 machine code to decide which instructions carry an allocator's probes.

mod code;
mod flow;
mod placement;
mod state;
#[cfg(test)]
mod tests;

pub use code::{Callee, Code};
pub use placement::{Site, Tail, probed};
