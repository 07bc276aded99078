//! What the BPF programs and the daemon must agree on, and the arithmetic that both run.
#![cfg_attr(not(test), no_std)]
#![cfg_attr(target_arch = "bpf", feature(core_intrinsics))]
#![cfg_attr(
    target_arch = "bpf",
    expect(internal_features, reason = "BPF has atomics only as intrinsics")
)]

pub mod books;
pub mod code_filter;
pub mod cuda;
pub mod event;
pub mod pages;
pub mod plain;
pub mod probe;
pub mod process;
pub mod python;
pub mod sampling;
pub mod settings;
pub mod shared;
pub mod unwind;

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
