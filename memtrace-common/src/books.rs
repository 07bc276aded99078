//! Bytes by stack, and each stack's share of a peak, without an event stream.
//!
//! A new high-water mark starts an epoch. Before a stack's count first changes in an epoch, it
//! saves its old value, which is what it held at that mark.

use crate::{plain_struct, shared::Shared};

/// The kinds of memory, in the order of every per-kind array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Kind {
    Heap,
    Mapped,
    Resident,
    Gpu,
    Pinned,
}

pub const KINDS: usize = Kind::Pinned as usize + 1;

/// A walked stack's id is a hash with the top bit set. Small ids stand for memory without one.
pub mod stack_id {
    pub const TABLE_FULL: u64 = 0;
    pub const NOT_WALKED: u64 = 1;
    pub const INHERITED: u64 = 2;
    /// From here on, the daemon numbers the mappings that held pages before the attach.
    pub const FIRST_LABEL: u64 = 16;
    pub const WALKED: u64 = 1 << 63;
}

plain_struct! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Quantity {
        pub bytes: u64,
        pub blocks: u64,
    }
}

impl Quantity {
    #[inline(always)]
    pub fn negated(self) -> Self {
        Self { bytes: self.bytes.wrapping_neg(), blocks: self.blocks.wrapping_neg() }
    }
}

plain_struct! {
    #[derive(Default)]
    pub struct Counter {
        pub bytes: Shared,
        pub blocks: Shared,
    }
}

impl Counter {
    #[inline(always)]
    pub fn add(&self, quantity: Quantity) {
        self.bytes.add(quantity.bytes);
        self.blocks.add(quantity.blocks);
    }

    #[inline(always)]
    pub fn get(&self) -> Quantity {
        Quantity { bytes: self.bytes.get_level(), blocks: self.blocks.get_level() }
    }
}

plain_struct! {
    /// A total and its high-water mark.
    #[derive(Default)]
    pub struct Level {
        pub live: Shared,
        pub peak: Shared,
        pub epoch: Shared,
        /// Nanoseconds since boot.
        pub peak_time: Shared,
    }
}

impl Level {
    /// `bytes` wraps to subtract. Call it after the stack's tally has changed.
    #[inline(always)]
    pub fn change(&self, bytes: u64, now: impl FnOnce() -> u64) {
        if self.change_in_epoch(bytes, now) {
            self.epoch.add(1);
        }
    }

    /// Leaves the stacks' shares of the peak as they are, and says whether it set a new one.
    #[inline(always)]
    pub fn change_in_epoch(&self, bytes: u64, now: impl FnOnce() -> u64) -> bool {
        let live = self.live.add(bytes).wrapping_add(bytes);
        (bytes as i64) > 0 && self.reach(live, now)
    }

    /// Makes `live` the peak if it is higher, and says whether it was.
    #[inline(always)]
    pub fn reach(&self, live: u64, now: impl FnOnce() -> u64) -> bool {
        if (live as i64) <= self.peak.get() as i64 {
            return false;
        }
        // BPF cannot retry without bound. One who loses the race puts the winner's figure back
        // if that was higher.
        let displaced = self.peak.swap(live);
        if displaced > live {
            self.peak.replace(live, displaced);
        }
        self.peak_time.set(now());
        true
    }

    /// Lets a booking that came after its total had risen count towards that peak.
    #[inline(always)]
    pub fn renew(&self) {
        if self.live.get() >= self.peak.get() {
            self.epoch.add(1);
        }
    }
}

plain_struct! {
    /// What a stack held when an epoch began.
    #[derive(Default)]
    pub struct Saved {
        epoch: Shared,
        held: Counter,
    }
}

impl Saved {
    #[inline(always)]
    fn keep(&self, live: &Counter, epoch: u64) {
        let seen = self.epoch.get();
        if seen < epoch {
            // Read before claiming the epoch: others change `live` only after the claim.
            let (bytes, blocks) = (live.bytes.get(), live.blocks.get());
            if self.epoch.replace(seen, epoch) {
                self.held.bytes.set(bytes);
                self.held.blocks.set(blocks);
            }
        }
    }

    fn held_in(&self, live: &Counter, epoch: u64) -> Quantity {
        if self.epoch.get() < epoch { live.get() } else { self.held.get() }
    }
}

plain_struct! {
    /// One stack's books for one kind of memory in one process.
    #[derive(Default)]
    pub struct Tally {
        pub live: Counter,
        pub allocated: Counter,
        at_peak: Saved,
        at_tree_peak: Saved,
        /// Set once the stack's description is in the event ring.
        pub described: Shared,
    }
}

impl Tally {
    /// `quantity` wraps to subtract.
    #[inline(always)]
    pub fn change(&self, quantity: Quantity, process: &Level, tree: &Level) {
        self.at_peak.keep(&self.live, process.epoch.get());
        self.at_tree_peak.keep(&self.live, tree.epoch.get());
        self.live.add(quantity);
    }

    pub fn at_peak(&self, process_epoch: u64) -> Quantity {
        self.at_peak.held_in(&self.live, process_epoch)
    }

    pub fn at_tree_peak(&self, tree_epoch: u64) -> Quantity {
        self.at_tree_peak.held_in(&self.live, tree_epoch)
    }
}

plain_struct! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct TallyKey {
        pub process: u32,
        pub kind: u32,
        pub stack: u64,
    }
}

plain_struct! {
    /// One process's totals for one kind of memory.
    pub struct Ledger {
        pub level: Level,
        /// The tree's peak and epoch when the process ended.
        pub final_tree_peak: Shared,
        pub final_tree_epoch: Shared,
        /// Takes the bytes of stacks that the table had no room for.
        pub overflow: Tally,
    }
}

impl Ledger {
    /// Starts its books afresh. The epoch goes on, which outdates what the overflow has saved.
    #[inline(always)]
    pub fn reset(&self) {
        let (level, overflow) = (&self.level, &self.overflow);
        for counter in [&overflow.live, &overflow.allocated] {
            counter.bytes.set(0);
            counter.blocks.set(0);
        }
        level.live.set(0);
        level.peak.set(0);
        level.peak_time.set(0);
        level.epoch.add(1);
    }
}

plain_struct! {
    /// The key of every table entry that belongs to a process, and goes when it has ended.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct OwnedKey {
        pub process: u64,
        pub item: u64,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn shares_at_the_peak_match_a_replay(steps in prop::collection::vec((0..4usize, 1..1000u64, any::<bool>()), 1..200)) {
            let (level, tree) = (Level::default(), Level::default());
            let tallies: [Tally; 4] = Default::default();
            let (mut held, mut at_peak, mut peak) = ([0u64; 4], [0u64; 4], 0);
            for (stack, size, grows) in steps {
                let bytes = if grows { size } else { size.min(held[stack]).wrapping_neg() };
                tallies[stack].change(Quantity { bytes, blocks: 0 }, &level, &tree);
                level.change(bytes, || 0);
                held[stack] = held[stack].wrapping_add(bytes);
                if held.iter().sum::<u64>() > peak {
                    (peak, at_peak) = (held.iter().sum(), held);
                }
            }
            prop_assert_eq!(level.peak.get(), peak);
            prop_assert_eq!(tallies.each_ref().map(|tally| tally.at_peak(level.epoch.get()).bytes), at_peak);
        }
    }

    #[test]
    fn atomics_return_the_old_value() {
        assert!(Shared::default().self_test());
    }
}
