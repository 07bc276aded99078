//! Tells a signal sent to memtrace's process group from one sent to memtrace alone.
//!
//! Nothing in a signal says which it was, yet the first kind has reached the command already, and
//! many programs take a second SIGINT or SIGTERM as an order to quit at once. So an idle process
//! waits in the same group with its signals blocked. The kernel signals a group's newest members
//! first, so whatever the group was sent is pending there by the time memtrace asks.

use std::{
    env,
    ffi::{c_char, c_int},
    io::{Read, Write},
    os::{fd::AsRawFd, unix::net::UnixStream},
    time::Duration,
};

use anyhow::{Context, Result};
use nix::{
    sys::{
        prctl,
        signal::{Signal, kill},
        wait::waitpid,
    },
    unistd::{ForkResult, Pid, fork},
};

use super::{child::exit, signals::take_pending};

/// Must not contain "memtrace", or `pkill memtrace` would look like a signal to the group.
const NAME: &std::ffi::CStr = c"signal-witness";

unsafe extern "C" {
    /// The C library's pointer to `argv[0]`.
    static program_invocation_name: *mut c_char;
}

pub struct Witness {
    pid: Pid,
    channel: UnixStream,
}

impl Witness {
    /// memtrace must have no other thread yet, and its signals must be blocked.
    pub fn fork() -> Result<Self> {
        let (channel, mut questions) = UnixStream::pair()?;
        channel.set_read_timeout(Some(Duration::from_secs(5)))?;
        // SAFETY: there is one thread, so no lock is held and the child may run any code.
        if let ForkResult::Parent { child } = unsafe { fork() }.context("cannot fork")? {
            return Ok(Self { pid: child, channel });
        }
        drop(channel);
        rename();
        close_all_but(&questions);
        let mut signal = [0];
        while questions.read_exact(&mut signal).is_ok() {
            let _ = questions.write_all(&[take_pending(signal[0].into()).into()]);
        }
        exit(0)
    }

    pub fn also_received(&self, signal: c_int) -> bool {
        let mut answer = [0];
        let mut channel = &self.channel;
        channel.write_all(&[signal as u8]).is_ok()
            && channel.read_exact(&mut answer).is_ok()
            && answer == [1]
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = kill(self.pid, Signal::SIGKILL);
        let _ = waitpid(self.pid, None);
    }
}

fn rename() {
    let _ = prctl::set_name(NAME);
    let length: usize = env::args_os().map(|argument| argument.len() + 1).sum();
    // SAFETY: the kernel lays the arguments out end to end in writable memory, starting with
    // `argv[0]`, and this process never reads them again.
    let title = unsafe { std::slice::from_raw_parts_mut(program_invocation_name.cast(), length) };
    title.fill(0u8);
    let shown = NAME.count_bytes().min(length - 1);
    title[..shown].copy_from_slice(&NAME.to_bytes()[..shown]);
}

/// Whoever reads from one of the command's pipes must not wait for this process.
fn close_all_but(kept: &UnixStream) {
    let kept = kept.as_raw_fd().unsigned_abs();
    // SAFETY: the caller uses no other descriptor again, and exits without dropping anything.
    unsafe {
        libc::syscall(libc::SYS_close_range, 0, kept - 1, 0);
        libc::syscall(libc::SYS_close_range, kept + 1, u32::MAX, 0);
    }
}
