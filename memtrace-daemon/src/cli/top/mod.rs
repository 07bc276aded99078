//! `memtrace top`: a live view of a daemon, or of one process tree.

mod draw;
mod feed;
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

use super::output::wants_colour;
use feed::{Feed, Poller};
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
}

pub fn run(args: Args) -> Result<ExitCode> {
    ensure!(
        io::stdin().is_terminal() && io::stdout().is_terminal(),
        "top needs a terminal: in a script, use memtrace report or the daemon's /processes"
    );
    let stop = Arc::new(AtomicBool::new(false));
    show(Remote::new(&args.address, args.token_file.as_deref())?, &stop)?;
    Ok(ExitCode::SUCCESS)
}

fn show(mut feed: impl Feed, stop: &Arc<AtomicBool>) -> Result<()> {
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
        .and_then(|mut terminal| interact(&mut terminal, screen, &Poller::start(feed), stop));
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
