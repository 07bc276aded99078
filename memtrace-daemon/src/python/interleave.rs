//! Python and native frames, merged in the order of their calls.

use std::{iter, sync::Arc};

use memtrace_common::python::{Link, UNKNOWN_ANCHOR};

use super::Build;
use crate::model::{Frame, marker};

/// The Python side of one stack.
pub struct PythonStack {
    pub(super) build: Arc<Build>,
    pub(super) link: Link,
    /// From the innermost, each with its anchor.
    pub(super) frames: Vec<(Arc<Frame>, u64)>,
}

#[derive(Clone, Copy)]
pub struct NativePlace {
    pub sp: u64,
    /// Its address as linked, if it is in the interpreter's file.
    pub in_interpreter: Option<u64>,
}

#[derive(Debug, PartialEq)]
pub enum Merged {
    /// An index into the native frames.
    Native(usize),
    Named(Arc<Frame>),
}

impl PythonStack {
    /// Both `native` and the result begin with the innermost frame.
    pub fn interleave(&self, native: &[NativePlace]) -> Vec<Merged> {
        let named = |frames: &[(Arc<Frame>, u64)]| -> Vec<Merged> {
            frames.iter().map(|(frame, _)| Merged::Named(frame.clone())).collect()
        };
        let mark = |name| Merged::Named(Arc::new(Frame::marker(name)));
        let unmixed = (0..native.len()).map(Merged::Native);
        match self.link {
            Link::None => unmixed.collect(),
            Link::Worker | Link::Ambiguous if self.is_python_thread(native) => unmixed.collect(),
            Link::Ambiguous => {
                unmixed.chain([marker::WORKER_THREAD, marker::SEVERAL_THREADS].map(mark)).collect()
            }
            Link::Worker => {
                unmixed.chain([mark(marker::WORKER_THREAD)]).chain(named(&self.frames)).collect()
            }
            Link::Own => {
                let mut runs = self.frames.split_inclusive(|&(_, anchor)| anchor != 0).peekable();
                let mut merged = Vec::new();
                let callers = native.iter().skip(1).map(|caller| caller.sp).chain([0]);
                for (index, (frame, caller_sp)) in iter::zip(native, callers).enumerate() {
                    merged.push(Merged::Native(index));
                    let Some(address) = frame.in_interpreter else { continue };
                    let anchor_of = |run: &[(_, u64)]| run.last().map_or(0, |&(_, anchor)| anchor);
                    if self.build.is_evaluator(address) {
                        merged.extend(runs.next().map(named).unwrap_or_default());
                    }
                    while let Some(run) = runs
                        .next_if(|run| (UNKNOWN_ANCHOR + 1..caller_sp).contains(&anchor_of(run)))
                    {
                        merged.extend(named(run));
                    }
                }
                // What is left lies beyond the end of the native walk.
                merged.extend(runs.flat_map(named));
                merged
            }
        }
    }

    /// A thread that Python started works for no other, even before its first frame.
    fn is_python_thread(&self, native: &[NativePlace]) -> bool {
        // The two outermost frames are libc's.
        let mut start = native.iter().rev().take(3);
        self.build.is_only_python && start.any(|frame| frame.in_interpreter.is_some())
    }
}
