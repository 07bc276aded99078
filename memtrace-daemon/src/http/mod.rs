//! The read-only HTTP server that `run`, `attach` and `daemon` share.

mod connections;
mod exposition;
mod index;
mod metrics;
mod reports;
mod routes;

use std::{
    io::ErrorKind,
    net::{SocketAddr, TcpListener},
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
    time::Instant,
};

use anyhow::{Context, Result, anyhow};
use axum::body::Bytes;

use crate::model::{DaemonStatus, Profile, Snapshot};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// Every route but `/healthz` asks for this bearer token.
    pub token: Option<String>,
    /// Processes with series of their own; the rest share a remainder.
    pub max_processes: usize,
    /// Sites with series of their own, for each process and kind of memory.
    pub max_sites: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self { token: None, max_processes: 200, max_sites: 5 }
    }
}

/// A bound port that is not served yet.
pub struct Server {
    listener: TcpListener,
    settings: Settings,
}

impl Server {
    pub fn bind(address: SocketAddr, settings: Settings) -> Result<Self> {
        let listener = TcpListener::bind(address).map_err(|error| {
            let advice = match error.kind() {
                ErrorKind::AddrInUse => "the port is busy; pick another with --listen".into(),
                ErrorKind::AddrNotAvailable => "this machine has no such address".into(),
                ErrorKind::PermissionDenied => "pick a port above 1023 with --listen".into(),
                _ => error.to_string(),
            };
            anyhow!("cannot listen on {address}: {advice}")
        })?;
        Ok(Self { listener, settings })
    }

    /// Serves from a thread of its own until memtrace exits.
    pub fn serve(self) -> Result<Publisher> {
        let address = self.listener.local_addr()?;
        if !address.ip().is_loopback() && self.settings.token.is_none() {
            log::warn!("whoever reaches {address} can read process and function names: no token");
        }
        let publisher = Publisher(Arc::new(Shared {
            settings: Mutex::new(Arc::new(self.settings)),
            latest: Mutex::new(Arc::new(Publication::new(Arc::default(), None))),
            profile: Mutex::new(Profile::bounded()),
            rendering: Arc::default(),
        }));
        connections::spawn(self.listener, routes::router(publisher.clone()))
            .context("cannot start the HTTP server")?;
        log::info!("listening on {address}");
        Ok(publisher)
    }
}

#[derive(Clone)]
pub struct Publisher(Arc<Shared>);

struct Shared {
    settings: Mutex<Arc<Settings>>,
    /// Locked only to swap or clone the pointer, so a scrape waits for nothing.
    latest: Mutex<Arc<Publication>>,
    /// All snapshots so far. A report is rendered from a copy.
    profile: Mutex<Profile>,
    rendering: Arc<tokio::sync::Mutex<()>>,
}

impl Publisher {
    /// Takes every snapshot, because each process's end is in only one.
    pub fn publish(&self, snapshot: Arc<Snapshot>) {
        self.publish_with(snapshot, None);
    }

    pub fn publish_with(&self, snapshot: Arc<Snapshot>, status: Option<DaemonStatus>) {
        lock(&self.0.profile).add(&snapshot);
        let publication = Arc::new(Publication::new(snapshot, status));
        // Freed after the lock is released.
        let _previous = std::mem::replace(&mut *lock(&self.0.latest), publication);
    }

    pub fn configure(&self, settings: Settings) {
        *lock(&self.0.settings) = Arc::new(settings);
    }

    fn latest(&self) -> Arc<Publication> {
        lock(&self.0.latest).clone()
    }

    fn settings(&self) -> Arc<Settings> {
        lock(&self.0.settings).clone()
    }
}

struct Publication {
    snapshot: Arc<Snapshot>,
    status: Option<DaemonStatus>,
    at: Instant,
    /// Rendered by the first scrape, so that a snapshot that nobody asks for costs nothing.
    metrics: OnceLock<Bytes>,
}

impl Publication {
    fn new(snapshot: Arc<Snapshot>, status: Option<DaemonStatus>) -> Self {
        Self { snapshot, status, at: Instant::now(), metrics: OnceLock::new() }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
