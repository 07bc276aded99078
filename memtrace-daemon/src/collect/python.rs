//! The engine's part in Python frames: telling the kernel of interpreters, and taking its walks.

use std::sync::Arc;

use memtrace_common::{
    process::Identity,
    python::{CodeEvent, WalkEvent},
};

use super::{
    code::CodeFile,
    engine::Engine,
    notes::{Journal, Note},
    tracee::Tracee,
};
use crate::{bpf::Books, model::Warning, python::PythonProcess};

/// Starts reading a process's Python frames if this file holds its first interpreter.
pub fn look_in(
    tracee: &mut Tracee,
    file: &CodeFile,
    bias: u64,
    books: &Books,
    journal: &mut Journal,
) {
    match &file.python {
        _ if tracee.python.is_some() => {}
        Ok(None) => {}
        Ok(Some(build)) => {
            let (thread, uid) = (tracee.thread, tracee.identity.uid);
            let python = PythonProcess::new(Arc::clone(build), build.loaded_at(bias), thread, uid);
            follow(tracee, python, books, journal);
        }
        Err(error) => warn(tracee, error.to_string(), journal),
    }
}

fn follow(tracee: &mut Tracee, python: PythonProcess, books: &Books, journal: &mut Journal) {
    if let Err(error) = books.set_python(tracee.identity.id, python.interpreter()) {
        let text = format!(
            "Stacks have no Python frames, because the kernel's table refused the interpreter: {error}."
        );
        warn(tracee, text, journal);
    }
    tracee.python = Some(python);
}

fn warn(tracee: &Tracee, text: String, journal: &mut Journal) {
    journal.note(tracee.identity.id, Note::Warning(Warning { memory: None, text }));
}

impl Engine {
    /// The kernel has copied the parent's entry, unless the fork came before that was made.
    pub(super) fn inherit_python(&mut self, child: &Identity) {
        let parent = self.tracees.get(&child.origin).and_then(|parent| parent.python.as_ref());
        let python = parent.map(|python| python.forked(child.pid));
        if let Some((python, child)) = python.zip(self.tracees.get_mut(&child.id)) {
            follow(child, python, &self.books, &mut self.journal);
        }
    }

    pub(super) fn on_python_code(&mut self, event: &CodeEvent) {
        let tracee = self.tracees.get_mut(&event.header.process);
        if let Some(python) = tracee.and_then(|tracee| tracee.python.as_mut()) {
            python.add_piece(event);
        }
    }

    /// Names the frames at once, while the process can still be asked for what is missing.
    pub(super) fn on_python_walk(&mut self, event: &mut WalkEvent) {
        let Some(tracee) = self.tracees.get_mut(&event.header.process) else { return };
        let Some(python) = &mut tracee.python else { return };
        tracee.python_stacks.insert(event.stack, python.name(&mut event.walk));
        self.journal.sources.extend(python.take_sources());
    }
}
