//! The command line.

mod attach;
mod daemon;
mod diff;
mod doctor;
mod logger;
mod manuals;
mod output;
mod report;
mod run;
mod session;
mod top;
mod tracing;
mod when;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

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
    /// Run a command, and trace it and all its descendants from their first allocation
    ///
    /// Example: memtrace run --fail-above 600MB -- python3 job.py
    Run(run::RunArgs),
    Attach(attach::Args),
    Daemon(daemon::Args),
    Report(report::Args),
    Diff(diff::Args),
    Top(top::Args),
    /// Check the kernel, privileges and GPU, and print the fix for each problem
    Doctor,
    /// Print the completion script for a shell
    Completions {
        shell: clap_complete::Shell,
    },
    /// Write the man pages into a folder
    Man {
        folder: std::path::PathBuf,
    },
    /// The child on which the daemon measures what a trap costs
    #[command(name = daemon::trap_cost::COMMAND, hide = true)]
    TimeCalls,
}

pub fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() && run::is_requested() => return run::misused(&error),
        Err(error) => error.exit(),
    };
    logger::install(cli.verbose);
    let outcome: anyhow::Result<ExitCode> = match cli.command {
        Command::Run(args) => Ok(run::run(&args)),
        Command::Attach(args) => attach::run(&args),
        Command::Daemon(args) => daemon::run(args),
        Command::TimeCalls => daemon::trap_cost::time_calls(),
        Command::Report(args) => report::run(args),
        Command::Diff(args) => diff::run(args),
        Command::Top(args) => top::run(args),
        Command::Doctor => doctor::run(),
        Command::Completions { shell } => manuals::print_completions(Cli::command(), shell),
        Command::Man { folder } => manuals::write_man_pages(Cli::command(), &folder),
    };
    outcome.unwrap_or_else(|error| {
        log::error!("{error:#}");
        ExitCode::FAILURE
    })
}
