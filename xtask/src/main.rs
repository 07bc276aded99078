//! `cargo xtask`: sets up, builds, tests, benchmarks and packages memtrace.

mod bpf;
mod shell;

use std::process::ExitCode;

use clap::Parser;

/// Sets up, builds, tests, benchmarks and packages memtrace. Each task installs what it needs.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Rebuild the committed BPF object from memtrace-ebpf and memtrace-common
    Bpf {
        /// Run clippy on the BPF programs instead
        #[arg(long)]
        clippy: bool,
    },
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Bpf { clippy: false } => bpf::refresh(),
        Task::Bpf { clippy: true } => bpf::clippy(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        }
    }
}
