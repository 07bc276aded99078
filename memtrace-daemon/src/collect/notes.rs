//! What the engine has learned since the last snapshot.

use std::sync::Arc;

use jiff::Timestamp;

use super::code::CodeFile;
use crate::{
    model::{HeapMode, Source, Warning},
    python::PythonStack,
};

#[derive(Default)]
pub struct Journal {
    /// By process id, in the order in which they happened.
    pub notes: Vec<(u32, Note)>,
    /// Allocators by the index in their probes' cookies.
    pub allocator_names: Vec<&'static str>,
    pub rules_refused: u64,
    /// Each process reports each of its Python files once.
    pub sources: Vec<Source>,
}

impl Journal {
    pub fn note(&mut self, id: u32, note: Note) {
        self.notes.push((id, note));
    }

    pub fn take(&mut self) -> Self {
        Self {
            notes: std::mem::take(&mut self.notes),
            sources: std::mem::take(&mut self.sources),
            allocator_names: self.allocator_names.clone(),
            ..*self
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Adoption,
    Fork { parent_threads: u64 },
    Exec,
}

pub enum Note {
    Began {
        origin: Origin,
        cgroup: Option<String>,
    },
    /// The thread to read procfs through, now that the main thread has exited.
    Thread(u32),
    HeapOpened(HeapMode, Timestamp),
    HeapFrozen(Timestamp),
    Cuda {
        is_booked: bool,
    },
    Allocator {
        index: usize,
        has_slow_paths: bool,
    },
    Stack(u64, RawStack),
    Warning(Warning),
}

/// A stack that no longer needs its process to be named.
pub struct RawStack {
    /// The innermost first.
    pub frames: Vec<RawFrame>,
    /// Stands at the root if the walk did not reach its thread's start.
    pub marker: Option<&'static str>,
    pub python: Option<PythonStack>,
}

pub struct RawFrame {
    pub code: Code,
    pub sp: u64,
}

pub enum Code {
    /// With the address as linked.
    File(Arc<CodeFile>, u64),
    /// Anonymous executable memory.
    Jit(u64),
    /// A file that could not be opened.
    Unreadable,
}
