//! `cargo xtask`: sets up, builds, tests, benchmarks and packages memtrace.

mod bench;
mod bpf;
mod cases;
mod demo;
mod dist;
mod footprint;
mod gpu_check;
mod lint;
mod shell;
mod soak;
mod test;
mod vm;

use std::process::ExitCode;

use clap::Parser;

/// Sets up, builds, tests, benchmarks and packages memtrace. Each task installs what it needs.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Trace a small leaking program, and print where its flame graph is
    Demo,
    /// Run every check: linters, unit tests, the cases, and a short set on older kernels
    Test,
    /// Format the source of every language
    Fmt,
    /// Run the formatters' checks, the linters and the type checkers
    Lint,
    /// Rebuild the committed BPF object from memtrace-ebpf and memtrace-common
    Bpf {
        /// Run clippy on the BPF programs instead
        #[arg(long)]
        clippy: bool,
    },
    /// Run the tracing cases in QEMU, on Debian's 6.1 and 6.12 kernels
    Vm(vm::Options),
    /// Measure memtrace beside its peers, and against its targets
    Bench(bench::Options),
    /// Build a .deb and a tarball in target/dist
    Dist,
    /// Run the daemon through process churn, and check that it does not grow
    Soak(soak::Options),
    /// Compare memtrace with nvidia-smi and known allocations, on a real NVIDIA GPU
    GpuCheck(gpu_check::Options),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Demo => demo::main(),
        Task::Test => test::main(),
        Task::Fmt => lint::format(lint::Formatting::Apply),
        Task::Lint => lint::check(),
        Task::Bpf { clippy: false } => bpf::refresh(),
        Task::Bpf { clippy: true } => bpf::clippy(),
        Task::Vm(options) => vm::main(options),
        Task::Bench(options) => bench::main(options),
        Task::Dist => dist::main(),
        Task::Soak(options) => soak::main(options),
        Task::GpuCheck(options) => gpu_check::main(options),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        }
    }
}
