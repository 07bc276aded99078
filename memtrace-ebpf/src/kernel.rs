//! Safe wrappers over the kernel's helpers.

use core::{ffi::c_void, mem::MaybeUninit, ptr};

use aya_ebpf::{bindings::pt_regs, helpers::generated as helper};
use memtrace_common::plain::Plain;

/// A kernel struct's offset, or a load-time constant, which the verifier knows and prunes by.
macro_rules! setting {
    (offsets.$offset:ident) => {
        $crate::kernel::constant(&$crate::maps::OFFSETS.$offset)
    };
    ($($field:ident).+) => {
        $crate::kernel::constant(&$crate::maps::SETTINGS.$($field).+)
    };
}

/// Reads a kernel struct's field, or 0 if it cannot be read.
macro_rules! field {
    ($base:expr, $offset:ident) => {
        field!($base, $offset, u64)
    };
    ($base:expr, $offset:ident, $type:ty) => {
        $crate::kernel::read::<$type>($base.wrapping_add($crate::kernel::setting!(offsets.$offset)))
    };
}

pub(crate) use {field, setting};

#[inline(always)]
pub fn constant<T: Copy>(setting: &T) -> T {
    // SAFETY: a reference is readable. Volatile, because the loader changes the value.
    unsafe { ptr::read_volatile(setting) }
}

#[inline(always)]
pub fn read<T: Plain>(address: u64) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the helper fills the whole buffer, with zeroes on failure, and `T` is plain.
    unsafe {
        helper::bpf_probe_read_kernel(
            value.as_mut_ptr().cast(),
            size_of::<T>() as u32,
            address as _,
        );
        value.assume_init()
    }
}

/// Copies a kernel string with its zero byte, and returns the bytes written.
#[inline(always)]
pub fn read_string(into: &mut [u8], address: u64) -> i64 {
    // SAFETY: the helper writes at most the buffer's length.
    unsafe {
        helper::bpf_probe_read_kernel_str(into.as_mut_ptr().cast(), into.len() as u32, address as _)
    }
}

/// Fills `into` from the traced process, with zeroes if the memory is not in RAM.
#[inline(always)]
pub fn read_user_into<T: Plain>(into: &mut T, address: u64) -> bool {
    // SAFETY: the helper writes just the value's size, and `T` is plain.
    unsafe {
        helper::bpf_probe_read_user(ptr::from_mut(into).cast(), size_of::<T>() as u32, address as _)
            == 0
    }
}

/// Fills the first `length` bytes of `into`. False if it has fewer.
#[inline(always)]
pub fn read_user_part<T: Plain>(into: &mut T, address: u64, length: u64) -> bool {
    let length = opaque(length);
    // SAFETY: the length is within the value, and `T` is plain.
    length <= size_of::<T>() as u64
        && unsafe {
            helper::bpf_probe_read_user(ptr::from_mut(into).cast(), length as u32, address as _)
                == 0
        }
}

#[inline(always)]
pub fn read_user(address: u64) -> Option<u64> {
    let mut word = 0;
    read_user_into(&mut word, address).then_some(word)
}

/// Calls `body` with 0, 1, … until it returns false or `count` is reached. Returns how many
/// calls it made.
#[inline(always)]
pub fn repeat<F: Fn(u64) -> bool>(count: u64, body: F) -> u64 {
    /// The kernel's own limit, above which it would not loop at all.
    const MAX_LOOPS: u64 = 1 << 23;

    extern "C" fn call<F: Fn(u64) -> bool>(index: u32, body: &F) -> u64 {
        u64::from(!body(index.into())) & 1
    }
    // SAFETY: `body` outlives the loop, and `call` has the signature that the helper expects.
    unsafe {
        helper::bpf_loop(
            count.min(MAX_LOOPS) as u32,
            call::<F> as *mut c_void,
            ptr::from_ref(&body) as _,
            0,
        ) as u64
    }
}

/// As [`repeat`], for a body that holds a `&mut` to a map value. It must change nothing else.
#[inline(always)]
pub fn repeat_mut<F: FnMut(u32) -> bool>(count: u32, mut body: F) {
    extern "C" fn call<F: FnMut(u32) -> bool>(index: u32, body: &mut F) -> u64 {
        u64::from(!body(index)) & 1
    }
    // SAFETY: `body` outlives the loop, and `call` has the signature that the helper expects.
    unsafe {
        helper::bpf_loop(count, call::<F> as *mut c_void, ptr::from_mut(&mut body).cast(), 0)
    };
}

/// Hides a value from the optimiser, so that a bounds check stays where the verifier needs it.
#[inline(always)]
pub fn opaque(value: u64) -> u64 {
    constant(&value)
}

/// A copy that the verifier knows nothing about, so that it follows what comes next once, and not
/// once for each way in which the value was made.
#[inline(always)]
pub fn forget_origin<T: Copy>(value: &T) -> T {
    let mut copy = MaybeUninit::<T>::uninit();
    // SAFETY: reading through a reference cannot fail, so the helper copies a whole, valid `T`.
    unsafe {
        helper::bpf_probe_read_kernel(
            copy.as_mut_ptr().cast(),
            size_of::<T>() as u32,
            ptr::from_ref(value).cast(),
        );
        copy.assume_init()
    }
}

/// The current thread's user-mode registers, whatever brought it into the kernel.
#[inline(always)]
pub fn user_registers() -> &'static pt_regs {
    // SAFETY: every task has them, and they do not change while its BPF program runs.
    unsafe { &*(helper::bpf_task_pt_regs(helper::bpf_get_current_task_btf()) as *const pt_regs) }
}

#[inline(always)]
pub fn is_64_bit(registers: &pt_regs) -> bool {
    const USER_CODE_SEGMENT: u16 = 0x33;
    // SAFETY: the low half-word of a readable field. Newer kernels declare only that much.
    unsafe { ptr::from_ref(&registers.cs).cast::<u16>().read_volatile() == USER_CODE_SEGMENT }
}

#[inline(always)]
pub fn current_task() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { helper::bpf_get_current_task() }
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { helper::bpf_ktime_get_boot_ns() }
}

#[inline(always)]
pub fn random() -> u32 {
    // SAFETY: the helper takes no arguments.
    unsafe { helper::bpf_get_prandom_u32() }
}

#[inline(always)]
pub fn cpu() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { helper::bpf_get_smp_processor_id().into() }
}
