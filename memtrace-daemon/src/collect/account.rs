//! Joins one process's kernel record, tallies and notes into a [`Process`].

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use memtrace_common::{
    books::{Level, Quantity, Tally, TallyKey, stack_id},
    plain::Plain,
    process::{self as record, Loss, Tree, flag, rss},
};
use rustc_hash::FxHashMap;

use super::{
    control, losses,
    naming::Namer,
    notes::{Code, Note, Origin, RawStack},
    page_checks::EarlierPages,
    shares::fit_pages,
};
use crate::{
    gpu::GpuReading,
    host::{clock, process::Status},
    model::{
        AllocatorUsage, Amount, Heap, HeapMode, Memory, PerMemory, Process, ProcessId, ProcessInfo,
        Rss, Stack, StackUsage, Total, Usage, Warning, marker,
    },
    symbols::PerfMap,
};

/// What the snapshot thread keeps about a process between snapshots.
#[derive(Default)]
pub struct Account {
    /// `None` until the engine has reported its start.
    pub origin: Option<Origin>,
    /// Set if the main thread has exited.
    pub thread: Option<u32>,
    pub status: Option<Status>,
    pub cgroup: Option<String>,
    pub earlier: Option<EarlierPages>,
    /// By how much its owned pages still exceeded the kernel's count after their last check.
    pub checked_excess: u64,
    heap: Option<(HeapMode, Timestamp)>,
    heap_until: Option<Timestamp>,
    is_cuda_booked: bool,
    /// Whether each has slow paths, by index.
    allocators: BTreeMap<usize, bool>,
    warnings: Vec<Warning>,
    unnamed: Vec<(u64, RawStack)>,
    stacks: FxHashMap<u64, Stack>,
    perf_map: Option<PerfMap>,
    last: Option<Arc<Process>>,
}

/// What all processes' accounts draw on in one snapshot.
pub struct Context<'a> {
    pub namer: &'a mut Namer,
    pub tree: &'a Tree,
    pub allocator_names: &'a [&'static str],
    pub gpus: &'a GpuReading,
    pub trap_cost: Option<Duration>,
}

pub fn total(level: &Level) -> Total {
    let time = level.peak_time.get();
    Total {
        live_bytes: level.live.get_level(),
        peak_bytes: level.peak.get(),
        peak_time: (time != 0).then(|| clock::at(time)),
    }
}

fn amount(Quantity { bytes, blocks }: Quantity) -> Amount {
    Amount { bytes, blocks }
}

impl Account {
    pub fn take_note(&mut self, note: Note) {
        match note {
            Note::Began { origin, cgroup } => (self.origin, self.cgroup) = (Some(origin), cgroup),
            Note::Thread(thread) => self.thread = Some(thread),
            Note::HeapOpened(mode, since) => {
                (self.heap, self.heap_until) = (Some((mode, since)), None)
            }
            Note::HeapFrozen(until) => self.heap_until = Some(until),
            Note::Cuda { is_booked } => self.is_cuda_booked = is_booked,
            Note::Allocator { index, has_slow_paths } => {
                *self.allocators.entry(index).or_default() |= has_slow_paths
            }
            Note::Stack(id, stack) => self.unnamed.push((id, stack)),
            Note::Warning(warning) if self.warnings.contains(&warning) => {}
            Note::Warning(warning) => self.warnings.push(warning),
        }
    }

    pub fn settle(
        &mut self,
        record: &record::Process,
        tallies: &[(TallyKey, Tally)],
        context: &mut Context,
    ) -> Arc<Process> {
        self.name_stacks(record, context.namer);
        let ended = Some(record.end_time.get()).filter(|time| *time != 0).map(clock::at);
        let info = self.info(record);
        let lost = Loss::ALL
            .into_iter()
            .map(|loss| (loss, record.lost[loss as usize].get()))
            .filter(|(_, count)| *count > 0);
        let process = Process {
            ended,
            oom_killed: record.has(flag::OOM_KILLED),
            heap: self.heap(record, context),
            rss: Rss {
                anon: record.rss[rss::ANON].get(),
                file: record.rss[rss::FILE].get(),
                shmem: record.rss[rss::SHMEM].get(),
                swap: record.rss[rss::SWAP].get(),
            },
            usage: PerMemory::from_fn(|memory| self.usage(memory, record, tallies, context)),
            gpu: context.gpus.uses(info.pid, clock::at(record.identity.start_time), ended),
            lost: lost.clone().map(|(loss, count)| (losses::reason(loss).into(), count)).collect(),
            warnings: self
                .warnings(record)
                .chain(lost.map(|(loss, _)| losses::warning(loss)))
                .collect(),
            info,
        };
        let unchanged = self.last.take().filter(|last| **last == process);
        Arc::clone(self.last.insert(unchanged.unwrap_or_else(|| Arc::new(process))))
    }

    fn name_stacks(&mut self, record: &record::Process, namer: &mut Namer) {
        let unnamed = std::mem::take(&mut self.unnamed);
        if unnamed
            .iter()
            .flat_map(|(_, stack)| &stack.frames)
            .any(|frame| matches!(frame.code, Code::Jit(_)))
        {
            let identity = &record.identity;
            let (own_pid, uid) = self
                .status
                .as_ref()
                .map_or((identity.pid, identity.uid), |status| (status.own_pid, status.uid));
            self.perf_map =
                self.perf_map.take().or_else(|| PerfMap::open(identity.pid, own_pid, uid));
            self.perf_map.iter_mut().for_each(PerfMap::refresh);
        }
        for (id, stack) in unnamed {
            self.stacks.entry(id).or_insert_with(|| namer.name(&stack, self.perf_map.as_mut()));
        }
    }

    fn info(&self, record: &record::Process) -> Arc<ProcessInfo> {
        let identity = &record.identity;
        let text = |comm: &[u8]| {
            String::from_utf8_lossy(comm.split(|byte| *byte == 0).next().unwrap_or_default())
                .into_owned()
        };
        let comm = match (record.last_comm.as_bytes(), &self.status) {
            (last @ [1..=u8::MAX, ..], _) => text(last),
            (_, Some(status)) => status.comm.clone(),
            _ => text(&identity.comm),
        };
        let info = ProcessInfo {
            id: ProcessId(identity.id),
            pid: identity.pid,
            ppid: identity.ppid,
            start_time: clock::process_start(identity.start_time),
            exec_index: identity.exec_index,
            comm,
            uid: self.status.as_ref().map_or(identity.uid, |status| status.uid),
            cgroup: self.cgroup.clone(),
        };
        self.last
            .as_ref()
            .map(|last| Arc::clone(&last.info))
            .filter(|last| **last == info)
            .unwrap_or_else(|| Arc::new(info))
    }

    fn heap(&self, record: &record::Process, context: &Context) -> Heap {
        let probe_hits = control::probe_hits(record);
        let allocators = self.allocators.iter().map(|(index, has_slow_paths)| AllocatorUsage {
            name: context.allocator_names[*index].into(),
            live_bytes: record.allocators[*index].live_bytes.get_level(),
            allocated: amount(record.allocators[*index].allocated.get()),
            has_slow_paths: *has_slow_paths,
        });
        Heap {
            mode: self.heap.map_or(HeapMode::Off, |(mode, _)| mode),
            since: self.heap.map(|(_, since)| since),
            until: self.heap_until,
            allocators: allocators.collect(),
            probe_hits,
            probe_cost: context.trap_cost.map(|cost| cost.mul_f64(probe_hits as f64)),
        }
    }

    fn warnings(&self, record: &record::Process) -> impl Iterator<Item = Warning> {
        // A fork that goes straight on to exec takes no locks, but one that runs on may.
        let threads = match self.origin {
            Some(Origin::Fork { parent_threads })
                if !record.has(flag::REPLACED | flag::BORROWS_MEMORY) =>
            {
                parent_threads
            }
            _ => 1,
        };
        let fork = (threads > 1).then(|| Warning {
            memory: None,
            text: format!(
                "Process {} forked while it had {threads} threads. The child has none of the others, and can hang on a lock that one \
                 of them held. With Python's multiprocessing, use the spawn or forkserver start method.",
                record.identity.ppid
            ),
        });
        self.warnings.iter().cloned().chain(fork)
    }

    fn stack(&self, id: u64, namer: &mut Namer) -> Stack {
        let mapping = || self.earlier.as_ref()?.name(id);
        match id {
            _ if let Some(stack) = self.stacks.get(&id) => Arc::clone(stack),
            stack_id::TABLE_FULL => namer.label(&[marker::STACK_TABLE_FULL]),
            stack_id::INHERITED => namer.label(&[marker::INHERITED]),
            _ if let Some(name) = mapping() => namer.label(&[marker::BEFORE_ATTACH, name]),
            _ => namer.label(&[marker::STACK_LOST]),
        }
    }

    fn usage(
        &self,
        memory: Memory,
        record: &record::Process,
        tallies: &[(TallyKey, Tally)],
        context: &mut Context,
    ) -> Option<Usage> {
        let (ledger, tree) =
            (&record.ledgers[memory as usize], &context.tree.levels[memory as usize]);
        let own_tallies = tallies
            .iter()
            .filter(|(key, _)| key.kind == memory as u32)
            .map(|(key, tally)| (key.stack, tally));
        let is_measured = match memory {
            Memory::Resident => true,
            Memory::Heap | Memory::Mapped => self.heap.is_some(),
            Memory::Gpu | Memory::Pinned => self.is_cuda_booked,
        };
        if !is_measured {
            return None;
        }
        let (tree_epoch, tree_peak_bytes) = match record.end_time.get() {
            0 => (tree.epoch.get(), tree.peak.get()),
            _ => (ledger.final_tree_epoch.get(), ledger.final_tree_peak.get()),
        };
        let mut rows = Rows::default();
        for (id, tally) in own_tallies.chain([(stack_id::TABLE_FULL, &ledger.overflow)]) {
            let held = [
                tally.live.get(),
                tally.at_peak(ledger.level.epoch.get()),
                tally.at_tree_peak(tree_epoch),
                tally.allocated.get(),
            ];
            if held != [Quantity::default(); 4] {
                rows.add(self.stack(id, context.namer), held.map(amount));
            }
        }
        let mut total = total(&ledger.level);
        let mut allocated = rows.sum(|row| row.allocated);
        let [live, at_peak, at_tree_peak] = if memory == Memory::Resident {
            [
                fit_pages(rows.stacks.iter_mut().map(|row| &mut row.live), total.live_bytes),
                fit_pages(rows.stacks.iter_mut().map(|row| &mut row.at_peak), total.peak_bytes),
                fit_pages(
                    rows.stacks.iter_mut().map(|row| &mut row.at_tree_peak),
                    record.in_tree.at_tree_peak(tree_epoch).bytes,
                ),
            ]
        } else {
            // Here the stacks are the books, and the totals differ only by calls in flight.
            let at_peak = rows.sum(|row| row.at_peak).bytes;
            total.live_bytes = rows.sum(|row| row.live).bytes;
            total.peak_bytes = total.peak_bytes.max(at_peak);
            [
                Amount::default(),
                Amount { bytes: total.peak_bytes - at_peak, blocks: 0 },
                Amount::default(),
            ]
        };
        if memory == Memory::Heap {
            allocated = Amount::default();
            record.allocators.iter().for_each(|counts| allocated += amount(counts.allocated.get()));
        }
        let rest = [live, at_peak, at_tree_peak, Amount::default()];
        if rest != [Amount::default(); 4] {
            rows.add(context.namer.label(&[self.remainder(memory)]), rest);
        }
        Some(Usage { total, allocated, tree_peak_bytes, stacks: rows.stacks })
    }

    fn remainder(&self, memory: Memory) -> &'static str {
        match (memory, self.origin) {
            (Memory::Resident, Some(Origin::Fork { .. })) => marker::INHERITED,
            (Memory::Resident, Some(Origin::Adoption))
                if !self.earlier.as_ref().is_some_and(EarlierPages::is_complete) =>
            {
                marker::BEFORE_ATTACH
            }
            _ => marker::UNEXPLAINED,
        }
    }
}

/// Several ids can name one stack: the kernel's own walk, and those that the daemon finished.
#[derive(Default)]
struct Rows {
    stacks: Vec<StackUsage>,
    positions: FxHashMap<usize, usize>,
}

impl Rows {
    fn add(&mut self, stack: Stack, [live, at_peak, at_tree_peak, allocated]: [Amount; 4]) {
        let position = *self.positions.entry(stack.as_ptr() as usize).or_insert(self.stacks.len());
        let Some(row) = self.stacks.get_mut(position) else {
            return self.stacks.push(StackUsage { stack, live, at_peak, at_tree_peak, allocated });
        };
        row.live += live;
        row.at_peak += at_peak;
        row.at_tree_peak += at_tree_peak;
        row.allocated += allocated;
    }

    fn sum(&self, part: impl Fn(&StackUsage) -> Amount) -> Amount {
        let mut sum = Amount::default();
        self.stacks.iter().for_each(|row| sum += part(row));
        sum
    }
}
