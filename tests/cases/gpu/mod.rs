//! GPU memory, against stand-ins for NVIDIA's two libraries that load as the real ones do.

mod cuda;
mod nvml;

use std::{env, fs, path::PathBuf, process::Command};

use memtrace_tests::*;
use tempfile::TempDir;

/// What the stand-in libcuda charges for a context.
const CONTEXT_BYTES: u64 = 300 * MIB;

/// A make-believe machine. `tests/workloads/gpu/nvml.c` describes the script.
struct Machine {
    folder: TempDir,
    nvml: PathBuf,
}

impl Machine {
    fn new(script: &str) -> Self {
        Self::with_driver(&[], script)
    }

    fn with_driver(flags: &[&str], script: &str) -> Self {
        let nvml = Build::new("gpu/nvml.c").flags(flags).library("libnvidia-ml.so.1").compile();
        let machine = Self { folder: TempDir::new().unwrap(), nvml };
        machine.script(script);
        machine
    }

    /// Replaces the script in one step.
    fn script(&self, script: &str) {
        let lines: String = script.lines().map(|line| format!("{}\n", line.trim())).collect();
        let draft = self.folder.path().join("draft");
        fs::write(&draft, lines).unwrap();
        fs::rename(draft, self.folder.path().join("script")).unwrap();
    }

    fn count_events(&self, event: &str) -> usize {
        let events = fs::read_to_string(self.folder.path().join("events")).unwrap_or_default();
        events.lines().filter(|line| *line == event).count()
    }

    fn host<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let folders = [&self.nvml, &libcuda()].map(|library| library.parent().unwrap().to_owned());
        command.env("LD_LIBRARY_PATH", env::join_paths(folders).unwrap());
        command.env("STAND_IN_GPU", self.folder.path())
    }

    fn daemon(&self, cgroup: &Cgroup, options: &[&str]) -> Tracing {
        daemon_with(cgroup, |command| {
            self.host(command.args(["--interval", "200ms"]).args(options))
        })
    }
}

/// The JSON report of a running memtrace.
fn live_report(tracing: &Tracing) -> serde_json::Value {
    let page = http::get(tracing.address(), "/report?format=json").text();
    serde_json::from_str(&page).unwrap_or_default()
}

#[track_caller]
fn await_warning(tracing: &Tracing, words: &[&str]) {
    eventually(&format!("a warning with {words:?}"), || {
        let report = live_report(tracing);
        let mut warnings = report["warnings"].as_array()?.iter().filter_map(|text| text.as_str());
        warnings.any(|text| words.iter().all(|word| text.contains(word))).then_some(())
    });
}

fn libcuda() -> PathBuf {
    Build::new("gpu/cuda.c").library("libcuda.so.1").compile()
}

/// One scene of `tests/workloads/gpu/calls.c`.
fn scene(name: &str) -> Command {
    let libcuda = libcuda();
    let mut command = Command::new(Build::new("gpu/calls.c").flags([&libcuda]).compile());
    command.arg(name).env("LD_LIBRARY_PATH", libcuda.parent().unwrap());
    command
}

/// Scrapes until a series has this value, or with `None` is absent, and returns that scrape.
#[track_caller]
fn await_series(
    scrape: impl Fn() -> Metrics,
    name: &str,
    labels: &[(&str, &str)],
    bytes: Option<u64>,
) -> Metrics {
    eventually(&format!("{name}{labels:?} to be {bytes:?}"), || {
        Some(scrape()).filter(|metrics| metrics.sum(name, labels) == bytes.map(|b| b as f64))
    })
}
