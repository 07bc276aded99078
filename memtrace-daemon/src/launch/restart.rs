//! Hides one of ptrace's effects, for x86-64 programs.
//!
//! The kernel discards a signal that its receiver ignores, unless the receiver is traced. Most
//! system calls that such a signal interrupts restart unseen, but some fail with EINTR, which a
//! program without signal handlers has no reason to expect.

use std::{
    collections::HashMap,
    ffi::c_int,
    time::{Duration, Instant},
};

use libc::user_regs_struct as Registers;
use nix::{sys::ptrace, unistd::Pid};

use super::signals::is_ignored_by;

/// The kernel's own code for "restart, unless a signal handler runs".
const ERESTARTNOHAND: i64 = 514;
const CODE_SEGMENT_64_BIT: u64 = 0x33;

/// The calls that fail with EINTR where others restart, and that can be repeated. Those on
/// sockets do so only when the socket has a timeout.
const REPEATABLE: [i64; 21] = [
    libc::SYS_epoll_wait,
    libc::SYS_epoll_pwait,
    libc::SYS_epoll_pwait2,
    libc::SYS_rt_sigtimedwait,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_io_getevents,
    libc::SYS_io_uring_enter,
    libc::SYS_accept,
    libc::SYS_accept4,
    libc::SYS_connect,
    libc::SYS_read,
    libc::SYS_readv,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_recvmmsg,
    libc::SYS_write,
    libc::SYS_writev,
    libc::SYS_sendto,
    libc::SYS_sendmsg,
    libc::SYS_sendmmsg,
];

#[derive(Default)]
pub struct Restarts(HashMap<Pid, Streak>);

/// Restarts of one wait, each before its timeout. A restart winds the timeout back, so a steady
/// stream of signals could put it off for ever.
struct Streak {
    /// The stack pointer and the timeout, by which the call is recognised.
    call: (u64, Duration),
    first: Instant,
    last: Instant,
}

impl Restarts {
    /// For a thread that is stopped on account of `signal`.
    pub fn undo_interruption(&mut self, thread: Pid, signal: c_int) {
        let Ok(mut registers) = ptrace::getregs(thread) else { return };
        if registers.cs != CODE_SEGMENT_64_BIT
            || registers.rax.cast_signed() != -i64::from(libc::EINTR)
            || !REPEATABLE.contains(&registers.orig_rax.cast_signed())
            || !is_ignored_by(thread, signal)
        {
            return;
        }
        let result = match timeout(thread, &registers) {
            Some((limit, expired)) if self.is_overdue(thread, (registers.rsp, limit)) => expired,
            _ => -ERESTARTNOHAND,
        };
        registers.rax = result.cast_unsigned();
        let _ = ptrace::setregs(thread, registers);
    }

    pub fn forget(&mut self, thread: Pid) {
        self.0.remove(&thread);
    }

    fn is_overdue(&mut self, thread: Pid, call: (u64, Duration)) -> bool {
        let (now, limit) = (Instant::now(), call.1);
        let streak = self.0.remove(&thread);
        let streak = streak.filter(|streak| streak.call == call && now - streak.last < limit);
        let first = streak.map_or(now, |streak| streak.first);
        let overdue = now - first >= limit;
        if !overdue {
            self.0.insert(thread, Streak { call, first, last: now });
        }
        overdue
    }
}

/// The interrupted call's timeout, and what it returns when that expires.
fn timeout(thread: Pid, registers: &Registers) -> Option<(Duration, i64)> {
    let timespec_at = |address: u64| {
        let word = |at: u64| u64::try_from(ptrace::read(thread, at as _).ok()?).ok();
        let (seconds, nanoseconds) = (word(address)?, word(address.checked_add(8)?)?);
        Duration::from_secs(seconds).checked_add(Duration::from_nanos(nanoseconds))
    };
    let try_again = -i64::from(libc::EAGAIN);
    Some(match registers.orig_rax.cast_signed() {
        libc::SYS_epoll_wait | libc::SYS_epoll_pwait => {
            (Duration::from_millis(u64::try_from(registers.r10 as c_int).ok()?), 0)
        }
        libc::SYS_epoll_pwait2 => (timespec_at(registers.r10)?, 0),
        libc::SYS_io_getevents => (timespec_at(registers.r8)?, 0),
        libc::SYS_rt_sigtimedwait => (timespec_at(registers.rdx)?, try_again),
        libc::SYS_semtimedop => (timespec_at(registers.r10)?, try_again),
        _ => return None,
    })
}
