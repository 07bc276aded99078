//! The CUDA driver probes: which call a thread is in, and what its success means.

use aya_ebpf::{
    EbpfContext,
    bindings::pt_regs,
    helpers::generated::bpf_get_attach_cookie,
    macros::{map, uprobe, uretprobe},
    programs::{ProbeContext, RetProbeContext},
};
use memtrace_common::{
    books::{Kind, OwnedKey},
    cuda::CudaCall,
    plain_struct,
    probe::Cookie,
    process::{Loss, Process, flag},
    unwind::may_be_trampoline,
};

use crate::{
    cuda_contexts::{self, ContextStack},
    cuda_objects::{self, NO_CONTEXT, Object, Space, key},
    heap::argument,
    kernel,
    maps::{self, Table},
    stack, task,
};

/// In `CUmemAllocationProp`: where the location's type is, and its value for a device.
const LOCATION_OFFSET: u64 = 8;
const LOCATION_DEVICE: u32 = 1;

plain_struct! {
    pub struct CudaThread {
        /// Where the return address of the call under way is, or 0. What the driver calls
        /// meanwhile is part of that call.
        sp: u64,
        return_address: u64,
        cookie: u64,
        /// The probed instruction.
        address: u64,
        pointer: u64,
        size: u64,
        count: u64,
        /// What is being freed, and its key or 0. It is out of the table meanwhile, because
        /// another thread may be given its address before this call returns.
        freed: Object,
        freed_key: OwnedKey,
        contexts: ContextStack,
    }
}

#[map]
static CUDA_THREADS: Table<OwnedKey, CudaThread> = Table::new();

#[uprobe]
fn cuda_entry(context: ProbeContext) -> u32 {
    // SAFETY: a uprobe's context is the registers at the probe, and the helper takes the context.
    let (registers, cookie) =
        unsafe { (&*context.regs, Cookie(bpf_get_attach_cookie(context.as_ptr()))) };
    let Some(process) = booked_process() else { return 0 };
    if CudaCall::Return.is_in(cookie) {
        leave(process, registers.rsp, registers.rax, false);
    } else {
        process.cuda_hits.add(1);
        enter(process, cookie, registers);
    }
    0
}

#[uretprobe]
fn cuda_return(context: RetProbeContext) -> u32 {
    // SAFETY: a return probe's context is the registers after the return.
    let registers = unsafe { &*context.regs };
    if let Some(process) = booked_process() {
        leave(process, registers.rsp.wrapping_sub(8), registers.rax, true);
    }
    0
}

#[inline(always)]
fn booked_process() -> Option<&'static Process> {
    task::current().filter(|process| process.has(flag::CUDA))
}

#[inline(always)]
fn thread_key(process: &Process) -> OwnedKey {
    OwnedKey { process: process.id.get(), item: task::thread_key().into() }
}

#[inline(always)]
fn thread(process: &Process) -> Option<&'static mut CudaThread> {
    // SAFETY: the entry is the current thread's own, and its programs run one at a time.
    CUDA_THREADS.get_own(&thread_key(process)).map(|thread| unsafe { &mut *thread })
}

#[inline(always)]
pub fn forget_thread(process: &Process) {
    if process.has(flag::CUDA) {
        CUDA_THREADS.remove(&thread_key(process));
    }
}

#[inline(always)]
fn enter(process: &Process, cookie: Cookie, registers: &pt_regs) {
    let opened = thread(process).or_else(|| {
        CUDA_THREADS.add(&thread_key(process), maps::blank());
        thread(process)
    });
    let Some(thread) = opened else { return process.lose(Loss::GpuTableFull) };
    let sp = registers.rsp;
    if thread.sp != 0 {
        if is_nested(thread, sp) {
            return;
        }
        restore(process, thread);
    }
    thread.sp = sp;
    thread.return_address = kernel::read_user(sp).unwrap_or(0);
    thread.cookie = cookie.0;
    thread.address = registers.rip;
    thread.pointer = argument(registers, cookie.pointer());
    thread.size = argument(registers, cookie.size());
    thread.count = argument(registers, cookie.count());
    thread.freed_key.process = 0;
    let is_handle = CudaCall::ReleaseHandle.is_in(cookie);
    if is_handle || CudaCall::Free.is_in(cookie) {
        let key =
            key(process, if is_handle { Space::Handle } else { Space::Address }, thread.pointer);
        if cuda_objects::take_if_last(&key, &mut thread.freed) {
            thread.freed_key = key;
        }
    }
}

/// A call that began before its return probe was in place never ends, and must hide no others.
#[inline(always)]
fn is_nested(outer: &CudaThread, sp: u64) -> bool {
    let word = kernel::read_user(outer.sp).unwrap_or(0);
    sp <= outer.sp && (may_be_trampoline(word) || (sp != outer.sp && word == outer.return_address))
}

#[inline(always)]
fn restore(process: &Process, thread: &CudaThread) {
    if thread.freed_key.process != 0 {
        cuda_objects::put_back(process, &thread.freed_key, &thread.freed);
    }
}

#[inline(always)]
fn leave(process: &Process, sp: u64, result: u64, has_returned: bool) {
    let Some(thread) = thread(process).filter(|thread| thread.sp == sp) else { return };
    thread.sp = 0;
    let cookie = Cookie(thread.cookie);
    // The upper half of the register is not part of the result.
    if result as u32 != 0 {
        restore(process, thread);
    } else if thread.freed_key.process != 0 {
        cuda_objects::release(process, &thread.freed);
    } else if let Some((kind, space)) = new_memory(cookie, thread.count) {
        let stack = stack::capture(process, kind, if has_returned { thread.address } else { 0 });
        allocate(process, thread, kind, space, stack);
    } else {
        change(process, thread);
    }
}

#[inline(always)]
fn new_memory(cookie: Cookie, properties: u64) -> Option<(Kind, Space)> {
    let is = |call: CudaCall| call.is_in(cookie);
    if is(CudaCall::Allocate) || is(CudaCall::AllocatePitched) || is(CudaCall::AllocateFromPool) {
        Some((Kind::Gpu, Space::Address))
    } else if is(CudaCall::AllocateHost) || is(CudaCall::Register) {
        Some((Kind::Pinned, Space::Address))
    } else if is(CudaCall::CreateHandle) {
        let location = output(properties.wrapping_add(LOCATION_OFFSET)) as u32;
        Some((if location == LOCATION_DEVICE { Kind::Gpu } else { Kind::Pinned }, Space::Handle))
    } else {
        None
    }
}

/// The call has just used this word, so it is in RAM.
#[inline(always)]
fn output(address: u64) -> u64 {
    kernel::read_user(address).unwrap_or(0)
}

#[inline(never)]
fn allocate(process: &Process, call: &mut CudaThread, kind: Kind, space: Space, stack: u64) -> u64 {
    let cookie = Cookie(call.cookie);
    let is = |call: CudaCall| call.is_in(cookie);
    let name = if is(CudaCall::Register) { call.pointer } else { output(call.pointer) };
    let outlives_context = is(CudaCall::AllocateFromPool) || is(CudaCall::CreateHandle);
    // The slot is unused in such a call, and the BPF stack is small.
    let object = &mut call.freed;
    object.stack = stack;
    object.bytes = if is(CudaCall::AllocatePitched) {
        output(call.size).wrapping_mul(call.count)
    } else {
        call.size
    };
    object.is_pinned = (kind == Kind::Pinned).into();
    object.owner.set(if outlives_context { NO_CONTEXT } else { call.contexts.current() });
    cuda_objects::book(process, &key(process, space, name), object);
    0
}

/// The calls that make no new memory.
#[inline(never)]
fn change(process: &Process, call: &mut CudaThread) -> u64 {
    let cookie = Cookie(call.cookie);
    let is = |call: CudaCall| call.is_in(cookie);
    let (pointer, contexts) = (call.pointer, &mut call.contexts);
    if is(CudaCall::RetainHandle) {
        cuda_objects::retain_handle(process, output(pointer));
    } else if is(CudaCall::ReleaseHandle) {
        cuda_objects::release_handle(process, pointer);
    } else if is(CudaCall::Map) {
        cuda_objects::map(process, pointer, call.size, call.count);
    } else if is(CudaCall::Unmap) {
        cuda_objects::unmap(process, &mut call.pointer, pointer.wrapping_add(call.size));
    } else if is(CudaCall::CreateContext) {
        cuda_contexts::create(process, contexts, output(pointer));
    } else if is(CudaCall::DestroyContext) {
        cuda_contexts::destroy(process, contexts, pointer);
    } else if is(CudaCall::SetContext) {
        contexts.set(pointer);
    } else if is(CudaCall::PushContext) {
        contexts.push(pointer);
    } else if is(CudaCall::PopContext) {
        contexts.pop();
    } else if is(CudaCall::RetainPrimary) {
        cuda_contexts::retain_primary(process, call.size as u32, output(pointer));
    } else if is(CudaCall::ReleasePrimary) {
        cuda_contexts::release_primary(process, pointer as u32);
    } else if is(CudaCall::ResetPrimary) {
        cuda_contexts::reset_primary(process, contexts, pointer as u32);
    }
    0
}
