//! `memtrace run`.

use std::{env, ffi::OsString, path::Path, process::ExitCode};

use anyhow::{Context, Result};

use super::{session::Session, tracing::TracingArgs};
use crate::{
    collect::Adoption,
    launch::{self, NotStarted, Relay},
    model::{Memory, format_size, parse_size},
    privilege::{self, Invoker, Launcher, SudoTracer, Ticket},
};

const OVER_LIMIT: u8 = 123;
const MEMTRACE_FAILED: u8 = 125;

#[derive(clap::Args)]
pub struct RunArgs {
    /// Exit with 123 if the process tree's peak resident memory exceeded this, such as 600MB
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    fail_above: Option<u64>,
    /// Never pause the command, which spares it ptrace but may miss the first moments of each
    /// process and library
    #[arg(long)]
    no_hold: bool,
    /// Under sudo, run the command as root instead of as the user who called sudo
    #[arg(long)]
    as_root: bool,
    #[arg(long, hide = true)]
    tracer_for: Option<Ticket>,
    /// The program to run, and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    tracing: TracingArgs,
}

pub fn run(args: &RunArgs) -> ExitCode {
    let outcome = match args.tracer_for {
        Some(ticket) => trace_for_launcher(args, ticket),
        None if privilege::should_ask_sudo() => launch_for_tracer(args),
        None => launch_and_trace(args),
    };
    outcome.unwrap_or_else(report_failure).into()
}

/// Whether a command line that could not be parsed was meant for `run`.
pub fn is_requested() -> bool {
    let mut words = env::args_os().skip(1);
    words.find(|word| !word.as_encoded_bytes().starts_with(b"-")).is_some_and(|verb| verb == "run")
}

/// The usual status for misuse, 2, could be taken for the command's own.
pub fn misused(error: &clap::Error) -> ExitCode {
    let _ = error.print();
    MEMTRACE_FAILED.into()
}

fn launch_and_trace(args: &RunArgs) -> Result<u8> {
    let user = if args.as_root { None } else { Invoker::get()? };
    let (relay, command) = Relay::launch(&args.command, user)?;
    let session = start_session(args, command.pid())?;
    let status = if args.no_hold {
        launch::run_unheld(relay, command)?
    } else {
        launch::run_held(relay, command, sync_of(&session))?
    };
    Ok(exit_code(status, finish_session(args, session)?))
}

fn launch_for_tracer(args: &RunArgs) -> Result<u8> {
    anyhow::ensure!(!args.as_root, "--as-root needs memtrace itself to be started with sudo");
    let (relay, command) = Relay::launch(&args.command, None)?;
    let Some(tracer) = SudoTracer::start(command.pid())? else { return Ok(MEMTRACE_FAILED) };
    let status = launch::run_unheld(relay, command)?;
    Ok(exit_code(status, tracer.finish()?))
}

fn trace_for_launcher(args: &RunArgs, ticket: Ticket) -> Result<u8> {
    let launcher = Launcher::join(ticket)?;
    let trace = || {
        let session = start_session(args, ticket.command)?;
        if args.no_hold {
            launcher.say_ready()?;
            launcher.wait_for_end();
        } else {
            let (until, on_held) = (launcher.descriptor(), || launcher.say_ready());
            launch::hold_for_launcher(ticket.command, until, on_held, sync_of(&session))?;
        }
        finish_session(args, session)
    };
    let verdict = trace().unwrap_or_else(report_failure);
    launcher.send_verdict(verdict);
    Ok(verdict)
}

fn start_session(args: &RunArgs, pid: u32) -> Result<Session> {
    let name = Path::new(&args.command[0]).file_name().unwrap_or_default().to_string_lossy();
    let session = Session::start(&args.tracing, args.tracing.collection.options(), &name, pid)?;
    session.control().adopt(pid, Adoption::Launched { hold: !args.no_hold })?;
    session.announce(&format!("{name} ({pid})"));
    Ok(session)
}

fn sync_of(session: &Session) -> impl Fn() + Send + use<> {
    let control = session.control().clone();
    move || control.sync()
}

/// Writes the reports, and returns the verdict on `--fail-above`.
fn finish_session(args: &RunArgs, session: Session) -> Result<u8> {
    let last = session.finish()?;
    let Some(limit) = args.fail_above else { return Ok(0) };
    let resident = last.tree[Memory::Resident];
    let peak = resident.context("cannot check --fail-above: resident memory went unmeasured")?;
    let (is_over, peak) = (peak.peak_bytes > limit, format_size(peak.peak_bytes));
    let limit = format_size(limit);
    if is_over {
        log::error!("resident memory peaked at {peak}, over the limit of {limit} (--fail-above)");
        return Ok(OVER_LIMIT);
    }
    log::info!("resident memory peaked at {peak}, within the limit of {limit}");
    Ok(0)
}

/// The command's own failure counts for more than a broken limit, and memtrace's for most.
fn exit_code(status: u8, verdict: u8) -> u8 {
    if status == 0 || verdict == MEMTRACE_FAILED { verdict } else { status }
}

fn report_failure(error: anyhow::Error) -> u8 {
    log::error!("{error:#}");
    error.downcast_ref().map_or(MEMTRACE_FAILED, NotStarted::exit_code)
}
