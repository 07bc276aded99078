//! Walks the current thread's user stack and gives it an id.
//!
//! The kernel knows unwind rules only for addresses that it has met. Where one is missing, the id
//! also covers every code pointer on the rest of the stack, and a copy of that rest goes to the
//! daemon, which finishes the walk and installs the rules.

use aya_ebpf::macros::map;
use memtrace_common::{
    books::{Kind, stack_id},
    event::{Header, NativeFrame, STACK_PAGE_WORDS, StackHeader, tag},
    pages::{PAGE_BYTES, PAGE_SHIFT},
    process::{Loss, Process},
    unwind::{
        self, Hijack, Lazy, MAX_FRAMES, MAX_HIJACKS, ReadMemory, Registers, Rule, RuleKey, mix,
        state,
    },
};

use crate::{
    code::CODE,
    hold,
    kernel::{self, field},
    ledger,
    maps::{self, Table},
    python,
    scratch::{self, Slot},
};

#[map]
static RULES: Table<RuleKey, Rule> = Table::new();

/// The most of a stack that is copied, where its end is known and where it is not.
const MAX_COPY_BYTES: u64 = 1 << 20;
const BLIND_COPY_BYTES: u64 = 32 << 10;
/// The distance up to which a known stack end is believed to be that of the current stack.
const MAX_STACK_BYTES: u64 = 64 << 20;
/// A leaf function may keep its saved registers this far below the stack pointer.
const RED_ZONE_BYTES: u64 = 128;

/// Added to `returned_from` where the function is only about to return.
pub const AT_RET: u64 = 1 << 63;

/// Returns the id to book under, with a tally opened for it. In a return probe, `returned_from`
/// is an address in the probed function; elsewhere it is 0.
#[inline(never)]
pub fn capture(process: &Process, kind: Kind, returned_from: u64) -> u64 {
    let walked = if kernel::is_64_bit(kernel::user_registers()) {
        scratch::with(process, |slot| identify(process, kind, returned_from, slot))
    } else {
        None
    };
    walked.unwrap_or_else(|| ledger::open_label(process, kind, stack_id::NOT_WALKED))
}

#[inline(always)]
fn identify(process: &Process, kind: Kind, returned_from: u64, slot: Slot) -> u64 {
    begin(process, returned_from, slot);
    kernel::repeat(MAX_FRAMES as u64, move |index| walk_frame(slot, index));
    if slot.get().stack.head.state == state::NO_RULE {
        hash_rest(process, slot);
    }
    let python_frames = python::capture(process, slot);
    let id = mix(slot.get().stack.head.stack, python_frames) | stack_id::WALKED;
    slot.get().stack.head.stack = id;
    let Some(tally) = ledger::open(process, kind, id) else { return stack_id::TABLE_FULL };
    // A description that did not fit is tried again at the stack's next booking.
    if tally.described.get() == 0 && tally.described.swap(1) == 0 && !describe(process, slot) {
        tally.described.set(0);
    }
    id
}

#[inline(always)]
fn begin(process: &Process, returned_from: u64, slot: Slot) {
    let user = kernel::user_registers();
    let head = &mut slot.get().stack.head;
    head.header = Header { tag: tag::STACK, process: process.id.get() as u32 };
    head.space = process.space.get();
    let (ip, sp) = match returned_from & AT_RET {
        0 => (user.rip, user.rsp),
        _ => (kernel::read_user(user.rsp).unwrap_or(1), user.rsp + 8),
    };
    head.leaf = returned_from & !AT_RET;
    head.stack = mix(mix(0, head.space), head.leaf);
    head.state = state::WALKING;
    head.registers = Registers {
        address: ip - u64::from(returned_from != 0),
        sp,
        bp: Lazy { value: user.rbp, slot: 0 },
        bx: Lazy { value: user.rbx, slot: 0 },
    };
}

/// Fetches the kernel's own list of pending return probes, which has other tracers' too.
#[inline(never)]
fn fetch_hijacks(hijacks: &mut [Hijack; MAX_HIJACKS]) -> u64 {
    let probes = field!(kernel::current_task(), task_utask);
    let mut instance = if probes == 0 { 0 } else { field!(probes, utask_returns) };
    for hijack in hijacks {
        *hijack = Hijack::default();
        if instance != 0 {
            *hijack = Hijack {
                slot: field!(instance, return_slot),
                return_address: field!(instance, return_address),
            };
            instance = field!(instance, return_next);
        }
    }
    0
}

struct LiveStack;

impl ReadMemory for LiveStack {
    #[inline(always)]
    fn word(&self, address: u64) -> Option<u64> {
        kernel::read_user(address)
    }
}

#[inline(always)]
fn walk_frame(slot: Slot, index: u64) -> bool {
    let stack = &mut slot.get().stack;
    let head = &mut stack.head;
    let address = head.registers.address;
    stack.frames[kernel::opaque(index) as usize % MAX_FRAMES] =
        NativeFrame { address, sp: head.registers.sp };
    head.frames = index as u32 + 1;
    head.stack = mix(head.stack, address);
    head.state = match RULES.get(&RuleKey { space: head.space, address }) {
        Some(rule) => unwind::step(&mut head.registers, rule, &LiveStack),
        None => state::NO_RULE,
    };
    if kernel::constant(&head.state) != state::WALKING {
        return false;
    }
    if unwind::may_be_trampoline(kernel::constant(&head.registers.address).wrapping_add(1)) {
        fetch_hijacks(&mut head.hijacks);
        head.registers.undo_hijack(&head.hijacks);
    }
    true
}

/// Mixes the rest of the stack's code pointers into the id, and leaves its extent in the cursor.
#[inline(never)]
fn hash_rest(process: &Process, slot: Slot) -> u64 {
    let head = &mut slot.get().stack.head;
    fetch_hijacks(&mut head.hijacks);
    // The copy starts at this frame, so it lacks the slots of the frames that it called.
    for register in [&mut head.registers.bp, &mut head.registers.bx] {
        *register = Lazy { value: register.get(&LiveStack).unwrap_or(0), slot: 0 };
    }
    for hijack in &head.hijacks {
        head.stack = mix(head.stack, hijack.return_address);
    }
    let first = head.registers.sp.wrapping_sub(RED_ZONE_BYTES) & !(PAGE_BYTES - 1);
    let end = stack_end(head.registers.sp);
    slot.get().cursor = [first, end, (end.wrapping_sub(first) >> PAGE_SHIFT) + 1];

    let Some(code) = CODE.get(&process.id.get()) else {
        // Callers cannot be told apart yet, so no two walks may share an id.
        head.stack = mix(head.stack, kernel::now());
        return 0;
    };
    kernel::repeat(kernel::constant(&slot.get().cursor[2]), move |page| {
        if read_page(slot, page) {
            kernel::repeat(STACK_PAGE_WORDS as u64, move |index| {
                let scratch = slot.get();
                let word = scratch.page.words[kernel::opaque(index) as usize % STACK_PAGE_WORDS];
                let (address, head) = (scratch.page.address + 8 * index, &mut scratch.stack.head);
                if code.may_hold(word) && (head.registers.sp..scratch.cursor[1]).contains(&address)
                {
                    head.stack = mix(mix(head.stack, word), address - head.registers.sp);
                }
                true
            });
        }
        true
    });
    0
}

/// A thread's control block sits at the end of its stack, in glibc and in musl.
#[inline(always)]
fn stack_end(sp: u64) -> u64 {
    let task = kernel::current_task();
    let to_main_end = field!(field!(task, task_mm), mm_start_stack).wrapping_sub(sp);
    let distance = to_main_end.min(field!(task, task_fsbase).wrapping_sub(sp));
    sp + if distance < MAX_STACK_BYTES { distance.min(MAX_COPY_BYTES) } else { BLIND_COPY_BYTES }
}

/// Pages are read one by one, because stacks end and have untouched holes.
#[inline(always)]
fn read_page(slot: Slot, index: u64) -> bool {
    let scratch = slot.get();
    scratch.page.address = scratch.cursor[0] + (index << PAGE_SHIFT);
    kernel::read_user_into(&mut scratch.page.words, scratch.page.address)
}

#[inline(never)]
fn describe(process: &Process, slot: Slot) -> bool {
    // The last eighth of the ring is kept for news of processes and their code.
    if maps::ring_is_above(4) {
        // A signal would cut short a system call that is in the middle of a fault.
        if (kernel::user_registers().orig_rax as i64) < 0 {
            hold::request(process);
        }
        if maps::ring_is_above(7) {
            process.lose(Loss::EventRingFull);
            return false;
        }
    }
    if !python::describe(process, slot) {
        return false;
    }
    let scratch = slot.get();
    if scratch.stack.head.state == state::NO_RULE {
        scratch.page.header =
            Header { tag: tag::STACK_PAGE, process: scratch.stack.head.header.process };
        scratch.page.stack = scratch.stack.head.stack;
        kernel::repeat(scratch.cursor[2], move |page| {
            !read_page(slot, page) || maps::send(process, &slot.get().page)
        });
    }
    let stack = &slot.get().stack;
    let length = size_of::<StackHeader>() + stack.head.frames as usize * size_of::<NativeFrame>();
    maps::send_part(process, stack, length as u64)
}
