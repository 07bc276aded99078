//! Names the Python frames of one process.

use std::sync::Arc;

use memtrace_common::{
    plain::Plain,
    python::{self, CodeEvent, INNER_FRAMES, Interpreter, Link, Reader, Scratch, Walk},
};
use rustc_hash::FxHashMap;

use super::{
    Build, PythonStack,
    code::{Code, Pieces},
    memory::LiveProcess,
    roles,
    sources::Files,
};
use crate::model::{Frame, Language, Role, Source, marker};

/// The most source text that is kept of one process.
const MAX_SOURCE_BYTES: usize = 32 << 20;

pub struct PythonProcess {
    build: Arc<Build>,
    interpreter: Interpreter,
    memory: LiveProcess,
    files: Option<Arc<Files>>,
    /// By fingerprint. Code is decoded when a stack first needs it.
    arriving: FxHashMap<u64, Pieces>,
    code: FxHashMap<u64, Code>,
    /// By fingerprint and instruction.
    frames: FxHashMap<(u64, i64), Arc<Frame>>,
    /// The user's files that have been looked for, and whether each is a launcher.
    seen_files: FxHashMap<String, bool>,
    source_bytes: usize,
    new_sources: Vec<Source>,
}

impl PythonProcess {
    pub fn new(build: Arc<Build>, interpreter: Interpreter, pid: u32, uid: u32) -> Self {
        Self {
            files: Files::of(pid, uid).map(Arc::new),
            ..Self::without_files(build, interpreter, pid)
        }
    }

    pub fn forked(&self, pid: u32) -> Self {
        Self {
            files: self.files.clone(),
            seen_files: self.seen_files.clone(),
            ..Self::without_files(Arc::clone(&self.build), self.interpreter, pid)
        }
    }

    fn without_files(build: Arc<Build>, interpreter: Interpreter, pid: u32) -> Self {
        Self {
            build,
            interpreter,
            memory: LiveProcess { pid },
            files: None,
            arriving: FxHashMap::default(),
            code: FxHashMap::default(),
            frames: FxHashMap::default(),
            seen_files: FxHashMap::default(),
            source_bytes: 0,
            new_sources: Vec::new(),
        }
    }

    pub fn interpreter(&self) -> &Interpreter {
        &self.interpreter
    }

    pub fn add_piece(&mut self, event: &CodeEvent) {
        if !self.code.contains_key(&event.piece.fingerprint) {
            self.arriving.entry(event.piece.fingerprint).or_default().add(event);
        }
    }

    /// The user's files first met since the last call.
    pub fn take_sources(&mut self) -> Vec<Source> {
        std::mem::take(&mut self.new_sources)
    }

    pub fn name(&mut self, walk: &mut Walk) -> PythonStack {
        let mark = |name| (Arc::new(Frame::marker(name)), 0);
        let mut frames = Vec::new();
        for index in 0..walk.kept() {
            if index as usize == INNER_FRAMES && walk.depth > walk.kept() {
                frames.push(mark(marker::FRAMES_OMITTED));
            }
            let frame = *walk.frame(index);
            frames.push((self.name_frame(&frame), frame.anchor));
        }
        if walk.is_cut != 0 {
            frames.push(mark(marker::FRAMES_OMITTED));
        }
        roles::disown_generated(frames.iter_mut().rev().map(|(frame, _)| frame));
        let links = [Link::Own, Link::Worker, Link::Ambiguous];
        let link = links.into_iter().find(|&link| link as u32 == walk.link).unwrap_or(Link::None);
        PythonStack { build: self.build.clone(), link, frames }
    }

    fn name_frame(&mut self, frame: &python::Frame) -> Arc<Frame> {
        let key = (frame.fingerprint, frame.instruction);
        if let Some(named) = self.frames.get(&key) {
            return Arc::clone(named);
        }
        if frame.fingerprint != 0 && !self.code.contains_key(&frame.fingerprint) {
            self.decode(frame);
        }
        let Some(code) = self.code.get(&frame.fingerprint) else {
            return Arc::new(Frame::marker(marker::UNREADABLE_FRAME));
        };
        let mut named = Frame {
            name: code.name.clone(),
            language: Language::Python,
            role: roles::role_of(&code.name, &code.file),
            file: Some(code.file.clone()),
            line: code.line_at(frame.instruction),
            module: None,
            inlined: false,
        };
        let file = code.file.clone();
        if code.is_shim() {
            named.role = Role::Interpreter;
        } else if named.role == Role::Application && self.visit_file(file) {
            named.role = Role::Package;
        }
        Arc::clone(self.frames.entry(key).or_insert(Arc::new(named)))
    }

    fn decode(&mut self, frame: &python::Frame) {
        let mut pieces = self.arriving.remove(&frame.fingerprint).unwrap_or_default();
        if !pieces.is_complete() {
            // The address may have been reused since, so what is there now must prove itself.
            let (fingerprint, now) = self.read_code(frame.code);
            if fingerprint == frame.fingerprint || pieces.agrees_with(&now) {
                pieces = now;
            }
        }
        if let Some(code) = pieces.decode(self.interpreter.layout.minor) {
            self.code.insert(frame.fingerprint, code);
        }
    }

    fn read_code(&self, address: u64) -> (u64, Pieces) {
        let (mut scratch, mut pieces) = (Scratch::zeroed(), Pieces::default());
        let mut reader = Reader::new(self.memory, &self.interpreter, &mut scratch);
        let fingerprint = reader.fingerprint(address);
        if fingerprint != 0 {
            reader.copy_code(&mut CodeEvent::zeroed(), |event| {
                pieces.add(event);
                true
            });
        }
        (fingerprint, pieces)
    }

    /// Keeps the text of a file that is met for the first time. True if it is only a launcher.
    fn visit_file(&mut self, file: String) -> bool {
        *self.seen_files.entry(file).or_insert_with_key(|file| {
            let Some(text) = self.files.as_ref().and_then(|files| files.read(file)) else {
                return false;
            };
            let is_launcher = roles::is_launcher(file, &text);
            if !is_launcher && self.source_bytes + text.len() <= MAX_SOURCE_BYTES {
                self.source_bytes += text.len();
                self.new_sources.push(Source { file: file.clone(), text });
            }
            is_launcher
        })
    }
}
