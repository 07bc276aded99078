//! Access to a traced process.

use super::{Interpreter, Layout, Scratch};
use crate::plain_struct;

/// A traced process, as the kernel or user space can see it.
pub trait Target {
    /// Fills the first `bytes` of `into`. False if they cannot be read or do not fit.
    fn read<const WORDS: usize>(&self, address: u64, into: &mut [u64; WORDS], bytes: u32) -> bool;

    /// Calls `step` with 0, 1, … until it returns false, at most `times` times.
    fn repeat(times: u32, mut step: impl FnMut(u32) -> bool) {
        (0..times).all(&mut step);
    }

    /// Whether the thread with this thread pointer sleeps on a timer, a file descriptor, a child
    /// or a signal: on anything but another thread.
    fn waits_for_outside(&self, _thread_pointer: u64) -> bool {
        false
    }
}

/// Reads one process's Python state.
pub struct Reader<'a, T> {
    pub(super) target: T,
    pub(super) interpreter: &'a Interpreter,
    pub scratch: &'a mut Scratch,
}

const FIELD_WORDS: usize = Layout::MAX_BYTES as usize / 8;

plain_struct! {
    /// The start of the structure read last. One read of it costs less than one for each field.
    #[derive(Clone, Copy)]
    pub struct Fields {
        pub words: [u64; FIELD_WORDS],
        single: [u64; 1],
    }
}

impl Fields {
    #[inline(always)]
    pub fn word(&self, offset: u32) -> u64 {
        self.words[offset as usize / 8 % FIELD_WORDS]
    }

    /// A naturally aligned field of up to four bytes, in the low bits.
    #[inline(always)]
    pub fn small(&self, offset: u32) -> u32 {
        (self.word(offset) >> (offset % 8 * 8)) as u32
    }
}

impl<'a, T: Target> Reader<'a, T> {
    #[inline(always)]
    pub fn new(target: T, interpreter: &'a Interpreter, scratch: &'a mut Scratch) -> Self {
        Self { target, interpreter, scratch }
    }

    #[inline(always)]
    pub(super) fn layout(&self) -> &'a Layout {
        &self.interpreter.layout
    }

    #[inline(always)]
    pub(super) fn load(&mut self, address: u64, bytes: u32) -> bool {
        self.target.read(address, &mut self.scratch.fields.words, bytes)
    }

    /// The word at `offset` from `base`, or 0 if it cannot be read. Leaves the fields as they are.
    #[inline(always)]
    pub(super) fn follow(&mut self, base: u64, offset: u32) -> u64 {
        let single = &mut self.scratch.fields.single;
        if self.target.read(base.wrapping_add(offset.into()), single, 8) { single[0] } else { 0 }
    }
}
