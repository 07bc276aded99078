//! Figures from a tracer of top's own.

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};

use super::feed::{Feed, Subject};
use crate::model::{Overview, SiteRow, Snapshot};

#[derive(Clone)]
pub struct Local {
    pid: u32,
    latest: Arc<Mutex<Arc<Snapshot>>>,
}

impl Local {
    pub fn new(pid: u32) -> Self {
        let empty = Snapshot { time: jiff::Timestamp::now(), ..Snapshot::default() };
        Self { pid, latest: Arc::new(Mutex::new(Arc::new(empty))) }
    }

    pub fn publish(&self, snapshot: Arc<Snapshot>) {
        *self.latest.lock().unwrap_or_else(PoisonError::into_inner) = snapshot;
    }

    fn latest(&self) -> Arc<Snapshot> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Feed for Local {
    fn title(&self) -> String {
        format!("pid {} and its descendants", self.pid)
    }

    fn overview(&mut self) -> Result<Overview> {
        let snapshot = self.latest();
        let mut overview = Overview::new(&snapshot, None);
        let warnings = snapshot.running().flat_map(|process| &process.warnings);
        overview.warnings.extend(warnings.map(|warning| warning.text.clone()));
        Ok(overview)
    }

    fn sites(&mut self, Subject { pid, memory }: Subject) -> Result<Vec<SiteRow>> {
        let snapshot = self.latest();
        let process = snapshot.running().find(|process| process.info.pid == pid);
        Ok(SiteRow::all(process.context("this process has ended")?, memory))
    }
}
