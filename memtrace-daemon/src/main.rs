//! memtrace shows which code holds the memory of any Linux process.

mod binary;
mod bpf;
mod capture;
mod checks;
mod cli;
mod collect;
mod config;
mod gpu;
mod host;
mod http;
mod launch;
mod model;
mod privilege;
mod python;
mod report;
mod state;
mod symbols;
mod targets;

fn main() -> std::process::ExitCode {
    cli::main()
}
