//! Fetches figures on a thread of its own, so that a slow daemon never delays a key.

use std::{
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread,
    time::Duration,
};

use anyhow::Result;

use crate::model::{Memory, Overview, SiteRow};

pub const REFRESH: Duration = Duration::from_secs(1);

/// One kind of memory of one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subject {
    pub pid: u32,
    pub memory: Memory,
}

pub trait Feed: Send + 'static {
    fn title(&self) -> String;
    fn overview(&mut self) -> Result<Overview>;
    fn sites(&mut self, subject: Subject) -> Result<Vec<SiteRow>>;
}

pub enum Update {
    Overview(Overview),
    Sites(Subject, Vec<SiteRow>),
    Failure(String),
}

pub struct Poller {
    requests: Sender<Option<Subject>>,
    updates: Receiver<Update>,
}

impl Poller {
    /// The thread ends when the poller is dropped.
    pub fn start(mut feed: impl Feed) -> Self {
        let (requests, incoming) = mpsc::channel();
        let (outgoing, updates) = mpsc::channel();
        thread::spawn(move || {
            let mut wanted = None;
            loop {
                match incoming.recv_timeout(REFRESH) {
                    Ok(request) => wanted = incoming.try_iter().last().unwrap_or(request),
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return,
                }
                let overview = feed.overview().map(Update::Overview);
                let sites = wanted.map(|subject| Ok(Update::Sites(subject, feed.sites(subject)?)));
                for update in [overview].into_iter().chain(sites) {
                    let failure = |error| Update::Failure(format!("{error:#}"));
                    let _ = outgoing.send(update.unwrap_or_else(failure));
                }
            }
        });
        Self { requests, updates }
    }

    /// Sets whose sites are fetched with each overview, and fetches at once.
    pub fn ask_for(&self, subject: Option<Subject>) {
        let _ = self.requests.send(subject);
    }

    pub fn updates(&self) -> impl Iterator<Item = Update> {
        self.updates.try_iter()
    }
}
