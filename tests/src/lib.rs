//! The harness that drives the real `memtrace` binary on real programs.
//!
//! Apart from [`setup`], everything here panics with the reason when it fails or runs out of time.

pub mod browser;
mod cgroup;
mod child;
mod cpython;
mod folded;
pub mod http;
mod metrics;
mod prometheus;
pub mod setup;
mod shell;
mod tracing;
pub mod vm;
mod workload;

use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

pub use cgroup::Cgroup;
pub use child::{Child, Finished, finish};
pub use cpython::CPython;
pub use folded::{Folded, FoldedStack};
pub use metrics::{Metrics, Series};
pub use prometheus::Prometheus;
pub use shell::{assert_one_line, on_terminal, shell, status_field};
pub use tracing::{
    Capture, Tracing, attach, binary, daemon, daemon_with, memtrace, run, start_run, without_sudo,
};
pub use workload::{Build, source, workload};

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
/// How long any one step may take. It only ends hangs, so it suits a loaded or emulated machine.
pub const TIME_LIMIT: Duration = Duration::from_secs(300);

/// Installs those of the Debian packages that are missing.
#[track_caller]
pub fn debian(packages: &[&str]) {
    or_fail(setup::debian(packages));
}

/// The interpreter of a virtual environment with pinned packages, such as `polars==0.16.16`.
#[track_caller]
pub fn python(packages: &[&str]) -> PathBuf {
    or_fail(setup::venv(packages)).join("python")
}

/// The `bin` folder of a prefix with conda-forge packages, such as `python=3.13`.
#[track_caller]
pub fn conda(packages: &[&str]) -> PathBuf {
    or_fail(setup::conda(packages))
}

/// Asks `check` again and again until it has an answer.
#[track_caller]
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(answer) = check() {
            return answer;
        }
        assert!(start.elapsed() < TIME_LIMIT, "gave up waiting for {what}");
        thread::sleep(
            (start.elapsed() / 4).clamp(Duration::from_millis(10), Duration::from_secs(1)),
        );
    }
}

/// Checks that `actual` is within `tolerance` of `expected`: 0.05 allows 5% either way.
#[track_caller]
pub fn assert_near(actual: u64, expected: u64, tolerance: f64) {
    assert!(
        actual.abs_diff(expected) as f64 <= expected as f64 * tolerance,
        "{actual} is not within {}% of {expected}",
        tolerance * 100.0
    );
}

#[track_caller]
fn or_fail<T>(outcome: Result<T, impl Into<anyhow::Error>>) -> T {
    match outcome {
        Ok(value) => value,
        Err(error) => panic!("{:#}", error.into()),
    }
}
