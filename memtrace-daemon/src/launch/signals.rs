//! Signals by number, since real-time ones have no names.

use std::ffi::c_int;

use nix::{
    sys::signal::{SigSet, Signal},
    unistd::Pid,
};

use crate::host::process::status_mask;

/// All signals but those that report memtrace's own faults.
pub fn relayed() -> SigSet {
    use Signal::*;
    let mut set = SigSet::all();
    for fault in [SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS] {
        set.remove(fault);
    }
    set
}

pub fn is_terminal_stop(signal: c_int) -> bool {
    matches!(signal, libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU)
}

/// Whether the thread would never have noticed the signal, were it not traced.
pub fn is_ignored_by(thread: Pid, signal: c_int) -> bool {
    let is_in = |set| {
        let mask = status_mask(thread.as_raw().unsigned_abs(), set);
        mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
    };
    let by_default =
        matches!(signal, libc::SIGCHLD | libc::SIGCONT | libc::SIGURG | libc::SIGWINCH);
    is_in("SigIgn") || by_default && !is_in("SigCgt")
}

pub fn is_thread_of(thread: Pid, process: Pid) -> bool {
    // SAFETY: signal 0 sends nothing.
    unsafe { libc::syscall(libc::SYS_tgkill, process.as_raw(), thread.as_raw(), 0) == 0 }
}

/// Takes a blocked signal off this process's queue, if it is there.
pub fn take_pending(signal: c_int) -> bool {
    // SAFETY: the set is initialised before use, and both pointers outlive the call.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, signal);
        let at_once = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        libc::sigtimedwait(&set, std::ptr::null_mut(), &at_once) == signal
    }
}
