//! Finds the allocators in a file and plans their probes.

mod catalog;
mod discover;
mod frames;
mod plan;
mod unprobeable;

pub use frames::is_allocator_function;
