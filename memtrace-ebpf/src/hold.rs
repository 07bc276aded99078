//! Stops a thread for `memtrace run`, by a means that does nothing if memtrace has died.

use aya_ebpf::helpers::generated::bpf_send_signal_thread;
use memtrace_common::process::{Process, flag};

use crate::kernel::{self, field, setting};

const SIGURG: u64 = 23;
const SIGWINCH: u64 = 28;
const SIG_IGN: u64 = 1;

/// Sends the current thread a signal that it would ignore. Its ptracer sees it stop for that.
#[inline(never)]
pub fn request(process: &Process) -> bool {
    let task = kernel::current_task();
    if !process.has(flag::HOLD) || field!(task, task_ptrace, u32) == 0 {
        return false;
    }
    let blocked = field!(task, task_blocked);
    let actions = field!(task, task_sighand) + setting!(offsets.sighand_action);
    let is_harmless = |signal: u64| {
        let handler: u64 = kernel::read(actions + (signal - 1) * setting!(offsets.sigaction_size));
        blocked & (1 << (signal - 1)) == 0 && handler <= SIG_IGN
    };
    let signal = if is_harmless(SIGURG) {
        SIGURG
    } else if is_harmless(SIGWINCH) {
        SIGWINCH
    } else {
        return false;
    };
    // SAFETY: the helper takes only a number.
    unsafe { bpf_send_signal_thread(signal as u32) == 0 }
}
