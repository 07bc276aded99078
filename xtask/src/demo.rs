//! Traces a small leaking program, from a bare checkout to a flame graph.

use anyhow::Result;
use memtrace_tests::setup::say;
use memtrace_tests::workload;

use crate::cases::build_memtrace;
use crate::shell::{self, command, run};

pub fn main() -> Result<()> {
    let memtrace = build_memtrace()?;
    let program = workload("photo_server.c", &[]);
    let capture = shell::target().join("demo");
    say("tracing tests/workloads/photo_server.c, which leaks in `remember_thumbnail`");
    // Without privilege, memtrace asks sudo by itself.
    run(command(memtrace).args(["run", "--force", "-o"]).arg(&capture).arg("--").arg(program))?;
    println!("Flame graph: {}", capture.join("flamegraph.svg").display());
    println!("Full report: {}", capture.join("report.html").display());
    Ok(())
}
