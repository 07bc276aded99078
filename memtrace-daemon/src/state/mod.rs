//! The daemon's state folder: history, and the last profiles of processes killed for memory.
//! A thread of its own writes it, so that a slow disk delays neither probes nor scrapes.

mod folder;
mod history;
mod oom;
mod retention;

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc::{self, Receiver, SyncSender},
    },
    thread::JoinHandle,
};

use anyhow::Result;

use self::{folder::Folder, history::History};
use crate::{
    config::HistoryConfig,
    model::{Process, Snapshot, SuspectRow},
};

/// Enough for a cgroup whose processes are all killed at once.
const MAX_WAITING_JOBS: usize = 64;

pub struct State {
    jobs: SyncSender<Job>,
    writer: JoinHandle<()>,
    counters: Arc<Counters>,
}

#[derive(Default)]
struct Counters {
    bytes: AtomicU64,
    failures: AtomicU64,
}

enum Job {
    Snapshot(Arc<Snapshot>),
    OomKill(Arc<Process>, Vec<SuspectRow>),
    Configure(HistoryConfig),
}

impl State {
    pub fn open(path: &Path, config: HistoryConfig) -> Result<Self> {
        let folder = Folder::open(path)?;
        let (jobs, waiting) = mpsc::sync_channel(MAX_WAITING_JOBS);
        let counters = Arc::new(Counters::default());
        let writer = Writer {
            folder,
            config,
            history: History::default(),
            counters: counters.clone(),
            is_failing: false,
        };
        let writer =
            std::thread::Builder::new().name("state".into()).spawn(|| writer.run(waiting))?;
        Ok(Self { jobs, writer, counters })
    }

    /// Takes every snapshot, and saves one in each interval.
    pub fn record(&self, snapshot: Arc<Snapshot>) {
        self.send(Job::Snapshot(snapshot));
    }

    pub fn keep_oom_profile(&self, process: Arc<Process>, suspects: Vec<SuspectRow>) {
        self.send(Job::OomKill(process, suspects));
    }

    pub fn configure(&self, config: HistoryConfig) {
        self.send(Job::Configure(config));
    }

    fn send(&self, job: Job) {
        if self.jobs.try_send(job).is_err() {
            self.counters.failures.fetch_add(1, Relaxed);
        }
    }

    pub fn bytes(&self) -> u64 {
        self.counters.bytes.load(Relaxed)
    }

    pub fn write_failures(&self) -> u64 {
        self.counters.failures.load(Relaxed)
    }

    /// Saves the last snapshot.
    pub fn close(self) {
        drop(self.jobs);
        // A panic there has been printed already.
        let _ = self.writer.join();
    }
}

struct Writer {
    folder: Folder,
    config: HistoryConfig,
    history: History,
    counters: Arc<Counters>,
    is_failing: bool,
}

impl Writer {
    fn run(mut self, jobs: Receiver<Job>) {
        for job in jobs {
            match job {
                Job::Snapshot(snapshot) => {
                    self.history.add(snapshot);
                    if self.history.is_due(&self.config) {
                        self.save_history(false);
                    }
                }
                Job::OomKill(process, suspects) => self.save_oom_profile(&process, &suspects),
                Job::Configure(config) => {
                    self.config = config;
                    self.prune();
                }
            }
        }
        self.save_history(true);
    }

    fn save_history(&mut self, is_last: bool) {
        let outcome = self.history.save(&self.folder, &self.config, is_last);
        if let Err(error) = &outcome {
            self.counters.failures.fetch_add(1, Relaxed);
            if !self.is_failing {
                log::warn!("history is not being saved: {error:#}");
            }
        } else if self.is_failing {
            log::info!("history is being saved again");
        }
        self.is_failing = outcome.is_err();
        self.prune();
    }

    fn save_oom_profile(&mut self, process: &Process, suspects: &[SuspectRow]) {
        let path = oom::path(&self.folder, process);
        let mut outcome = oom::save(&path, process, suspects);
        // On a full disk this profile is worth more than old history.
        while outcome.as_ref().is_err_and(folder::is_full)
            && retention::remove_oldest_history(&self.folder, self.history.current())
        {
            outcome = oom::save(&path, process, suspects);
        }
        self.prune();
        let kill =
            format!("the kernel killed {} ({}) for memory", process.info.comm, process.info.pid);
        match outcome {
            Ok(()) => log::warn!("{kill}: its last profile is in {}", path.display()),
            Err(error) => {
                self.counters.failures.fetch_add(1, Relaxed);
                log::error!("{kill}, and its last profile could not be saved: {error:#}");
            }
        }
    }

    fn prune(&self) {
        let bytes = retention::prune(&self.folder, &self.config, self.history.current());
        self.counters.bytes.store(bytes, Relaxed);
    }
}
