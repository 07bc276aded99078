//! Carries out the heap budget's decisions.

use std::time::{Duration, Instant};

use super::trap_cost;
use crate::{
    collect::Control,
    config::{Config, HeapPolicy},
    model::{Detective, HeapMode, Process, ProcessId, Snapshot, footprint},
    targets::{Budget, BudgetRules, Candidate},
};

/// How often the traps are counted. A process that turns hot is slowed for about this long.
pub const WATCH_INTERVAL: Duration = Duration::from_millis(80);

pub struct Probing {
    control: Control,
    budget: Budget,
    pub trap_cost: Duration,
    watched_at: Instant,
}

impl Probing {
    pub fn new(control: &Control, policy: HeapPolicy) -> Self {
        // With every block recorded, a trap is at its dearest.
        let mode = (policy == HeapPolicy::Auto).then_some(HeapMode::Exact);
        let trap_cost = trap_cost::measure(control, mode);
        control.set_trap_cost(trap_cost);
        let (control, budget) = (control.clone(), Budget::new(trap_cost));
        Self { control, budget, trap_cost, watched_at: Instant::now() }
    }

    pub fn is_in_bursts(&self, id: ProcessId) -> bool {
        self.budget.is_in_bursts(id)
    }

    /// Takes the probes off those that have overspent. Returns how soon to call it again.
    pub fn watch(&mut self, rules: &BudgetRules) -> Option<Duration> {
        let probed = Some(self.budget.probed()).filter(|probed| !probed.is_empty())?;
        if self.watched_at.elapsed() >= WATCH_INTERVAL {
            let counts = self.control.probe_hits(&probed);
            self.watched_at = Instant::now();
            for (id, hits) in counts {
                if self.budget.charge(id, hits, self.watched_at, rules) {
                    self.control.set_heap(id, HeapMode::Off);
                }
            }
        }
        Some(WATCH_INTERVAL.saturating_sub(self.watched_at.elapsed()))
    }

    /// Hands out the places anew.
    pub fn plan(
        &mut self,
        snapshot: &Snapshot,
        detective: &Detective,
        config: &Config,
        rules: &BudgetRules,
    ) {
        let may_be_probed = |process: &&Process| {
            // Probes found no allocator in it, so a place would be wasted.
            let is_barren = process.heap.since.is_some() && process.heap.allocators.is_empty();
            config.heap.mode == HeapPolicy::Auto
                && !is_barren
                && !config.heap.never.matches(&process.info)
        };
        let candidate = |process: &Process| Candidate {
            id: process.info.id,
            is_named: config.heap.prefer.matches(&process.info),
            pace: detective.pace(process.info.id),
            footprint_bytes: footprint(process),
            has_slow_paths: process
                .heap
                .allocators
                .iter()
                .any(|allocator| allocator.has_slow_paths),
            probe_hits: process.heap.probe_hits,
        };
        let candidates: Vec<_> = snapshot.running().filter(may_be_probed).map(candidate).collect();
        for (id, mode) in self.budget.plan(&candidates, Instant::now(), rules) {
            // While it waited its turn, late news of its last traps may have cost it its place.
            if mode == HeapMode::Off || self.budget.probed().contains(&id) {
                self.control.set_heap(id, mode);
            }
            // Probing a large file takes a while, in which one probed before it may run hot.
            self.watch(rules);
        }
    }
}
