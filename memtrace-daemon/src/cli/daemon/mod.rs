//! `memtrace daemon`.

mod cuda_watch;
mod gauges;
mod probing;
mod service;
pub mod trap_cost;

use std::{
    net::SocketAddr,
    path::PathBuf,
    process::ExitCode,
    sync::{
        Arc,
        mpsc::{self, Receiver, Sender},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use nix::sys::stat::{Mode, umask};
use sd_notify::NotifyState;
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM},
    iterator::Signals,
};

use self::service::Service;
use super::tracing::CollectionArgs;
use crate::{
    checks,
    collect::{Scope, TraceOptions, Tracer},
    config::{Config, HeapPolicy, parse_address},
    http::Server,
    model::{HeapMode, Snapshot},
    state::State,
};

/// Also how often systemd's watchdog is fed, unless it asks for more.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// Trace a whole host, rank its leaks, and keep history and OOM profiles
///
/// Example: memtrace daemon --cgroup /sys/fs/cgroup/system.slice
///
/// Options win over the config file. SIGHUP reads that again.
#[derive(clap::Args)]
pub struct Args {
    /// Trace only this cgroup v2 folder, with those below it
    #[arg(long, value_name = "PATH")]
    cgroup: Option<PathBuf>,
    /// The config file [default: /etc/memtrace/memtrace.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where history and OOM profiles go [default: /var/lib/memtrace]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Which processes get heap probes [default: auto]
    #[arg(long, conflicts_with = "no_heap")]
    heap: Option<HeapPolicy>,
    /// Where to serve HTTP. Port 0 picks a free one [default: 127.0.0.1:9847]
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    listen: Option<SocketAddr>,
    #[command(flatten)]
    collection: CollectionArgs,
}

enum Event {
    Snapshot(Arc<Snapshot>),
    Reload,
    Stop,
}

impl Args {
    fn load_config(&self) -> Result<Config> {
        let mut config = Config::load(self.config.as_deref())?;
        config.interval = self.collection.interval.unwrap_or(config.interval);
        config.nvml &= self.collection.options().nvml;
        config.http.listen = self.listen.unwrap_or(config.http.listen);
        config.history.state_dir = self.state_dir.clone().unwrap_or(config.history.state_dir);
        let no_heap =
            (self.collection.heap_mode() == Some(HeapMode::Off)).then_some(HeapPolicy::Off);
        config.heap.mode = self.heap.or(no_heap).unwrap_or(config.heap.mode);
        Ok(config)
    }

    /// That of a process with probes.
    fn heap_mode(&self, config: &Config) -> HeapMode {
        let interval_bytes = config.heap.sample_interval;
        self.collection.heap_mode().unwrap_or(HeapMode::Sampled { interval_bytes })
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let config = args.load_config()?;
    let server = Server::bind(config.http.listen, config.http_settings())?;
    checks::preflight()?;
    // The state folder shows other users' processes.
    umask(Mode::S_IRWXG | Mode::S_IRWXO);
    let state = State::open(&config.history.state_dir, config.history.clone())?;
    let (sender, events) = mpsc::channel();
    forward_signals(sender.clone())?;

    let options = TraceOptions {
        heap: if config.heap.mode == HeapPolicy::All {
            args.heap_mode(&config)
        } else {
            HeapMode::Off
        },
        interval: Some(config.interval),
        nvml: config.nvml,
        ..args.collection.options()
    };
    let (scope, what) = match &args.cgroup {
        Some(path) => (Scope::Cgroup(path.clone()), path.display().to_string()),
        None => (Scope::Host, "the whole host".into()),
    };
    let tracer = Tracer::start(options, scope, move |snapshot| {
        drop(sender.send(Event::Snapshot(snapshot)))
    })?;
    let mut service = Service::new(args, config, tracer.control().clone(), server.serve()?, state);

    serve(&mut service, &events, || log::info!("tracing {what}"));
    notify(NotifyState::Stopping);
    let finished = tracer.finish()?;
    for event in events.try_iter() {
        if let Event::Snapshot(snapshot) = event {
            service.take(snapshot);
        }
    }
    service.close();
    drop(finished);
    Ok(ExitCode::SUCCESS)
}

/// Calls `announce` once the first snapshot is served and the probes that it called for are live.
fn serve(service: &mut Service, events: &Receiver<Event>, announce: impl FnOnce()) {
    let limit = sd_notify::watchdog_enabled().unwrap_or(Duration::MAX);
    let feed_interval = LONGEST_WAIT.min(limit / 4);
    let (mut last_snapshot, mut last_fed) = (Instant::now(), Instant::now());
    let mut announce = Some(announce);
    loop {
        let wait = service.watch_probes().min(feed_interval);
        match events.recv_timeout(wait) {
            Ok(Event::Snapshot(snapshot)) => {
                service.take(snapshot);
                last_snapshot = Instant::now();
                if let Some(announce) = announce.take() {
                    announce();
                    notify(NotifyState::Ready);
                }
            }
            Ok(Event::Reload) => service.reload(),
            Ok(Event::Stop) => return,
            Err(_) => {}
        }
        if last_fed.elapsed() >= feed_interval && last_snapshot.elapsed() < service.stalled_after()
        {
            notify(NotifyState::Watchdog);
            last_fed = Instant::now();
        }
    }
}

fn forward_signals(events: Sender<Event>) -> Result<()> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM])?;
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        for signal in signals.forever() {
            drop(events.send(if signal == SIGHUP { Event::Reload } else { Event::Stop }));
        }
    })?;
    Ok(())
}

/// Does nothing outside systemd.
fn notify(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        log::debug!("cannot notify systemd: {error}");
    }
}
