//! Merges ended processes by name, where there are too many to keep each by itself.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use rustc_hash::FxHashMap;

use super::{
    Amount, Frame, Heap, Memory, PerMemory, Process, ProcessId, ProcessInfo, Rss, Stack,
    StackUsage, Total, Usage, moment::Level,
};

const MAX_NAMES: u32 = 64;
const MAX_STACKS: usize = 500;
/// Remainders take the highest ids, which no trace reaches.
const FIRST_ID: ProcessId = ProcessId(u32::MAX - MAX_NAMES);
const OTHER_NAMES: &str = "[other processes]";
const OTHER_STACKS: &str = "[other stacks]";

impl ProcessInfo {
    /// Whether this stands for many ended processes of one name. Its pid is then 0.
    pub fn is_remainder(&self) -> bool {
        self.id >= FIRST_ID
    }
}

/// Adds what a process allocated, and its part in the tree's peak, to the remainder of its name.
pub fn merge(
    processes: &mut BTreeMap<ProcessId, Arc<Process>>,
    process: &Process,
    kinds: &[Memory],
    tree: &PerMemory<Option<Total>>,
) {
    if kinds.iter().all(|&memory| process.usage[memory].is_none()) {
        return;
    }
    let remainders = processes.range(FIRST_ID..);
    let named = remainders.clone().find(|(_, other)| other.info.comm == process.info.comm);
    let next = ProcessId(FIRST_ID.0 + MAX_NAMES.min(remainders.count() as u32));
    let id = named.map_or(next, |(id, _)| *id);
    let remainder = processes.entry(id).or_insert_with(|| Arc::new(empty(id, process)));
    let remainder = Arc::make_mut(remainder);
    remainder.ended = remainder.ended.max(process.ended);
    for &memory in kinds {
        let Some(usage) = &process.usage[memory] else { continue };
        let tree_peak_bytes = tree[memory].map_or(0, |total| total.peak_bytes);
        let level = process.ended.and(Level::at_tree_peak(process, memory, tree_peak_bytes));
        add(remainder.usage[memory].get_or_insert_default(), usage, tree_peak_bytes, level);
    }
}

fn empty(id: ProcessId, first: &Process) -> Process {
    let comm = if id.0 == u32::MAX { OTHER_NAMES.into() } else { first.info.comm.clone() };
    let info = ProcessInfo { id, pid: 0, ppid: 0, comm, cgroup: None, ..(*first.info).clone() };
    Process {
        ended: Some(info.start_time),
        info: Arc::new(info),
        oom_killed: false,
        heap: Heap { allocators: Vec::new(), until: None, ..first.heap.clone() },
        rss: Rss::default(),
        usage: PerMemory::default(),
        gpu: Vec::new(),
        lost: BTreeMap::new(),
        warnings: Vec::new(),
    }
}

fn add(sum: &mut Usage, usage: &Usage, tree_peak_bytes: u64, at_tree_peak: Option<Level>) {
    if sum.tree_peak_bytes != tree_peak_bytes {
        sum.tree_peak_bytes = tree_peak_bytes;
        sum.stacks.iter_mut().for_each(|stack| stack.at_tree_peak = Amount::default());
    }
    sum.allocated += usage.allocated;
    if sum.stacks.is_empty() {
        sum.stacks.push(StackUsage::empty([Arc::new(Frame::marker(OTHER_STACKS))].into()));
    }
    let mut positions: FxHashMap<_, _> =
        sum.stacks.iter().enumerate().map(|(at, usage)| (address_hash(&usage.stack), at)).collect();
    let mut largest_first: Vec<_> = usage.stacks.iter().collect();
    largest_first.sort_by_key(|usage| Reverse(usage.allocated.bytes));
    for usage in largest_first {
        let known = positions.get(&address_hash(&usage.stack)).copied();
        let position = match known.filter(|&at| sum.stacks[at].stack == usage.stack) {
            Some(position) => position,
            None if sum.stacks.len() >= MAX_STACKS => 0,
            None => {
                positions.insert(address_hash(&usage.stack), sum.stacks.len());
                sum.stacks.push(StackUsage::empty(usage.stack.clone()));
                sum.stacks.len() - 1
            }
        };
        sum.stacks[position].allocated += usage.allocated;
        sum.stacks[position].at_tree_peak +=
            at_tree_peak.map_or_else(Amount::default, |level| level.of(usage));
    }
}

/// A hash of the frames' addresses: far cheaper than one of their text, and a miss costs only a
/// second entry for the stack.
fn address_hash(stack: &Stack) -> u64 {
    use std::hash::Hasher;
    let mut hasher = rustc_hash::FxHasher::default();
    stack.iter().for_each(|frame| hasher.write_usize(Arc::as_ptr(frame).addr()));
    hasher.finish()
}

impl StackUsage {
    pub fn empty(stack: Stack) -> Self {
        let zero = Amount::default();
        Self { stack, live: zero, at_peak: zero, at_tree_peak: zero, allocated: zero }
    }
}
