//! `memtrace daemon`: here on a cgroup of its own, and on a whole host only in a guest.

mod budget;
mod config;
mod guest;
mod history;
mod leaks;
mod metrics;
mod server;

use std::{fs, process::Command};

use memtrace_tests::*;
use nix::sys::signal::Signal;
use serde_json::Value;
use tempfile::NamedTempFile;

/// Starts `service.c` in the cgroup. Its name is its first argument.
fn service(cgroup: &Cgroup, arguments: &[&str]) -> Child {
    Child::spawn_ready(cgroup.enter(Command::new(workload("service.c", &[])).args(arguments)))
}

/// Starts `stepped_leak.c` in the cgroup.
fn stepped(cgroup: &Cgroup) -> Child {
    Child::spawn_ready(cgroup.enter(&mut Command::new(workload("stepped_leak.c", &[]))))
}

const STEP_BYTES: u64 = 16 << 20;

fn leak_a_step(leaker: &mut Child) {
    leaker.send("");
    leaker.expect("leaked");
}

/// A daemon that takes a snapshot every 100 ms, and its config file.
struct Daemon {
    tracing: Tracing,
    config: NamedTempFile,
}

impl Daemon {
    fn start(cgroup: &Cgroup, config_text: &str, options: &[&str]) -> Self {
        let config = NamedTempFile::new().unwrap();
        fs::write(&config, config_text).unwrap();
        let own = ["--interval", "100ms", "--config", config.path().to_str().unwrap()];
        Self { tracing: daemon(cgroup, &[&own, options].concat()), config }
    }

    /// Returns the rest of the line that says how it went.
    fn reload(&mut self, config_text: &str, outcome: &str) -> String {
        fs::write(&self.config, config_text).unwrap();
        self.tracing.signal(Signal::SIGHUP);
        self.tracing.expect_stderr(outcome)
    }

    fn get(&self, path: &str) -> http::Response {
        http::get(self.tracing.address(), path)
    }

    fn overview(&self) -> Value {
        serde_json::from_slice(&self.get("/processes").success().body).unwrap()
    }

    fn suspects(&self) -> Vec<Value> {
        self.overview()["suspects"].as_array().unwrap().clone()
    }

    /// The process's line in `/processes`.
    fn row(&self, process: &Child) -> Option<Value> {
        let overview = self.overview();
        overview["processes"].as_array()?.iter().find(|row| row["pid"] == process.pid()).cloned()
    }

    #[track_caller]
    fn await_level(&self, process: &Child, level: &str) {
        eventually(&format!("the heap level {level}"), || {
            self.row(process).filter(|row| row["heap_level"] == level)
        });
    }

    fn await_snapshots(&self, count: usize) {
        for _ in 0..count {
            let last = self.overview()["time"].clone();
            eventually("a snapshot", || (self.overview()["time"] != last).then_some(()));
        }
    }

    fn folded(&self, query: &str) -> Folded {
        Folded::parse(&self.get(&format!("/report?format=folded&{query}")).success().text())
    }
}
