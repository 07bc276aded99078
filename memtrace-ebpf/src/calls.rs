//! Each thread's allocator calls that have not returned yet.

use aya_ebpf::macros::map;
use memtrace_common::{plain_struct, unwind::may_be_trampoline};

use crate::{
    heap::Block,
    kernel,
    maps::{self, Table},
    task,
};

/// Calls nest this deep only through signal handlers and `new` handlers.
pub const MAX_CALLS: usize = 4;

/// How far below its caller a wrapper of `mmap` makes the system call.
const MMAP_STACK_BYTES: u64 = 1024;

plain_struct! {
    pub struct Call {
        pub cookie: u64,
        /// The probed instruction.
        pub address: u64,
        /// Where the return address is.
        pub sp: u64,
        pub return_address: u64,
        pub size: u64,
        pub count: u64,
        pub pointer: u64,
        /// Decides whether the block is sampled.
        pub random: u64,
        /// The block being resized. It is out of the table meanwhile, because another thread may
        /// be given its address before this call returns. Unrecorded if it counts no blocks.
        pub old: Block,
    }
}

impl Call {
    /// `longjmp` and exceptions leave a call without returning from it.
    #[inline(always)]
    pub fn is_running(&self) -> bool {
        kernel::read_user(self.sp)
            .is_some_and(|word| word == self.return_address || may_be_trampoline(word))
    }
}

plain_struct! {
    pub struct Thread {
        pub last_fault: u64,
        /// 1 while it is among its process's `releases`.
        pub is_releasing: u64,
        /// The stack pointer at which an allocator has just called `mmap`, or 0.
        pub maps_at: u64,
        pub depth: u64,
        pub calls: [Call; MAX_CALLS],
    }
}

impl Thread {
    #[inline(always)]
    pub fn innermost(&mut self) -> Option<&mut Call> {
        let index = kernel::constant(&self.depth).wrapping_sub(1);
        self.calls.get_mut(kernel::opaque(index) as usize)
    }
}

#[map]
pub static THREADS: Table<u32, Thread> = Table::new();

#[inline(always)]
pub fn thread() -> Option<&'static mut Thread> {
    // SAFETY: the entry is the current thread's own, and its programs run one at a time.
    THREADS.get_own(&task::thread_key()).map(|thread| unsafe { &mut *thread })
}

#[inline(always)]
pub fn open_thread() -> Option<&'static mut Thread> {
    thread().or_else(|| {
        THREADS.add(&task::thread_key(), maps::blank());
        thread()
    })
}

/// Whether the mapping that the current thread has just made is an allocator's.
#[inline(always)]
pub fn is_in_allocator(sp: u64) -> bool {
    thread().is_some_and(|thread| {
        core::mem::take(&mut thread.maps_at).wrapping_sub(sp) < MMAP_STACK_BYTES
            || thread.innermost().is_some_and(|call| sp <= call.sp && call.is_running())
    })
}
