//! Every test of the `memtrace` binary, one module a topic, linked once.

mod containers;
mod daemon;
mod deploy;
mod gpu;
mod harmless;
mod harness;
mod heap;
mod killed;
mod leftovers;
mod privilege;
mod python;
mod python_data;
mod reference;
mod reports;
mod resident;
mod stacks;
mod transparency;
mod trees;
mod tutorial;
