//! The thread that turns the kernel's books into snapshots.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        mpsc::{Receiver, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use memtrace_common::{
    books::{Tally, TallyKey},
    process::{BEFORE_FIRST_EXEC, Loss, Process as Record, Tree, flag, rss},
    settings::command,
};
use rustc_hash::FxHashMap;

use super::{
    Scope, TraceOptions,
    account::{self, Account, Context},
    control::{Control, Trigger},
    engine::Engine,
    losses,
    naming::Namer,
    notes::{Journal, Origin},
    page_checks::{self, EarlierPages},
};
use crate::{
    bpf::Target,
    host::{self, clock},
    model::{Memory, PerMemory, Process, Snapshot, Total},
    python::NewSources,
    symbols::Detail,
};

/// Without a set interval, the pause is a share of the time traced so far, within these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const PAUSES_PER_RUN: u32 = 40;
/// Without a set interval, the pause is also this many times what reading the books takes.
const PAUSE_PER_READING: u32 = 20;
/// The time that one snapshot may spend in page maps.
const PAGE_MAP_TIME: Duration = Duration::from_millis(100);
/// Owned pages may exceed the kernel's count by this, and by a twentieth, before a check.
const PAGE_SLACK_BYTES: u64 = 4 << 20;
/// About how many idle processes one snapshot looks up in procfs. Any more take turns.
const IDLE_CHECKS: usize = 150;

pub struct Snapshots {
    control: Control,
    interval: Option<Duration>,
    namer: Namer,
    sources: NewSources,
    accounts: FxHashMap<u32, Account>,
    /// Kinds that any process so far has had measured.
    measured: PerMemory<bool>,
    /// The losses of the processes that have been forgotten.
    past_losses: [u64; Loss::ALL.len()],
    /// What reading the books took last time.
    reading_time: Duration,
    /// Counts the checks with procfs, to say whose turn it is.
    round: u32,
    /// How far an unfinished check against the page map has come.
    regions_checked: usize,
}

/// The kernel's books at about one moment.
struct Reading {
    time: Timestamp,
    records: BTreeMap<u32, Record>,
    tallies: FxHashMap<u32, Vec<(TallyKey, Tally)>>,
    tree: Tree,
}

impl Snapshots {
    pub fn new(control: Control, options: &TraceOptions, scope: &Scope) -> Self {
        Self {
            control,
            interval: options.interval,
            namer: Namer::new(if *scope == Scope::Adopted { Detail::Full } else { Detail::Frugal }),
            sources: NewSources::default(),
            accounts: FxHashMap::default(),
            measured: PerMemory::from_fn(|memory| memory == Memory::Resident),
            past_losses: Default::default(),
            reading_time: Duration::ZERO,
            round: 0,
            regions_checked: 0,
        }
    }

    /// Returns the last snapshot.
    pub fn run(
        mut self,
        triggers: &Receiver<Trigger>,
        mut sink: impl FnMut(Arc<Snapshot>),
    ) -> Result<Arc<Snapshot>> {
        let (started, mut pause) = (Instant::now(), SHORTEST_PAUSE);
        loop {
            let trigger = triggers.recv_timeout(pause);
            let is_last =
                matches!(trigger, Ok(Trigger::Last) | Err(RecvTimeoutError::Disconnected))
                    || triggers.try_iter().any(|trigger| trigger == Trigger::Last);
            let began = Instant::now();
            match self.take(is_last).map(Arc::new) {
                Ok(snapshot) if is_last => {
                    sink(Arc::clone(&snapshot));
                    return Ok(snapshot);
                }
                Ok(snapshot) => sink(snapshot),
                Err(error) if is_last => return Err(error),
                Err(error) => log::warn!("skipped a snapshot: {error:#}"),
            }
            pause = match self.interval {
                Some(interval) => interval.saturating_sub(began.elapsed()).max(interval / 2),
                None => (started.elapsed() / PAUSES_PER_RUN)
                    .max(self.reading_time * PAUSE_PER_READING)
                    .clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
            };
        }
    }

    fn take(&mut self, is_last: bool) -> Result<Snapshot> {
        let gpus = if is_last {
            self.control.gpus().fresh_reading()
        } else {
            self.control.gpus().reading()
        };
        self.take_notes()?;
        self.check_with_procfs()?;
        let began = Instant::now();
        let mut reading = self.read_books()?;
        self.reading_time = began.elapsed();
        // Whatever has been counted by now has had its description sent.
        let journal = self.take_notes()?;
        self.mend_lost_events(&reading);

        let mut context = Context {
            namer: &mut self.namer,
            tree: &reading.tree,
            allocator_names: &journal.allocator_names,
            gpus: &gpus,
            trap_cost: self.control.trap_cost.get().copied(),
        };
        let (mut processes, mut ended, mut lost) = (Vec::new(), Vec::new(), self.past_losses);
        for (id, record) in &reading.records {
            let end = record.end_time.get();
            lost.iter_mut().zip(&record.lost).for_each(|(sum, count)| *sum += count.get());
            let can_wait = !is_last && !record.has(flag::OOM_KILLED);
            if end != 0 && can_wait && gpus.awaits_record(clock::at(end)) {
                continue;
            }
            if record.identity.exec_index != BEFORE_FIRST_EXEC {
                let tallies = reading.tallies.remove(id).unwrap_or_default();
                processes.push(self.accounts.entry(*id).or_default().settle(
                    record,
                    &tallies,
                    &mut context,
                ));
            }
            if end != 0 {
                self.past_losses
                    .iter_mut()
                    .zip(&record.lost)
                    .for_each(|(sum, count)| *sum += count.get());
                ended.push(*id);
            }
        }
        if !is_last {
            ended.iter().for_each(|id| drop(self.accounts.remove(id)));
            if !ended.is_empty() {
                self.control.books.forget(&ended)?;
            }
            self.namer.rest();
        }

        lost[Loss::ProcessTableFull as usize] = reading.tree.untracked_processes.get();
        let mut warnings = gpus.warnings();
        warnings.extend(
            (lost[Loss::ProcessTableFull as usize] > 0)
                .then(|| losses::warning(Loss::ProcessTableFull)),
        );
        let lost = Loss::ALL
            .into_iter()
            .map(losses::reason)
            .zip(lost)
            .chain([(losses::RULE_TABLE_FULL, journal.rules_refused)]);
        Ok(Snapshot {
            time: reading.time,
            tree: self.totals(&reading.tree, &processes),
            processes,
            gpus: gpus.devices(),
            sources: self.sources.take(),
            lost: lost.map(|(reason, count)| (reason.into(), count)).collect(),
            warnings,
        })
    }

    fn totals(&mut self, tree: &Tree, processes: &[Arc<Process>]) -> PerMemory<Option<Total>> {
        PerMemory::from_fn(|memory| {
            self.measured[memory] |=
                processes.iter().any(|process| process.usage[memory].is_some());
            self.measured[memory].then(|| account::total(&tree.levels[memory as usize]))
        })
    }

    fn take_notes(&mut self) -> Result<Journal> {
        let mut journal = self.control.ask(Engine::report).context("the engine has stopped")?;
        journal.sources.drain(..).for_each(|source| self.sources.add(source));
        for (id, note) in journal.notes.drain(..) {
            self.accounts.entry(id).or_default().take_note(note);
        }
        Ok(journal)
    }

    /// Records come first and the tree last, so an ended process's tallies are final, and no
    /// process has seen a later tree than this one.
    fn read_books(&self) -> Result<Reading> {
        let (books, time) = (&self.control.books, Timestamp::now());
        let mut records = BTreeMap::new();
        books.processes(|record, has_ended| {
            // One that is in the middle of ending is read again, whole, under its other key.
            if has_ended || record.end_time.get() == 0 && !records.contains_key(&record.identity.id)
            {
                records.insert(record.identity.id, record);
            }
        })?;
        let mut tallies: FxHashMap<u32, Vec<_>> = FxHashMap::default();
        books.tallies(|key, tally| tallies.entry(key.process).or_default().push((key, tally)))?;
        Ok(Reading { time, records, tallies, tree: books.tree()? })
    }

    /// Tells the engine of the starts and ends that did not fit in the ring.
    fn mend_lost_events(&self, reading: &Reading) {
        let (mut unseen, mut ended) = (Vec::new(), Vec::new());
        for (id, record) in &reading.records {
            if record.end_time.get() != 0 {
                ended.push(*id);
            } else if self.accounts.get(id).is_none_or(|account| account.origin.is_none()) {
                unseen.push((record.identity, record.space.get()));
            }
        }
        self.control.ask(move |engine| engine.mend(&unseen, &ended));
    }

    /// Brings in what changes without an event of the process's own: its name, its cgroup, and
    /// the pages that the kernel takes away.
    fn check_with_procfs(&mut self) -> Result<()> {
        let (books, deadline) = (&self.control.books, Instant::now() + PAGE_MAP_TIME);
        let mut overbooked = FxHashMap::default();
        let turns = (self.accounts.len() / IDLE_CHECKS) as u32 + 1;
        self.round = self.round.wrapping_add(1);
        books.processes(|record, has_ended| {
            let target = Target { pid: record.identity.pid, id: record.identity.id };
            let Some(account) = self
                .accounts
                .get_mut(&target.id)
                .filter(|_| !has_ended && !record.has(flag::BORROWS_MEMORY))
            else {
                return;
            };
            let last_anon = account.status.as_ref().and_then(|status| Some(status.rss?.anon));
            let is_idle = last_anon == Some(record.rss[rss::ANON].get())
                && !account.earlier.as_ref().is_some_and(EarlierPages::is_under_way);
            if is_idle && target.id % turns != self.round % turns {
                return;
            }
            let thread = account.thread.unwrap_or(target.pid);
            let (Some(status), cgroup) =
                (host::process::status(thread), host::cgroup::of_process(thread))
            else {
                return;
            };
            let Some(counted) = status.rss else { return };
            let figures = [
                counted.file,
                counted.anon,
                counted.swap,
                counted.shmem,
                record.rss[rss::ANON].get(),
            ];
            // The command fails if the figures are outdated, or are those of another image.
            if books.command(command::SET_RSS, target, &figures) != 0 {
                let comm = if thread == target.pid {
                    status.comm
                } else {
                    host::process::status(target.pid).unwrap_or_default().comm
                };
                (account.status, account.cgroup) =
                    (Some(host::process::Status { comm, ..status }), cgroup);
            }
            if account.origin == Some(Origin::Adoption) {
                account
                    .earlier
                    .get_or_insert_with(|| EarlierPages::of(thread))
                    .search(books, target, thread, deadline);
            }
            let (owned, resident) = (record.owned_bytes.get_level(), counted.anon + counted.shmem);
            let excess = owned.saturating_sub(resident);
            if excess > PAGE_SLACK_BYTES + resident / 20
                && excess.abs_diff(account.checked_excess) > PAGE_SLACK_BYTES
            {
                overbooked.insert(target.id, (target, thread));
            } else if excess <= PAGE_SLACK_BYTES {
                account.checked_excess = 0;
            }
        })?;
        if overbooked.is_empty()
            || !page_checks::drop_absent(
                books,
                &overbooked,
                &mut self.regions_checked,
                PAGE_MAP_TIME,
            )
        {
            return Ok(());
        }
        for (id, (target, _)) in overbooked {
            if let Some((account, record)) =
                self.accounts.get_mut(&id).zip(books.running(target.pid))
            {
                let resident = record.rss[rss::ANON].get() + record.rss[rss::SHMEM].get();
                account.checked_excess = record.owned_bytes.get_level().saturating_sub(resident);
            }
        }
        Ok(())
    }
}
