//! A profile of one moment or one part of a trace, which reads as if that part were the whole.

use std::{collections::BTreeMap, ops::ControlFlow, sync::Arc};

use jiff::Timestamp;
use rustc_hash::FxHashMap;

use super::{
    Amount, Memory, PerMemory, Process, ProcessId, Profile, Snapshot, Stack, StackUsage, Total,
    Usage,
    moment::{Level, Moment},
    profile::Part,
};

/// Takes the snapshots of a trace in order. With `from == to` it is a moment, whose allocated
/// view counts from the start of the trace.
pub struct Window {
    from: Timestamp,
    to: Timestamp,
    profile: Profile,
    has_snapshot: bool,
    before: BTreeMap<ProcessId, Arc<Process>>,
    tree_peaks: PerMemory<Option<Moment>>,
    own_peaks: FxHashMap<ProcessId, PerMemory<Option<Moment>>>,
    nvml_peaks: FxHashMap<(ProcessId, String), u64>,
}

impl Window {
    /// `profile` is empty, and sets the timeline's resolution.
    pub fn new(from: Timestamp, to: Timestamp, profile: Profile) -> Self {
        Self {
            from,
            to,
            profile,
            has_snapshot: false,
            before: BTreeMap::new(),
            tree_peaks: PerMemory::default(),
            own_peaks: FxHashMap::default(),
            nvml_peaks: FxHashMap::default(),
        }
    }

    /// Breaks once later snapshots cannot matter.
    pub fn add(&mut self, snapshot: &Snapshot) -> ControlFlow<()> {
        let is_after = snapshot.time > self.to;
        let is_taken = !is_after || !self.has_snapshot;
        if snapshot.time <= self.from {
            self.restart(snapshot);
        } else if is_taken {
            self.profile.add(snapshot);
        }
        self.has_snapshot = true;
        // The kernel dates its peaks, so the first snapshot after the window can report one in it.
        self.note_dated_peaks(snapshot, is_after);
        if is_taken {
            self.note_levels(snapshot);
        }
        if is_after { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    /// Makes this snapshot the state that the window opens with.
    fn restart(&mut self, snapshot: &Snapshot) {
        self.profile.processes.clear();
        self.profile.nvml_peak_bytes = None;
        self.profile.add(snapshot);
        self.profile.timeline.keep_only_newest();
        if snapshot.processes.iter().any(|process| process.ended.is_none()) {
            self.profile.processes.retain(|_, process| process.ended.is_none());
        }
        self.before.clone_from(&self.profile.processes);
        self.tree_peaks = PerMemory::default();
        self.own_peaks.clear();
        self.nvml_peaks.clear();
    }

    fn note_levels(&mut self, snapshot: &Snapshot) {
        for memory in Memory::ALL {
            raise(&mut self.tree_peaks[memory], Moment::latest(snapshot, memory, None));
            for process in &snapshot.processes {
                let level = process.usage[memory].as_ref().map(|usage| Moment {
                    time: process.ended.unwrap_or(snapshot.time),
                    bytes: usage.total.live_bytes,
                    holders: vec![(process.clone(), Level::Live)],
                });
                raise(&mut self.own_peaks.entry(process.info.id).or_default()[memory], level);
            }
        }
        for process in &snapshot.processes {
            for device in &process.gpu {
                let Some(bytes) = device.live_bytes else { continue };
                let peak =
                    self.nvml_peaks.entry((process.info.id, device.uuid.clone())).or_default();
                *peak = bytes.max(*peak);
            }
        }
    }

    fn note_dated_peaks(&mut self, snapshot: &Snapshot, is_after: bool) {
        let span = self.from..=self.to;
        let inside = |peak: Option<Moment>| peak.filter(|peak| span.contains(&peak.time));
        for memory in Memory::ALL {
            let peak = inside(Moment::peak(snapshot, memory, None));
            for (process, _) in peak.iter().flat_map(|peak| &peak.holders) {
                self.profile.processes.entry(process.info.id).or_insert_with(|| process.clone());
            }
            raise(&mut self.tree_peaks[memory], peak);
            for process in &snapshot.processes {
                let peak = inside(Moment::own_peak(process, memory, snapshot.time));
                raise(&mut self.own_peaks.entry(process.info.id).or_default()[memory], peak);
            }
            let timeline = &mut self.profile.timeline;
            if is_after
                && let Some(peak) = inside(Moment::peak(snapshot, memory, timeline.pid))
                && peak.time > self.profile.time
            {
                timeline.add_moment(memory, &peak);
            }
        }
    }

    pub fn finish(mut self) -> Profile {
        let mut processes = std::mem::take(&mut self.profile.processes);
        let tree_holders = PerMemory::from_fn(|memory| {
            let holders = self.tree_peaks[memory].iter().flat_map(|peak| &peak.holders);
            holders.map(|holder| (holder.0.info.id, holder)).collect::<FxHashMap<_, _>>()
        });
        for (id, process) in &mut processes {
            let process = Arc::make_mut(process);
            for memory in Memory::ALL {
                let at_tree_peak = tree_holders[memory].get(id).copied();
                process.usage[memory] = self.cut(process, memory, at_tree_peak);
            }
            for device in &mut process.gpu {
                device.peak_bytes = self.nvml_peaks.get(&(*id, device.uuid.clone())).copied();
            }
        }
        let mut profile = self.profile;
        profile.processes = processes;
        for memory in Memory::ALL {
            profile.tree[memory] = profile.tree[memory]
                .map(|total| peaking_at(total.live_bytes, self.tree_peaks[memory].as_ref()));
        }
        let before = self.before.into_values().collect();
        profile.part = Some(Part { from: self.from, to: self.to, before });
        profile
    }

    /// A process's usage as the window sees it.
    fn cut(
        &self,
        process: &Process,
        memory: Memory,
        at_tree_peak: Option<&(Arc<Process>, Level)>,
    ) -> Option<Usage> {
        let id = process.info.id;
        let end = process.usage[memory].as_ref()?;
        let own_peak = self.own_peaks.get(&id).and_then(|peaks| peaks[memory].as_ref());
        let start = self
            .before
            .get(&id)
            .filter(|_| self.from != self.to)
            .filter(|before| memory != Memory::Heap || before.heap.since == process.heap.since)
            .and_then(|before| before.usage[memory].as_ref());

        let mut rows = Rows::default();
        for usage in &end.stacks {
            let row = rows.of(&usage.stack);
            row.live += usage.live;
            row.allocated += usage.allocated;
        }
        for usage in start.iter().flat_map(|start| &start.stacks) {
            let row = rows.of(&usage.stack);
            row.allocated = less(row.allocated, usage.allocated);
        }
        for (stack, amount) in held(own_peak.and_then(|peak| peak.holders.first()), memory) {
            rows.of(stack).at_peak += amount;
        }
        for (stack, amount) in held(at_tree_peak, memory) {
            rows.of(stack).at_tree_peak += amount;
        }
        Some(Usage {
            total: peaking_at(end.total.live_bytes, own_peak),
            allocated: less(end.allocated, start.map(|start| start.allocated).unwrap_or_default()),
            tree_peak_bytes: self.tree_peaks[memory].as_ref().map_or(0, |peak| peak.bytes),
            stacks: rows.rows,
        })
    }
}

/// Matches stacks by their text, because two segments of a history share no pointers.
#[derive(Default)]
struct Rows<'a> {
    rows: Vec<StackUsage>,
    positions: FxHashMap<&'a Stack, usize>,
}

impl<'a> Rows<'a> {
    fn of(&mut self, stack: &'a Stack) -> &mut StackUsage {
        let position = *self.positions.entry(stack).or_insert_with(|| {
            self.rows.push(StackUsage::empty(stack.clone()));
            self.rows.len() - 1
        });
        &mut self.rows[position]
    }
}

fn held(
    holder: Option<&(Arc<Process>, Level)>,
    memory: Memory,
) -> impl Iterator<Item = (&Stack, Amount)> {
    holder.into_iter().flat_map(move |(process, level)| {
        let stacks = process.usage[memory].iter().flat_map(|usage| &usage.stacks);
        stacks.map(|usage| (&usage.stack, level.of(usage)))
    })
}

fn raise(peak: &mut Option<Moment>, candidate: Option<Moment>) {
    if candidate.as_ref().map(|moment| moment.bytes) > peak.as_ref().map(|moment| moment.bytes) {
        *peak = candidate;
    }
}

fn peaking_at(live_bytes: u64, peak: Option<&Moment>) -> Total {
    let peak_bytes = peak.map_or(0, |peak| peak.bytes);
    Total { live_bytes, peak_bytes, peak_time: peak.map(|peak| peak.time) }
}

fn less(amount: Amount, other: Amount) -> Amount {
    Amount {
        bytes: amount.bytes.saturating_sub(other.bytes),
        blocks: amount.blocks.saturating_sub(other.blocks),
    }
}
