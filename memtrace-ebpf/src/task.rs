//! From a kernel task to its traced process.

use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use memtrace_common::process::Process;

use crate::{
    kernel::{self, field, setting},
    maps::{PROCESSES, TREE},
};

/// The current process, if it is traced.
#[inline(always)]
pub fn current() -> Option<&'static Process> {
    find(current_pid())
}

#[inline(always)]
pub fn find(pid: u64) -> Option<&'static Process> {
    PROCESSES.get(&pid).filter(|process| process.id.get() != 0)
}

/// The current thread's id in the initial namespace.
#[inline(always)]
pub fn thread_key() -> u32 {
    bpf_get_current_pid_tgid() as u32
}

#[inline(always)]
pub fn current_pid() -> u64 {
    if setting!(in_pid_namespace) == 0 {
        bpf_get_current_pid_tgid() >> 32
    } else {
        pid_of(kernel::current_task())
    }
}

#[inline(always)]
pub fn pid_of(task: u64) -> u64 {
    thread_id_of(field!(task, task_leader))
}

/// The id as memtrace's namespace sees it, or 0 for a task outside that.
#[inline(never)]
pub fn thread_id_of(task: u64) -> u64 {
    let pid = field!(task, task_thread_pid);
    let level = TREE.pid_level.get();
    let number = number_at(pid, level);
    let is_visible = u64::from(field!(pid, pid_level, u32)) >= level
        && field!(number, upid_namespace) == TREE.pid_namespace.get();
    if is_visible { kernel::read::<u32>(number).into() } else { 0 }
}

/// Takes the current task's PID namespace for memtrace's.
#[inline(always)]
pub fn learn_namespace() {
    let pid = field!(kernel::current_task(), task_thread_pid);
    let level = field!(pid, pid_level, u32).into();
    TREE.pid_level.set(level);
    TREE.pid_namespace.set(field!(number_at(pid, level), upid_namespace));
}

#[inline(always)]
fn number_at(pid: u64, level: u64) -> u64 {
    pid + setting!(offsets.pid_numbers) + level * setting!(offsets.upid_size)
}
