//! `waitid`, with real-time signals and ptrace events left as numbers.

use std::ffi::c_int;

use nix::{errno::Errno, unistd::Pid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// With the status that a shell would show.
    Ended(u8),
    /// By this signal. A ptrace event's number is in the second byte.
    Stopped(c_int),
    Continued,
}

/// Takes the next change of one child or tracee.
pub fn take(pid: Pid) -> Result<Option<Change>, Errno> {
    let flags = libc::WEXITED | libc::WSTOPPED | libc::WCONTINUED;
    Ok(wait(libc::P_PID, pid, flags)?.map(|(_, change)| change))
}

/// Leaves an end for later.
pub fn take_stop(tracee: Pid) {
    let _ = wait(libc::P_PID, tracee, libc::WSTOPPED);
}

/// Looks at the next stop or end among this thread's tracees, without taking it. Taking a stop
/// would erase its signal, which would be lost if memtrace died before passing it on.
pub fn peek_at_tracees() -> Option<(Pid, Change)> {
    let flags = libc::WEXITED | libc::WSTOPPED | libc::WNOWAIT | libc::__WNOTHREAD;
    wait(libc::P_ALL, Pid::from_raw(0), flags).ok()?
}

fn wait(kind: libc::idtype_t, pid: Pid, flags: c_int) -> Result<Option<(Pid, Change)>, Errno> {
    let flags = flags | libc::WNOHANG | libc::__WALL;
    // SAFETY: zeroes are a valid `siginfo_t`, and `waitid` fills in the fields read here.
    let (pid, code, status) = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        Errno::result(libc::waitid(kind, pid.as_raw().unsigned_abs(), &mut info, flags))?;
        (info.si_pid(), info.si_code, info.si_status())
    };
    let change = match code {
        libc::CLD_EXITED => Change::Ended(status as u8),
        libc::CLD_KILLED | libc::CLD_DUMPED => Change::Ended(128 + status as u8),
        libc::CLD_CONTINUED => Change::Continued,
        _ => Change::Stopped(status),
    };
    Ok((pid != 0).then_some((Pid::from_raw(pid), change)))
}
