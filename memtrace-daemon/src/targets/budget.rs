//! Decides which processes carry heap probes, and takes them off those that they cost too much.
//!
//! Each process has an account of CPU time. It fills at the budget's rate, up to a small
//! allowance, and every trap draws on it. Probes come off when it is empty, and go on only when
//! it is full, so whatever a process overspent is paid back before it is probed again.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::model::{HeapMode, Pace, ProcessId};

/// The account holds the budget of this long a time.
const ALLOWANCE_SECONDS: f64 = 2.0;
/// A process without probes earns this share of its budget, which leaves room for error in the
/// cost of a trap.
const RESTING_INCOME: f64 = 0.5;
const FIRST_BACKOFF: Duration = Duration::from_secs(30);
const MAX_BACKOFF: Duration = Duration::from_secs(30 * 60);
/// How long a level must hold before it is judged: as affordable, or as blind to the growth.
const TRIAL: Duration = Duration::from_secs(15);
/// A burst sees few blocks, so it samples them more densely.
const BURST_INTERVAL_BYTES: u64 = 64 << 10;
/// Giving up a place loses the books, so a rival must beat its holder by this factor.
const HOLDER_ADVANTAGE: f64 = 2.0;
/// To place a probe, the kernel visits every process that maps the file. So few holders are
/// replaced at a time.
const MAX_REPLACEMENTS: usize = 2;
/// Growth that has not proved lasting counts from about 1 MiB in 15 s. Idle processes do less.
const MIN_RECENT_BYTES_PER_HOUR: f64 = (240 << 20) as f64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BudgetRules {
    pub max_processes: usize,
    /// The share of one core that probes may take from each process.
    pub share: f64,
    /// The mode of a process that can afford it.
    pub mode: HeapMode,
    /// Slower growth does not count as growth.
    pub min_bytes_per_hour: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    pub id: ProcessId,
    /// The config asks for it.
    pub is_named: bool,
    pub pace: Pace,
    pub footprint_bytes: u64,
    /// Probes for large blocks alone would cost it less.
    pub has_slow_paths: bool,
    pub probe_hits: u64,
}

pub struct Budget {
    trap_seconds: f64,
    /// Only processes that have been probed.
    accounts: FxHashMap<ProcessId, Account>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Level {
    Off,
    LargeOnly,
    Full,
}

#[derive(Clone, Copy, Debug)]
struct Account {
    level: Level,
    level_since: Instant,
    /// The rules' mode when the probes went on.
    mode: HeapMode,
    credit_seconds: f64,
    hits: u64,
    settled_at: Instant,
    has_place: bool,
    is_growing: bool,
    /// Full probes cost too much when last tried.
    is_busy: bool,
    /// Probes for large blocks cost too much, or did not see the growth.
    large_only_failed: bool,
    backoff: Duration,
    retry_at: Instant,
}

impl Budget {
    pub fn new(trap_cost: Duration) -> Self {
        Self { trap_seconds: trap_cost.as_secs_f64(), accounts: FxHashMap::default() }
    }

    /// Those whose traps [`Self::charge`] must be told of, many times a second.
    pub fn probed(&self) -> Vec<ProcessId> {
        let probed = self.accounts.iter().filter(|(_, account)| account.level != Level::Off);
        probed.map(|(&id, _)| id).collect()
    }

    pub fn is_in_bursts(&self, id: ProcessId) -> bool {
        self.accounts.get(&id).is_some_and(|account| {
            account.has_place
                && account.is_busy
                && account.is_growing
                && account.level != Level::LargeOnly
        })
    }

    /// Books a process's traps so far. True means that its probes must come off now.
    pub fn charge(&mut self, id: ProcessId, hits: u64, now: Instant, rules: &BudgetRules) -> bool {
        let Some(account) = self.accounts.get_mut(&id) else { return false };
        account.settle(hits, now, self.trap_seconds, rules.share);
        let is_overdrawn = account.level != Level::Off && account.credit_seconds < 0.0;
        if is_overdrawn {
            account.step_down(now);
        }
        is_overdrawn
    }

    /// Hands out the places anew. Returns the changes, with those that free a place first.
    /// `candidates` are all the running processes that may be probed.
    pub fn plan(
        &mut self,
        candidates: &[Candidate],
        now: Instant,
        rules: &BudgetRules,
    ) -> Vec<(ProcessId, HeapMode)> {
        let mut former = std::mem::take(&mut self.accounts);
        let mut ranked = Vec::with_capacity(candidates.len());
        for candidate in candidates {
            let Pace { recent, sustained, .. } = candidate.pace;
            let growth =
                if recent < MIN_RECENT_BYTES_PER_HOUR { sustained } else { recent.max(sustained) };
            let is_growing = growth >= rules.min_bytes_per_hour.max(1) as f64;
            let mut wish = Some(Level::Full);
            let mut score = if is_growing { growth } else { candidate.footprint_bytes as f64 };
            if let Some(mut account) = former.remove(&candidate.id) {
                account.settle(candidate.probe_hits, now, self.trap_seconds, rules.share);
                account.is_growing = is_growing;
                wish = account.wish(candidate, now, rules);
                account.has_place &= wish.is_some();
                if account.has_place {
                    score *= HOLDER_ADVANTAGE;
                }
                self.accounts.insert(candidate.id, account);
            }
            ranked.push((candidate, is_growing, score, wish));
        }
        ranked.sort_by(|(a, a_grows, a_score, _), (b, b_grows, b_score, _)| {
            (b.is_named, b_grows).cmp(&(a.is_named, a_grows)).then(b_score.total_cmp(a_score))
        });

        let gone = former.into_iter().filter(|(_, account)| account.level != Level::Off);
        let mut changes: Vec<_> = gone.map(|(id, _)| (id, HeapMode::Off)).collect();
        let mut places = rules.max_processes;
        let holders = self.accounts.values().filter(|account| account.has_place).count();
        let mut admissions = places.saturating_sub(holders) + MAX_REPLACEMENTS;
        for (candidate, is_growing, _, wish) in ranked {
            let is_holder =
                self.accounts.get(&candidate.id).is_some_and(|account| account.has_place);
            let level = wish.filter(|_| places > 0 && (is_holder || admissions > 0));
            admissions -= usize::from(level.is_some() && !is_holder);
            places -= usize::from(level.is_some());
            let account = match (level, self.accounts.get_mut(&candidate.id)) {
                (_, Some(account)) => account,
                (None, None) => continue,
                (Some(_), None) => {
                    let account = Account::open(candidate.probe_hits, now, rules);
                    self.accounts.entry(candidate.id).or_insert(account)
                }
            };
            (account.has_place, account.is_growing) = (level.is_some(), is_growing);
            if let Some(mode) = account.move_to(level.unwrap_or(Level::Off), now, rules) {
                changes.push((candidate.id, mode));
            }
        }
        changes.sort_by_key(|&(_, mode)| mode != HeapMode::Off);
        changes
    }
}

impl Account {
    fn open(hits: u64, now: Instant, rules: &BudgetRules) -> Self {
        Self {
            level: Level::Off,
            level_since: now,
            mode: rules.mode,
            credit_seconds: rules.share * ALLOWANCE_SECONDS,
            hits,
            settled_at: now,
            has_place: false,
            is_growing: false,
            is_busy: false,
            large_only_failed: false,
            backoff: FIRST_BACKOFF,
            retry_at: now,
        }
    }

    fn settle(&mut self, hits: u64, now: Instant, trap_seconds: f64, share: f64) {
        let income = if self.level == Level::Off { share * RESTING_INCOME } else { share };
        let earned = now.saturating_duration_since(self.settled_at).as_secs_f64() * income;
        // A snapshot's count can be older than the last one read.
        let spent = hits.saturating_sub(self.hits) as f64 * trap_seconds;
        self.credit_seconds = (self.credit_seconds + earned - spent).min(share * ALLOWANCE_SECONDS);
        self.hits = self.hits.max(hits);
        self.settled_at = now;
    }

    fn step_down(&mut self, now: Instant) {
        self.large_only_failed |= self.level == Level::LargeOnly;
        // A burst is meant to end like this, so it is no reason to wait longer next time.
        if self.level == Level::Full && self.is_busy && !self.is_growing {
            self.backoff = MAX_BACKOFF.min(self.backoff * 2);
            self.large_only_failed = false;
        }
        self.is_busy = true;
        self.retry_at = now + self.backoff;
        (self.level, self.level_since) = (Level::Off, now);
    }

    /// The level it should have. `Some(Level::Off)` keeps its place while it pays its debt.
    fn wish(&mut self, candidate: &Candidate, now: Instant, rules: &BudgetRules) -> Option<Level> {
        let held_for = now.saturating_duration_since(self.level_since);
        if self.level == Level::Full && held_for >= TRIAL {
            self.is_busy = false;
            if held_for >= MAX_BACKOFF {
                (self.backoff, self.large_only_failed) = (FIRST_BACKOFF, false);
            }
        }
        let is_due = now >= self.retry_at;
        let level = match self.level {
            Level::Full => Level::Full,
            Level::LargeOnly if self.is_growing => {
                let pace = candidate.pace;
                self.large_only_failed = held_for >= TRIAL && pace.recent_heap < pace.recent / 2.0;
                if self.large_only_failed { Level::Full } else { Level::LargeOnly }
            }
            Level::LargeOnly if is_due => Level::Full,
            Level::LargeOnly => Level::LargeOnly,
            Level::Off if !self.is_busy => Level::Full,
            Level::Off if candidate.has_slow_paths && !self.large_only_failed => Level::LargeOnly,
            Level::Off if self.is_growing || is_due => Level::Full,
            Level::Off => return None,
        };
        // Large blocks alone draw a little all the time, so their account is never quite full.
        let needed = if self.level == Level::LargeOnly { 0.9 } else { 1.0 };
        let is_paid_up = self.credit_seconds >= needed * rules.share * ALLOWANCE_SECONDS;
        Some(if is_paid_up { level } else { self.level })
    }

    fn move_to(&mut self, level: Level, now: Instant, rules: &BudgetRules) -> Option<HeapMode> {
        if level == self.level && (level != Level::Full || self.mode == rules.mode) {
            return None;
        }
        (self.level, self.level_since, self.mode) = (level, now, rules.mode);
        Some(match (level, rules.mode) {
            (Level::Off, _) => HeapMode::Off,
            (Level::LargeOnly, _) => HeapMode::LargeOnly,
            (Level::Full, HeapMode::Sampled { interval_bytes })
                if self.is_busy && self.is_growing =>
            {
                HeapMode::Sampled { interval_bytes: interval_bytes.min(BURST_INTERVAL_BYTES) }
            }
            (Level::Full, mode) => mode,
        })
    }
}

#[cfg(test)]
mod tests;
