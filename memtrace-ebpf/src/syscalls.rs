//! The system calls that change an address space.
//!
//! Ranges are released on entry: by the exit, another thread may have been given the addresses.

use aya_ebpf::{bindings::pt_regs, macros::raw_tracepoint, programs::RawTracePointContext};
use memtrace_common::{
    books::Kind,
    pages::{PAGE_BYTES, round_up_to_page},
    process::{Process, flag},
};

use crate::{calls, code, hold, kernel, ledger, mapped, pages, resident, stack, task};

const MMAP: u64 = 9;
const MPROTECT: u64 = 10;
const MUNMAP: u64 = 11;
const BRK: u64 = 12;
const MREMAP: u64 = 25;
const MADVISE: u64 = 28;
const SHMAT: u64 = 30;
const MLOCK: u64 = 149;
const MLOCKALL: u64 = 151;
const MUNLOCKALL: u64 = 152;
const MLOCK2: u64 = 325;

const PROT_WRITE: u64 = 0x2;
const PROT_EXEC: u64 = 0x4;
const MAP_SHARED: u64 = 0x1;
const MAP_FIXED: u64 = 0x10;
const MAP_ANONYMOUS: u64 = 0x20;
const MAP_LOCKED: u64 = 0x2000;
const MAP_POPULATE: u64 = 0x8000;
const MREMAP_DONTUNMAP: u64 = 4;
const MADV_DONTNEED: u32 = 4;
const MADV_REMOVE: u32 = 9;
const MADV_POPULATE_WRITE: u32 = 23;
const MADV_DONTNEED_LOCKED: u32 = 24;
const MCL_FUTURE: u64 = 2;
const MCL_ONFAULT: u64 = 4;
const MAX_ERRNO: u64 = 4095;

#[inline(always)]
fn is_followed(number: u64) -> bool {
    matches!(number, MMAP..=BRK | MREMAP | MADVISE | SHMAT | MLOCK | MLOCKALL | MUNLOCKALL | MLOCK2)
}

#[inline(always)]
fn caller(registers: &pt_regs) -> Option<&'static Process> {
    // 32-bit programs number their calls differently.
    task::current()
        .filter(|process| !process.has(flag::BORROWS_MEMORY) && kernel::is_64_bit(registers))
}

#[raw_tracepoint]
fn sys_enter(context: RawTracePointContext) -> u32 {
    let number: u64 = context.arg(1);
    if !is_followed(number) {
        return 0;
    }
    let registers = kernel::user_registers();
    let Some(process) = caller(registers) else { return 0 };
    // A call that fills many pages at once must not pass for a huge page at an earlier fault.
    if let Some(thread) = calls::thread() {
        thread.last_fault = 0;
    }
    let start = registers.rdi;
    let end = start.wrapping_add(round_up_to_page(registers.rsi));
    let discards =
        matches!(registers.rdx as u32, MADV_DONTNEED | MADV_REMOVE | MADV_DONTNEED_LOCKED);
    if (number == MUNMAP || number == MADVISE && discards)
        && start.is_multiple_of(PAGE_BYTES)
        && start < end
    {
        resident::begin_release(process);
        pages::clear(process, start, end);
        if number == MUNMAP && !mapped::remove(process, start, end) {
            code::unmapping(process, start, end);
        }
    }
    0
}

/// What a finished call did, so that each step has one place in the program.
#[derive(Default)]
struct Change {
    start: u64,
    end: u64,
    /// Whatever was in the range has gone.
    replaces: bool,
    is_new_mapping: bool,
    is_populated: bool,
}

#[raw_tracepoint]
fn sys_exit(context: RawTracePointContext) -> u32 {
    let registers = kernel::user_registers();
    let result: u64 = context.arg(1);
    if !is_followed(registers.orig_rax) {
        return 0;
    }
    let Some(process) = caller(registers) else { return 0 };
    if matches!(registers.orig_rax, MUNMAP | MADVISE) {
        resident::end_release(process);
    }
    if result >= MAX_ERRNO.wrapping_neg() {
        return 0;
    }
    let mut change = Change::default();
    interpret(process, result, &mut change);
    let Change { start, end, .. } = change;
    if change.replaces {
        pages::clear(process, start, end);
        mapped::remove(process, start, end);
    }
    if registers.orig_rax == MREMAP && start != registers.rdi {
        let moved_end = registers.rdi + round_up_to_page(registers.rsi.min(registers.rdx));
        pages::relocate(process, registers.rdi, moved_end, start);
    }
    let is_booked =
        change.is_new_mapping && process.has(flag::HEAP) && !calls::is_in_allocator(registers.rsp);
    let filled_end = if change.is_populated { resident::populated_end(start, end) } else { start };
    if !is_booked && filled_end <= start {
        return 0;
    }
    // One walk serves both kinds, and the verifier has only one to follow.
    let kind = if is_booked { Kind::Mapped } else { Kind::Resident };
    let (kind, start, end, filled_end) = kernel::forget_origin(&(kind, start, end, filled_end));
    let stack = stack::capture(process, kind, 0);
    if kind == Kind::Mapped {
        mapped::add(process, start, end, stack);
    }
    if start < filled_end {
        pages::fill(process, start, filled_end, ledger::open_label(process, Kind::Resident, stack));
        resident::renew_peaks(process);
    }
    0
}

#[inline(never)]
fn interpret(process: &Process, result: u64, change: &mut Change) -> u64 {
    let registers = kernel::user_registers();
    let (number, third, fourth) = (registers.orig_rax, registers.rdx, registers.r10);
    let (first, length) = (registers.rdi, round_up_to_page(registers.rsi));
    let locks_new_memory = process.has(flag::LOCKS_FUTURE);
    (change.start, change.end) =
        (first & !(PAGE_BYTES - 1), round_up_to_page(first.wrapping_add(registers.rsi)));
    match number {
        MMAP => {
            (change.start, change.end) = (result, result + length);
            change.replaces = fourth & MAP_FIXED != 0;
            change.is_new_mapping = fourth & MAP_ANONYMOUS != 0;
            change.is_populated = locks_new_memory || fourth & (MAP_POPULATE | MAP_LOCKED) != 0;
            if fourth & MAP_SHARED != 0 && third & PROT_WRITE != 0 {
                process.flags.or(flag::SHARED_MAPPINGS);
            }
        }
        MREMAP => {
            let new_length = round_up_to_page(third);
            pages::clear(process, first + new_length, first + length);
            change.is_new_mapping =
                fourth & MREMAP_DONTUNMAP == 0 && mapped::remove(process, first, first + length);
            (change.start, change.end) = (result, result + new_length);
            change.replaces = result != first;
        }
        BRK => {
            let (old, new) = (process.brk.swap(round_up_to_page(result)), round_up_to_page(result));
            (change.start, change.end) = (old.min(new), old.max(new));
            change.replaces = new < old;
            change.is_populated = locks_new_memory && old != 0 && old < new;
        }
        MADVISE => change.is_populated = third as u32 == MADV_POPULATE_WRITE,
        MLOCK => change.is_populated = true,
        MLOCK2 => change.is_populated = third as u32 == 0,
        SHMAT => _ = process.flags.or(flag::SHARED_MAPPINGS),
        MLOCKALL if first & (MCL_FUTURE | MCL_ONFAULT) == MCL_FUTURE => {
            _ = process.flags.or(flag::LOCKS_FUTURE)
        }
        MLOCKALL | MUNLOCKALL => _ = process.flags.and(!flag::LOCKS_FUTURE),
        _ => {}
    }
    if (number == MMAP || number == MPROTECT) && third & PROT_EXEC != 0 {
        let is_anonymous = number == MMAP && fourth & MAP_ANONYMOUS != 0;
        if code::mapped(process, change.start, change.end, is_anonymous) {
            hold::request(process);
        }
    }
    0
}
