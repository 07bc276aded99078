//! The kernel's record of one traced program image.

use crate::{
    books::{Counter, KINDS, Ledger, Level, Tally},
    plain_struct,
    probe::MAX_ALLOCATORS,
    shared::Shared,
};

/// A running process is stored under its pid, an ended one under this bit and its id.
pub const ENDED: u64 = 1 << 32;

/// The exec index of a command that `run` has forked, which is still a copy of memtrace.
pub const BEFORE_FIRST_EXEC: u32 = u32::MAX;

/// Bits of [`Process::flags`].
pub mod flag {
    /// A ptracer waits to hold it.
    pub const HOLD: u64 = 1 << 0;
    /// Its anonymous pages began as its parent's, so the tree counts only those it touches.
    pub const FORKED: u64 = 1 << 1;
    /// It runs in its parent's address space, as after `vfork`.
    pub const BORROWS_MEMORY: u64 = 1 << 2;
    /// New code may land where its address space, or one that shares its id, had other code.
    pub const SPACE_STALE: u64 = 1 << 3;
    /// A fault may be on a shared mapping, so it pays to look the mapping up.
    pub const SHARED_MAPPINGS: u64 = 1 << 4;
    /// `mlockall(MCL_FUTURE)` fills its new mappings without faults.
    pub const LOCKS_FUTURE: u64 = 1 << 6;
    pub const OOM_KILLED: u64 = 1 << 7;
    /// Its heap and its anonymous mappings are being booked.
    pub const HEAP: u64 = 1 << 8;
    /// Its calls to the CUDA driver are being booked.
    pub const CUDA: u64 = 1 << 16;
    /// It ended by calling exec.
    pub const REPLACED: u64 = 1 << 9;
}

/// The ways in which something can go unrecorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    BlockTableFull,
    StackTableFull,
    EventRingFull,
    PageTableFull,
    MappingTableFull,
    ProcessTableFull,
    ThreadTableFull,
    CallsTooDeep,
    WalkersBusy,
    GpuTableFull,
}

impl Loss {
    pub const ALL: [Self; 10] = [
        Self::BlockTableFull,
        Self::StackTableFull,
        Self::EventRingFull,
        Self::PageTableFull,
        Self::MappingTableFull,
        Self::ProcessTableFull,
        Self::ThreadTableFull,
        Self::CallsTooDeep,
        Self::WalkersBusy,
        Self::GpuTableFull,
    ];
}

/// The kernel's `rss_stat` members, in its order.
pub mod rss {
    pub const FILE: usize = 0;
    pub const ANON: usize = 1;
    pub const SWAP: usize = 2;
    pub const SHMEM: usize = 3;
}

plain_struct! {
    /// Pids are those of memtrace's own namespace.
    #[derive(Clone, Copy, Debug)]
    pub struct Identity {
        pub id: u32,
        pub pid: u32,
        pub ppid: u32,
        pub uid: u32,
        pub exec_index: u32,
        /// The image that this one was forked from or replaced, or 0.
        pub origin: u32,
        /// Nanoseconds since boot.
        pub start_time: u64,
        pub comm: [u8; 16],
    }
}

plain_struct! {
    pub struct AllocatorCounts {
        pub live_bytes: Shared,
        pub allocated: Counter,
    }
}

plain_struct! {
    pub struct Process {
        /// 0 until the record is filled in.
        pub id: Shared,
        pub flags: Shared,
        /// Names the layout of its code, under which unwind rules and stack ids are shared.
        pub space: Shared,
        /// The kernel's address of its `mm_struct`, or 0 until first seen.
        pub mm: Shared,
        /// 0 records every block.
        pub sample_interval: Shared,
        /// Smaller blocks are ignored.
        pub min_block: Shared,
        /// The thread that its uprobes are tied to.
        pub anchor: Shared,
        pub brk: Shared,
        /// The pid of its newest forked child, which keeps the old page when this one copies.
        pub last_child: Shared,
        /// Nanoseconds since boot, or 0 while it runs.
        pub end_time: Shared,
        pub identity: Identity,
        /// Its name when it exited, which it may have set after the last snapshot.
        pub last_comm: [Shared; 2],

        /// Trapped calls that `allocators` does not count: frees, failures and filtered blocks.
        pub other_hits: Shared,
        pub cuda_hits: Shared,
        pub allocators: [AllocatorCounts; MAX_ALLOCATORS],
        pub ledgers: [Ledger; KINDS],
        /// In bytes, indexed by [`rss`].
        pub rss: [Shared; 4],
        /// Bytes of the pages that have an owner.
        pub owned_bytes: Shared,
        /// System calls in progress whose pages have lost their owners, but may still be counted.
        pub releases: Shared,
        /// Its part of the tree's resident total, the same with its value at the tree's peak, and
        /// how much of it is shared memory.
        pub tree_share: Shared,
        pub in_tree: Tally,
        pub shared_in_tree: Shared,
        pub mapping_lock: Shared,
        pub mapping_shelves: Shared,
        /// The end and stack of the upper part of a mapping that is being cut in two.
        pub split_mapping: [Shared; 2],
        pub lost: [Shared; Loss::ALL.len()],
    }
}

impl Process {
    #[inline(always)]
    pub fn has(&self, flags: u64) -> bool {
        self.flags.get() & flags != 0
    }

    #[inline(always)]
    pub fn lose(&self, loss: Loss) {
        self.lost[loss as usize].add(1);
    }
}

plain_struct! {
    /// What all traced processes have in common.
    pub struct Tree {
        pub levels: [Level; KINDS],
        /// Shared memory counted in the resident level, and the size of the files behind it,
        /// which bounds that count however many processes map them.
        pub shared_counted: Shared,
        pub shared_files: Shared,
        pub shared_before_attach: Shared,
        pub shared_generation: Shared,
        /// Hands out process and space ids.
        pub last_id: Shared,
        pub pid_namespace: Shared,
        pub pid_level: Shared,
        pub untracked_processes: Shared,
        pub self_test: Shared,
    }
}
