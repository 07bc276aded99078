//! A trace on disk: the changes from each snapshot to the next, in checksummed records.
//! docs/capture-format.md describes the bytes.

mod compact;
mod decode;
mod encode;
mod file;
mod record;
mod recording;
#[cfg(test)]
mod tests;
mod writer;

pub use recording::Recording;
pub use writer::Writer;

/// The capture's name in its folder.
pub const FILE_NAME: &str = "capture.memtrace";
