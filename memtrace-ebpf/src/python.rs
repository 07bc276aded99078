//! Adds Python frames to the stacks of processes that have an interpreter.

use core::{mem::offset_of, ptr};

use aya_ebpf::{bindings::pt_regs, macros::map, maps::LruHashMap};
use memtrace_common::{
    event::{Header, tag},
    process::Process,
    python::{self, CodeEvent, Interpreter, Link, Reader, Target, WalkEvent},
};

use crate::{
    kernel::{self, field, setting},
    maps::{self, Table},
    scratch::Slot,
};

/// By process id. The daemon adds an entry, and a fork copies it.
#[map]
pub static PYTHONS: Table<u64, Interpreter> = Table::new();

/// The code objects that the daemon has, by process id and fingerprint. Forgetting one only has
/// it sent again.
#[map]
static SENT_CODE: LruHashMap<[u64; 2], u64> = LruHashMap::with_max_entries(8192, 0);

const MAX_THREADS: u64 = 4096;
const TASK_INTERRUPTIBLE: u32 = 1;
const FUTEX: u64 = 202;
const FUTEX_WAITV: u64 = 449;
const FUTEX_WAIT: u64 = 455;

#[repr(C)]
pub struct Scratch {
    reader: python::Scratch,
    code: CodeEvent,
    sent_key: [u64; 2],
    /// Where a search of the kernel's list of threads stands.
    thread_node: u64,
    list_head: u64,
    wanted_thread: u64,
}

/// Walks the Python frames into the slot. Returns their digest, or 0 if there are none.
#[inline(never)]
pub fn capture(process: &Process, slot: Slot) -> u64 {
    let scratch = &mut slot.get().python.reader;
    scratch.event.walk.link = Link::None as u32;
    let Some(interpreter) = PYTHONS.get(&process.id.get()) else { return 0 };
    let task = kernel::current_task();
    let mut reader = Reader::new(Current(slot), interpreter, scratch);
    reader.capture(field!(task, task_fsbase), field!(task, task_leader) == task);
    reader.scratch.digest
}

/// Sends the walk that [`capture`] left in the slot, after the code objects that are new in it.
#[inline(never)]
pub fn describe(process: &Process, slot: Slot) -> bool {
    let scratch = slot.get();
    let (id, event) = (process.id.get(), &mut scratch.python.reader.event);
    if event.walk.link == Link::None as u32 {
        return true;
    }
    let Some(interpreter) = PYTHONS.get(&id) else { return true };
    event.header = Header { tag: tag::PYTHON_WALK, process: id as u32 };
    event.stack = scratch.stack.head.stack;
    scratch.python.code.header = Header { tag: tag::PYTHON_CODE, process: id as u32 };
    scratch.python.sent_key[0] = id;
    kernel::repeat(event.walk.kept().into(), move |index| {
        send_code(process, interpreter, slot, index as u32);
        true
    });
    let event = &slot.get().python.reader.event;
    maps::send_part(process, event, (offset_of!(WalkEvent, walk) + event.walk.used_bytes()) as u64)
}

#[inline(always)]
fn send_code(process: &Process, interpreter: &Interpreter, slot: Slot, index: u32) {
    let scratch = &mut slot.get().python;
    let frame = *scratch.reader.event.walk.frame(index);
    scratch.sent_key[1] = frame.fingerprint;
    let key = &scratch.sent_key;
    if frame.fingerprint == 0 || SENT_CODE.get_ptr(key).is_some() {
        return;
    }
    let mut reader = Reader::new(Current(slot), interpreter, &mut scratch.reader);
    // Another thread's frame may have returned since the walk.
    let is_sent = reader.fingerprint(frame.code) == key[1]
        && reader.copy_code(&mut scratch.code, |event| {
            let length = offset_of!(CodeEvent, data) as u64 + u64::from(event.piece.bytes);
            maps::send_part(process, event, length)
        });
    if is_sent {
        _ = SENT_CODE.insert(key, 0, 0);
    }
}

/// The process of the current thread.
struct Current(Slot);

impl Target for Current {
    #[inline(always)]
    fn read<const WORDS: usize>(&self, address: u64, into: &mut [u64; WORDS], bytes: u32) -> bool {
        if WORDS == 1 {
            return kernel::read_user_into(into, address);
        }
        kernel::read_user_part(into, address, bytes.into())
    }

    #[inline(always)]
    fn repeat(times: u32, step: impl FnMut(u32) -> bool) {
        kernel::repeat_mut(times, step);
    }

    #[inline(always)]
    fn waits_for_outside(&self, thread_pointer: u64) -> bool {
        let slot = self.0;
        let scratch = &mut slot.get().python;
        let signal = field!(kernel::current_task(), task_signal);
        scratch.list_head = signal.wrapping_add(setting!(offsets.signal_threads));
        (scratch.thread_node, scratch.wanted_thread) = (scratch.list_head, thread_pointer);
        let task_at = |node: u64| node.wrapping_sub(setting!(offsets.task_thread_node));
        kernel::repeat(MAX_THREADS, move |_| {
            let scratch = &mut slot.get().python;
            scratch.thread_node = kernel::read(scratch.thread_node);
            scratch.thread_node != scratch.list_head
                && scratch.thread_node != 0
                && field!(task_at(scratch.thread_node), task_fsbase) != scratch.wanted_thread
        });

        let scratch = &mut slot.get().python;
        let task = task_at(scratch.thread_node);
        if field!(task, task_fsbase) != scratch.wanted_thread
            || field!(task, task_state, u32) & TASK_INTERRUPTIBLE == 0
        {
            return false;
        }
        // Every task has its registers at the same place in its kernel stack. The way through the
        // map turns the pointer into a number.
        scratch.list_head = ptr::from_ref(kernel::user_registers()) as u64;
        let place = kernel::constant(&scratch.list_head)
            .wrapping_sub(field!(kernel::current_task(), task_stack));
        let registers = field!(task, task_stack).wrapping_add(place);
        let call = kernel::read(registers.wrapping_add(offset_of!(pt_regs, orig_rax) as u64));
        !matches!(call, FUTEX | FUTEX_WAITV | FUTEX_WAIT)
    }
}
