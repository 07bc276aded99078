//! memtrace shows which code holds the memory of any Linux process.

mod binary;
mod capture;
mod checks;
mod cli;
mod config;
mod gpu;
mod http;
mod launch;
mod model;
mod privilege;
mod report;
mod state;
mod targets;

fn main() -> std::process::ExitCode {
    cli::main()
}
