//! The allocator probes.

use core::ffi::c_void;

use aya_ebpf::{
    EbpfContext,
    bindings::pt_regs,
    helpers::generated::{bpf_get_attach_cookie, bpf_get_func_ip},
    macros::{map, uprobe, uretprobe},
    programs::{ProbeContext, RetProbeContext},
};
use memtrace_common::{
    books::{Kind, OwnedKey, Quantity, stack_id},
    plain_struct,
    probe::{Argument, Cookie, Effect, MAX_ALLOCATORS, NO_ARGUMENT},
    process::{AllocatorCounts, Loss, Process, flag},
    sampling,
    unwind::may_be_trampoline,
};

use crate::{
    calls::{self, Call, MAX_CALLS, Thread},
    kernel,
    ledger::{self, Entry},
    maps::Table,
    stack, task,
};

plain_struct! {
    /// A recorded block, with what it stands for if it was sampled.
    #[derive(Clone, Copy)]
    pub struct Block {
        stack: u64,
        bytes: u64,
        blocks: u32,
        allocator: u32,
    }
}

#[map]
static BLOCKS: Table<OwnedKey, Block> = Table::new();

/// An allocator calls its own entry points from nearby code and through small frames. A signal
/// handler's frame alone is larger.
const NESTED_STACK_BYTES: u64 = 768;
const NESTED_CODE_BYTES: u64 = 1 << 20;

/// What a session program answers at a function's entry.
const CATCH_RETURN: u32 = 0;
const SKIP_RETURN: u32 = 1;

#[uprobe]
fn allocator_entry(context: ProbeContext) -> u32 {
    let (registers, cookie) = probed(&context);
    let Some(process) = booked_process() else { return 0 };
    if cookie.is(Effect::Free) {
        process.other_hits.add(1);
        free(process, argument(registers, cookie.pointer()));
    } else if cookie.is(Effect::Map) {
        if let Some(thread) = calls::open_thread() {
            thread.maps_at = registers.rsp;
        }
    } else {
        enter(process, cookie, registers, false);
    }
    0
}

/// Serves [`Effect::Return`]. It stands apart so that only those who need it pay to verify it.
#[uprobe]
fn allocator_exit(context: ProbeContext) -> u32 {
    let (registers, cookie) = probed(&context);
    if let Some(process) = booked_process() {
        let (rax, rdi) = (kernel::constant(&registers.rax), kernel::constant(&registers.rdi));
        let result = if cookie.pointer() == NO_ARGUMENT { rax } else { rdi };
        leave(process, registers.rsp, result, false);
    }
    0
}

#[uretprobe]
fn allocator_return(context: RetProbeContext) -> u32 {
    // SAFETY: a return probe's context is the registers after the return.
    let registers = unsafe { &*context.regs };
    if let Some(process) = booked_process() {
        leave(process, registers.rsp.wrapping_sub(8), registers.rax, true);
    }
    0
}

/// Does the work of the entry and return programs where the kernel lets an entry decline its return probe.
/// It is declared by hand because `#[uprobe]` discards the answer.
#[unsafe(no_mangle)]
#[unsafe(link_section = "uprobe")]
fn allocator_session(context: *mut c_void) -> u32 {
    let context = ProbeContext::new(context);
    let (registers, cookie) = probed(&context);
    let Some(process) = booked_process() else { return SKIP_RETURN };
    // SAFETY: the helper takes the context. It gives the probed address at the return too.
    if registers.rip != unsafe { bpf_get_func_ip(context.as_ptr()) } {
        leave(process, registers.rsp.wrapping_sub(8), registers.rax, true);
        return 0;
    }
    let is_open = enter(process, cookie, registers, cookie.is(Effect::AllocateAlone));
    if is_open { CATCH_RETURN } else { SKIP_RETURN }
}

#[inline(always)]
fn probed(context: &ProbeContext) -> (&pt_regs, Cookie) {
    // SAFETY: a uprobe's context is the registers at the probe, and the helper takes the context.
    unsafe { (&*context.regs, Cookie(bpf_get_attach_cookie(context.as_ptr()))) }
}

#[inline(always)]
fn booked_process() -> Option<&'static Process> {
    task::current().filter(|process| process.has(flag::HEAP))
}

/// Each register is loaded where it stands, since the verifier allows no computed offset.
#[inline(always)]
pub fn argument(registers: &pt_regs, position: Argument) -> u64 {
    let values = [
        &registers.rdi,
        &registers.rsi,
        &registers.rdx,
        &registers.rcx,
        &registers.r8,
        &registers.r9,
    ];
    let mut chosen = 0;
    for (index, value) in values.into_iter().enumerate() {
        // Branches here would multiply the paths that the verifier has to follow.
        let mask = (u64::from(position) ^ index as u64).wrapping_sub(1) as i64 >> 63;
        chosen |= kernel::constant(value) & kernel::opaque(mask as u64);
    }
    chosen
}

#[inline(always)]
fn key(process: &Process, address: u64) -> OwnedKey {
    OwnedKey { process: process.id.get(), item: address }
}

#[inline(always)]
fn counts(process: &Process, allocator: u64) -> &AllocatorCounts {
    &process.allocators[kernel::opaque(allocator) as usize % MAX_ALLOCATORS]
}

/// Says whether the call is now waiting for its return. With `may_settle`, a call whose block
/// will not be recorded is counted at once instead.
#[inline(always)]
fn enter(process: &Process, cookie: Cookie, registers: &pt_regs, may_settle: bool) -> bool {
    let (size, count) = (argument(registers, cookie.size()), argument(registers, cookie.count()));
    let requested = product(cookie, size, count);
    let Some(thread) = calls::open_thread() else {
        process.lose(Loss::ThreadTableFull);
        tally_unwatched(process, cookie, requested);
        return false;
    };
    let sp = registers.rsp;
    if thread.depth != 0 && is_nested(process, thread, sp) {
        process.other_hits.add(1);
        return false;
    }
    let random = kernel::random();
    // Such a call is taken to succeed, so its product must not have overflowed.
    if may_settle && (size | count) >> 32 == 0 && weight(process, requested, random).is_none() {
        tally_call(process, cookie, requested);
        return false;
    }
    let depth = kernel::constant(&thread.depth);
    let Some(call) = thread.calls.get_mut(depth as usize) else {
        process.lose(Loss::CallsTooDeep);
        tally_unwatched(process, cookie, requested);
        return false;
    };
    thread.depth = depth + 1;
    call.cookie = cookie.0;
    call.address = registers.rip;
    call.sp = sp;
    call.return_address = kernel::read_user(sp).unwrap_or(0);
    call.size = size;
    call.count = count;
    call.random = random.into();
    call.pointer = argument(registers, cookie.pointer());
    call.old.blocks = 0;
    if cookie.is(Effect::Reallocate) || cookie.is(Effect::ResizeInPlace) {
        take(process, call.pointer, &mut call.old);
    }
    true
}

/// Adds a successful call to the totals, which are never sampled.
#[inline(always)]
fn tally_call(process: &Process, cookie: Cookie, size: u64) {
    if size < process.min_block.get() {
        process.other_hits.add(1);
    } else {
        counts(process, cookie.allocator() as u64)
            .allocated
            .add(Quantity { bytes: size, blocks: 1 });
    }
}

/// A call that cannot be followed to its return is taken to succeed, and never counts as live.
#[inline(never)]
fn tally_unwatched(process: &Process, cookie: Cookie, size: u64) -> u64 {
    tally_call(process, cookie, size);
    if size >= process.min_block.get() {
        let stack = ledger::open_label(process, Kind::Heap, stack_id::NOT_WALKED);
        let quantity = Quantity { bytes: size, blocks: 1 };
        ledger::change(process, Kind::Heap, stack, &quantity, Entry::Untracked);
    }
    0
}

/// What a block stands for, if it is to be recorded.
#[inline(always)]
fn weight(process: &Process, size: u64, random: u32) -> Option<Quantity> {
    let weight = sampling::sample(size, process.sample_interval.get(), || random);
    weight.filter(|_| size >= process.min_block.get())
}

/// Whether the allocator itself is making this call. Drops calls that will never return.
#[inline(never)]
fn is_nested(process: &Process, thread: &mut Thread, sp: u64) -> bool {
    let return_address = kernel::read_user(sp).unwrap_or(0);
    // A tail call finds its caller's return probe in place.
    let is_tail_call = may_be_trampoline(return_address);
    for _ in 0..MAX_CALLS {
        let Some(outer) = thread.innermost() else { return false };
        if outer.sp == sp {
            if is_tail_call {
                return true;
            }
        } else if outer.is_running() {
            return outer.sp.wrapping_sub(sp) < NESTED_STACK_BYTES
                && (is_tail_call || outer.address.abs_diff(return_address) < NESTED_CODE_BYTES);
        }
        restore(process, outer);
        thread.depth -= 1;
    }
    false
}

/// Finishes the call whose return address is at `sp`, if that call is one that counts.
#[inline(always)]
fn leave(process: &Process, sp: u64, result: u64, has_returned: bool) {
    let Some(thread) = calls::thread() else { return };
    if !unwind_to(process, thread, sp) {
        return;
    }
    let Some(call) = thread.innermost() else { return };
    let cookie = Cookie(call.cookie);
    let (address, size) = outcome(call, result);
    if address != 0 || (size == 0 && cookie.is(Effect::Reallocate)) {
        release(process, &call.old);
    } else {
        restore(process, call);
    }
    let returned_from = if has_returned {
        call.address
    } else if kernel::read_user(sp) == Some(call.return_address) {
        call.address | stack::AT_RET
    } else {
        // A return probe has replaced the address, which only the walk can undo.
        0
    };
    let random = call.random as u32;
    thread.depth -= 1;
    if address == 0 {
        process.other_hits.add(1);
        return;
    }
    tally_call(process, cookie, size);
    let Some(weight) = weight(process, size, random) else { return };
    let stack = stack::capture(process, Kind::Heap, returned_from);
    let block = Block {
        stack,
        bytes: weight.bytes,
        blocks: weight.blocks as u32,
        allocator: cookie.allocator() as u32,
    };
    record(process, address, &block);
}

/// Makes the call at `sp` the innermost, if there is one: those inside it were abandoned.
#[inline(never)]
fn unwind_to(process: &Process, thread: &mut Thread, sp: u64) -> bool {
    for _ in 0..MAX_CALLS {
        let Some(call) = thread.innermost() else { return false };
        if call.sp >= sp {
            return call.sp == sp;
        }
        restore(process, call);
        thread.depth -= 1;
    }
    false
}

/// The new block's address, or 0 if the call failed, and its size.
#[inline(always)]
fn outcome(call: &Call, result: u64) -> (u64, u64) {
    let cookie = Cookie(call.cookie);
    if cookie.is(Effect::ResizeInPlace) {
        let address = if result >= call.size { call.pointer } else { 0 };
        return (address, result.min(call.size.saturating_add(call.count)));
    }
    let size = product(cookie, call.size, call.count);
    match cookie.is(Effect::AllocateThrough) {
        true if result as u32 == 0 => (kernel::read_user(call.pointer).unwrap_or(0), size),
        true => (0, size),
        false => (result, size),
    }
}

#[inline(always)]
fn product(cookie: Cookie, size: u64, count: u64) -> u64 {
    match (cookie.count(), size, count) {
        (NO_ARGUMENT, size, _) => size,
        (_, 0, _) | (_, _, 0) => 0,
        // A product that overflows fails the call, and must not pass for a size of 0.
        (_, size, count) => size.wrapping_mul(count).max(1),
    }
}

#[inline(never)]
fn record(process: &Process, address: u64, block: &Block) -> u64 {
    let quantity = Quantity { bytes: block.bytes, blocks: block.blocks.into() };
    let is_tracked = BLOCKS.add(&key(process, address), block) || {
        // A block that is still there was freed in a way that no probe saw.
        free(process, address);
        BLOCKS.add(&key(process, address), block)
    };
    if is_tracked {
        counts(process, block.allocator.into()).live_bytes.add(block.bytes);
        ledger::allocate(process, Kind::Heap, block.stack, quantity);
    } else {
        process.lose(Loss::BlockTableFull);
        ledger::change(process, Kind::Heap, block.stack, &quantity, Entry::Untracked);
    }
    0
}

#[inline(always)]
fn free(process: &Process, address: u64) {
    let mut block = Block { stack: 0, bytes: 0, blocks: 0, allocator: 0 };
    take(process, address, &mut block);
    release(process, &block);
}

/// Moves a block from the table to `into`, if it was recorded.
#[inline(always)]
fn take(process: &Process, address: u64, into: &mut Block) {
    let key = key(process, address);
    if let Some(block) = BLOCKS.get(&key) {
        *into = *block;
        BLOCKS.remove(&key);
    }
}

#[inline(always)]
fn release(process: &Process, block: &Block) {
    if block.blocks != 0 {
        counts(process, block.allocator.into()).live_bytes.subtract(block.bytes);
        ledger::release(
            process,
            Kind::Heap,
            block.stack,
            Quantity { bytes: block.bytes, blocks: block.blocks.into() },
        );
    }
}

/// Puts back the block of a resize that failed or was abandoned.
#[inline(never)]
fn restore(process: &Process, call: &Call) -> u64 {
    if call.old.blocks != 0 && !BLOCKS.add(&key(process, call.pointer), &call.old) {
        release(process, &call.old);
    }
    0
}
