//! The command line.

mod doctor;
mod logger;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Shows which code holds the memory of any Linux process.
///
/// Example: memtrace run -- python3 job.py
#[derive(Parser)]
#[command(name = "memtrace", version)]
struct Cli {
    /// Also print memtrace's own diagnostics, those of its BPF programs included
    #[arg(short, long, global = true)]
    verbose: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Check the kernel, privileges and GPU, and print the fix for each problem
    Doctor,
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    logger::install(cli.verbose);
    let outcome: anyhow::Result<ExitCode> = match cli.command {
        Command::Doctor => doctor::run(),
    };
    outcome.unwrap_or_else(|error| {
        log::error!("{error:#}");
        ExitCode::FAILURE
    })
}
