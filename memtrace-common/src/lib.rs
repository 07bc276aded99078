//! What the BPF programs and the daemon must agree on, and the arithmetic that both run.
#![cfg_attr(not(test), no_std)]

pub mod probe;
