//! Killing memtrace, at any moment, costs its targets nothing.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use memtrace_tests::*;
use nix::sys::signal::Signal;
use tempfile::TempDir;

const USUAL_KILLS: u64 = 40;
/// Most of a round is spent waiting.
const AT_ONCE: usize = 4;
const OPTIONS: [&str; 5] = ["--exact", "--interval", "20ms", "-o", "out"];

/// When to kill: so long after memtrace's start, or after its first snapshot.
#[derive(Clone, Copy, Debug)]
enum Moment {
    Starting(Duration),
    Tracing(Duration),
}

impl Moment {
    fn from_seed(seed: u64, start_up: Duration) -> Self {
        let mut hasher = DefaultHasher::new();
        seed.hash(&mut hasher);
        let share = hasher.finish() as f64 / u64::MAX as f64;
        if (seed / AT_ONCE as u64).is_multiple_of(2) {
            Self::Starting(start_up.mul_f64(1.2 * share))
        } else {
            Self::Tracing(Duration::from_millis(100).mul_f64(share))
        }
    }

    fn kill(self, memtrace: &Child, folder: &Path) {
        let report = || finish(memtrace_tests::memtrace(&["report", "out"]).current_dir(folder));
        match self {
            Self::Starting(delay) => thread::sleep(delay),
            Self::Tracing(delay) => {
                memtrace.find_in_stderr("memtrace: tracing");
                eventually("a snapshot", || report().status.success().then_some(()));
                thread::sleep(delay);
            }
        }
        memtrace.signal(Signal::SIGKILL);
        assert_eq!(memtrace.wait_for_exit().code(), None, "{}", memtrace.stderr());
        let report = report();
        if matches!(self, Self::Tracing(_)) {
            report.success();
        } else if !report.status.success() {
            assert_one_line(&report, &["out"]);
        }
    }
}

/// Whether the process's C library is, byte for byte, what its file holds: a probe is a patch.
fn is_unpatched(pid: u32) -> bool {
    let memory = File::open(format!("/proc/{pid}/mem")).unwrap();
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let hex = |text| u64::from_str_radix(text, 16).unwrap();
    let libc = maps.lines().find(|line| line.contains(" r-xp ") && line.contains("/libc.so"));
    let fields: Vec<_> = libc.unwrap().split_whitespace().collect();
    let (start, end) = fields[0].split_once('-').unwrap();
    let read = |file: &File, at| {
        let mut bytes = vec![0; (hex(end) - hex(start)) as usize];
        file.read_exact_at(&mut bytes, at).unwrap();
        bytes
    };
    read(&memory, hex(start)) == read(&File::open(fields[5]).unwrap(), hex(fields[2]))
}

fn assert_unharmed(pid: u32, streams: &mut Child) {
    eventually("the probes to come off", || is_unpatched(pid).then_some(()));
    assert_eq!(status_field(pid, "TracerPid"), "0");
    streams.send("");
    streams.expect("intact");
}

/// Calls `round` with each seed's moment and an empty folder. `run` and `attach` share the kills.
fn for_each_moment(round: impl Fn(Moment, &Path) + Sync) {
    let kills = std::env::var("MEMTRACE_KILLS").map_or(USUAL_KILLS, |count| count.parse().unwrap());
    let started = Instant::now();
    let tracing = start_run(&["--exact"], &Command::new("true"));
    let start_up = started.elapsed();
    tracing.wait().success();
    thread::scope(|scope| {
        for first in 0..AT_ONCE as u64 {
            let round = &round;
            scope.spawn(move || {
                for seed in (first..kills / 2).step_by(AT_ONCE) {
                    let moment = Moment::from_seed(seed, start_up);
                    println!("seed {seed}: {moment:?}");
                    round(moment, TempDir::new().unwrap().path());
                }
            });
        }
    });
}

#[test]
fn killing_run_harms_no_target() {
    let program = workload("self_checking.c", &[]);
    for_each_moment(|moment, folder| {
        let mut command = memtrace(&["run"]);
        let mut run = Child::spawn(command.args(OPTIONS).arg(&program).current_dir(folder));
        moment.kill(&run, folder);
        // Killed before it forked, memtrace has started nothing.
        if let Some(pid) = run.try_expect("ready") {
            assert_unharmed(pid.parse().unwrap(), &mut run);
        } else {
            assert!(!run.stderr().contains("memtrace: tracing"), "{}", run.stderr());
        }
        let output = run.wait();
        assert!(!output.stderr.contains("Assertion"), "{output}");
    });
}

#[test]
fn killing_attach_harms_no_target() {
    let program = workload("self_checking.c", &[]);
    for_each_moment(|moment, folder| {
        let mut target = Child::spawn_ready(&mut Command::new(&program));
        let mut command = memtrace(&["attach", &target.pid().to_string()]);
        moment.kill(&Child::spawn(command.args(OPTIONS).current_dir(folder)), folder);
        assert_unharmed(target.pid(), &mut target);
        target.wait().success();
    });
}

#[test]
fn probes_are_patches_that_a_detach_removes() {
    let target = Child::spawn_ready(&mut Command::new(workload("stepped_leak.c", &[])));
    let tracing = attach(target.pid(), &[]);
    assert!(!is_unpatched(target.pid()));
    tracing.stop();
    assert!(is_unpatched(target.pid()));
}
