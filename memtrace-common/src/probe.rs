//! What an allocator probe means. One BPF program serves them all: the attach cookie tells it
//! what the probed function does and which arguments to read.

/// Allocators that one process can hold, which is the size of its per-allocator counters.
pub const MAX_ALLOCATORS: usize = 8;

/// Blocks of this size and more are what `--large-only` records.
pub const LARGE_BLOCK_BYTES: u64 = 16 << 10;

/// What a probed call does to the heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Effect {
    /// Returns a new block of `size` × `count` bytes, or null.
    Allocate = 0,
    /// Returns a 32-bit 0 and stores the new block through `pointer`, as `posix_memalign` does.
    AllocateThrough = 1,
    /// Replaces the block at `pointer`. A null result keeps it, unless the size was 0.
    Reallocate = 2,
    /// Resizes the block at `pointer` to between `size` and `size` + `count` bytes and returns
    /// its real size, as `xallocx` does.
    ResizeInPlace = 3,
    /// Releases the block at `pointer`.
    Free = 4,
    /// A `ret` instruction of a function that may throw, and so cannot carry a return probe. If
    /// `pointer` is given, it is a jump to a function that returns its first argument.
    Return = 5,
    /// As [`Effect::Allocate`], by a function that passes the request to no other probed one and
    /// whose mappings are marked. So its return matters only if the block is to be recorded.
    AllocateAlone = 6,
    /// The allocator's own call of `mmap`.
    Map = 7,
}

/// A position among the six integer argument registers.
pub type Argument = u8;

/// Stands for an argument that the function does not have.
pub const NO_ARGUMENT: Argument = 0xff;

/// The meaning of one probed instruction. The stack pointer there points at the return address,
/// unless the effect is [`Effect::Free`] or [`Effect::Map`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Signature {
    pub effect: Effect,
    pub size: Argument,
    pub count: Argument,
    pub pointer: Argument,
}

impl Signature {
    pub const fn bare(effect: Effect) -> Self {
        Self { effect, size: NO_ARGUMENT, count: NO_ARGUMENT, pointer: NO_ARGUMENT }
    }
}

/// A [`Signature`] and the allocator's place among its process's allocators.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cookie(pub u64);

impl Cookie {
    pub const fn new(signature: Signature, allocator: u8) -> Self {
        let Signature { effect, size, count, pointer } = signature;
        Self(u64::from_le_bytes([effect as u8, size, count, pointer, allocator, 0, 0, 0]))
    }

    pub const fn is(self, effect: Effect) -> bool {
        self.0 as u8 == effect as u8
    }

    pub const fn size(self) -> Argument {
        (self.0 >> 8) as u8
    }

    pub const fn count(self) -> Argument {
        (self.0 >> 16) as u8
    }

    pub const fn pointer(self) -> Argument {
        (self.0 >> 24) as u8
    }

    pub const fn allocator(self) -> usize {
        (self.0 >> 32) as usize % MAX_ALLOCATORS
    }
}
