//! CPython: finding an interpreter in a file, and naming the frames that BPF reads from it.

mod code;
mod detect;
mod interleave;
mod layouts;
mod lines;
mod memory;
mod process;
mod roles;
mod sources;
#[cfg(test)]
mod tests;

pub use detect::{Build, detect};
pub use interleave::{Merged, NativePlace, PythonStack};
pub use process::PythonProcess;
pub use sources::NewSources;
