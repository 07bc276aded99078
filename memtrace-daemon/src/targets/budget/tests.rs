//! The policy against simulated processes, on a simulated clock.

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

const TICK: Duration = Duration::from_millis(50);
const TICKS_PER_PLAN: u32 = 200;
const TRAP: Duration = Duration::from_micros(1);
const SAMPLED: HeapMode = HeapMode::Sampled { interval_bytes: 512 << 10 };
const RULES: BudgetRules =
    BudgetRules { max_processes: 2, share: 0.02, mode: SAMPLED, min_bytes_per_hour: 1 << 20 };
const FAST: f64 = 1e9;

struct Subject {
    candidate: Candidate,
    /// The share of a core that full probes, and those for large blocks, take from it.
    costs: (f64, f64),
    mode: HeapMode,
    /// The second of each change.
    changes: Vec<(u64, HeapMode)>,
}

fn subject(id: u32, footprint_bytes: u64, growth: f64, cost: f64) -> Subject {
    let candidate = Candidate {
        id: ProcessId(id),
        is_named: false,
        pace: Pace { recent: growth, ..Pace::default() },
        footprint_bytes,
        has_slow_paths: false,
        probe_hits: 0,
    };
    Subject { candidate, costs: (cost, cost), mode: HeapMode::Off, changes: Vec::new() }
}

struct World {
    budget: Budget,
    subjects: Vec<Subject>,
    start: Instant,
    ticks: u32,
}

impl World {
    fn new(subjects: Vec<Subject>) -> Self {
        Self { budget: Budget::new(TRAP), subjects, start: Instant::now(), ticks: 0 }
    }

    fn run(&mut self, seconds: u32) -> &mut Self {
        for _ in 0..seconds * 20 {
            let elapsed = TICK * self.ticks;
            let mut changes = Vec::new();
            for Subject { candidate, .. } in &self.subjects {
                if self.budget.charge(
                    candidate.id,
                    candidate.probe_hits,
                    self.start + elapsed,
                    &RULES,
                ) {
                    changes.push((candidate.id, HeapMode::Off));
                }
            }
            if self.ticks.is_multiple_of(TICKS_PER_PLAN) {
                let candidates: Vec<_> = self.subjects.iter().map(|one| one.candidate).collect();
                changes.extend(self.budget.plan(&candidates, self.start + elapsed, &RULES));
            }
            for subject in &mut self.subjects {
                for &(_, mode) in changes.iter().filter(|(id, _)| *id == subject.candidate.id) {
                    subject.mode = mode;
                    subject.changes.push((elapsed.as_secs(), mode));
                }
                let cost = match subject.mode {
                    HeapMode::Off => 0.0,
                    HeapMode::LargeOnly => subject.costs.1,
                    _ => subject.costs.0,
                };
                subject.candidate.probe_hits += (cost * TICK.div_duration_f64(TRAP)) as u64;
            }
            assert!(self.probed().len() <= RULES.max_processes);
            self.ticks += 1;
        }
        self
    }

    fn probed(&self) -> Vec<u32> {
        let probed = self.subjects.iter().filter(|subject| subject.mode != HeapMode::Off);
        probed.map(|subject| subject.candidate.id.0).collect()
    }

    fn starts(&self, index: usize) -> Vec<u64> {
        let changes = self.subjects[index].changes.iter();
        changes.filter(|(_, mode)| *mode != HeapMode::Off).map(|(second, _)| *second).collect()
    }
}

#[test]
fn the_named_come_first_then_the_growing_then_the_large() {
    let mut world = World::new((0..4).map(|id| subject(id, u64::from(id), 0.0, 0.0)).collect());
    assert_eq!(world.run(10).probed(), [2, 3]);
    world.subjects[1].candidate.pace.sustained = FAST;
    assert_eq!(world.run(10).probed(), [1, 3]);
    world.subjects[0].candidate.is_named = true;
    assert_eq!(world.run(10).probed(), [0, 1]);
}

#[test]
fn a_slightly_larger_rival_does_not_cost_a_process_its_books() {
    let mut world = World::new(
        [100, 100, 50].iter().zip(0..).map(|(&size, id)| subject(id, size, 0.0, 0.0)).collect(),
    );
    world.run(10).subjects[2].candidate.footprint_bytes = 150;
    assert_eq!(world.run(60).probed(), [0, 1]);
}

#[test]
fn holders_are_replaced_two_at_a_time_and_not_for_a_small_step() {
    let (mut budget, now) = (Budget::new(TRAP), Instant::now());
    let rules = BudgetRules { max_processes: 5, ..RULES };
    let mut started = |growth: f64| {
        let candidate =
            |id| subject(id, u64::from(id), if id < 5 { growth } else { 0.0 }, 0.0).candidate;
        let changes = budget.plan(&(0..10).map(candidate).collect::<Vec<_>>(), now, &rules);
        changes.iter().filter(|(_, mode)| *mode != HeapMode::Off).count()
    };
    assert_eq!([0.0, FAST / 10.0, FAST, FAST, FAST, FAST].map(&mut started), [5, 0, 2, 2, 1, 0]);
}

#[test]
fn a_process_within_its_budget_keeps_its_probes() {
    let mut world = World::new(vec![subject(0, 1, 0.0, 0.019)]);
    assert_eq!(world.run(600).subjects[0].changes, [(0, SAMPLED)]);
}

#[test]
fn a_hot_process_loses_its_probes_in_one_tick_and_is_retried_ever_later() {
    let mut world = World::new(vec![subject(0, 1, 0.0, 1.0)]);
    assert_eq!(world.run(600).starts(0), [0, 40, 110, 240, 490]);
    assert_eq!(world.subjects[0].candidate.probe_hits, 5 * 50_000);
    world.subjects[0].costs.0 = 0.0;
    assert_eq!(world.run(600).probed(), [0]);
}

#[test]
fn a_hot_process_leaves_its_place_to_another() {
    let mut world =
        World::new(vec![subject(0, 3, 0.0, 1.0), subject(1, 2, 0.0, 0.0), subject(2, 1, 0.0, 0.0)]);
    assert_eq!(world.run(20).probed(), [1, 2]);
}

#[test]
fn a_busy_growing_process_gets_dense_bursts() {
    let mut world = World::new(vec![subject(0, 1, FAST, 1.0)]);
    assert_eq!(world.run(45).starts(0), [0, 10, 20, 30, 40]);
    assert!(world.budget.is_in_bursts(ProcessId(0)));
    let dense = HeapMode::Sampled { interval_bytes: BURST_INTERVAL_BYTES };
    assert_eq!(world.subjects[0].changes[2], (10, dense));
}

#[test]
fn large_blocks_are_kept_while_they_explain_the_growth() {
    let mut world = World::new(vec![subject(0, 1, FAST, 1.0)]);
    let subject = &mut world.subjects[0];
    subject.costs.1 = 0.001;
    subject.candidate.has_slow_paths = true;
    subject.candidate.pace.recent_heap = FAST;
    let steps = [(0, SAMPLED), (0, HeapMode::Off), (10, HeapMode::LargeOnly)];
    assert_eq!(world.run(600).subjects[0].changes, steps);

    world.subjects[0].candidate.pace.recent_heap = 0.0;
    assert_eq!(world.run(35).starts(0)[2..], [600, 610, 620, 630]);
    assert!(world.budget.is_in_bursts(ProcessId(0)));
}

#[test]
fn a_process_that_is_no_longer_a_candidate_loses_its_probes_and_its_account() {
    let mut world = World::new(vec![subject(0, 1, 0.0, 0.0)]);
    let now = world.run(1).start + Duration::from_secs(1);
    assert_eq!(world.budget.plan(&[], now, &RULES), [(ProcessId(0), HeapMode::Off)]);
    assert!(world.budget.accounts.is_empty());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 32, ..Default::default() })]

    /// Whatever a process does, no stretch costs it more than the budget of that stretch, the
    /// allowance, and the one tick that it takes to notice.
    #[test]
    fn no_behaviour_breaks_the_budget(
        phases in prop::collection::vec(
            prop::array::uniform3((0.0..1.0f64, 0.0..1.0f64, any::<bool>(), any::<bool>())), 1..8),
        seconds in 1..70u32,
    ) {
        let mut world = World::new((0..3).map(|id| subject(id, 1, 0.0, 0.0)).collect());
        for phase in phases {
            let mut hits_before = Vec::new();
            for (subject, (full, large, grows, has_slow_paths)) in world.subjects.iter_mut().zip(phase) {
                subject.costs = (full.powi(4), (full * large).powi(4));
                subject.candidate.pace.recent = if grows { FAST } else { 0.0 };
                subject.candidate.has_slow_paths = has_slow_paths;
                hits_before.push(subject.candidate.probe_hits);
            }
            for (subject, before) in world.run(seconds).subjects.iter().zip(hits_before) {
                let cost = (subject.candidate.probe_hits - before) as f64 * TRAP.as_secs_f64();
                let limit = RULES.share * (f64::from(seconds) + ALLOWANCE_SECONDS);
                prop_assert!(cost <= limit + TICK.as_secs_f64(), "{cost} s in {seconds} s");
            }
        }
    }
}
