//! How other threads talk to a running tracer.

use std::{
    os::fd::{AsFd, BorrowedFd},
    sync::{
        Arc, Mutex, OnceLock, PoisonError,
        mpsc::{self, Receiver, Sender},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use memtrace_common::process::Process;
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::{Adoption, engine::Engine};
use crate::{
    bpf::Books,
    gpu::Gpus,
    model::{HeapMode, ProcessId},
};

pub(super) type Request = Box<dyn FnOnce(&mut Engine) + Send>;

/// Each with its pid, unless it had ended.
type Pids = Vec<(ProcessId, Option<u32>)>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Trigger {
    Now,
    Last,
}

/// Once the tracer has finished, calls do nothing.
#[derive(Clone)]
pub struct Control {
    pub(super) books: Arc<Books>,
    gpus: Arc<Gpus>,
    pub(super) trap_cost: Arc<OnceLock<Duration>>,
    /// Those last asked for their probe hits.
    watched: Arc<Mutex<Pids>>,
    requests: Sender<Request>,
    bell: Arc<EventFd>,
    triggers: Sender<Trigger>,
}

impl Control {
    pub(super) fn new(
        books: Arc<Books>,
        gpus: Gpus,
    ) -> Result<(Self, Receiver<Request>, Receiver<Trigger>)> {
        let ((requests, requested), (triggers, triggered)) = (mpsc::channel(), mpsc::channel());
        let bell = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?);
        let (gpus, trap_cost, watched) = (Arc::new(gpus), Arc::default(), Arc::default());
        Ok((
            Self { books, gpus, trap_cost, watched, requests, bell, triggers },
            requested,
            triggered,
        ))
    }

    /// Runs `work` on the engine thread, after the events that the kernel has sent so far.
    pub(super) fn ask<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Engine) -> T + Send + 'static,
    ) -> Option<T> {
        let (reply, replied) = mpsc::sync_channel(1);
        self.requests.send(Box::new(move |engine| drop(reply.send(work(engine))))).ok()?;
        self.bell.write(1).ok()?;
        replied.recv().ok()
    }

    /// Readable while requests wait.
    pub(super) fn bell(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }

    pub(super) fn silence_bell(&self) {
        // Fails only if it has not been rung.
        let _ = self.bell.read();
    }

    /// Traces a process, and its descendants if children are followed. Its probes are live when
    /// this returns.
    pub fn adopt(&self, pid: u32, adoption: Adoption) -> Result<ProcessId> {
        self.ask(move |engine| engine.adopt_tree(pid, adoption)).context("tracing has ended")?
    }

    /// Returns when every kernel event so far is handled, and the probes it calls for are live.
    pub fn sync(&self) {
        self.ask(|_| ());
    }

    /// `Off` freezes the heap books as a finished burst. Any other mode starts them afresh.
    pub fn set_heap(&self, id: ProcessId, mode: HeapMode) {
        self.ask(move |engine| engine.set_heap(id.0, mode));
    }

    /// The calls trapped so far in each of these processes that still runs.
    pub fn probe_hits(&self, ids: &[ProcessId]) -> Vec<(ProcessId, u64)> {
        let mut watched = self.watched.lock().unwrap_or_else(PoisonError::into_inner);
        // Waking the engine costs more than the reading, and the same ids come many times a second.
        if !watched.iter().map(|(id, _)| id).eq(ids) {
            let ids = ids.to_vec();
            let pids_of = move |engine: &mut Engine| {
                let pid = |id: ProcessId| Some(engine.tracees.get(&id.0)?.identity.pid);
                ids.into_iter().map(|id| (id, pid(id))).collect()
            };
            *watched = self.ask(pids_of).unwrap_or_default();
        }
        let hits = |(id, pid): &(ProcessId, Option<u32>)| {
            let record = self.books.running((*pid)?).filter(|record| record.identity.id == id.0)?;
            Some((*id, probe_hits(&record)))
        };
        watched.iter().filter_map(hits).collect()
    }

    /// Off discards the GPU and pinned books, and on starts them afresh.
    pub fn set_cuda(&self, id: ProcessId, on: bool) {
        self.ask(move |engine| engine.set_cuda(id.0, on));
    }

    /// The CUDA calls trapped so far in each process that has probes for them.
    pub fn cuda_hits(&self) -> Vec<(ProcessId, u64)> {
        let hits = |engine: &mut Engine| {
            let records = engine.probes.cuda_pids().filter_map(|pid| engine.books.running(pid));
            records.map(|record| (ProcessId(record.identity.id), record.cuda_hits.get())).collect()
        };
        self.ask(hits).unwrap_or_default()
    }

    /// Ends a process's books, and leaves it alone until it calls exec or is adopted again.
    pub fn ignore(&self, id: ProcessId) {
        self.ask(move |engine| engine.ignore(id.0));
    }

    /// From now on, snapshots estimate what each process's probes have cost it.
    pub fn set_trap_cost(&self, cost: Duration) {
        self.trap_cost.get_or_init(|| cost);
    }

    /// Takes back the ignored processes that are in scope.
    pub fn reconsider_ignored(&self) {
        self.ask(Engine::reconsider_ignored);
    }

    /// Whether any traced process still runs.
    pub fn has_processes(&self) -> bool {
        self.ask(|engine| !engine.tracees.is_empty()).unwrap_or(false)
    }

    pub fn gpus(&self) -> &Gpus {
        &self.gpus
    }

    /// Does not wait for it.
    pub fn snapshot_now(&self) {
        let _ = self.triggers.send(Trigger::Now);
    }

    pub(super) fn take_last_snapshot(&self) {
        let _ = self.triggers.send(Trigger::Last);
    }
}

pub(super) fn probe_hits(record: &Process) -> u64 {
    record.other_hits.get()
        + record.cuda_hits.get()
        + record.allocators.iter().map(|counts| counts.allocated.blocks.get()).sum::<u64>()
}
