//! Whether a pid names a process that can be traced.

use anyhow::{Context, Result, bail, ensure};

use crate::host::process;

pub fn check_target(pid: u32) -> Result<()> {
    let (stat, status) = process::stat(pid)
        .zip(process::status(pid))
        .with_context(|| format!("no such process: {pid}; `pgrep -a NAME` finds a pid"))?;
    let name = status.comm;
    if let Some(owner) =
        process::status_field(pid, "Tgid").filter(|owner| *owner != pid.to_string())
    {
        bail!("{pid} is a thread of process {owner}; give that pid instead");
    }
    ensure!(pid != std::process::id(), "process {pid} is this memtrace, which cannot trace itself");
    ensure!(
        !stat.is_kernel_thread,
        "{pid} ({name}) is a kernel thread, which has no user memory to trace"
    );
    let thread = process::running_thread(pid).with_context(|| {
        format!("process {pid} ({name}) has exited, and only waits for its parent to notice")
    })?;
    ensure!(
        !process::is_32_bit(thread),
        "process {pid} ({name}) is 32-bit; memtrace traces only x86-64 programs"
    );
    Ok(())
}
