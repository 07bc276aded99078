//! A word that several CPUs update at once.

use core::cell::UnsafeCell;

use crate::plain::Plain;

/// The one wrapper over atomics. BPF has no `AtomicU64::fetch_add`, and its relaxed intrinsics
/// miscompile, so every operation here is sequentially consistent.
#[repr(transparent)]
#[derive(Default)]
pub struct Shared(UnsafeCell<u64>);

// SAFETY: it is a transparent `u64`.
unsafe impl Plain for Shared {}
// SAFETY: all access is by single aligned loads, stores and atomic instructions.
unsafe impl Sync for Shared {}

#[cfg(target_arch = "bpf")]
mod native {
    use core::intrinsics::{self, AtomicOrdering::SeqCst};

    use super::Shared;

    impl Shared {
        #[inline(always)]
        pub fn get(&self) -> u64 {
            // SAFETY: the cell is a valid, aligned word.
            unsafe { self.0.get().read_volatile() }
        }

        #[inline(always)]
        pub fn set(&self, value: u64) {
            // SAFETY: as in `get`.
            unsafe { self.0.get().write_volatile(value) }
        }

        /// Wraps, and like the operations below returns the old value.
        #[inline(always)]
        pub fn add(&self, value: u64) -> u64 {
            // SAFETY: as in `get`.
            unsafe { intrinsics::atomic_xadd::<u64, u64, { SeqCst }>(self.0.get(), value) }
        }

        #[inline(always)]
        pub fn or(&self, bits: u64) -> u64 {
            // SAFETY: as in `get`.
            unsafe { intrinsics::atomic_or::<u64, u64, { SeqCst }>(self.0.get(), bits) }
        }

        #[inline(always)]
        pub fn and(&self, bits: u64) -> u64 {
            // SAFETY: as in `get`.
            unsafe { intrinsics::atomic_and::<u64, u64, { SeqCst }>(self.0.get(), bits) }
        }

        #[inline(always)]
        pub fn swap(&self, value: u64) -> u64 {
            // SAFETY: as in `get`.
            unsafe { intrinsics::atomic_xchg::<u64, { SeqCst }>(self.0.get(), value) }
        }

        /// Stores `new` if the word holds `old`, and says whether it did.
        #[inline(always)]
        pub fn replace(&self, old: u64, new: u64) -> bool {
            // SAFETY: as in `get`.
            unsafe {
                intrinsics::atomic_cxchg::<u64, { SeqCst }, { SeqCst }>(self.0.get(), old, new).1
            }
        }
    }
}

#[cfg(not(target_arch = "bpf"))]
mod native {
    use core::sync::atomic::{AtomicU64, Ordering::SeqCst};

    use super::Shared;

    impl Shared {
        fn atomic(&self) -> &AtomicU64 {
            // SAFETY: the cell is a valid, aligned word, and only used through this view.
            unsafe { AtomicU64::from_ptr(self.0.get()) }
        }

        pub fn get(&self) -> u64 {
            self.atomic().load(SeqCst)
        }

        pub fn set(&self, value: u64) {
            self.atomic().store(value, SeqCst);
        }

        pub fn add(&self, value: u64) -> u64 {
            self.atomic().fetch_add(value, SeqCst)
        }

        pub fn or(&self, bits: u64) -> u64 {
            self.atomic().fetch_or(bits, SeqCst)
        }

        pub fn and(&self, bits: u64) -> u64 {
            self.atomic().fetch_and(bits, SeqCst)
        }

        pub fn swap(&self, value: u64) -> u64 {
            self.atomic().swap(value, SeqCst)
        }

        pub fn replace(&self, old: u64, new: u64) -> bool {
            self.atomic().compare_exchange(old, new, SeqCst, SeqCst).is_ok()
        }
    }
}

impl Shared {
    #[inline(always)]
    pub fn subtract(&self, value: u64) -> u64 {
        self.add(value.wrapping_neg())
    }

    /// A release can overtake its booking on another CPU, which leaves a level below zero for a
    /// moment.
    #[inline(always)]
    pub fn get_level(&self) -> u64 {
        (self.get() as i64).max(0) as u64
    }

    /// Runs every operation and says whether each returned what it should. The daemon has the
    /// kernel run it at start, since a miscompiled atomic would falsify all books silently.
    #[inline(always)]
    pub fn self_test(&self) -> bool {
        self.set(5);
        self.add(3) == 5
            && self.or(0x30) == 8
            && self.and(0x18) == 0x38
            && self.swap(7) == 0x18
            && !self.replace(6, 1)
            && self.replace(7, 2)
            && self.get() == 2
    }
}
