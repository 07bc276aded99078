//! Fork, exec and exit: where a process's books begin and end.

use aya_ebpf::{
    helpers::{bpf_get_current_uid_gid, generated::bpf_get_current_ancestor_cgroup_id},
    macros::raw_tracepoint,
    programs::RawTracePointContext,
};
use aya_log_ebpf::debug;
use memtrace_common::{
    books::{KINDS, Kind},
    event::{Ended, Header, Started, tag},
    pages::PAGE_BYTES,
    process::{ENDED, Identity, Process, flag},
    settings::scope,
};

use crate::{
    calls::THREADS,
    code::{self, CODE},
    cuda,
    kernel::{self, field, setting},
    maps::{self, PROCESSES, TREE},
    python::PYTHONS,
    resident, task,
};

const CLONE_VM: u64 = 0x100;
const CLONE_THREAD: u64 = 0x1_0000;
const MAX_CGROUP_DEPTH: u64 = 32;
const VDSO_BYTES: u64 = 2 * PAGE_BYTES;

#[raw_tracepoint]
fn task_newtask(context: RawTracePointContext) -> u32 {
    let (child_task, clone_flags): (u64, u64) = (context.arg(0), context.arg(1));
    if clone_flags & CLONE_THREAD != 0 || setting!(follow_children) == 0 {
        return 0;
    }
    let Some(parent) = task::current() else { return 0 };
    let inherited = parent.flags.get() & (flag::HOLD | flag::SHARED_MAPPINGS);
    let memory = if clone_flags & CLONE_VM == 0 { flag::FORKED } else { flag::BORROWS_MEMORY };
    let mut identity = identity_of(child_task);
    identity.origin = parent.id.get() as u32;
    let Some(child) = begin(&mut identity, inherited | memory | flag::SPACE_STALE) else {
        return 0;
    };
    child.space.set(parent.space.get());
    child.brk.set(parent.brk.get());
    if let Some(filter) = CODE.get(&parent.id.get()) {
        CODE.set(&child.id.get(), filter);
    }
    if let Some(interpreter) = PYTHONS.get(&parent.id.get()) {
        PYTHONS.set(&child.id.get(), interpreter);
    }
    if memory == flag::FORKED {
        parent.last_child.set(identity.pid.into());
        read_counters(child, child_task);
    }
    announce(child, tag::FORKED);
    debug!(&context, "{} forked {}", identity.ppid, identity.pid);
    0
}

#[raw_tracepoint]
fn sched_process_exec(context: RawTracePointContext) -> u32 {
    let current = kernel::current_task();
    let mut identity = identity_of(current);
    let mut flags = 0;
    if let Some(old) = task::current() {
        identity.origin = old.id.get() as u32;
        identity.exec_index = old.identity.exec_index.wrapping_add(1);
        flags = old.flags.or(flag::REPLACED) & flag::HOLD;
        THREADS.remove(&context.arg(1));
        end(old);
    } else if identity.pid == 0 || identity.pid == setting!(own_pid) || !is_in_scope() {
        return 0;
    }
    let Some(process) = begin(&mut identity, flags) else { return 0 };
    read_counters(process, current);
    announce(process, tag::EXECED);
    // The kernel itself has mapped the program, its loader and the vDSO.
    let mm = field!(current, task_mm);
    let (program, loader) = (field!(mm, mm_start_code), kernel::user_registers().rip);
    kernel::repeat(2, move |turn| {
        let address = if turn == 0 { program } else { loader };
        code::mapped(process, address, address + 1, false);
        true
    });
    let vdso = field!(mm, mm_vdso);
    code::mark(process, vdso, vdso + VDSO_BYTES);
    debug!(&context, "{} called exec", identity.pid);
    0
}

#[raw_tracepoint]
fn sched_process_exit(context: RawTracePointContext) -> u32 {
    THREADS.remove(&task::thread_key());
    let Some(process) = task::current() else { return 0 };
    cuda::forget_thread(process);
    let current = kernel::current_task();
    let signal = field!(current, task_signal);
    if field!(signal, signal_live, u32) == 0 {
        if field!(signal, signal_oom_mm) != 0 {
            process.flags.or(flag::OOM_KILLED);
        }
        let comm = field!(field!(current, task_leader), task_comm, [u64; 2]);
        process.last_comm.iter().zip(comm).for_each(|(word, value)| word.set(value));
        debug!(&context, "{} exited", process.identity.pid);
        end(process);
    } else if task::thread_id_of(current) == process.anchor.get() {
        maps::send(process, &Header { tag: tag::ANCHOR_EXITED, process: process.id.get() as u32 });
    }
    0
}

#[inline(always)]
fn is_in_scope() -> bool {
    if setting!(scope) != scope::CGROUP {
        return setting!(scope) == scope::HOST;
    }
    // SAFETY: the helper takes only a number.
    let differs =
        |level| unsafe { bpf_get_current_ancestor_cgroup_id(level as i32) } != setting!(cgroup_id);
    kernel::repeat(MAX_CGROUP_DEPTH, differs) < MAX_CGROUP_DEPTH
}

#[inline(always)]
fn identity_of(task: u64) -> Identity {
    Identity {
        id: 0,
        pid: task::pid_of(task) as u32,
        ppid: task::pid_of(field!(task, task_parent)) as u32,
        uid: bpf_get_current_uid_gid() as u32,
        exec_index: 0,
        origin: 0,
        start_time: field!(task, task_start_time),
        comm: field!(task, task_comm, [u8; 16]),
    }
}

/// Opens empty books, and fills in the identity's id.
#[inline(always)]
pub fn begin(identity: &mut Identity, flags: u64) -> Option<&'static Process> {
    let pid = identity.pid.into();
    if !PROCESSES.set(&pid, maps::blank()) {
        TREE.untracked_processes.add(1);
        return None;
    }
    // SAFETY: no other program uses the record until its id is set.
    let process = unsafe { &mut *PROCESSES.get_own(&pid)? };
    let id = TREE.last_id.add(1) + 1;
    identity.id = id as u32;
    process.identity = *identity;
    process.flags.set(flags | setting!(heap_flag));
    process.space.set(id);
    process.anchor.set(pid);
    process.sample_interval.set(setting!(sample_interval));
    process.min_block.set(setting!(min_block));
    process.id.set(id);
    Some(process)
}

#[inline(always)]
fn read_counters(process: &Process, task: u64) {
    let mm = field!(task, task_mm);
    process.mm.set(mm);
    for (member, bytes) in process.rss.iter().enumerate() {
        bytes.set(resident::counter_bytes(mm, member as u64));
    }
    resident::follow_counters(process);
}

#[inline(never)]
fn announce(process: &Process, tag: u32) -> bool {
    let started = Started {
        header: Header { tag, process: process.identity.id },
        identity: process.identity,
        flags: process.flags.get(),
        space: process.space.get(),
        threads: field!(field!(kernel::current_task(), task_signal), signal_live, u32).into(),
    };
    maps::send(process, &started)
}

/// Takes the process out of the tree's totals, and keeps its record for the daemon to collect.
#[inline(never)]
pub fn end(process: &Process) -> u64 {
    // The last two threads can both find that none is left.
    if !process.end_time.replace(0, kernel::now()) {
        return 0;
    }
    resident::catch_up_counter(process);
    for kind in 0..KINDS {
        let (ledger, tree) = (&process.ledgers[kind], &TREE.levels[kind]);
        ledger.final_tree_epoch.set(tree.epoch.get());
        ledger.final_tree_peak.set(tree.peak.get());
        if kind != Kind::Resident as usize {
            tree.live.subtract(ledger.level.live.get());
        }
    }
    let id = process.id.get();
    if !PROCESSES.set(&(ENDED | id), process) {
        TREE.untracked_processes.add(1);
    }
    resident::set_tree_share(process, 0, 0);
    CODE.remove(&id);
    PYTHONS.remove(&id);
    maps::send(
        process,
        &Ended {
            header: Header { tag: tag::ENDED, process: id as u32 },
            flags: process.flags.get(),
        },
    );
    PROCESSES.remove(&process.identity.pid.into());
    0
}
