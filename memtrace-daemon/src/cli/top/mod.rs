//! `memtrace top`: a live view of a daemon, or of one process tree.

mod draw;
mod feed;
mod local;
mod remote;
mod screen;

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
    process::ExitCode,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Result, ensure};
use ratatui::{
    DefaultTerminal,
    crossterm::event::{self, Event},
};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use super::{output::wants_colour, tracing::CollectionArgs};
use crate::{
    checks,
    collect::{Adoption, Scope, TraceOptions, Tracer},
    privilege,
};
use feed::{Feed, Poller, REFRESH};
use local::Local;
use remote::Remote;
use screen::Screen;

/// Watch memory live, of a daemon's processes or of one process and its descendants
///
/// Example: memtrace top --pid 4242
#[derive(clap::Args)]
pub struct Args {
    /// Where the daemon, or a trace with --listen, serves HTTP
    #[arg(value_name = "ADDR", default_value = "127.0.0.1:9847")]
    address: String,
    /// A file that holds the daemon's bearer token
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Trace this process and its descendants, instead of asking a daemon
    #[arg(long, conflicts_with_all = ["address", "token_file"])]
    pid: Option<u32>,
    #[command(flatten, next_help_heading = "With --pid")]
    collection: CollectionArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    ensure!(
        io::stdin().is_terminal() && io::stdout().is_terminal(),
        "top needs a terminal: in a script, use memtrace report or the daemon's /processes"
    );
    match args.pid {
        Some(pid) => trace(pid, args.collection.options())?,
        None => show(Remote::new(&args.address, args.token_file.as_deref())?)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn trace(pid: u32, options: TraceOptions) -> Result<()> {
    checks::check_target(pid)?;
    privilege::obtain()?;
    let options = TraceOptions { interval: options.interval.or(Some(REFRESH)), ..options };
    let feed = Local::new(pid);
    let sink = feed.clone();
    let tracer = Tracer::start(options, Scope::Adopted, move |snapshot| sink.publish(snapshot))?;
    let shown = tracer.control().adopt(pid, Adoption::Running).and_then(|_| {
        tracer.control().snapshot_now();
        show(feed)
    });
    tracer.finish().and(shown)
}

fn show(mut feed: impl Feed) -> Result<()> {
    let stop = Arc::new(AtomicBool::new(false));
    // The first failure is an ordinary error, on an ordinary screen.
    let screen = Screen::new(feed.title(), feed.overview()?);
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
        signal_hook::flag::register(signal, stop.clone())?;
    }
    // A message would write over the screen. Warnings have their own line on it.
    let level = log::max_level();
    log::set_max_level(log::LevelFilter::Off);
    // This also makes a panic restore the terminal.
    let outcome = ratatui::try_init()
        .and_then(|mut terminal| interact(&mut terminal, screen, &Poller::start(feed), &stop));
    let _ = ratatui::try_restore();
    log::set_max_level(level);
    // After a hang-up there is no terminal left to fail on.
    if stop.load(Ordering::Relaxed) { Ok(()) } else { Ok(outcome?) }
}

fn interact(
    terminal: &mut DefaultTerminal,
    mut screen: Screen,
    poller: &Poller,
    stop: &AtomicBool,
) -> io::Result<()> {
    let has_colour = wants_colour();
    let mut is_stale = true;
    while !stop.load(Ordering::Relaxed) && !screen.is_done {
        for update in poller.updates() {
            screen.receive(update);
            is_stale = true;
        }
        if std::mem::take(&mut is_stale) {
            terminal.draw(|frame| draw::draw(frame, &mut screen, has_colour))?;
        }
        if event::poll(Duration::from_millis(100))? {
            let wanted = screen.wanted_sites();
            if let Event::Key(key) = event::read()? {
                screen.press(key);
            }
            if screen.wanted_sites() != wanted {
                poller.ask_for(screen.wanted_sites());
            }
            is_stale = true;
        }
    }
    Ok(())
}
