//! Pauses a process tree, by ptrace, wherever it could otherwise outrun its probes.
//!
//! The tracees belong to the thread that seized them. When that thread ends, for whatever reason,
//! the kernel lets them all run on, without interrupting any and without losing a signal.

use std::ffi::{c_int, c_uint};

use anyhow::{Context, Result};
use nix::{
    sys::ptrace::{self, Options},
    unistd::Pid,
};

use super::{
    restart::Restarts,
    self_tracing,
    signals::is_thread_of,
    wait::{self, Change},
};

/// The BPF programs send a thread one of these to have it held.
const HOLD_SIGNALS: [c_int; 2] = [libc::SIGURG, libc::SIGWINCH];

pub struct Holder<'a> {
    command: Pid,
    holds_command: bool,
    /// Returns once the probes have caught up with all that has happened.
    sync: &'a dyn Fn(),
    restarts: Restarts,
    warned_of_release: bool,
}

/// What one call of [`Holder::serve`] did.
pub enum Served {
    Nothing,
    Routine,
    Command(Change),
}

impl<'a> Holder<'a> {
    pub fn seize(command: Pid, sync: &'a dyn Fn()) -> Result<Self> {
        let options = Options::PTRACE_O_TRACEFORK
            | Options::PTRACE_O_TRACEVFORK
            | Options::PTRACE_O_TRACECLONE
            | Options::PTRACE_O_TRACEEXEC;
        ptrace::seize(command, options).context(
            "cannot hold the command with ptrace, which is forbidden here or taken by a debugger; \
             add --no-hold",
        )?;
        let restarts = Restarts::default();
        Ok(Self { command, holds_command: true, sync, restarts, warned_of_release: false })
    }

    /// False once the command has been let go, after which only its parent hears of it.
    pub fn holds_command(&self) -> bool {
        self.holds_command
    }

    /// Deals with one tracee that is waiting for us.
    pub fn serve(&mut self) -> Served {
        let Some((thread, change)) = wait::peek_at_tracees() else { return Served::Nothing };
        let news = match change {
            Change::Stopped(status) => self.serve_stop(thread, status >> 8, status & 0xff),
            _ => {
                self.restarts.forget(thread);
                let _ = wait::take(thread);
                (thread == self.command).then_some(change)
            }
        };
        news.map_or(Served::Routine, Served::Command)
    }

    fn serve_stop(&mut self, thread: Pid, event: c_int, signal: c_int) -> Option<Change> {
        match event {
            0 => {
                if HOLD_SIGNALS.contains(&signal) {
                    (self.sync)();
                }
                self.restarts.undo_interruption(thread, signal);
                resume(libc::PTRACE_CONT, thread, signal);
            }
            // A new tracee's first stop, or SIGCONT's notice to each thread.
            libc::PTRACE_EVENT_STOP if signal == libc::SIGTRAP => {
                if is_thread_of(thread, thread) {
                    (self.sync)();
                }
                self.restarts.undo_interruption(thread, libc::SIGCONT);
                resume(libc::PTRACE_CONT, thread, 0);
                return is_thread_of(thread, self.command).then_some(Change::Continued);
            }
            libc::PTRACE_EVENT_STOP => {
                resume(libc::PTRACE_LISTEN, thread, 0);
                return is_thread_of(thread, self.command).then_some(Change::Stopped(signal));
            }
            libc::PTRACE_EVENT_EXEC => self.serve_exec(thread),
            // The parent's side of a fork or clone.
            _ => resume(libc::PTRACE_CONT, thread, 0),
        }
        None
    }

    fn serve_exec(&mut self, process: Pid) {
        // A thread that took over its leader's id obeys no request until its stop has been taken.
        wait::take_stop(process);
        (self.sync)();
        let Some(reason) = self_tracing::needs_ptrace(process) else {
            return resume(libc::PTRACE_CONT, process, 0);
        };
        if !std::mem::replace(&mut self.warned_of_release, true) {
            log::warn!(
                "process {process} {reason}, so it is traced without holds: the first moments of \
                 its libraries and children may be missed"
            );
        }
        self.holds_command &= process != self.command;
        resume(libc::PTRACE_DETACH, process, 0);
    }
}

/// Fails only if the tracee was killed meanwhile, which the next wait reports.
fn resume(request: c_uint, thread: Pid, signal: c_int) {
    // SAFETY: these requests take a signal number, and touch no memory of ours.
    unsafe { libc::ptrace(request, thread.as_raw(), 0usize, signal as usize) };
}
