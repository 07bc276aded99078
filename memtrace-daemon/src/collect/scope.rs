//! Takes in processes that began outside the tracer's sight, and lets go of those that leave.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use memtrace_common::{
    process::{Identity, flag},
    settings::command,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Adoption, Scope, engine::Engine, notes::Origin, tracee::Tracee};
use crate::{
    bpf::Target,
    host::{self, process::Stat},
    model::ProcessId,
};

/// The kernel reports forks and execs at once. A rescan finds the rest: processes moved between
/// cgroups, and the forks of untraced ones.
const CGROUP_RESCAN_TIME: Duration = Duration::from_secs(1);
/// A cgroup's pause is that once more for each time that it has this many processes.
const RESCAN_PROCESSES: usize = 250;
const HOST_RESCAN_TIME: Duration = Duration::from_secs(10);

pub struct Census {
    scope: Scope,
    follow_children: bool,
    next_rescan: Instant,
    /// The start times of the processes that were ignored on request, by pid.
    passed_over: FxHashMap<u32, u64>,
    /// Traced wherever they are.
    adopted: FxHashSet<u32>,
}

impl Census {
    pub fn new(scope: Scope, follow_children: bool) -> Self {
        Self {
            scope,
            follow_children,
            next_rescan: Instant::now() + HOST_RESCAN_TIME,
            passed_over: FxHashMap::default(),
            adopted: FxHashSet::default(),
        }
    }

    pub fn time_to_rescan(&self) -> Option<Duration> {
        // Rounded up, since the wait for it counts in milliseconds.
        let left = self.next_rescan.saturating_duration_since(Instant::now());
        (self.scope != Scope::Adopted)
            .then(|| Duration::from_millis(left.as_micros().div_ceil(1000) as u64))
    }
}

impl Engine {
    pub(super) fn adopt_tree(&mut self, pid: u32, adoption: Adoption) -> Result<ProcessId> {
        ensure!(pid != std::process::id(), "memtrace cannot trace itself");
        let stat =
            host::process::stat(pid).with_context(|| format!("there is no process {pid}"))?;
        let id = self.adopt(pid, &stat, adoption)?;
        if self.census.passed_over.remove(&pid).is_none() {
            self.census.adopted.insert(pid);
        }
        if adoption == Adoption::Running
            && self.census.follow_children
            && self.census.scope == Scope::Adopted
        {
            self.adopt_descendants(pid);
        }
        Ok(ProcessId(id))
    }

    /// The kernel follows the forks of each process from its adoption on, so only those from
    /// before that have to be found.
    fn adopt_descendants(&mut self, root: u32) {
        let mut parents = FxHashSet::from_iter([root]);
        while !parents.is_empty() {
            let others = host::process::all_pids().filter(|pid| *pid != std::process::id());
            let stats = others.filter_map(|pid| Some((pid, host::process::stat(pid)?)));
            let children: Vec<_> = stats.filter(|(_, stat)| parents.contains(&stat.ppid)).collect();
            children.iter().for_each(|(pid, stat)| self.try_adopt(*pid, stat));
            parents = children.into_iter().map(|(pid, _)| pid).collect();
        }
    }

    fn try_adopt(&mut self, pid: u32, stat: &Stat) {
        if let Err(error) = self.adopt(pid, stat, Adoption::Running) {
            log::debug!("{error}");
        }
    }

    fn adopt(&mut self, pid: u32, stat: &Stat, adoption: Adoption) -> Result<u32> {
        if let Some(record) = self.books.running(pid) {
            return Ok(record.identity.id);
        }
        let gone = || format!("process {pid} has exited");
        let thread = host::process::running_thread(pid).with_context(gone)?;
        let uid = host::process::status(thread).with_context(gone)?.uid;
        let flags = match adoption {
            Adoption::Launched { hold } => flag::BORROWS_MEMORY | if hold { flag::HOLD } else { 0 },
            Adoption::Running => {
                let has_shared = host::maps::read(thread)
                    .iter()
                    .any(|mapping| mapping.is_shared && mapping.is_writable);
                if has_shared { flag::SHARED_MAPPINGS } else { 0 }
            }
        };
        let arguments = [stat.ppid.into(), uid.into(), stat.start_time, flags];
        let id = self.books.command(command::ADOPT, Target { pid, id: 0 }, &arguments);
        ensure!(
            id != 0,
            "cannot trace process {pid}: the table of processes is full (--max-processes)"
        );
        // If it has exited meanwhile, no event will ever end the record.
        if host::process::running_thread(pid).is_none() {
            self.books.command(command::RELEASE, Target { pid, id }, &[]);
        }
        let record = self.books.running(pid).filter(|record| record.identity.id == id);
        if let Some(record) = record {
            self.catch_up(record.identity, record.space.get(), adoption == Adoption::Running);
        }
        Ok(id)
    }

    /// Follows a process whose record is in the kernel, but whose start was not seen.
    fn catch_up(&mut self, identity: Identity, space_id: u64, has_code: bool) {
        self.begin(Tracee::new(identity, space_id, self.default_heap), Origin::Adoption);
        if has_code {
            self.move_to_running_thread(identity.id);
            self.read_maps(identity.id);
        }
    }

    /// Acts on starts and ends whose events were lost. For any others it does nothing.
    pub(super) fn mend(&mut self, started: &[(Identity, u64)], ended: &[u32]) {
        ended.iter().for_each(|id| self.on_end(*id, 0));
        for (identity, space_id) in started {
            let still_runs = self
                .books
                .running(identity.pid)
                .is_some_and(|record| record.identity.id == identity.id);
            if still_runs && !self.tracees.contains_key(&identity.id) {
                self.catch_up(*identity, *space_id, true);
            }
        }
    }

    pub(super) fn ignore(&mut self, id: u32) {
        let Some(tracee) = self.tracees.get(&id) else { return };
        let target = tracee.target();
        self.books.command(command::RELEASE, target, &[]);
        self.census
            .passed_over
            .extend(host::process::stat(target.pid).map(|stat| (target.pid, stat.start_time)));
    }

    pub(super) fn reconsider_ignored(&mut self) {
        self.census.passed_over.clear();
        self.rescan();
    }

    pub(super) fn rescan(&mut self) {
        let (listed, pause): (FxHashSet<u32>, _) = match &self.census.scope {
            Scope::Adopted => return,
            Scope::Cgroup(folder) => {
                (host::cgroup::members(folder).into_iter().collect(), CGROUP_RESCAN_TIME)
            }
            Scope::Host => (host::process::all_pids().collect(), HOST_RESCAN_TIME),
        };
        let traced: FxHashSet<u32> =
            self.tracees.values().map(|tracee| tracee.identity.pid).collect();
        self.census.passed_over.retain(|pid, _| listed.contains(pid));
        self.census.adopted.retain(|pid| traced.contains(pid));
        for pid in listed.difference(&traced).copied().filter(|pid| *pid != std::process::id()) {
            match host::process::stat(pid) {
                Some(stat) if self.census.passed_over.get(&pid) == Some(&stat.start_time) => {}
                Some(stat) if stat.is_kernel_thread => {}
                Some(stat) => self.try_adopt(pid, &stat),
                None => {}
            }
        }
        // One that is exiting has left the list too, but its books end by themselves.
        for tracee in self.tracees.values() {
            let pid = tracee.identity.pid;
            if !listed.contains(&pid)
                && !self.census.adopted.contains(&pid)
                && host::process::running_thread(pid).is_some()
            {
                self.books.command(command::RELEASE, tracee.target(), &[]);
            }
        }
        let pause = (pause * (1 + listed.len() / RESCAN_PROCESSES) as u32).min(HOST_RESCAN_TIME);
        self.census.next_rescan = Instant::now() + pause;
    }
}
