//! Every test of the `memtrace` binary, one module a topic, linked once.

mod gpu;
mod harness;
mod heap;
