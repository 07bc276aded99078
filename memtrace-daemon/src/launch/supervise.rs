//! The loops that run from the command's release to its end.

use std::{
    os::fd::{AsFd, BorrowedFd},
    panic, thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::signal::{SigSet, Signal},
    unistd::Pid,
};

use super::{
    Relay, Waiting,
    hold::{Holder, Served},
    relay::receive,
    wait::{self, Change},
};

/// How long memtrace serves on after the command has stopped, before it stops too. Descendants
/// that tidy the terminal on SIGTSTP need their tracer to receive it.
const GRACE_BEFORE_STOP: Duration = Duration::from_millis(100);

/// Runs the command and returns its status. It and its descendants wait for `sync` at each fork,
/// exec and hold signal. Those that outlive it are let go.
pub fn run_held(relay: Relay, command: Waiting, sync: impl Fn() + Send) -> Result<u8> {
    on_own_thread(move || {
        let holder = Holder::seize(relay.command(), &sync)?;
        command.release();
        supervise(relay, Some(holder))
    })
}

/// Runs the command and returns its status. Holding it is left to another process, or to none.
pub fn run_unheld(relay: Relay, command: Waiting) -> Result<u8> {
    command.release();
    supervise(relay, None)
}

/// Holds another process's child, from `on_held` until `launcher` becomes readable. SIGCHLD must
/// be blocked in every thread.
pub fn hold_for_launcher(
    command: u32,
    launcher: BorrowedFd,
    on_held: impl FnOnce() -> Result<()> + Send,
    sync: impl Fn() + Send,
) -> Result<()> {
    on_own_thread(move || {
        let news = receive(&SigSet::from(Signal::SIGCHLD))?;
        let mut holder = Holder::seize(Pid::from_raw(command.cast_signed()), &sync)?;
        on_held()?;
        loop {
            news.read_signal()?;
            let busy = !matches!(holder.serve(), Served::Nothing);
            let [_, done] = readable([news.as_fd(), launcher], busy.then_some(Duration::ZERO))?;
            if done {
                return Ok(());
            }
        }
    })
}

fn supervise(mut relay: Relay, mut holder: Option<Holder>) -> Result<u8> {
    let mut stop_at = None;
    loop {
        relay.pass_on_signals();
        let mut served = holder.as_mut().map_or(Served::Nothing, Holder::serve);
        if !holder.as_ref().is_some_and(Holder::holds_command)
            && let Some(change) = wait::take(relay.command()).context("lost the command")?
        {
            served = Served::Command(change);
        }
        match served {
            Served::Command(Change::Ended(status)) => return Ok(status),
            Served::Command(Change::Stopped(signal)) => relay.set_command_stopped(Some(signal)),
            Served::Command(Change::Continued) => relay.set_command_stopped(None),
            Served::Routine | Served::Nothing => {}
        }

        let (now, due) = (Instant::now(), relay.stop_due());
        stop_at = due.and(stop_at.or(Some(now + GRACE_BEFORE_STOP)));
        if let Some(signal) = due.filter(|_| stop_at <= Some(now)) {
            relay.stop(signal);
            stop_at = None;
        } else if matches!(served, Served::Nothing) {
            readable([relay.descriptor()], stop_at.map(|at| at - now))?;
        }
    }
}

/// Ending the thread is what lets the tracees go.
fn on_own_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().name("hold".into()).spawn_scoped(scope, work)?;
        thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
    })
}

fn readable<const N: usize>(
    sources: [BorrowedFd; N],
    limit: Option<Duration>,
) -> Result<[bool; N]> {
    let mut sources = sources.map(|source| PollFd::new(source, PollFlags::POLLIN));
    match poll(&mut sources, limit.map_or(Ok(PollTimeout::NONE), PollTimeout::try_from)?) {
        Ok(_) | Err(Errno::EINTR) => Ok(sources.map(|source| source.any() == Some(true))),
        Err(errno) => Err(errno.into()),
    }
}
