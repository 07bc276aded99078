//! One thread's chain of Python frames.

use super::{Reader, Target, mix};
use crate::{event::Header, plain_struct};

/// A deeper stack keeps its innermost frames and its outermost, where the user's own code is.
pub const KEPT_FRAMES: usize = INNER_FRAMES + OUTER_FRAMES;
pub const INNER_FRAMES: usize = 128;
const OUTER_FRAMES: usize = 64;
/// Eight times Python's default recursion limit.
const MAX_FRAMES: u32 = 8192;

/// The anchor of a frame that had its own call of the evaluator, at a place that is not recorded.
pub const UNKNOWN_ANCHOR: u64 = 1;

/// From 3.12, an `owner` from this on marks the evaluator's own frame on the C stack.
const OWNED_BY_C_STACK: u8 = 3;

plain_struct! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Frame {
        /// The code object's address.
        pub code: u64,
        /// The code object's fingerprint, or 0 if it could not be read.
        pub fingerprint: u64,
        /// If this is the outermost frame that one call of the evaluator runs, an address within that
        /// call's native frame. Otherwise 0.
        pub anchor: u64,
        /// The offset in the bytecode, in bytes. Negative before the first instruction.
        pub instruction: i64,
    }
}

/// How the Python frames relate to the thread that took the memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Link {
    /// No thread runs Python code on its behalf.
    None = 0,
    Own = 1,
    /// They are those of the one thread that can be waiting for it.
    Worker = 2,
    /// Several threads can be waiting for it, so there are no frames.
    Ambiguous = 3,
}

plain_struct! {
    #[derive(Clone, Copy)]
    pub struct Walk {
        /// A [`Link`].
        pub link: u32,
        /// The frames met, which may be more than are kept.
        pub depth: u32,
        /// Not 0 if the walk did not reach the thread's first frame.
        pub is_cut: u32,
        _padding: u32,
        /// The part past [`INNER_FRAMES`] is a ring: use [`Walk::frame`].
        frames: [Frame; KEPT_FRAMES],
    }
}

plain_struct! {
    /// The Python side of a stack. It comes before its [`crate::event::StackHeader`].
    #[derive(Clone, Copy)]
    pub struct WalkEvent {
        pub header: Header,
        pub stack: u64,
        pub walk: Walk,
    }
}

impl Walk {
    #[inline(always)]
    pub fn kept(&self) -> u32 {
        self.depth.min(KEPT_FRAMES as u32)
    }

    /// The size of the start of `self` that is in use.
    #[inline(always)]
    pub fn used_bytes(&self) -> usize {
        core::mem::offset_of!(Self, frames) + self.kept() as usize * size_of::<Frame>()
    }

    /// One of the [`Walk::kept`] frames, counting from the innermost.
    #[inline(always)]
    pub fn frame(&mut self, index: u32) -> &mut Frame {
        let omitted = if index < INNER_FRAMES as u32 { 0 } else { self.depth - self.kept() };
        self.at_depth(index.wrapping_add(omitted))
    }

    #[inline(always)]
    fn at_depth(&mut self, depth: u32) -> &mut Frame {
        // Masks, because the verifier loses bounds that the compiler proved on another register.
        let depth = core::hint::black_box(depth) as usize;
        let (inner, outer) = self.frames.split_at_mut(INNER_FRAMES);
        if depth < INNER_FRAMES {
            &mut inner[core::hint::black_box(depth) % INNER_FRAMES]
        } else {
            &mut outer[depth % OUTER_FRAMES]
        }
    }
}

plain_struct! {
    /// A place in a chain of frames.
    #[derive(Clone, Copy)]
    pub struct Chain {
        /// The frame to read next, or 0 at the end.
        pub next: u64,
        c_frame: u64,
        /// The frame read last.
        pub frame: Frame,
        /// Spares a recursive function's frames a fingerprint each.
        last_code: u64,
        last_fingerprint: u64,
    }
}

pub(super) enum Step {
    Frame,
    /// The evaluator's own frame, of which only the anchor has meaning.
    Entry,
    End,
}

impl<T: Target> Reader<'_, T> {
    /// Goes to the innermost frame of the thread state that is loaded.
    #[inline(always)]
    pub(super) fn start_chain(&mut self) {
        let layout = self.layout();
        let c_frame = self.scratch.fields.word(layout.thread_c_frame);
        self.scratch.chain.c_frame = c_frame;
        self.scratch.chain.next = match layout.thread_frame {
            0 => self.follow(c_frame, layout.c_frame_frame),
            offset => self.scratch.fields.word(offset),
        };
    }

    #[inline(always)]
    pub(super) fn step(&mut self) -> Step {
        let layout = self.layout();
        let address = self.scratch.chain.next;
        if address == 0 || !self.load(address, layout.frame_bytes) {
            return Step::End;
        }
        let (fields, chain) = (&self.scratch.fields, &mut self.scratch.chain);
        chain.next = fields.word(layout.frame_previous);
        // From 3.14 the lowest bit tells how the reference is counted.
        let code = fields.word(layout.frame_code) & !1;
        (chain.frame.code, chain.frame.anchor) = (code, 0);
        let entry = fields.small(layout.frame_entry) as u8;
        if layout.minor >= 12 && entry >= OWNED_BY_C_STACK {
            chain.frame.anchor = address;
            return Step::Entry;
        }
        self.scratch.chain.frame.instruction = self.instruction(code);
        if layout.minor == 9 {
            self.scratch.chain.frame.anchor = UNKNOWN_ANCHOR;
        } else if layout.minor == 10 || (layout.minor == 11 && entry != 0) {
            let c_frame = self.scratch.chain.c_frame;
            self.scratch.chain.frame.anchor = c_frame;
            self.scratch.chain.c_frame = self.follow(c_frame, layout.c_frame_previous);
        }
        Step::Frame
    }

    /// Where the frame that is loaded stands in its bytecode.
    #[inline(always)]
    fn instruction(&mut self, code: u64) -> i64 {
        let layout = self.layout();
        if layout.minor < 11 {
            let index = self.scratch.fields.small(layout.frame_instruction) as i32;
            return i64::from(index) << u32::from(layout.minor == 10);
        }
        let mut start = code.wrapping_add(layout.code_instructions.into());
        if layout.frame_copy != 0 {
            let copy = self.scratch.fields.small(layout.frame_copy);
            let copies = self.follow(code, layout.code_copies);
            // The array's length comes first.
            start = self.follow(copies, copy.wrapping_add(1).wrapping_mul(8));
        }
        self.scratch.fields.word(layout.frame_instruction).wrapping_sub(start) as i64
    }

    /// Records the chain from where it stands, and mixes it into the digest.
    #[inline(always)]
    pub(super) fn record_chain(&mut self) {
        T::repeat(MAX_FRAMES, |_| {
            let step = self.step();
            let (walk, frame) = (&mut self.scratch.event.walk, &self.scratch.chain.frame);
            match step {
                Step::Frame => {
                    *walk.at_depth(walk.depth) = *frame;
                    walk.depth += 1;
                }
                Step::Entry if walk.depth > 0 => {
                    walk.at_depth(walk.depth - 1).anchor = frame.anchor
                }
                Step::Entry => {}
                Step::End => return false,
            }
            true
        });
        let scratch = &mut *self.scratch;
        scratch.event.walk.is_cut = (scratch.chain.next != 0).into();
        let has_gap = scratch.event.walk.depth > scratch.event.walk.kept();
        scratch.digest =
            mix(scratch.digest, u64::from(scratch.event.walk.is_cut * 2 + has_gap as u32));
        scratch.chain.last_code = u64::MAX;
        T::repeat(scratch.event.walk.kept(), |index| {
            let code = self.scratch.event.walk.frame(index).code;
            if code != self.scratch.chain.last_code {
                self.scratch.chain.last_code = code;
                self.scratch.chain.last_fingerprint = self.fingerprint(code);
            }
            let scratch = &mut *self.scratch;
            let frame = scratch.event.walk.frame(index);
            frame.fingerprint = scratch.chain.last_fingerprint;
            scratch.digest = mix(mix(scratch.digest, frame.fingerprint), frame.instruction as u64);
            true
        });
    }
}
