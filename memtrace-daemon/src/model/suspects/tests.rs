//! The ranking against made-up processes, one snapshot every 10 s.

use super::*;
use crate::model::{Amount, Frame, Heap, ProcessInfo, Rss, StackUsage, Total, Usage};

const MB: u64 = 1_000_000;
const RULES: SuspectRules =
    SuspectRules { min_bytes_per_hour: MB, window: Duration::from_secs(3600) };

fn at(step: u64) -> Timestamp {
    Timestamp::from_second(step as i64 * 10).unwrap()
}

fn stack(name: &str) -> Stack {
    Arc::new([Arc::new(Frame::marker(name))])
}

/// From each stack's live and allocated bytes.
fn usage(stacks: &[(&Stack, u64, u64)]) -> Option<Usage> {
    let amount = |bytes| Amount { bytes, blocks: 1 };
    let entry = |&(stack, live, allocated): &(&Stack, u64, u64)| StackUsage {
        stack: stack.clone(),
        live: amount(live),
        at_peak: amount(live),
        at_tree_peak: amount(live),
        allocated: amount(allocated),
    };
    Some(Usage {
        total: Total { live_bytes: stacks.iter().map(|entry| entry.1).sum(), ..Total::default() },
        stacks: stacks.iter().map(entry).collect(),
        ..Usage::default()
    })
}

/// A process whose pages were all first touched by one stack.
fn process(toucher: &Stack, anon: u64) -> Process {
    let info = ProcessInfo {
        id: ProcessId(1),
        pid: 1,
        ppid: 0,
        start_time: at(0),
        exec_index: 0,
        comm: "service".into(),
        uid: 0,
        cgroup: None,
    };
    let mut process = Process {
        info: Arc::new(info),
        ended: None,
        oom_killed: false,
        heap: Heap {
            mode: HeapMode::Off,
            since: None,
            until: None,
            allocators: Vec::new(),
            probe_hits: 0,
            probe_cost: None,
        },
        rss: Rss { anon, ..Rss::default() },
        usage: Default::default(),
        gpu: Vec::new(),
        lost: Default::default(),
        warnings: Vec::new(),
    };
    process.usage[Memory::Resident] = usage(&[(toucher, anon, anon)]);
    process
}

fn with_heap(mut process: Process, since: u64, until: Option<u64>, heap: Option<Usage>) -> Process {
    process.heap.mode = HeapMode::Exact;
    (process.heap.since, process.heap.until) = (Some(at(since)), until.map(at));
    process.usage[Memory::Heap] = heap;
    process
}

/// The suspects after `steps` snapshots, with their growth in MB a snapshot.
fn verdict(steps: u64, process: impl Fn(u64) -> Process) -> Vec<(String, Evidence, u64)> {
    let mut detective = Detective::default();
    let suspects = (0..steps).map(|step| {
        let processes = vec![Arc::new(process(step))];
        detective.observe(&Snapshot { time: at(step), processes, ..Snapshot::default() }, RULES)
    });
    let describe = |suspect: Suspect| {
        let rate = (suspect.bytes_per_hour / 360.0 / MB as f64).round() as u64;
        (suspect.stack[0].name.clone(), suspect.evidence, rate)
    };
    suspects.collect::<Vec<_>>().pop().unwrap().into_iter().map(describe).collect()
}

#[test]
fn first_touch_is_accused_only_until_the_heap_names_an_owner() {
    let (scratch, leak) = (stack("scratch"), stack("leak"));
    let service = |step: u64| match process(&scratch, step * 10 * MB) {
        process if step <= 1 => process,
        process => with_heap(process, 1, None, usage(&[(&leak, (step - 1) * 9 * MB, 0)])),
    };
    assert_eq!(verdict(4, service), [("scratch".into(), Evidence::Books(Memory::Resident), 10)]);
    assert_eq!(verdict(5, service), [("leak".into(), Evidence::Books(Memory::Heap), 9)]);
}

#[test]
fn bursts_share_out_growth_and_pass_over_a_block_in_use() {
    let (scratch, leak) = (stack("scratch"), stack("leak"));
    let burst = || usage(&[(&scratch, MB, 500 * MB), (&leak, MB / 10, MB / 10)]);
    let growing = |step| with_heap(process(&scratch, step * 10 * MB), step, Some(step), burst());
    assert_eq!(verdict(6, growing), [("leak".into(), Evidence::Bursts, 10)]);

    let level = |step| with_heap(process(&scratch, 100 * MB), step, Some(step), burst());
    assert_eq!(verdict(60, level), []);
}

#[test]
fn a_full_cache_that_replaces_blocks_older_than_the_books_is_not_accused() {
    let cache = stack("cache");
    let heap = |step| usage(&[(&cache, step * MB, step * MB)]);
    assert_eq!(verdict(50, |step| with_heap(process(&cache, 100 * MB), 0, None, heap(step))), []);
    // More than the process has in RAM cannot be replacement: it leaks blocks that it never touches.
    let untouched = verdict(50, |step| with_heap(process(&cache, 10 * MB), 0, None, heap(step)));
    assert_eq!(untouched, [("cache".into(), Evidence::Books(Memory::Heap), 1)]);
}

#[test]
fn an_ended_process_is_forgotten() {
    let leak = stack("leak");
    let ending = |step| Process { ended: (step == 9).then(|| at(9)), ..process(&leak, step * MB) };
    assert_eq!(verdict(9, ending).len(), 1);
    assert_eq!(verdict(10, ending), []);
}

#[test]
fn only_the_largest_stacks_are_followed() {
    let mut table: FxHashMap<u32, f64> = (0..1000).map(|n| (n, f64::from(n / 100))).collect();
    keep_largest(&mut table, |size| *size);
    assert_eq!(table.len(), MAX_TRENDS);
    assert!((800..1000).all(|n| table.contains_key(&n)));
}
