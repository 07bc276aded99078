//! Starts `memtrace` and reads what it captured.

use std::env;
use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::{Cgroup, Child, Finished, Folded, Metrics, finish, http, or_fail, setup};

/// The binary under test: `MEMTRACE_BIN`, or else the last release build.
pub fn binary() -> PathBuf {
    env::var_os("MEMTRACE_BIN")
        .map_or_else(|| setup::workspace().join("target/release/memtrace"), PathBuf::from)
}

/// A command for the binary under test.
pub fn memtrace(arguments: &[&str]) -> Command {
    let mut command = Command::new(binary());
    without_sudo(&mut command).args(arguments);
    command
}

/// Hides that the tests run under sudo, where memtrace would hand its target back to the user.
pub fn without_sudo(command: &mut Command) -> &mut Command {
    command.env_remove("SUDO_UID").env_remove("SUDO_GID").env_remove("SUDO_USER")
}

/// Traces `target`, with its arguments, environment and folder, and checks that it succeeds.
#[track_caller]
pub fn run(options: &[&str], target: &Command) -> Capture {
    start_run(options, target).wait().success()
}

/// Starts `memtrace run`. The standard streams of the result are the target's too.
#[track_caller]
pub fn start_run(options: &[&str], target: &Command) -> Tracing {
    let mut command = memtrace(&["run"]);
    for (name, value) in target.get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    if let Some(folder) = target.get_current_dir() {
        command.current_dir(folder);
    }
    Tracing::start(command, "-o", |command| {
        command.args(options).arg("--").arg(target.get_program()).args(target.get_args())
    })
}

/// Starts `memtrace attach`, and returns once its probes are live.
#[track_caller]
pub fn attach(pid: u32, options: &[&str]) -> Tracing {
    Tracing::start(memtrace(&["attach", &pid.to_string()]), "-o", |command| command.args(options))
}

/// Starts `memtrace daemon` on a cgroup, with a free loopback port and a state folder of its own.
#[track_caller]
pub fn daemon(cgroup: &Cgroup, options: &[&str]) -> Tracing {
    daemon_with(cgroup, |command| command.args(options))
}

/// As [`daemon`], for one that needs more than options, such as an environment.
#[track_caller]
pub fn daemon_with(cgroup: &Cgroup, adjust: impl FnOnce(&mut Command) -> &mut Command) -> Tracing {
    Tracing::start(memtrace(&["daemon", "--listen", "127.0.0.1:0"]), "--state-dir", |command| {
        adjust(command.arg("--cgroup").arg(cgroup.path()))
    })
}

/// A running `memtrace`, which is also a [`Child`].
pub struct Tracing {
    child: Child,
    scratch: TempDir,
}

impl Tracing {
    #[track_caller]
    fn start(
        mut command: Command,
        folder_option: &str,
        add_arguments: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Self {
        let scratch = or_fail(TempDir::with_prefix("memtrace-test-"));
        command.arg(folder_option).arg(output_folder(&scratch));
        let child = Child::spawn(add_arguments(&mut command));
        child.find_in_stderr("memtrace: tracing");
        Self { child, scratch }
    }

    /// The capture's folder, or the daemon's state folder.
    pub fn folder(&self) -> PathBuf {
        output_folder(&self.scratch)
    }

    /// Waits until it serves HTTP, and says where.
    #[track_caller]
    pub fn address(&self) -> SocketAddr {
        let rest = self.child.find_in_stderr("memtrace: listening on");
        or_fail(rest.split_whitespace().next().unwrap_or_default().parse())
    }

    /// Scrapes `/metrics`.
    #[track_caller]
    pub fn metrics(&self) -> Metrics {
        Metrics::parse(&http::get(self.address(), "/metrics").success().text())
    }

    /// Sends Ctrl-C's signal, and checks that memtrace then ends well.
    #[track_caller]
    pub fn stop(self) -> Capture {
        self.child.signal(Signal::SIGINT);
        self.wait().success()
    }

    /// Waits for memtrace to end by itself, with whatever status.
    #[track_caller]
    pub fn wait(self) -> Capture {
        Capture { output: self.child.wait(), scratch: self.scratch }
    }
}

impl Deref for Tracing {
    type Target = Child;

    fn deref(&self) -> &Child {
        &self.child
    }
}

impl DerefMut for Tracing {
    fn deref_mut(&mut self) -> &mut Child {
        &mut self.child
    }
}

/// What a finished `memtrace` left behind. Dropping it deletes the files.
pub struct Capture {
    /// The status and output of memtrace, and under `run` of its target too.
    pub output: Finished,
    scratch: TempDir,
}

impl Capture {
    pub fn folder(&self) -> PathBuf {
        output_folder(&self.scratch)
    }

    /// Checks that memtrace ended with status 0.
    #[track_caller]
    pub fn success(self) -> Self {
        Self { output: self.output.success(), ..self }
    }

    /// What `memtrace report` prints with these options.
    #[track_caller]
    pub fn report(&self, options: &[&str]) -> String {
        finish(memtrace(&["report"]).arg(self.folder()).args(options)).success().stdout
    }

    /// The stacks of one `--memory` kind and `--view`.
    #[track_caller]
    pub fn folded(&self, memory: &str, view: &str) -> Folded {
        Folded::parse(&self.report(&["--format", "folded", "--memory", memory, "--view", view]))
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        or_fail(serde_json::from_str(&self.report(&["--format", "json"])))
    }

    /// The last entry of the JSON report's `processes` with this `comm`.
    #[track_caller]
    pub fn process(&self, comm: &str) -> Value {
        let json = self.json();
        let mut processes = json["processes"].as_array().into_iter().flatten();
        match processes.rfind(|process| process["comm"] == comm) {
            Some(process) => process.clone(),
            None => panic!("no process is called {comm}: {json:#}"),
        }
    }
}

fn output_folder(scratch: &TempDir) -> PathBuf {
    scratch.path().join("capture")
}
