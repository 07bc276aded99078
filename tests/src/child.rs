//! Child processes that are spoken to over pipes and never outlive their test.

use std::io::{Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Command, ExitStatus, Stdio};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fmt, thread};

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;

use crate::{TIME_LIMIT, or_fail};

const STDOUT: usize = 0;
const STDERR: usize = 1;

/// A process that leads a process group of its own. Dropping it kills the group.
pub struct Child {
    process: process::Child,
    description: String,
    observed: Arc<Observed>,
    time_limit: Duration,
}

#[derive(Default)]
struct Observed {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    streams: [Stream; 2],
    status: Option<ExitStatus>,
}

#[derive(Default)]
struct Stream {
    bytes: Vec<u8>,
    /// How much of `bytes` earlier waits have passed over.
    consumed: usize,
    closed: bool,
}

/// What a process printed, and how it ended.
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

/// Runs a command to its end, with nothing on its standard input.
#[track_caller]
pub fn finish(command: &mut Command) -> Finished {
    Child::spawn(command).wait()
}

impl Child {
    /// Starts a command with pipes for all three standard streams.
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        let description = format!("{command:?}");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = match command.process_group(0).spawn() {
            Ok(process) => process,
            Err(error) => panic!("cannot start {description}: {error}"),
        };
        let observed = Arc::<Observed>::default();
        observed.collect(STDOUT, process.stdout.take().expect("piped above"));
        observed.collect(STDERR, process.stderr.take().expect("piped above"));
        observed.watch_exit(Pid::from_raw(process.id() as i32));
        Self { process, description, observed, time_limit: TIME_LIMIT }
    }

    /// Starts a command and waits until it prints `ready`.
    #[track_caller]
    pub fn spawn_ready(command: &mut Command) -> Self {
        let mut child = Self::spawn(command);
        child.expect("ready");
        child
    }

    /// Replaces [`TIME_LIMIT`] for each wait on this process.
    pub fn with_time_limit(mut self, limit: Duration) -> Self {
        self.time_limit = limit;
        self
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Writes a line to the standard input.
    #[track_caller]
    pub fn send(&mut self, line: &str) {
        self.type_keys(&format!("{line}\n"));
    }

    /// Writes to the standard input, without ending the line.
    #[track_caller]
    pub fn type_keys(&mut self, keys: &str) {
        let stdin = self.process.stdin.as_mut().expect("the standard input is closed");
        if let Err(error) = stdin.write_all(keys.as_bytes()) {
            panic!("cannot write to {}: {error}\n{}", self.description, self.observed.lock());
        }
    }

    pub fn close_stdin(&mut self) {
        self.process.stdin = None;
    }

    /// Waits for the next line of standard output that contains `text`, and returns what follows
    /// `text` on it, trimmed. `expect("")` reads one line.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> String {
        self.next_line(STDOUT, text, |stream| stream.consume_until(text))
    }

    /// As [`Self::expect`], but `None` if the output ends first.
    #[track_caller]
    pub fn try_expect(&mut self, text: &str) -> Option<String> {
        self.try_next_line(STDOUT, text, |stream| stream.consume_until(text))
    }

    /// As [`Self::expect`], on standard error.
    #[track_caller]
    pub fn expect_stderr(&mut self, text: &str) -> String {
        self.next_line(STDERR, text, |stream| stream.consume_until(text))
    }

    /// As [`Self::expect_stderr`], but the line may have come at any time, and is not consumed.
    #[track_caller]
    pub fn find_in_stderr(&self, text: &str) -> String {
        self.next_line(STDERR, text, |stream| find_line(&stream.bytes, text).map(|(rest, _)| rest))
    }

    /// All standard output so far.
    pub fn stdout(&self) -> String {
        self.observed.lock().streams[STDOUT].text()
    }

    /// All standard error so far.
    pub fn stderr(&self) -> String {
        self.observed.lock().streams[STDERR].text()
    }

    /// Signals the process, but not the rest of its group.
    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        or_fail(kill(Pid::from_raw(self.pid() as i32), signal));
    }

    pub fn is_running(&self) -> bool {
        self.observed.lock().status.is_none()
    }

    /// Waits for the process alone: its descendants live on, and keep its pipes.
    #[track_caller]
    pub fn wait_for_exit(&self) -> ExitStatus {
        self.wait_until("its exit", |state| state.status)
    }

    /// Closes the standard input, then waits for the exit and for the end of both outputs.
    #[track_caller]
    pub fn wait(mut self) -> Finished {
        self.close_stdin();
        let status = self.wait_until("its exit and the end of its output", |state| {
            state.status.filter(|_| state.streams.iter().all(|stream| stream.closed))
        });
        Finished { status, stdout: self.stdout(), stderr: self.stderr() }
    }

    #[track_caller]
    fn next_line(
        &self,
        stream: usize,
        text: &str,
        find: impl Fn(&mut Stream) -> Option<String>,
    ) -> String {
        match self.try_next_line(stream, text, find) {
            Some(rest) => rest,
            None => panic!("{} never printed {text:?}\n{}", self.description, self.observed.lock()),
        }
    }

    #[track_caller]
    fn try_next_line(
        &self,
        stream: usize,
        text: &str,
        find: impl Fn(&mut Stream) -> Option<String>,
    ) -> Option<String> {
        self.wait_until(&format!("{text:?}"), |state| {
            let stream = &mut state.streams[stream];
            let found = find(stream);
            (found.is_some() || stream.closed).then_some(found)
        })
    }

    #[track_caller]
    fn wait_until<T>(&self, what: &str, mut check: impl FnMut(&mut State) -> Option<T>) -> T {
        let mut answer = None;
        let (state, _) = (self.observed.changed)
            .wait_timeout_while(self.observed.lock(), self.time_limit, |state| {
                answer = check(state);
                answer.is_none()
            })
            .unwrap_or_else(PoisonError::into_inner);
        match answer {
            Some(answer) => answer,
            None => panic!("gave up waiting for {what} from {}\n{state}", self.description),
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // The leader is reaped only here, so its id cannot have passed to a stranger.
        let _ = killpg(Pid::from_raw(self.pid() as i32), Signal::SIGKILL);
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Observed {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.lock());
        self.changed.notify_all();
    }

    fn collect(self: &Arc<Self>, stream: usize, mut pipe: impl Read + Send + 'static) {
        let observed = Arc::clone(self);
        thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length @ 1..) = pipe.read(&mut buffer) {
                observed.update(|state| state.streams[stream].bytes.extend(&buffer[..length]));
            }
            observed.update(|state| state.streams[stream].closed = true);
        });
    }

    fn watch_exit(self: &Arc<Self>, pid: Pid) {
        let observed = Arc::clone(self);
        thread::spawn(move || {
            let raw_status = loop {
                match waitid(Id::Pid(pid), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT) {
                    Ok(WaitStatus::Exited(_, code)) => break code << 8,
                    Ok(WaitStatus::Signaled(_, signal, _)) => break signal as i32,
                    Err(Errno::EINTR) => {}
                    _ => return,
                }
            };
            observed.update(|state| state.status = Some(ExitStatus::from_raw(raw_status)));
        });
    }
}

impl Stream {
    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into_owned()
    }

    fn consume_until(&mut self, text: &str) -> Option<String> {
        let (rest, end) = find_line(&self.bytes[self.consumed..], text)?;
        self.consumed += end;
        Some(rest)
    }
}

/// What follows `text` in the first whole line that has it, and where that line ends.
fn find_line(bytes: &[u8], text: &str) -> Option<(String, usize)> {
    let mut end = 0;
    let lines = bytes.split_inclusive(|&byte| byte == b'\n');
    lines.filter(|line| line.ends_with(b"\n")).find_map(|line| {
        end += line.len();
        let line = String::from_utf8_lossy(line);
        line.split_once(text).map(|(_, rest)| (rest.trim().to_owned(), end))
    })
}

impl Finished {
    /// Checks that the process succeeded.
    #[track_caller]
    pub fn success(self) -> Self {
        assert!(self.status.success(), "{self}");
        self
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n--- stdout\n{}--- stderr\n{}", self.status, self.stdout, self.stderr)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [stdout, stderr] = self.streams.each_ref().map(Stream::text);
        match self.status {
            Some(status) => Finished { status, stdout, stderr }.fmt(f),
            None => write!(f, "still running\n--- stdout\n{stdout}--- stderr\n{stderr}"),
        }
    }
}
