//! What the polls of one device have shown of each process. The driver names processes by pid
//! alone, so time decides which of a pid's owners a figure belongs to.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::device::{Holder, Record};

/// Finished stays, and accounting records, that one device remembers. The oldest go first.
const REMEMBERED: usize = 4096;

/// A process, or one of its images.
#[derive(Clone, Copy, Debug)]
pub struct Lifetime {
    pub pid: u32,
    pub start: Timestamp,
    pub end: Option<Timestamp>,
}

#[derive(Clone, Debug, Default)]
pub struct History {
    /// By pid and the time of the first poll.
    stays: BTreeMap<(u32, Timestamp), Stay>,
    /// Lifetime peaks, by pid and the time at which the process began to use the GPU.
    records: BTreeMap<(u32, Timestamp), u64>,
}

/// An unbroken run of polls that listed one process.
#[derive(Clone, Debug)]
struct Stay {
    birth: Option<u64>,
    last_seen: Timestamp,
    /// When a poll first missed it.
    left: Option<Timestamp>,
    live_bytes: Option<u64>,
    peak_bytes: Option<u64>,
}

impl History {
    /// `holders` is the whole list, read at some moment from `began` to `finished`.
    pub fn note_holders(&mut self, holders: &[Holder], began: Timestamp, finished: Timestamp) {
        let mut arrivals: BTreeMap<_, _> = holders.iter().map(|held| (held.pid, held)).collect();
        for (&(pid, _), stay) in self.stays.iter_mut().filter(|(_, stay)| stay.left.is_none()) {
            // A process is listed a little longer than its birth can be read.
            match arrivals.get(&pid).filter(|held| held.birth.is_none() || held.birth == stay.birth)
            {
                Some(held) => {
                    stay.last_seen = began;
                    stay.live_bytes = held.bytes;
                    stay.peak_bytes = stay.peak_bytes.max(held.bytes);
                    arrivals.remove(&pid);
                }
                None => stay.left = Some(finished),
            }
        }
        for &Holder { pid, birth, bytes } in arrivals.into_values() {
            let stay =
                Stay { birth, last_seen: began, left: None, live_bytes: bytes, peak_bytes: bytes };
            self.stays.insert((pid, began), stay);
        }
        forget_oldest(&mut self.stays, |_, stay| stay.left);
    }

    pub fn note_records(&mut self, records: &[Record]) {
        let keyed = records.iter().map(|record| ((record.pid, record.since), record.peak_bytes));
        self.records.extend(keyed);
        forget_oldest(&mut self.records, |&(_, since), _| Some(since));
    }

    /// Live and peak bytes, or `None` if the process is not known to have used the device.
    pub fn figures(&self, process: Lifetime) -> Option<(Option<u64>, Option<u64>)> {
        let Lifetime { pid, start, end } = process;
        let until_end = (pid, Timestamp::MIN)..=(pid, end.unwrap_or(Timestamp::MAX));
        let stays = self.stays.range(until_end.clone()).map(|(_, stay)| stay);
        let stays = stays.filter(|stay| stay.last_seen >= start);
        let records = self.records.range(until_end).filter(|((_, since), _)| *since >= start);
        let accounted = records.map(|(_, peak)| *peak).max();

        let Some(last) = stays.clone().next_back() else {
            return accounted.map(|peak| (None, Some(peak)));
        };
        let left_alive = last.left.is_some_and(|left| end.is_none_or(|end| left < end));
        let polled = stays.filter_map(|stay| stay.peak_bytes).max();
        Some((if left_alive { Some(0) } else { last.live_bytes }, polled.max(accounted)))
    }
}

/// Keeps [`REMEMBERED`] of the entries that have an age, and all that have none.
fn forget_oldest<K: Ord, V>(map: &mut BTreeMap<K, V>, age: impl Fn(&K, &V) -> Option<Timestamp>) {
    let mut ages: Vec<_> = map.iter().filter_map(|(key, value)| age(key, value)).collect();
    if let Some(surplus @ 1..) = ages.len().checked_sub(REMEMBERED) {
        let oldest_kept = *ages.select_nth_unstable(surplus).1;
        map.retain(|key, value| age(key, value).is_none_or(|age| age >= oldest_kept));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// Each poll is its time and the birth and bytes of pid 7, if listed.
    fn history(polls: &[(i64, Option<(u64, u64)>)]) -> History {
        let mut history = History::default();
        for &(time, held) in polls {
            let held = held.map(|(birth, bytes)| Holder {
                pid: 7,
                birth: Some(birth),
                bytes: Some(bytes),
            });
            history.note_holders(held.as_slice(), at(time), at(time));
        }
        history
    }

    fn life(start: i64, end: Option<i64>) -> Lifetime {
        Lifetime { pid: 7, start: at(start), end: end.map(at) }
    }

    #[test]
    fn a_pid_reused_between_two_polls_gives_each_owner_its_own_figures() {
        let history = history(&[(10, Some((1, 900))), (20, Some((1, 800))), (30, Some((2, 50)))]);
        assert_eq!(history.figures(life(5, Some(22))), Some((Some(800), Some(900))));
        assert_eq!(history.figures(life(23, Some(24))), None);
        assert_eq!(history.figures(life(25, None)), Some((Some(50), Some(50))));
    }

    #[test]
    fn leaving_the_list_means_nothing_held_unless_the_process_ended_first() {
        let history = history(&[(10, Some((1, 900))), (20, None)]);
        assert_eq!(history.figures(life(5, None)), Some((Some(0), Some(900))));
        assert_eq!(history.figures(life(5, Some(25))), Some((Some(0), Some(900))));
        assert_eq!(history.figures(life(5, Some(15))), Some((Some(900), Some(900))));
    }

    #[test]
    fn a_record_belongs_to_the_process_that_lived_when_it_began() {
        let mut history = history(&[]);
        history.note_records(&[Record { pid: 7, since: at(10), peak_bytes: 700 }]);
        assert_eq!(history.figures(life(9, Some(11))), Some((None, Some(700))));
        assert_eq!(history.figures(life(12, None)), None);
        assert_eq!(history.figures(life(1, Some(8))), None);
    }

    #[test]
    fn churn_is_forgotten_but_a_running_process_is_not() {
        let mut history = History::default();
        let holder = |pid| Holder { pid, birth: Some(1), bytes: Some(u64::from(pid)) };
        for time in 0..100 {
            let passing = (0..100).map(|n| holder(1000 + time * 100 + n));
            let holders: Vec<_> = passing.chain([holder(7)]).collect();
            history.note_holders(&holders, at(time.into()), at(time.into()));
        }
        assert!(history.stays.len() < REMEMBERED + 202);
        assert_eq!(history.figures(life(0, None)), Some((Some(7), Some(7))));
    }
}
