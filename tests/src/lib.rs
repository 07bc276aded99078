//! The harness that drives the real `memtrace` binary on real programs.

pub mod setup;
