//! Working memory too large for the stack, claimed from a pool.

use aya_ebpf::{macros::map, maps::Array};
use memtrace_common::{
    event::{CodeMapped, MAX_PATH_BYTES, NativeFrame, StackHeader, StackPage},
    process::{Loss, Process},
    shared::Shared,
    unwind::MAX_FRAMES,
};

use crate::kernel::{self, setting};

/// A file name's longest length, with its zero byte.
pub const NAME_BYTES: usize = 256;

#[repr(C)]
pub struct StackEvent {
    pub head: StackHeader,
    pub frames: [NativeFrame; MAX_FRAMES],
}

#[repr(C)]
pub struct CodeEvent {
    pub head: CodeMapped,
    pub path: [u8; MAX_PATH_BYTES + NAME_BYTES],
}

#[repr(C)]
pub struct Scratch {
    claimed: Shared,
    /// Where a loop over stack pages or path names stands.
    pub cursor: [u64; 3],
    pub stack: StackEvent,
    pub page: StackPage,
    pub code: CodeEvent,
    pub python: crate::python::Scratch,
}

#[map]
static SCRATCH: Array<Scratch> = Array::with_max_entries(1, 0);

/// A claimed slot. Loop bodies must not hold `&mut` across calls, so it hands out a new one each
/// time.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Slot(*mut Scratch);

impl Slot {
    #[inline(always)]
    pub fn get(self) -> &'static mut Scratch {
        // SAFETY: the claim makes the current thread the slot's only user, and each reference is
        // dropped before the next is taken.
        unsafe { &mut *self.0 }
    }
}

/// Runs `work` on a free slot. Each CPU starts at its own, and goes on past those of preempted
/// programs.
#[inline(always)]
pub fn with<T>(process: &Process, work: impl FnOnce(Slot) -> T) -> Option<T> {
    let Some(slot) = SCRATCH.get_ptr_mut(claim() as u32).map(Slot) else {
        process.lose(Loss::WalkersBusy);
        return None;
    };
    let result = work(slot);
    slot.get().claimed.set(0);
    Some(result)
}

#[inline(never)]
fn claim() -> u64 {
    let walkers = u64::from(setting!(walkers));
    let first = kernel::cpu();
    let index = |attempt: u64| first.wrapping_add(attempt) & walkers.wrapping_sub(1);
    let is_taken = |attempt: u64| {
        SCRATCH.get(index(attempt) as u32).is_none_or(|slot| slot.claimed.swap(1) != 0)
    };
    if !is_taken(0) {
        return index(0);
    }
    // One attempt more than there are slots tells success on the last from failure.
    let attempts = kernel::repeat(walkers + 1, |attempt| attempt == walkers || is_taken(attempt));
    if attempts > walkers { u64::from(u32::MAX) } else { index(attempts.wrapping_sub(1)) }
}
