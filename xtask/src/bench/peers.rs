//! The other tools, each aimed at the workload's process alone.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use memtrace_tests::setup::{self, output_of};
use memtrace_tests::{Child, debian};
use tempfile::TempDir;

use super::table::Sample;
use super::workload::{Allocator, Workload};

const JEMALLOC: &str = "/usr/lib/x86_64-linux-gnu/libjemalloc.so.2";

/// Finds the blocks and mappings that are live when the work is done.
pub fn memleak(workload: &Workload) -> Result<Sample> {
    debian(&["bpfcc-tools", "linux-headers-amd64"]);
    let mut target = Child::spawn_ready(&mut workload.command());
    let library = if workload.allocator == Allocator::SharedJemalloc { JEMALLOC } else { "c" };
    let mut memleak = Child::spawn(
        Command::new("/usr/bin/python3")
            .env("BCC_KERNEL_SOURCE", kernel_headers()?)
            .args(["-c", include_str!("memleak.py"), "--pid", &target.pid().to_string()])
            .args(["--obj", library, "--older=0", "--top=1000000", "1", "1"]),
    );
    memleak.expect("attached");
    let value = workload.work(&mut target)?;
    let report = memleak.wait().success().stdout;
    let bytes_of = |line: &str| line.split_once(" bytes in ")?.0.trim().parse::<u64>().ok();
    Ok(found(value, "heap and mapped", report.lines().filter_map(bytes_of).sum()))
}

/// bcc compiles against one folder, and Debian splits the headers over two. memleak reads only
/// registers, so they need not be those of the running kernel.
fn kernel_headers() -> Result<PathBuf> {
    setup::cached("kernel-headers", |folder| {
        let merge = "for part in /usr/src/linux-headers-*-common /usr/src/linux-headers-*-amd64; \
                     do cp -RL \"$part/include\" \"$part/arch\" .; done";
        output_of(Command::new("sh").args(["-ec", merge]).current_dir(folder)).map(drop)
    })
}

pub fn heaptrack(workload: &Workload) -> Result<Sample> {
    debian(&["heaptrack"]);
    let folder = TempDir::new()?;
    let mut command = Command::new("heaptrack");
    command.arg("-o").arg(folder.path().join("profile"));
    let value = run_to_end(workload, command.arg(&workload.program).args(&workload.arguments))?;

    let summary = output_of(Command::new("heaptrack_print").arg(only_file(folder.path())?))?;
    let peak =
        (summary.lines().find_map(|line| line.strip_prefix("peak heap memory consumption: ")))
            .context("heaptrack printed no peak")?;
    let (number, unit) = peak.split_at(peak.len() - 1);
    let power = "BKMGT".find(unit).context("heaptrack printed an unknown unit")?;
    Ok(found(value, "heap", (number.parse::<f64>()? * 1e3f64.powi(power as i32)) as u64))
}

/// Finds what is live at the exit, at its default interval of 512 KiB.
pub fn jemalloc_profiler(workload: &Workload) -> Result<Sample> {
    let folder = TempDir::new()?;
    let settings = format!("prof:true,prof_final:true,prof_prefix:{}/p", folder.path().display());
    let value = run_to_end(workload, workload.command().env("MALLOC_CONF", settings))?;
    let profile = fs::read_to_string(only_file(folder.path())?)?;
    Ok(found(value, "heap", unsampled_bytes(&profile).context("jemalloc's profile is damaged")?))
}

/// Scales each stack's samples up by their chance of being taken, as jeprof does.
fn unsampled_bytes(profile: &str) -> Option<u64> {
    let interval: f64 = profile.lines().next()?.strip_prefix("heap_v2/")?.parse().ok()?;
    let mut total = 0.0;
    for stack in profile.split("\n@ ").skip(1) {
        let mut counts =
            stack.split_once("t*: ")?.1.split([':', ' ']).filter(|word| !word.is_empty());
        let blocks: f64 = counts.next()?.parse().ok()?;
        let bytes: f64 = counts.next()?.parse().ok()?;
        if blocks > 0.0 {
            total += bytes / (1.0 - (-bytes / blocks / interval).exp());
        }
    }
    Some(total as u64)
}

pub fn memray(workload: &Workload) -> Result<Sample> {
    let folder = TempDir::new()?;
    let profile = folder.path().join("profile");
    let mut command = Command::new(&workload.program);
    command.args(["-m", "memray", "run", "--quiet", "--native", "-o"]).arg(&profile);
    let value = run_to_end(workload, command.args(&workload.arguments))?;
    let read_peak =
        "import memray, sys; print(memray.FileReader(sys.argv[1]).metadata.peak_memory)";
    let peak = output_of(Command::new(&workload.program).args(["-c", read_peak]).arg(&profile))?;
    Ok(found(value, "heap and mapped", peak.trim().parse()?))
}

fn run_to_end(workload: &Workload, command: &mut Command) -> Result<f64> {
    let mut child = Child::spawn_ready(command);
    let value = workload.work(&mut child)?;
    workload.release(&mut child)?;
    child.wait().success();
    Ok(value)
}

fn only_file(folder: &Path) -> Result<PathBuf> {
    Ok(fs::read_dir(folder)?.next().context("it wrote no profile")??.path())
}

fn found(value: f64, kind: &'static str, bytes: u64) -> Sample {
    Sample { found: vec![(kind, bytes)], ..value.into() }
}
