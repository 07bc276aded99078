//! Tells sustained growth from a step, a sawtooth, and a cache that has levelled off.

use std::time::Duration;

use jiff::Timestamp;

const MAX_POINTS: usize = 48;
/// Growth is judged in this many equal parts of a window, and must go on in each.
const PARTS: usize = 3;
/// The slowest part must reach this share of the window's mean rate.
const STEADINESS: f64 = 0.25;
/// Each part must gain this share of the deepest fall, which neither noise nor a tooth does.
const FALL_MARGIN: f64 = 0.5;

/// The history of one figure, thinned so that older stretches have fewer points.
#[derive(Clone, Debug, Default)]
pub struct Trend {
    points: Vec<Point>,
}

/// The extremes from `time` until the next point.
#[derive(Clone, Copy, Debug)]
struct Point {
    time: Timestamp,
    low: u64,
    high: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Growth {
    pub bytes_per_hour: f64,
    pub since: Timestamp,
}

impl Trend {
    /// Adds a reading and forgets those older than `memory`.
    pub fn push(&mut self, time: Timestamp, bytes: u64, memory: Duration) {
        match self.points.last() {
            Some(last) if last.time == time => return,
            // The clock was set back.
            Some(last) if last.time > time => self.points.clear(),
            _ => {}
        }
        // A flat stretch needs only its ends.
        if let [.., a, b] = &self.points[..]
            && [a.low, a.high, b.low, b.high] == [bytes; 4]
        {
            self.points.pop();
        }
        self.points.push(Point { time, low: bytes, high: bytes });
        let is_forgotten = |point: &Point| seconds(point.time, time) > memory.as_secs_f64();
        self.points.drain(..self.points.partition_point(is_forgotten));
        if self.points.len() > MAX_POINTS {
            self.thin(time);
        }
    }

    /// Merges away the point whose loss leaves the smallest gap for its age.
    fn thin(&mut self, now: Timestamp) {
        let gap = |&index: &usize| {
            let (before, after) = (self.points[index - 1].time, self.points[index + 1].time);
            seconds(before, after) / seconds(before, now)
        };
        let Some(index) = (1..self.points.len() - 1).min_by(|a, b| gap(a).total_cmp(&gap(b)))
        else {
            return;
        };
        let gone = self.points.remove(index);
        let kept = &mut self.points[index - 1];
        (kept.low, kept.high) = (kept.low.min(gone.low), kept.high.max(gone.high));
    }

    pub fn latest_bytes(&self) -> u64 {
        self.points.last().map_or(0, |point| point.low)
    }

    /// The longest stretch up to now over which the figure grew steadily, by `min_bytes` or more.
    pub fn growth(&self, min_bytes: u64) -> Option<Growth> {
        let starts = self.points.len().checked_sub(PARTS)?;
        let now = self.points.last()?.time;
        let noise = self.deepest_fall() as f64 * FALL_MARGIN;
        // What has been held ever since each point. Passing peaks leave no mark on it.
        let mut floor: Vec<f64> = self.points.iter().map(|point| point.low as f64).collect();
        for index in (1..floor.len()).rev() {
            floor[index - 1] = floor[index - 1].min(floor[index]);
        }
        let floor_at = |age: f64| {
            let after = self.points.partition_point(|point| seconds(point.time, now) > age);
            let after = after.clamp(1, floor.len() - 1);
            let [older, newer] = [after - 1, after].map(|at| seconds(self.points[at].time, now));
            floor[after - 1] + (floor[after] - floor[after - 1]) * (older - age) / (older - newer)
        };
        let grown_since = |start: usize| floor[floor.len() - 1] - floor[start];
        (0..starts).take_while(|&start| grown_since(start) >= min_bytes as f64).find_map(|start| {
            let since = self.points[start].time;
            let part = seconds(since, now) / PARTS as f64;
            let mut gains: [f64; PARTS] = std::array::from_fn(|index| {
                floor_at(part * index as f64) - floor_at(part * (index + 1) as f64)
            });
            gains.sort_by(f64::total_cmp);
            let is_steady = gains[0] > noise.max(STEADINESS * grown_since(start) / PARTS as f64);
            // The median, because a start-up or a passing peak inflates one part.
            is_steady.then(|| Growth { bytes_per_hour: gains[PARTS / 2] / part * 3600.0, since })
        })
    }

    fn deepest_fall(&self) -> u64 {
        let falls = self.points.iter().scan(0, |peak: &mut u64, point| {
            let fall = peak.saturating_sub(point.low);
            *peak = point.high.max(*peak);
            Some(fall)
        });
        falls.max().unwrap_or(0)
    }
}

pub fn seconds(from: Timestamp, to: Timestamp) -> f64 {
    to.duration_since(from).as_secs_f64()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const MIB: u64 = 1 << 20;

    /// The verdict after each of `count` readings, taken 10 s apart.
    fn verdicts(count: u64, bytes: impl Fn(u64) -> u64) -> Vec<Option<f64>> {
        let mut trend = Trend::default();
        let verdict = |step: u64| {
            let time = Timestamp::from_second(step as i64 * 10).unwrap();
            trend.push(time, bytes(step), Duration::from_secs(3600));
            assert!(trend.points.len() <= MAX_POINTS);
            trend.growth(MIB).map(|growth| growth.bytes_per_hour / 360.0)
        };
        (0..count).map(verdict).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 24, ..Default::default() })]

        #[test]
        fn a_leak_is_found_in_three_readings_whenever_it_starts(
            start in 0..450u64, base in 0..1u64 << 40, rate in MIB..100 * MIB,
        ) {
            let found = verdicts(start + 60, |step| base + step.saturating_sub(start) * rate);
            for verdict in &found[start as usize + 4..] {
                prop_assert!((verdict.unwrap() / rate as f64 - 1.0).abs() < 0.01);
            }
            prop_assert!(found[..start as usize + 2].iter().all(Option::is_none));
        }

        #[test]
        fn a_sawtooth_is_cleared_by_its_first_fall(period in 2..150u64, phase in 0..150u64) {
            let found = verdicts(500, |step| (step + phase) % period * MIB);
            let first_fall = (period - phase % period) as usize;
            prop_assert!(found[first_fall..].iter().all(Option::is_none));
        }

        #[test]
        fn a_cache_is_cleared_soon_after_it_levels_off(full in 4..200u64, wobble in 0..4096u64) {
            let found = verdicts(450, |step| step.min(full) * MIB + step % 2 * wobble);
            prop_assert!(found[full as usize].is_some());
            prop_assert!(found[(full + full * 2 / 3 + 1) as usize..].iter().all(Option::is_none));
        }

        #[test]
        fn one_step_is_never_growth(at in 1..200u64, wobble in 0..4096u64) {
            let found = verdicts(400, |step| u64::from(step >= at) * 500 * MIB + step % 2 * wobble);
            prop_assert!(found.iter().all(Option::is_none));
        }

        #[test]
        fn a_leak_shows_through_a_sawtooth(period in 2..20u64, tooth in 1..3u64) {
            let found = verdicts(400, |step| (step + step % period * tooth) * MIB);
            for verdict in &found[200..] {
                prop_assert!((verdict.unwrap() / MIB as f64 - 1.0).abs() < 0.5);
            }
        }
    }

    #[test]
    fn a_leak_that_comes_in_rare_steps_is_found() {
        let found = verdicts(300, |step| step / 30 * 30 * MIB);
        assert!(found[120..].iter().all(Option::is_some));
    }

    #[test]
    fn a_clock_set_back_starts_the_history_again() {
        let mut trend = Trend::default();
        for (second, bytes) in [(100, 0), (110, MIB), (120, 2 * MIB), (130, 3 * MIB), (5, 4 * MIB)]
        {
            trend.push(Timestamp::from_second(second).unwrap(), bytes, Duration::MAX);
        }
        assert_eq!(trend.growth(MIB), None);
    }
}
