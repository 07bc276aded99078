//! `memtrace attach`.

use std::{
    process::ExitCode,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::{session::Session, tracing::TracingArgs};
use crate::{
    checks,
    collect::{Adoption, TraceOptions},
    host,
    model::parse_duration,
    privilege,
};

const POLL_TIME: Duration = Duration::from_millis(50);

/// Trace running processes and their descendants, until Ctrl-C or their exit
///
/// Example: memtrace attach 4242 --duration 30s
#[derive(clap::Args)]
pub struct Args {
    #[arg(required = true, value_name = "PID", value_parser = parse_pid)]
    pids: Vec<u32>,
    /// Stop after this long, such as 30s or 5m
    #[arg(long, value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Leave out the processes' descendants
    #[arg(long)]
    no_children: bool,
    #[command(flatten)]
    tracing: TracingArgs,
}

fn parse_pid(text: &str) -> Result<u32, &'static str> {
    text.parse().map_err(|_| "give a process id; `pgrep NAME` finds one by name")
}

pub fn run(args: &Args) -> Result<ExitCode> {
    args.pids.iter().try_for_each(|pid| checks::check_target(*pid))?;
    privilege::obtain()?;
    let is_interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        // A second Ctrl-C does not wait for the reports.
        if signal == SIGINT {
            signal_hook::flag::register_conditional_default(signal, Arc::clone(&is_interrupted))?;
        }
        signal_hook::flag::register(signal, Arc::clone(&is_interrupted))?;
    }

    let comm = |pid: u32| host::process::status(pid).unwrap_or_default().comm;
    let options =
        TraceOptions { follow_children: !args.no_children, ..args.tracing.collection.options() };
    let session = Session::start(&args.tracing, options, &comm(args.pids[0]), args.pids[0])?;
    let mut adopted = Vec::new();
    for pid in &args.pids {
        let name = format!("{} ({pid})", comm(*pid));
        session.control().adopt(*pid, Adoption::Running)?;
        adopted.push(name);
    }
    session.announce(&adopted.join(", "));

    let started = Instant::now();
    let time_left = || {
        args.duration.map_or(Duration::MAX, |duration| duration.saturating_sub(started.elapsed()))
    };
    while !is_interrupted.load(Ordering::Relaxed)
        && !time_left().is_zero()
        && session.control().has_processes()
    {
        thread::sleep(POLL_TIME.min(time_left()));
    }
    session.finish()?;
    Ok(ExitCode::SUCCESS)
}
