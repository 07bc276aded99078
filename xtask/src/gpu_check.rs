//! Compares memtrace with nvidia-smi and with known allocations, on a real NVIDIA GPU.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fmt, fs, thread};

use anyhow::{Context, Result, ensure};
use memtrace_tests::setup::{self, output_of};
use memtrace_tests::{Build, Child, MIB, Metrics, Tracing, binary, http, start_run, without_sudo};
use nix::unistd::geteuid;

use crate::cases::{build_memtrace, privileged};
use crate::shell::run;

const KERNEL_DRIVER: &str = "/proc/driver/nvidia/version";
const RUNTIME: &str = "nvidia-cuda-runtime-cu12==12.9.79";
const PROCESS_BYTES: &str = "memtrace_gpu_process_bytes";
const SERVING: [&str; 4] = ["--interval", "200ms", "--listen", "127.0.0.1:0"];
/// The steps whose memory ends with its context.
const ENDS_WITH_CONTEXT: [&str; 5] = ["plain", "pitched", "managed", "host_alloc", "host_register"];
const LOOKED_UP: &str = "cuMemAlloc_v2 cuMemAllocPitch_v2 cuMemAllocManaged cuMemFree_v2 \
    cuMemAllocAsync cuMemAllocAsync_ptsz cuMemAllocFromPoolAsync cuMemAllocFromPoolAsync_ptsz \
    cuMemFreeAsync cuMemFreeAsync_ptsz cuMemAllocHost_v2 cuMemHostAlloc cuMemFreeHost \
    cuMemHostRegister_v2 cuMemHostUnregister cuMemCreate cuMemRelease cuMemMap cuMemUnmap \
    cuCtxSetCurrent cuCtxDestroy_v2 cuDevicePrimaryCtxRetain cuDevicePrimaryCtxReset_v2";

#[derive(clap::Args)]
pub struct Options {
    /// The built workload, in the second start of this task, which has root's rights
    #[arg(long, hide = true)]
    workload: Option<PathBuf>,
}

pub fn main(options: Options) -> Result<()> {
    ensure!(
        Path::new(KERNEL_DRIVER).exists() && setup::on_path("nvidia-smi").is_some(),
        "this check needs a real NVIDIA GPU, with its driver loaded and nvidia-smi on the PATH"
    );
    match options.workload {
        Some(workload) if geteuid().is_root() => check(&workload),
        _ => {
            let (memtrace, workload) = (build_memtrace()?, build_workload()?);
            let mut as_root = privileged(&env::current_exe()?);
            run(as_root
                .env("MEMTRACE_BIN", memtrace)
                .args(["gpu-check", "--workload"])
                .arg(workload))
        }
    }
}

fn build_workload() -> Result<PathBuf> {
    let find = "import nvidia.cuda_runtime as runtime; print(runtime.__path__[0])";
    let python = setup::venv(&[RUNTIME])?.join("python");
    let folder = output_of(Command::new(python).args(["-c", find]))?;
    let runtime = Path::new(folder.trim()).join("lib/libcudart_static.a");
    Ok(Build::new("gpu/hardware.c").flags([runtime]).flags(["-ldl", "-lrt"]).compile())
}

#[derive(Default)]
struct Tally {
    failures: u32,
}

impl Tally {
    fn judge(&mut self, holds: bool, claim: fmt::Arguments) {
        println!("{} {claim}", if holds { "ok    " } else { "FAILED" });
        self.failures += u32::from(!holds);
    }
}

fn check(workload: &Path) -> Result<()> {
    for gpu in smi("--query-gpu=name,driver_version,accounting.mode")? {
        println!("note   GPU, driver and accounting mode: {}", gpu.join(", "));
    }
    let mut tally = Tally::default();
    check_allocations(workload, &mut tally)?;
    check_pid_namespace(workload, &mut tally)?;
    ensure!(tally.failures == 0, "{} checks failed", tally.failures);
    println!("memtrace agrees with this machine's driver");
    Ok(())
}

fn check_allocations(workload: &Path, tally: &mut Tally) -> Result<()> {
    let mut tracing = start_run(&SERVING, Command::new(workload).args(LOOKED_UP.split(' ')));
    let pid = tracing.expect("pid");
    let (mut steps, mut before) = (Vec::new(), 0);
    loop {
        match tracing.expect("").split(' ').collect::<Vec<_>>()[..] {
            ["address", name, verdict] => tally.judge(
                verdict == "same",
                format_args!("cuGetProcAddress gives the exported {name}"),
            ),
            ["step", name, kind, bytes] => {
                let bytes: u64 = bytes.parse()?;
                let mib = check_process_total(&tracing, &pid, name, tally)?;
                let (asked, grew) = (bytes / MIB, mib as i64 - before as i64);
                println!(
                    "note   {name}: {asked} MiB asked for, the driver's figure grew by {grew}"
                );
                before = mib;
                if kind == "none" {
                    check_devices(&tracing, tally)?;
                } else {
                    steps.push((name.to_owned(), kind.to_owned(), bytes));
                }
                tracing.send("");
            }
            _ => break,
        }
    }
    let capture = tracing.wait().success();
    for (name, kind, bytes) in &steps {
        let booked = capture.folded(kind, "allocated").under(&["main", name]);
        let claim = "counted once, on a stack that reaches main through the runtime";
        tally.judge(booked == *bytes, format_args!("{name}: {booked} of {bytes} bytes {claim}"));
        if ENDS_WITH_CONTEXT.contains(&name.as_str()) {
            let left = capture.folded(kind, "live").under(&[name]);
            tally.judge(left == 0, format_args!("{name}: {left} bytes left after a device reset"));
        }
    }
    Ok(())
}

/// Returns nvidia-smi's figure for the process, in MiB.
fn check_process_total(tracing: &Tracing, pid: &str, step: &str, tally: &mut Tally) -> Result<u64> {
    let (ours, theirs) = settle(|| {
        let rows = smi("--query-compute-apps=pid,used_memory")?;
        let theirs = rows.iter().find(|row| row[0] == pid).and_then(|row| row[1].parse().ok());
        Ok((mib(&tracing.metrics(), PROCESS_BYTES, ("pid", pid)), theirs))
    })?;
    let figures = compared(ours, theirs);
    tally.judge(ours.is_some() && agree(ours, theirs), format_args!("{step}: process {figures}"));
    Ok(theirs.unwrap_or(0))
}

fn check_devices(tracing: &Tracing, tally: &mut Tally) -> Result<()> {
    for index in 0..smi("--query-gpu=uuid")?.len() {
        for figure in ["total", "used", "reserved"] {
            let (ours, theirs) = settle(|| {
                let rows = smi(&format!("--query-gpu=uuid,memory.{figure}"))?;
                let row = rows.get(index).context("a GPU has gone")?;
                let name = format!("memtrace_gpu_device_{figure}_bytes");
                Ok((mib(&tracing.metrics(), &name, ("gpu", &row[0])), row[1].parse().ok()))
            })?;
            let figures = compared(ours, theirs);
            tally.judge(agree(ours, theirs), format_args!("GPU {index}: {figure} {figures}"));
        }
    }
    // Only the machine's other work can show these: a desktop, or an MPS server.
    let listing = output_of(Command::new("nvidia-smi").args(["-q", "-d", "PIDS"]))?;
    for (kind, lists) in [("C+G", "compute and graphics"), ("M+C", "MPS and compute")] {
        let count = listing.lines().filter(|line| line.ends_with(kind)).count();
        println!("note   processes in both the {lists} lists: {count}");
    }
    for series in tracing.metrics().select("memtrace_gpu_device_unexplained_bytes", &[]) {
        let (gpu, mib) = (series.label("gpu"), series.value as u64 / MIB);
        println!("note   {gpu}: {mib} MiB belong to no listed process");
    }
    Ok(())
}

/// In a container, memtrace must either find the process or say why it cannot.
fn check_pid_namespace(workload: &Path, tally: &mut Tally) -> Result<()> {
    let folder = env::temp_dir().join(format!("memtrace-gpu-check-{}", std::process::id()));
    let mut command = Command::new("unshare");
    command.args(["--pid", "--fork", "--mount-proc", "--kill-child"]).arg(binary());
    command.arg("run").args(SERVING).arg("-o").arg(&folder).arg("--").arg(workload);
    let mut child = Child::spawn(without_sudo(&mut command));
    let pid = child.expect("pid");
    child.expect("step context");
    let address = child.find_in_stderr("memtrace: listening on").parse()?;
    let (found, _) = settle(|| {
        let metrics = Metrics::parse(&http::get(address, "/metrics").text());
        Ok((mib(&metrics, PROCESS_BYTES, ("pid", &pid)).map(|_| 1), Some(1)))
    })?;
    let report = http::get(address, "/report?format=json").text();
    child.wait();
    fs::remove_dir_all(folder)?;
    let (found, refused) = (found.is_some(), report.contains("another pid namespace"));
    let claim = format_args!("in a pid namespace: found {found}, warned of host pids {refused}");
    tally.judge(found != refused, claim);
    Ok(())
}

type Figures = (Option<u64>, Option<u64>);

/// memtrace's figure lags nvidia-smi's by a poll and a snapshot.
fn settle(mut read: impl FnMut() -> Result<Figures>) -> Result<Figures> {
    for _ in 0..20 {
        let (ours, theirs) = read()?;
        if agree(ours, theirs) {
            return Ok((ours, theirs));
        }
        thread::sleep(Duration::from_millis(500));
    }
    read()
}

/// nvidia-smi rounds to whole MiB.
fn agree(ours: Option<u64>, theirs: Option<u64>) -> bool {
    ours.zip(theirs).map_or(ours == theirs, |(ours, theirs)| ours.abs_diff(theirs) <= 1)
}

fn compared(ours: Option<u64>, theirs: Option<u64>) -> String {
    let shown = |mib: Option<u64>| mib.map_or("not available".into(), |mib| format!("{mib} MiB"));
    format!("{}, in nvidia-smi {}", shown(ours), shown(theirs))
}

fn mib(metrics: &Metrics, name: &str, label: (&str, &str)) -> Option<u64> {
    metrics.sum(name, &[label]).map(|bytes| bytes as u64 / MIB)
}

fn smi(query: &str) -> Result<Vec<Vec<String>>> {
    let table =
        output_of(Command::new("nvidia-smi").args([query, "--format=csv,noheader,nounits"]))?;
    Ok(table.lines().map(|row| row.split(", ").map(str::to_owned).collect()).collect())
}
