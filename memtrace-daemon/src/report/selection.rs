//! The one aggregation that every format starts from: stacks, with their bytes in each view.

use std::{
    ops::{AddAssign, Index, IndexMut},
    sync::{Arc, LazyLock},
};

use jiff::Timestamp;

use super::View;
use crate::model::{Amount, Frame, Level, Memory, Process, Profile, Stack, marker};

static UNEXPLAINED: LazyLock<Stack> = LazyLock::new(|| marker_stack(marker::UNEXPLAINED));
static UNTRACKED: LazyLock<Stack> = LazyLock::new(|| marker_stack(marker::GPU_UNTRACKED));

fn marker_stack(name: &str) -> Stack {
    [Arc::new(Frame::marker(name))].into()
}

/// An amount for each view.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amounts([Amount; View::ALL.len()]);

impl Index<View> for Amounts {
    type Output = Amount;

    fn index(&self, view: View) -> &Amount {
        &self.0[view as usize]
    }
}

impl IndexMut<View> for Amounts {
    fn index_mut(&mut self, view: View) -> &mut Amount {
        &mut self.0[view as usize]
    }
}

impl AddAssign for Amounts {
    fn add_assign(&mut self, other: Self) {
        View::ALL.into_iter().for_each(|view| self[view] += other[view]);
    }
}

impl Amounts {
    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|amount| amount.bytes == 0)
    }

    fn of_bytes(peak: u64, live: u64) -> Self {
        Self([peak, live, 0].map(|bytes| Amount { bytes, blocks: 0 }))
    }
}

pub struct Row<'a> {
    /// `None` for a part of the tree's peak that no known process accounts for.
    pub process: Option<&'a Process>,
    pub stack: &'a Stack,
    pub amounts: Amounts,
}

/// One kind of memory, of all processes or of one.
pub struct Selection<'a> {
    pub profile: &'a Profile,
    pub memory: Memory,
    pub pid: Option<u32>,
    pub processes: Vec<&'a Process>,
    pub rows: Vec<Row<'a>>,
    /// The sum of the rows.
    pub total: Amounts,
    pub peak_time: Option<Timestamp>,
    pub is_measured: bool,
}

/// All processes, or the images of the one with this pid.
pub fn chosen_processes(profile: &Profile, pid: Option<u32>) -> Vec<&Process> {
    match pid {
        Some(pid) => profile.images(pid).into_iter().map(|process| &**process).collect(),
        None => profile.processes.values().map(|process| &**process).collect(),
    }
}

pub fn peak_bytes(process: &Process, memory: Memory) -> Option<u64> {
    process.usage[memory].as_ref().map(|usage| usage.total.peak_bytes)
}

impl<'a> Selection<'a> {
    pub fn new(profile: &'a Profile, memory: Memory, pid: Option<u32>) -> Self {
        let processes = chosen_processes(profile, pid);
        let tree = profile.tree[memory].unwrap_or_default();
        // A pid's peak is that of its largest image, and it ends with its last.
        let largest = processes.iter().copied().max_by_key(|process| peak_bytes(process, memory));
        let is = |one: Option<&Process>, other: &Process| {
            one.is_some_and(|one| one.info.id == other.info.id)
        };
        let nvml_users = processes.iter().filter(|process| !process.gpu.is_empty()).count();

        let mut rows = Vec::new();
        let mut traced_at_peak = Amount::default();
        for &process in &processes {
            let (peak, is_live) = match pid {
                Some(_) => (
                    is(largest, process).then_some(Level::OwnPeak),
                    is(processes.last().copied(), process),
                ),
                None => (
                    Level::at_tree_peak(process, memory, tree.peak_bytes),
                    process.ended.is_none() || !profile.is_bounded(),
                ),
            };
            let mut held = Amounts::default();
            for usage in process.usage[memory].iter().flat_map(|usage| &usage.stacks) {
                let peak = peak.map_or_else(Amount::default, |level| level.of(usage));
                let live = if is_live { usage.live } else { Amount::default() };
                let amounts = Amounts([peak, live, usage.allocated]);
                held += amounts;
                rows.push(Row { process: Some(process), stack: &usage.stack, amounts });
            }
            traced_at_peak += held[View::Peak];
            if memory == Memory::Gpu {
                let peak = nvml_at_peak(profile, process, nvml_users);
                let live = process.nvml_live_bytes().filter(|_| is_live).unwrap_or(0);
                let amounts = Amounts::of_bytes(
                    peak.saturating_sub(held[View::Peak].bytes),
                    live.saturating_sub(held[View::Live].bytes),
                );
                rows.push(Row { process: Some(process), stack: &UNTRACKED, amounts });
            }
        }
        if pid.is_none() {
            let amounts =
                Amounts::of_bytes(tree.peak_bytes.saturating_sub(traced_at_peak.bytes), 0);
            rows.push(Row { process: None, stack: &UNEXPLAINED, amounts });
        }
        rows.retain(|row| !row.amounts.is_empty());

        let mut total = Amounts::default();
        rows.iter().for_each(|row| total += row.amounts);
        let peak_time = match pid {
            Some(_) => largest.and_then(|process| process.usage[memory].as_ref()?.total.peak_time),
            None => tree.peak_time,
        };
        let is_measured =
            !rows.is_empty() || processes.iter().any(|process| process.usage[memory].is_some());
        Self { profile, memory, pid, processes, rows, total, peak_time, is_measured }
    }

    /// Every kind that holds or held something.
    pub fn all_kinds(profile: &'a Profile, pid: Option<u32>) -> Vec<Self> {
        let selections = Memory::ALL.into_iter().map(|memory| Self::new(profile, memory, pid));
        selections.filter(|selection| !selection.rows.is_empty()).collect()
    }
}

/// NVML's figure for a process when all users of the GPUs together were at their highest.
fn nvml_at_peak(profile: &Profile, process: &Process, users: usize) -> u64 {
    if users <= 1 {
        return process.nvml_peak_bytes().unwrap_or(0);
    }
    let highest = profile.timeline.nvml.points.iter().max_by_key(|point| point.bytes);
    let mut shares = highest.iter().flat_map(|point| &point.shares);
    shares.find(|share| share.process.id == process.info.id).map_or(0, |share| share.bytes)
}

/// The most that NVML saw these processes hold at once.
pub fn nvml_peak_bytes(profile: &Profile, pid: Option<u32>) -> Option<u64> {
    let processes = chosen_processes(profile, pid);
    let largest = processes.iter().filter_map(|process| process.nvml_peak_bytes()).max();
    largest.max(profile.nvml_peak_bytes.filter(|_| pid.is_none()))
}
