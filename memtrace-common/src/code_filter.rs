//! Tells which words on a stack may point into code.

use crate::{plain_struct, shared::Shared};

/// Code is marked in pieces of this size.
pub const PIECE_SHIFT: u32 = 16;
const WORDS: usize = 256;
/// Marking this many pieces in a row sets every bit.
pub const PIECES: u64 = WORDS as u64 * 64;

plain_struct! {
    /// A Bloom filter with one hash: it never misses code, and seldom takes data for it.
    pub struct CodeFilter {
        words: [Shared; WORDS],
    }
}

impl CodeFilter {
    #[inline(always)]
    fn place(&self, address: u64) -> (&Shared, u64) {
        let bit = address >> PIECE_SHIFT;
        (&self.words[(bit >> 6) as usize % WORDS], 1 << (bit & 63))
    }

    #[inline(always)]
    pub fn mark(&self, address: u64) {
        let (word, bit) = self.place(address);
        word.or(bit);
    }

    #[inline(always)]
    pub fn may_hold(&self, address: u64) -> bool {
        let (word, bit) = self.place(address);
        (1 << PIECE_SHIFT..1 << 47).contains(&address) && word.get() & bit != 0
    }
}
