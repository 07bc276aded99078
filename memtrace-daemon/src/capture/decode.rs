//! Rebuilds snapshots from records. A record may hold anything, so each number in it is checked.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use super::record::{self, Figures, KINDS, MAX_STACK_DEPTH, Record, UsageChange};
use crate::model::{
    Amount, Frame, PerMemory, Process, ProcessId, Rss, Snapshot, Source, Stack, Usage, Warning,
};

#[derive(Default)]
pub struct Decoder {
    frames: Vec<Arc<Frame>>,
    stacks: Vec<Stack>,
    processes: BTreeMap<u32, Known>,
    /// The snapshot before, without its processes.
    previous: Snapshot,
}

struct Known {
    process: Arc<Process>,
    /// For each kind, the number of each stack in `process`, rising.
    stack_numbers: [Vec<u32>; KINDS.len()],
}

impl Decoder {
    pub fn decode(&mut self, time: Timestamp, record: Record) -> Result<Snapshot> {
        if record.is_complete {
            *self = Self::default();
        }
        for frame in record.frames {
            self.frames.push(Arc::new(frame.load()?));
        }
        for numbers in record.stacks {
            ensure!(numbers.len() <= MAX_STACK_DEPTH, "a stack is too deep");
            ensure!(numbers.iter().all(|&at| (at as usize) < self.frames.len()), "unknown frame");
            self.stacks.push(numbers.iter().map(|&at| self.frames[at as usize].clone()).collect());
        }
        for id in record.dropped {
            self.processes.remove(&id);
        }
        for change in record.processes {
            let id = change.id;
            let known = self.processes.remove(&id);
            let known = self.decode_process(known, change)?;
            self.processes.insert(id, known);
        }

        let shared = &mut self.previous;
        shared.time = time;
        for (memory, total) in KINDS.into_iter().zip(record.tree) {
            shared.tree[memory] = total.map(record::Total::load);
        }
        if let Some(gpus) = record.gpus {
            shared.gpus = gpus.into_iter().map(record::GpuDevice::load).collect();
        }
        if let Some(lost) = record.lost {
            shared.lost = lost;
        }
        if let Some(warnings) = record.warnings {
            shared.warnings = load_warnings(warnings)?;
        }
        let sources =
            record.sources.into_iter().map(|(file, text)| Arc::new(Source { file, text }));
        let snapshot = Snapshot {
            processes: self.processes.values().map(|known| known.process.clone()).collect(),
            sources: sources.collect(),
            ..shared.clone()
        };
        self.processes.retain(|_, known| known.process.ended.is_none());
        Ok(snapshot)
    }

    fn decode_process(&self, known: Option<Known>, change: record::Process) -> Result<Known> {
        let (old, mut stack_numbers) =
            known.map_or_else(Default::default, |known| (Some(known.process), known.stack_numbers));
        let old = old.as_deref();
        let mut usage = PerMemory::default();
        for (kind, change) in change.usage.into_iter().enumerate() {
            let old = old.and_then(|old| old.usage[KINDS[kind]].as_ref());
            usage[KINDS[kind]] = match change {
                UsageChange::Same => old.cloned(),
                UsageChange::NotMeasured => None,
                UsageChange::Changed(change) => {
                    Some(self.decode_usage(old, &mut stack_numbers[kind], change)?)
                }
            };
        }
        let [anon, file, shmem, swap] = change.rss;
        let info = change.info.map(|info| Arc::new(info.load(ProcessId(change.id))));
        let gpu = change.gpu.map(|devices| devices.into_iter().map(record::GpuUse::load).collect());
        let warnings = change.warnings.map(load_warnings).transpose()?;
        let process = Process {
            info: new_or_old(info, old.map(|old| &old.info))?,
            ended: change.ended.map(record::load_time),
            oom_killed: change.oom_killed,
            heap: new_or_old(change.heap.map(record::Heap::load), old.map(|old| &old.heap))?,
            rss: Rss { anon, file, shmem, swap },
            usage,
            gpu: new_or_old(gpu, old.map(|old| &old.gpu))?,
            lost: new_or_old(change.lost, old.map(|old| &old.lost))?,
            warnings: new_or_old(warnings, old.map(|old| &old.warnings))?,
        };
        Ok(Known { process: Arc::new(process), stack_numbers })
    }

    fn decode_usage(
        &self,
        old: Option<&Usage>,
        numbers: &mut Vec<u32>,
        change: record::Usage,
    ) -> Result<Usage> {
        ensure!(change.stacks.is_sorted_by(|a, b| a.0 < b.0), "stacks out of order");
        let old_stacks = old.iter().flat_map(|old| &old.stacks);
        let mut old = std::mem::take(numbers).into_iter().zip(old_stacks).peekable();
        let mut stacks = Vec::with_capacity(old.size_hint().0.max(change.stacks.len()));
        let mut keep = |(number, usage)| {
            numbers.push(number);
            stacks.push(usage);
        };
        for (number, figures) in change.stacks {
            while let Some((earlier, usage)) = old.next_if(|(earlier, _)| *earlier <= number) {
                if earlier < number {
                    keep((earlier, usage.clone()));
                }
            }
            if figures != Figures::default() {
                let stack = self.stacks.get(number as usize).context("unknown stack")?;
                keep((number, record::load_figures(stack.clone(), figures)));
            }
        }
        old.for_each(|(number, usage)| keep((number, usage.clone())));
        Ok(Usage {
            total: change.total.load(),
            allocated: Amount { bytes: change.allocated.0, blocks: change.allocated.1 },
            tree_peak_bytes: change.tree_peak_bytes,
            stacks,
        })
    }
}

fn new_or_old<T: Clone>(new: Option<T>, old: Option<&T>) -> Result<T> {
    new.or_else(|| old.cloned()).context("a change to an unknown process")
}

fn load_warnings(warnings: Vec<record::Warning>) -> Result<Vec<Warning>> {
    warnings.into_iter().map(record::Warning::load).collect()
}
