//! Takes the CUDA probes off a process whose calls to the driver alone overspend its budget.
//!
//! The heap's account is charged for these traps too, so heap probes give way first.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::model::ProcessId;

/// Longer than the heap's, since loading a model is a burst whose blocks stay for good.
const ALLOWANCE_SECONDS: f64 = 10.0;
const FIRST_REST: Duration = Duration::from_secs(30);
const LONGEST_REST: Duration = Duration::from_secs(30 * 60);

#[derive(Default)]
pub struct CudaBudget {
    accounts: FxHashMap<ProcessId, Account>,
}

struct Account {
    /// What it has spent beyond its income.
    debt_seconds: f64,
    hits: u64,
    settled_at: Instant,
    /// Set while its probes are off.
    rests_until: Option<Instant>,
    next_rest: Duration,
}

impl CudaBudget {
    /// `hits` has every process with CUDA probes, and `share` is the part of a core that each may
    /// spend. Returns whose probes go on (true) or off.
    pub fn review(
        &mut self,
        hits: &[(ProcessId, u64)],
        now: Instant,
        trap_cost: Duration,
        share: f64,
    ) -> Vec<(ProcessId, bool)> {
        let (mut former, mut changes) = (std::mem::take(&mut self.accounts), Vec::new());
        for &(id, hits) in hits {
            // When its first calls were made is not known, so they are not charged.
            let mut account = former.remove(&id).unwrap_or(Account {
                debt_seconds: 0.0,
                hits,
                settled_at: now,
                rests_until: None,
                next_rest: FIRST_REST,
            });
            let spent = hits.saturating_sub(account.hits) as f64 * trap_cost.as_secs_f64();
            let earned = (now - account.settled_at).as_secs_f64() * share;
            account.debt_seconds = (account.debt_seconds + spent - earned).max(0.0);
            (account.hits, account.settled_at) = (hits, now);
            if account.debt_seconds > share * ALLOWANCE_SECONDS {
                let repayment = Duration::try_from_secs_f64(account.debt_seconds / share);
                let rest = repayment.unwrap_or(LONGEST_REST).clamp(account.next_rest, LONGEST_REST);
                account.rests_until = Some(now + rest);
                account.next_rest = LONGEST_REST.min(account.next_rest * 2);
                changes.push((id, false));
            }
            self.accounts.insert(id, account);
        }
        // Of the others, those that do not rest have ended.
        for (id, mut account) in former.into_iter().filter(|(_, rest)| rest.rests_until.is_some()) {
            if account.rests_until.take_if(|until| *until <= now).is_some() {
                changes.push((id, true));
            }
            self.accounts.insert(id, account);
        }
        changes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHARE: f64 = 0.01;
    const TRAP: Duration = Duration::from_micros(2);

    /// Runs for `seconds` at a steady rate of calls. Returns the calls trapped and the switches.
    fn simulate(calls_per_second: u64, seconds: u64) -> (u64, Vec<bool>) {
        let (mut budget, start) = (CudaBudget::default(), Instant::now());
        let (mut hits, mut switches) = (0, Vec::new());
        for tenth in 0..seconds * 10 {
            let is_on = switches.last().copied().unwrap_or(true);
            hits += if is_on { calls_per_second / 10 } else { 0 };
            let probed = is_on.then_some((ProcessId(1), hits));
            let now = start + Duration::from_millis(tenth * 100);
            switches.extend(
                budget.review(probed.as_slice(), now, TRAP, SHARE).iter().map(|(_, on)| on),
            );
        }
        (hits, switches)
    }

    #[test]
    fn a_process_within_its_share_keeps_its_probes() {
        assert_eq!(simulate(4900, 3600), (4900 * 3600, Vec::new()));
    }

    #[test]
    fn a_busy_process_is_probed_ever_less_often_and_stays_within_its_share() {
        for rate in [6000, 50_000, 500_000] {
            let (hits, switches) = simulate(rate, 3600);
            assert_eq!(switches[..3], [false, true, false], "{rate} calls a second");
            assert!(switches.len() < 16, "{switches:?}");
            assert!(hits as f64 * TRAP.as_secs_f64() < 3600.0 * SHARE, "{hits} at {rate}");
        }
    }
}
