//! Kinds of memory, and how much of each is held by which stack.

use std::ops::{AddAssign, Index, IndexMut};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Stack;

/// The kinds overlap, so they are never added to each other.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Memory {
    /// Allocator blocks
    Heap,
    /// Anonymous mappings made outside an allocator
    Mapped,
    /// Anonymous and shared-memory pages in RAM
    Resident,
    /// GPU device memory
    Gpu,
    /// Page-locked host memory
    Pinned,
}

impl Memory {
    pub const ALL: [Self; 5] = [Self::Heap, Self::Mapped, Self::Resident, Self::Gpu, Self::Pinned];

    pub fn name(self) -> &'static str {
        ["heap", "mapped", "resident", "gpu", "pinned"][self as usize]
    }
}

/// One value for each kind of memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PerMemory<T>(pub [T; Memory::ALL.len()]);

impl<T> PerMemory<T> {
    pub fn from_fn(value: impl FnMut(Memory) -> T) -> Self {
        Self(Memory::ALL.map(value))
    }
}

impl<T> Index<Memory> for PerMemory<T> {
    type Output = T;

    fn index(&self, memory: Memory) -> &T {
        &self.0[memory as usize]
    }
}

impl<T> IndexMut<Memory> for PerMemory<T> {
    fn index_mut(&mut self, memory: Memory) -> &mut T {
        &mut self.0[memory as usize]
    }
}

/// Bytes, and the blocks (or mappings, or pages) that they come in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amount {
    pub bytes: u64,
    pub blocks: u64,
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.blocks = self.blocks.saturating_add(other.blocks);
    }
}

/// A level and its high-water mark, both kept by the kernel as they change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Total {
    pub live_bytes: u64,
    pub peak_bytes: u64,
    pub peak_time: Option<Timestamp>,
}

/// One process's memory of one kind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub total: Total,
    /// Counted at every call, so exact even where the stacks' shares are sampled.
    pub allocated: Amount,
    /// The tree's peak that [`StackUsage::at_tree_peak`] refers to. If the tree has peaked higher
    /// since, this process had ended by then and has no part in that peak.
    pub tree_peak_bytes: u64,
    /// Each stack once. Marker stacks hold what has no name, so the shares add up to the total.
    pub stacks: Vec<StackUsage>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StackUsage {
    pub stack: Stack,
    pub live: Amount,
    /// Held when this process was at its own peak.
    pub at_peak: Amount,
    /// Held when all traced processes together were at their peak.
    pub at_tree_peak: Amount,
    pub allocated: Amount,
}
