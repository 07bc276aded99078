//! Turns each snapshot into its difference from the one before.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::record::{self, Figures, KINDS, MAX_STACK_DEPTH, Record, UsageChange};
use crate::model::{Frame, Process, ProcessId, Snapshot, Stack, Usage};

#[derive(Default)]
pub struct Encoder {
    names: Names,
    running: FxHashMap<ProcessId, Written>,
    /// The snapshot before, without its processes.
    previous: Option<Snapshot>,
}

struct Written {
    process: Arc<Process>,
    /// For each kind, by rising stack number.
    stacks: [Vec<(u32, Figures)>; KINDS.len()],
}

/// Numbers frames and stacks. Each address used as a key is kept alive by the maps' values, so
/// nothing else can come to have it.
#[derive(Default)]
struct Names {
    frames: FxHashMap<Arc<Frame>, u32>,
    frame_addresses: FxHashMap<usize, u32>,
    stacks: FxHashMap<Vec<u32>, u32>,
    stack_addresses: FxHashMap<usize, (Stack, u32)>,
}

impl Encoder {
    pub fn encode(&mut self, snapshot: &Snapshot) -> Record {
        let previous = self.previous.as_ref();
        let mut record = Record {
            is_complete: previous.is_none(),
            tree: KINDS.map(|memory| snapshot.tree[memory].map(record::Total::store)),
            gpus: changed(previous.map(|old| &old.gpus), &snapshot.gpus)
                .map(|gpus| gpus.iter().map(record::GpuDevice::store).collect()),
            lost: changed(previous.map(|old| &old.lost), &snapshot.lost).cloned(),
            warnings: changed(previous.map(|old| &old.warnings), &snapshot.warnings)
                .map(|warnings| warnings.iter().map(record::Warning::store).collect()),
            sources: snapshot
                .sources
                .iter()
                .map(|source| (source.file.clone(), source.text.clone()))
                .collect(),
            ..Record::default()
        };
        let mut earlier = std::mem::take(&mut self.running);
        for process in &snapshot.processes {
            let written = match earlier.remove(&process.info.id) {
                Some(written) if Arc::ptr_eq(&written.process, process) => written,
                written => self.encode_process(process, written, &mut record),
            };
            if process.ended.is_none() {
                self.running.insert(process.info.id, written);
            }
        }
        record.dropped = earlier.keys().map(|id| id.0).collect();
        self.previous =
            Some(Snapshot { processes: Vec::new(), sources: Vec::new(), ..snapshot.clone() });
        record
    }

    fn encode_process(
        &mut self,
        process: &Arc<Process>,
        written: Option<Written>,
        record: &mut Record,
    ) -> Written {
        let (old, mut stacks) = written
            .map_or_else(Default::default, |written| (Some(written.process), written.stacks));
        let old = old.as_deref();
        let usage = std::array::from_fn(|kind| {
            let old = old.and_then(|old| old.usage[KINDS[kind]].as_ref());
            let new = process.usage[KINDS[kind]].as_ref();
            self.encode_usage(old, new, &mut stacks[kind], record)
        });
        let rss = process.rss;
        record.processes.push(record::Process {
            id: process.info.id.0,
            info: changed(old.map(|old| &old.info), &process.info)
                .map(|info| record::ProcessInfo::store(info)),
            ended: process.ended.map(record::store_time),
            oom_killed: process.oom_killed,
            rss: [rss.anon, rss.file, rss.shmem, rss.swap],
            heap: changed(old.map(|old| &old.heap), &process.heap).map(record::Heap::store),
            gpu: changed(old.map(|old| &old.gpu), &process.gpu)
                .map(|devices| devices.iter().map(record::GpuUse::store).collect()),
            lost: changed(old.map(|old| &old.lost), &process.lost).cloned(),
            warnings: changed(old.map(|old| &old.warnings), &process.warnings)
                .map(|warnings| warnings.iter().map(record::Warning::store).collect()),
            usage,
        });
        Written { process: process.clone(), stacks }
    }

    fn encode_usage(
        &mut self,
        old: Option<&Usage>,
        new: Option<&Usage>,
        written: &mut Vec<(u32, Figures)>,
        record: &mut Record,
    ) -> UsageChange {
        let Some(new) = new else {
            written.clear();
            return UsageChange::NotMeasured;
        };
        let mut current: Vec<_> = new
            .stacks
            .iter()
            .map(|usage| (self.names.stack(&usage.stack, record), record::store_figures(usage)))
            .collect();
        current.sort_by_key(|(stack, _)| *stack);
        current.dedup_by(|(stack, figures), (kept, sums)| {
            if stack == kept {
                *sums = std::array::from_fn(|at| sums[at].saturating_add(figures[at]));
            }
            stack == kept
        });
        let stacks = differences(written, &current);
        *written = current;
        let totals = |usage: &Usage| (usage.total, usage.allocated, usage.tree_peak_bytes);
        if stacks.is_empty() && old.map(totals) == Some(totals(new)) {
            return UsageChange::Same;
        }
        UsageChange::Changed(record::Usage {
            total: record::Total::store(new.total),
            allocated: (new.allocated.bytes, new.allocated.blocks),
            tree_peak_bytes: new.tree_peak_bytes,
            stacks,
        })
    }
}

impl Names {
    fn stack(&mut self, stack: &Stack, record: &mut Record) -> u32 {
        let address = Arc::as_ptr(stack).addr();
        if let Some((_, number)) = self.stack_addresses.get(&address) {
            return *number;
        }
        let innermost = &stack[stack.len().saturating_sub(MAX_STACK_DEPTH)..];
        let frames: Vec<_> = innermost.iter().map(|frame| self.frame(frame, record)).collect();
        let next = self.stacks.len() as u32;
        *self.stacks.entry(frames).or_insert_with_key(|frames| {
            record.stacks.push(frames.clone());
            self.stack_addresses.insert(address, (stack.clone(), next));
            next
        })
    }

    fn frame(&mut self, frame: &Arc<Frame>, record: &mut Record) -> u32 {
        let address = Arc::as_ptr(frame).addr();
        if let Some(number) = self.frame_addresses.get(&address) {
            return *number;
        }
        let next = self.frames.len() as u32;
        *self.frames.entry(frame.clone()).or_insert_with(|| {
            record.frames.push(record::Frame::store(frame));
            self.frame_addresses.insert(address, next);
            next
        })
    }
}

fn changed<'a, T: PartialEq>(old: Option<&T>, new: &'a T) -> Option<&'a T> {
    (old != Some(new)).then_some(new)
}

/// The entries that turn one sorted list into the other.
fn differences(old: &[(u32, Figures)], new: &[(u32, Figures)]) -> Vec<(u32, Figures)> {
    let removal = |(stack, _): &(u32, Figures)| (*stack, Figures::default());
    let mut old = old.iter().peekable();
    let mut changes = Vec::new();
    for entry in new {
        changes.extend(std::iter::from_fn(|| old.next_if(|old| old.0 < entry.0)).map(removal));
        if old.next_if(|old| old.0 == entry.0) != Some(entry) {
            changes.push(*entry);
        }
    }
    changes.extend(old.map(removal));
    changes
}
