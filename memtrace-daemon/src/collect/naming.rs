//! From raw stacks to named ones, with one allocation for each distinct frame and stack.

use std::{
    borrow::Borrow,
    sync::{Arc, Weak},
};

use memtrace_common::unwind::mix;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    code::{CodeFile, FileId},
    notes::{Code, RawFrame, RawStack},
};
use crate::{
    model::{Frame, Language, Role, Stack},
    python::{Merged, NativePlace},
    symbols::{Detail, FileSymbols, PerfMap},
};

const UNNAMED_JIT: &str = "[JIT code]";
const UNREADABLE: &str = "[unreadable file]";

pub struct Namer {
    detail: Detail,
    files: FxHashMap<FileId, (Weak<CodeFile>, FileSymbols)>,
    /// Markers and Python frames.
    shared_frames: FxHashSet<Arc<Frame>>,
    stacks: FxHashMap<u64, Vec<Stack>>,
    /// How many stacks were in use at the last sweep.
    kept: usize,
}

impl Namer {
    pub fn new(detail: Detail) -> Self {
        Self {
            detail,
            files: FxHashMap::default(),
            shared_frames: FxHashSet::default(),
            stacks: FxHashMap::default(),
            kept: 0,
        }
    }

    pub fn name(&mut self, raw: &RawStack, mut perf_map: Option<&mut PerfMap>) -> Stack {
        let mut frames = Vec::with_capacity(raw.frames.len() + 1);
        frames.extend(raw.marker.map(|name| self.shared(Frame::marker(name))));
        let order = match &raw.python {
            Some(python) => python.interleave(&raw.frames.iter().map(place).collect::<Vec<_>>()),
            None => (0..raw.frames.len()).map(Merged::Native).collect(),
        };
        for merged in order.into_iter().rev() {
            match merged {
                Merged::Native(index) => {
                    self.add_native(&raw.frames[index].code, perf_map.as_deref_mut(), &mut frames)
                }
                Merged::Named(frame) => frames.push(self.shared(frame)),
            }
        }
        self.intern(frames)
    }

    fn add_native(
        &mut self,
        code: &Code,
        perf_map: Option<&mut PerfMap>,
        frames: &mut Vec<Arc<Frame>>,
    ) {
        match code {
            Code::File(file, address) => {
                let new = || FileSymbols::new(self.detail, file.interpreter().cloned());
                let (known, symbols) =
                    self.files.entry(file.id).or_insert_with(|| (Weak::new(), new()));
                if known.strong_count() == 0 {
                    // Its descriptor's number may have gone to another file since.
                    (*known, *symbols) = (Arc::downgrade(file), new());
                }
                frames.extend_from_slice(symbols.frames(&file.binary, &file.unwinder, *address));
            }
            Code::Jit(address) => {
                let named = perf_map.and_then(|map| map.frame(*address));
                let unnamed = || Frame {
                    language: Language::Jit,
                    role: Role::Application,
                    ..Frame::marker(UNNAMED_JIT)
                };
                frames.push(named.unwrap_or_else(|| self.shared(unnamed())));
            }
            Code::Unreadable => frames.push(self.shared(Frame::marker(UNREADABLE))),
        }
    }

    /// A stack of memtrace's own frames.
    pub fn label(&mut self, names: &[&str]) -> Stack {
        let frames = names.iter().map(|name| self.shared(Frame::marker(*name))).collect();
        self.intern(frames)
    }

    fn shared(&mut self, frame: impl Borrow<Frame> + Into<Arc<Frame>>) -> Arc<Frame> {
        self.shared_frames.get(frame.borrow()).cloned().unwrap_or_else(|| {
            let frame = frame.into();
            self.shared_frames.insert(Arc::clone(&frame));
            frame
        })
    }

    fn intern(&mut self, frames: Vec<Arc<Frame>>) -> Stack {
        let hash = frames.iter().fold(0, |hash, frame| mix(hash, Arc::as_ptr(frame) as u64));
        let alike = self.stacks.entry(hash).or_default();
        alike.iter().find(|stack| stack[..] == frames[..]).cloned().unwrap_or_else(|| {
            alike.push(frames.into());
            Arc::clone(&alike[alike.len() - 1])
        })
    }

    /// Lets go of what nobody uses any more. Call it after each snapshot.
    pub fn rest(&mut self) {
        self.files.retain(|_, (file, symbols)| {
            symbols.rest();
            file.strong_count() > 0
        });
        // Sweeping only when the table has doubled keeps the cost per stack constant.
        if self.stacks.len() > self.kept * 2 {
            self.stacks.retain(|_, alike| {
                alike.retain(|stack| Arc::strong_count(stack) > 1);
                !alike.is_empty()
            });
            self.shared_frames.retain(|frame| Arc::strong_count(frame) > 1);
            self.kept = self.stacks.len();
        }
    }
}

fn place(frame: &RawFrame) -> NativePlace {
    let in_interpreter = match &frame.code {
        Code::File(file, address) => file.interpreter().map(|_| *address),
        _ => None,
    };
    NativePlace { sp: frame.sp, in_interpreter }
}
