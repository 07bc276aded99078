//! The maps that several programs use, and safe access to them. The daemon sets the capacities.

use core::{mem, ptr};

use aya_ebpf::{
    bindings::{BPF_F_NO_PREALLOC, BPF_NOEXIST, BPF_RB_AVAIL_DATA},
    helpers::generated::{bpf_for_each_map_elem, bpf_ringbuf_output},
    macros::map,
    maps::{HashMap, RingBuf},
};
use memtrace_common::{
    plain::Plain,
    process::{Loss, Process, Tree},
    settings::{KernelOffsets, Settings},
};

use crate::kernel::setting;

#[unsafe(no_mangle)]
// SAFETY: the type is plain.
pub static SETTINGS: Settings = unsafe { mem::zeroed() };

/// Filled in before any program runs, but after loading: finding them takes as long as that.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".data.offsets")]
// SAFETY: the type is plain.
pub static OFFSETS: KernelOffsets = unsafe { mem::zeroed() };

#[unsafe(no_mangle)]
#[unsafe(link_section = ".data.tree")]
// SAFETY: the type is plain.
pub static TREE: Tree = unsafe { mem::zeroed() };

/// Values too large for the stack are inserted as copies of this.
#[unsafe(no_mangle)]
static BLANK: [u64; 500] = [0; 500];

/// A hash map whose entries take memory only while they exist.
#[repr(transparent)]
pub struct Table<K, V>(HashMap<K, V>);

impl<K, V: Plain + 'static> Table<K, V> {
    pub const fn new() -> Self {
        Self(HashMap::with_max_entries(1, BPF_F_NO_PREALLOC))
    }

    #[inline(always)]
    pub fn get(&self, key: &K) -> Option<&V> {
        // SAFETY: a removed entry's memory stays a `V` until this program has ended.
        unsafe { self.0.get(key) }
    }

    /// For entries that only the current thread uses.
    #[inline(always)]
    pub fn get_own(&self, key: &K) -> Option<*mut V> {
        self.0.get_ptr_mut(key)
    }

    #[inline(always)]
    pub fn set(&self, key: &K, value: &V) -> bool {
        self.0.insert(key, value, 0).is_ok()
    }

    /// Leaves an existing entry alone, and then returns false.
    #[inline(always)]
    pub fn add(&self, key: &K, value: &V) -> bool {
        self.0.insert(key, value, BPF_NOEXIST.into()).is_ok()
    }

    #[inline(always)]
    pub fn remove(&self, key: &K) -> bool {
        self.0.remove(key).is_ok()
    }

    /// `visit` may remove the entry that it is given.
    #[inline(always)]
    pub fn for_each<F: Fn(&K, &V)>(&self, visit: F) {
        extern "C" fn call<K, V, F: Fn(&K, &V)>(
            _: *const u8,
            key: &K,
            value: &V,
            visit: &F,
        ) -> u64 {
            visit(key, value);
            0
        }
        let (map, call) = (ptr::from_ref(self), call::<K, V, F> as *const ());
        // SAFETY: a table is a transparent map definition, `visit` outlives the loop, and `call`
        // has the signature that the helper expects.
        unsafe { bpf_for_each_map_elem(map as _, call as _, ptr::from_ref(&visit) as _, 0) };
    }

    /// Adds a zeroed entry if there is none.
    #[inline(always)]
    pub fn open(&self, key: &K) -> Option<&V> {
        self.get(key).or_else(|| {
            self.add(key, blank());
            self.get(key)
        })
    }
}

#[inline(always)]
pub fn blank<V: Plain>() -> &'static V {
    const { assert!(size_of::<V>() <= size_of_val(&BLANK)) };
    // SAFETY: `BLANK` is large and aligned enough, and callers only copy from the result.
    unsafe { &*BLANK.as_ptr().cast() }
}

/// By pid, or by [`memtrace_common::process::ENDED`] and id.
#[map]
pub static PROCESSES: Table<u64, Process> = Table::new();

#[map]
pub static EVENTS: RingBuf = RingBuf::with_byte_size(4096, 0);

/// Sends the first `length` bytes of `event`.
#[inline(always)]
pub fn send_part<T>(process: &Process, event: &T, length: u64) -> bool {
    let length = crate::kernel::opaque(length);
    // SAFETY: `EVENTS` is a transparent map definition, and the length is within `event`.
    let sent = length <= size_of::<T>() as u64
        && unsafe { bpf_ringbuf_output(&raw const EVENTS as _, event as *const T as _, length, 0) }
            == 0;
    if !sent {
        process.lose(Loss::EventRingFull);
    }
    sent
}

#[inline(always)]
pub fn send<T>(process: &Process, event: &T) -> bool {
    let sent = EVENTS.output::<T>(event, 0).is_ok();
    if !sent {
        process.lose(Loss::EventRingFull);
    }
    sent
}

/// Whether unread events fill more than this many eighths of the ring.
#[inline(always)]
pub fn ring_is_above(eighths: u64) -> bool {
    EVENTS.query(BPF_RB_AVAIL_DATA.into()) > setting!(ring_bytes) / 8 * eighths
}
