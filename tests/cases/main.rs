//! Every test of the `memtrace` binary, one module a topic, linked once.

mod harness;
mod heap;
