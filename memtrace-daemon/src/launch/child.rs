//! The command's process, from fork to exec.

use std::{
    env,
    ffi::{CString, OsStr, OsString},
    fmt,
    io::{Read, Write},
    os::unix::{ffi::OsStrExt, net::UnixStream},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use nix::{
    errno::Errno,
    sys::{
        signal::{SigSet, Signal, kill},
        wait::waitpid,
    },
    unistd::{AccessFlags, ForkResult, Pid, access, execvp, fork},
};

use super::inherited;
use crate::privilege::Invoker;

/// What `execvp` searches when there is no PATH.
const DEFAULT_PATH: &str = "/bin:/usr/bin";

/// A forked process that becomes the command once released, or once memtrace has died.
/// Dropping it unreleased ends it, so the command does not run when tracing could not start.
pub struct Waiting {
    pid: Pid,
    gate: Option<UnixStream>,
}

/// The command does not exist, or cannot be executed.
#[derive(Debug)]
pub struct NotStarted {
    program: PathBuf,
    cause: Errno,
    under_sudo: bool,
}

impl Waiting {
    /// memtrace must have no other thread yet. The child keeps its signals blocked until exec,
    /// which it reaches with `mask`.
    pub(super) fn fork(command: &[OsString], user: Option<&Invoker>, mask: SigSet) -> Result<Self> {
        let arguments: Result<Vec<_>, _> =
            command.iter().map(|argument| CString::new(argument.as_bytes())).collect();
        let arguments = arguments?;
        let program = command.first().context("no command to run")?;
        let not_started =
            |cause| NotStarted { program: program.into(), cause, under_sudo: user.is_some() };
        let (mut gate, mut child_gate) = UnixStream::pair()?;

        // SAFETY: there is one thread, so no lock is held and the child may run any code.
        match unsafe { fork() }.context("cannot fork")? {
            ForkResult::Child => {
                drop(gate);
                if let Err(error) = user.map_or(Ok(()), Invoker::become_for_good) {
                    log::error!("{error:#}");
                    exit(125);
                }
                let found = look_up(program).err().map_or(0, |errno| errno as i32);
                // An error here means that memtrace is gone, and the command runs all the same.
                let _ = child_gate.write_all(&found.to_ne_bytes());
                let _ = child_gate.read_exact(&mut [0]);
                inherited::restore();
                let _ = mask.thread_set_mask();
                let Err(errno) = execvp(&arguments[0], &arguments);
                let error = not_started(errno);
                log::error!("{error}");
                exit(error.exit_code());
            }
            ForkResult::Parent { child } => {
                drop(child_gate);
                let mut found = [0; 4];
                let answer = gate.read_exact(&mut found);
                let waiting = Self { pid: child, gate: Some(gate) };
                answer.context("cannot prepare the command's process")?;
                match i32::from_ne_bytes(found) {
                    0 => Ok(waiting),
                    errno => bail!(not_started(Errno::from_raw(errno))),
                }
            }
        }
    }

    pub fn pid(&self) -> u32 {
        self.pid.as_raw().unsigned_abs()
    }

    pub(super) fn release(mut self) {
        if let Some(mut gate) = self.gate.take() {
            // If the child was killed meanwhile, waiting for it will say so.
            let _ = gate.write_all(&[0]);
        }
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        if self.gate.is_some() {
            let _ = kill(self.pid, Signal::SIGKILL);
            let _ = waitpid(self.pid, None);
        }
    }
}

/// Foresees `execvp`'s usual failures, so that a mistyped command costs no password and leaves
/// no capture.
fn look_up(program: &OsStr) -> Result<(), Errno> {
    let executable = |path: &Path| {
        access(path, AccessFlags::X_OK)?;
        if path.is_dir() { Err(Errno::EISDIR) } else { Ok(()) }
    };
    if program.as_bytes().contains(&b'/') {
        return executable(program.as_ref());
    }
    let folders = env::var_os("PATH").unwrap_or_else(|| DEFAULT_PATH.into());
    let mut failure = Errno::ENOENT;
    for path in env::split_paths(&folders).map(|folder| folder.join(program)) {
        match executable(&path) {
            Ok(()) => return Ok(()),
            Err(errno) if path.is_file() => failure = errno,
            Err(_) => {}
        }
    }
    Err(failure)
}

/// Ends a forked child without running the exit handlers that belong to its parent.
pub fn exit(code: u8) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(code.into()) }
}

impl NotStarted {
    /// As a shell's.
    pub fn exit_code(&self) -> u8 {
        if self.cause == Errno::ENOENT { 127 } else { 126 }
    }
}

impl fmt::Display for NotStarted {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let is_path = self.program.as_os_str().as_bytes().contains(&b'/');
        let reason = match self.cause {
            Errno::ENOENT if is_path && self.program.exists() => "its interpreter does not exist",
            Errno::ENOENT if !is_path && self.under_sudo => {
                "command not found; sudo replaces PATH, so give the full path or leave sudo out"
            }
            Errno::ENOENT if !is_path => "command not found",
            cause => cause.desc(),
        };
        write!(f, "cannot run {}: {reason}", self.program.display())
    }
}

impl std::error::Error for NotStarted {}
