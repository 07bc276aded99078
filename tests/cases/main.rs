//! Every test of the `memtrace` binary, one module a topic, linked once.

mod daemon;
mod deploy;
mod gpu;
mod harness;
mod heap;
mod python;
mod python_data;
mod tutorial;
