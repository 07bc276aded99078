//! memtrace shows which code holds the memory of any Linux process.

mod binary;
mod cli;
mod gpu;
mod model;

fn main() -> std::process::ExitCode {
    cli::main()
}
