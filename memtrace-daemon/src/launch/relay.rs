//! Makes memtrace transparent to whoever signals it or controls its job.

use std::{
    ffi::{OsString, c_int},
    fs::File,
    os::fd::{AsFd, BorrowedFd},
};

use anyhow::Result;
use nix::{
    sys::{
        signal::{SigHandler, SigSet, SigmaskHow, Signal, raise, signal},
        signalfd::{SfdFlags, SignalFd, siginfo},
    },
    unistd::{Pid, getpgid, getpgrp, getpid, tcgetpgrp},
};

use super::{Waiting, signals, witness::Witness};
use crate::privilege::Invoker;

pub struct Relay {
    command: Pid,
    signals: SignalFd,
    witness: Witness,
    /// The signal by which memtrace was told to stop and has not yet.
    told_to_stop: Option<Signal>,
    /// A stop was passed on, so the next SIGCONT is too: the command's own may have come first.
    owes_continue: bool,
    /// The signal that the command is stopped by.
    command_stopped: Option<c_int>,
}

impl Relay {
    /// Forks the command's process, as `user` if given. From here on no signal but SIGKILL ends
    /// memtrace. It must have no other thread yet, so that all inherit the blocked signals.
    pub fn launch(command: &[OsString], user: Option<&Invoker>) -> Result<(Self, Waiting)> {
        let mask = signals::relayed().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let witness = Witness::fork()?;
        let waiting = Waiting::fork(command, user, mask)?;
        let relay = Self {
            command: Pid::from_raw(waiting.pid().cast_signed()),
            signals: receive(&signals::relayed())?,
            witness,
            told_to_stop: None,
            owes_continue: false,
            command_stopped: None,
        };
        Ok((relay, waiting))
    }

    pub(super) fn command(&self) -> Pid {
        self.command
    }

    /// Readable when there is a signal to pass on, or news of a child or tracee.
    pub(super) fn descriptor(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }

    pub(super) fn pass_on_signals(&mut self) {
        while let Ok(Some(info)) = self.signals.read_signal() {
            let number = info.ssi_signo.cast_signed();
            if number == libc::SIGCHLD {
                continue;
            } else if signals::is_terminal_stop(number) {
                self.told_to_stop = Signal::try_from(number).ok();
            } else if number == libc::SIGCONT {
                self.told_to_stop = None;
            }
            let reached_command =
                self.witness.also_received(number) && getpgid(Some(self.command)) == Ok(getpgrp());
            // A command that signals its parent must not get the signal back.
            let is_our_own = info.ssi_code <= 0
                && [getpid(), self.command].contains(&Pid::from_raw(info.ssi_pid.cast_signed()));
            let is_owed = number == libc::SIGCONT && std::mem::take(&mut self.owes_continue);
            if is_owed || !reached_command && !is_our_own {
                self.owes_continue |= signals::is_terminal_stop(number);
                self.forward(&info);
            }
        }
    }

    fn forward(&self, info: &siginfo) {
        let (pid, number) = (self.command.as_raw(), info.ssi_signo.cast_signed());
        // SAFETY: the command is an unreaped child, so the pid is still its own, and the value
        // is never dereferenced.
        unsafe {
            if info.ssi_code == libc::SI_QUEUE {
                libc::sigqueue(pid, number, libc::sigval { sival_ptr: info.ssi_ptr as _ });
            } else {
                libc::kill(pid, number);
            }
        }
    }

    pub(super) fn set_command_stopped(&mut self, by: Option<c_int>) {
        self.command_stopped = by;
    }

    /// The signal to stop memtrace with, if the whole job is meant to stop. A command that was
    /// stopped alone may be continued alone, and must then find its tracer running.
    pub(super) fn stop_due(&self) -> Option<Signal> {
        let by = self.command_stopped?;
        // A program that reads Ctrl-Z as a key stops only itself, and the shell waits for us.
        let suspended_itself = || {
            let foreground = File::open("/dev/tty").ok().and_then(|tty| tcgetpgrp(tty).ok());
            by == libc::SIGTSTP && foreground == Some(getpgrp())
        };
        self.told_to_stop.or_else(|| suspended_itself().then_some(Signal::SIGTSTP))
    }

    /// Returns when memtrace is continued.
    pub(super) fn stop(&mut self, by: Signal) {
        (self.told_to_stop, self.command_stopped) = (None, None);
        let set = SigSet::from(by);
        let _ = raise(by);
        let _ = set.thread_unblock();
        let _ = set.thread_block();
    }
}

/// A descriptor for blocked signals, SIGCHLD among them.
pub fn receive(set: &SigSet) -> Result<SignalFd> {
    // SAFETY: installs no handler. Were SIGCHLD ignored, the kernel would report no child.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
    Ok(SignalFd::with_flags(set, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?)
}
