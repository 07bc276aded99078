//! Reads x86-64 machine code to decide which instructions carry an allocator's probes.

mod call_graph;
mod code;
mod flow;
mod placement;
mod state;
#[cfg(test)]
mod tests;

pub use call_graph::CallGraph;
pub use code::{Callee, Code};
pub use placement::{Site, Tail, probed};
