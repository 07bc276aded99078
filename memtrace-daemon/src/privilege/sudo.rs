//! Asking sudo for the tracer alone.
//!
//! The launcher keeps the command as its own child, with the user's environment. sudo only starts
//! the tracer, which then leaves it: a sudo that stayed would compete with the command for the
//! terminal. The two talk over a socket pair. The tracer sends a byte when the probes are live,
//! the launcher shuts its side when the command has ended, and the tracer sends its verdict.

use std::{
    env,
    ffi::OsString,
    fmt, fs,
    io::{self, IsTerminal, Read, Write},
    net::Shutdown,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
        unix::{fs::MetadataExt, net::UnixStream, process::CommandExt},
    },
    process::{self, Command, Stdio},
    str::FromStr,
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    errno::Errno,
    sys::signal::SigSet,
    unistd::{ForkResult, dup2_stderr, fork, geteuid, setsid},
};

use super::Invoker;
use crate::checks;

const WHY: &str = "tracing loads BPF programs into the kernel, which needs root";
const READY: u8 = b'R';

/// Whether memtrace lacks privilege that sudo could give, and someone is there to be asked.
pub fn should_ask_sudo() -> bool {
    let on_terminal = io::stdin().is_terminal() || io::stderr().is_terminal();
    let path = env::var_os("PATH").unwrap_or_default();
    on_terminal
        && !geteuid().is_root()
        && checks::lacks_only_privilege()
        && env::split_paths(&path).any(|folder| folder.join("sudo").is_file())
}

/// For commands that start no program: replaces this process by itself under sudo, if it should.
pub fn obtain() -> Result<()> {
    if !should_ask_sudo() {
        return Ok(());
    }
    log::info!("asking sudo, because {WHY}");
    Err(sudo(env::args_os().skip(1))?.exec()).context("cannot run sudo")
}

fn sudo(arguments: impl IntoIterator<Item = OsString>) -> Result<Command> {
    let mut sudo = Command::new("sudo");
    sudo.arg("--").arg(env::current_exe()?).args(arguments);
    Ok(sudo)
}

/// Tells the tracer where to find its launcher.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    launcher: u32,
    channel: RawFd,
    pub command: u32,
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}:{}", self.launcher, self.channel, self.command)
    }
}

impl FromStr for Ticket {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let [launcher, channel, command] = text.split(':').collect::<Vec<_>>()[..] else {
            bail!("expected three numbers");
        };
        Ok(Self {
            launcher: launcher.parse()?,
            channel: channel.parse()?,
            command: command.parse()?,
        })
    }
}

/// The launcher's end.
pub struct SudoTracer(UnixStream);

impl SudoTracer {
    /// Returns once `command` is traced, or `None` if the tracer failed and has said why.
    pub fn start(command: u32) -> Result<Option<Self>> {
        log::info!("asking sudo for the tracer alone, because {WHY}; the command runs as you");
        let (channel, far_end) = UnixStream::pair()?;
        let ticket = Ticket { launcher: process::id(), channel: far_end.as_raw_fd(), command };
        let mut arguments: Vec<_> = env::args_os().skip(1).collect();
        let verb = arguments.iter().position(|word| word == "run").context("no run command")?;
        arguments.insert(verb + 1, format!("--tracer-for={ticket}").into());

        let mut sudo = sudo(arguments)?;
        sudo.stdin(Stdio::null()).stdout(Stdio::null());
        // SAFETY: setting the signal mask is safe between fork and exec.
        unsafe { sudo.pre_exec(|| Ok(SigSet::empty().thread_set_mask()?)) };
        let status = sudo.status().context("cannot run sudo")?;
        ensure!(
            status.success(),
            "sudo did not start the tracer; `memtrace doctor` shows other ways"
        );
        drop(far_end);
        let tracer = Self(channel);
        Ok((tracer.receive() == Some(READY)).then_some(tracer))
    }

    /// Says that the command has ended, and waits for the reports and the tracer's verdict.
    pub fn finish(self) -> Result<u8> {
        let _ = self.0.shutdown(Shutdown::Write);
        self.receive().context("the tracer ended before it had written the reports")
    }

    fn receive(&self) -> Option<u8> {
        let mut byte = [0];
        (&self.0).read_exact(&mut byte).ok().map(|()| byte[0])
    }
}

/// The tracer's end.
pub struct Launcher(UnixStream);

impl Launcher {
    /// Takes over the launcher's socket and standard error, and leaves sudo and the terminal's
    /// job control. memtrace must have no other thread yet. All signals are blocked afterwards:
    /// the tracer ends when the launcher says so, or dies.
    pub fn join(ticket: Ticket) -> Result<Self> {
        let user = Invoker::get()?.context("--tracer-for is for memtrace's own use")?.uid();
        // SAFETY: takes only numbers, and returns a new descriptor.
        let launcher = unsafe { owned(libc::syscall(libc::SYS_pidfd_open, ticket.launcher, 0)) };
        let launcher = launcher.context("the launcher is gone")?;
        for pid in [ticket.launcher, ticket.command] {
            let owner = fs::metadata(format!("/proc/{pid}")).map(|folder| folder.uid());
            ensure!(owner.ok() == Some(user.as_raw()), "process {pid} is not user {user}'s");
        }
        let copy = |descriptor: RawFd| {
            let launcher = launcher.as_raw_fd();
            // SAFETY: takes only numbers, and returns a new descriptor.
            unsafe { owned(libc::syscall(libc::SYS_pidfd_getfd, launcher, descriptor, 0)) }
                .context("cannot reach the launcher; try `sudo memtrace run`")
        };
        let channel = copy(ticket.channel)?.into();
        dup2_stderr(copy(libc::STDERR_FILENO)?)?;

        SigSet::all().thread_block()?;
        // SAFETY: there is one thread, so no lock is held and the child may run any code.
        if let ForkResult::Parent { .. } = unsafe { fork() }.context("cannot fork")? {
            process::exit(0);
        }
        setsid()?;
        Ok(Self(channel))
    }

    pub fn say_ready(&self) -> Result<()> {
        (&self.0).write_all(&[READY]).context("the launcher is gone")
    }

    /// Readable once the command has ended or the launcher has died.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    pub fn wait_for_end(&self) {
        let _ = io::copy(&mut &self.0, &mut io::sink());
    }

    pub fn send_verdict(self, verdict: u8) {
        // A launcher that has died needs none.
        let _ = (&self.0).write_all(&[verdict]);
    }
}

/// # Safety
/// `result` must come from a system call that returns a new descriptor.
unsafe fn owned(result: i64) -> Result<OwnedFd, Errno> {
    let descriptor = Errno::result(result)? as RawFd;
    // SAFETY: nothing else owns it, as the caller promises.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
}
