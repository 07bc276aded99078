//! Whether a pid names a process that can be traced.

use std::{
    fs::{self, File},
    io::{ErrorKind, Read},
    process,
};

use anyhow::{Context, Result, bail, ensure};

/// PF_KTHREAD, among the flags in /proc/PID/stat.
const KERNEL_THREAD: u64 = 0x0020_0000;
const ELF_32_BIT: &[u8; 5] = b"\x7fELF\x01";

pub fn check_target(pid: u32) -> Result<()> {
    let read = |name| match fs::read(format!("/proc/{pid}/{name}")) {
        Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            Err(error).with_context(|| format!("cannot read process {pid}"))
        }
        Err(_) => bail!("no such process: {pid}; `pgrep -a NAME` finds a pid"),
    };
    let (status, stat) = (read("status")?, read("stat")?);
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or("").trim();
    let (name, owner) = (field("Name:"), field("Tgid:"));

    ensure!(
        owner == pid.to_string(),
        "{pid} is a thread of process {owner}; give that pid instead"
    );
    ensure!(pid != process::id(), "process {pid} is this memtrace, which cannot trace itself");
    let flags = stat.rsplit_once(')').and_then(|(_, rest)| rest.split_whitespace().nth(6));
    ensure!(
        flags.and_then(|flags| flags.parse::<u64>().ok()).unwrap_or(0) & KERNEL_THREAD == 0,
        "{pid} ({name}) is a kernel thread, which has no user memory to trace"
    );
    // A process lives on after its main thread, which then shows as a zombie.
    ensure!(
        !field("State:").starts_with('Z') || field("Threads:") != "1",
        "process {pid} ({name}) has exited, and only waits for its parent to notice"
    );
    ensure!(
        !is_32_bit(pid),
        "process {pid} ({name}) is 32-bit; memtrace traces only x86-64 programs"
    );
    Ok(())
}

fn is_32_bit(pid: u32) -> bool {
    let mut start = [0; ELF_32_BIT.len()];
    let program = File::open(format!("/proc/{pid}/exe"));
    program.and_then(|mut file| file.read_exact(&mut start)).is_ok() && &start == ELF_32_BIT
}
