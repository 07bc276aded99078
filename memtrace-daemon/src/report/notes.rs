//! What a reader must know to trust a report: its warnings, its losses and its estimates.

use std::collections::BTreeMap;

use super::{
    selection::{Selection, chosen_processes},
    sites::has_marker,
    table::{count, plural},
};
use crate::model::{
    HeapMode, Memory, Process, Profile, Warning, format_duration, format_size, marker, printable,
};

const MAX_WARNINGS: usize = 50;

/// The warnings and losses that affect one kind of memory, or with `None` any kind.
pub fn warnings(profile: &Profile, memory: Option<Memory>, pid: Option<u32>) -> Vec<String> {
    let applies = |warning: &&Warning| memory.zip(warning.memory).is_none_or(|(a, b)| a == b);
    let processes = chosen_processes(profile, pid);
    let mut texts: Vec<_> =
        profile.warnings.iter().filter(applies).map(|warning| warning.text.clone()).collect();

    let lost = losses(profile, pid);
    if !lost.is_empty() {
        let lost: Vec<_> =
            lost.iter().map(|(why, times)| format!("{why} {}", count(*times))).collect();
        texts.push(format!(
            "some events were lost, so stacks or shares may be incomplete: {}",
            lost.join(", ")
        ));
    }

    // A hundred workers with one problem make one warning.
    let mut concerned: BTreeMap<&str, Vec<&Process>> = BTreeMap::new();
    for process in &processes {
        let killed = process.oom_killed.then_some("the kernel killed it for lack of memory (OOM)");
        let own = process.warnings.iter().filter(applies).map(|warning| &*warning.text);
        for text in own.chain(killed) {
            concerned.entry(text).or_default().push(process);
        }
    }
    texts.extend(concerned.iter().map(|(text, processes)| match processes.len() - 1 {
        0 => format!("{}: {text}", processes[0].info.label()),
        more => format!("{} and {more} more: {text}", processes[0].info.label()),
    }));

    if let Some(memory) = memory
        && !processes.iter().any(|process| process.usage[memory].is_some())
        && (memory != Memory::Gpu || processes.iter().all(|process| process.gpu.is_empty()))
    {
        let hint = if memory == Memory::Resident { "" } else { "; try --memory resident" };
        texts.insert(0, format!("{} memory was not measured here{hint}", memory.name()));
    }
    if texts.len() > MAX_WARNINGS {
        let more = texts.split_off(MAX_WARNINGS).len();
        texts.push(format!(
            "and {}: choose one process with --pid",
            plural(more as u64, "more warning")
        ));
    }
    texts.iter().map(|text| printable(text).into_owned()).collect()
}

/// The losses of the chosen processes, and those that could be anyone's.
pub fn losses(profile: &Profile, pid: Option<u32>) -> BTreeMap<&str, u64> {
    let mut lost: BTreeMap<&str, u64> = BTreeMap::new();
    let mut unassigned: BTreeMap<_, _> = profile.lost.iter().map(|(why, n)| (&**why, *n)).collect();
    for process in profile.processes.values() {
        for (why, times) in &process.lost {
            unassigned.entry(why).and_modify(|left| *left = left.saturating_sub(*times));
            if pid.is_none_or(|pid| pid == process.info.pid) {
                let sum = lost.entry(why).or_default();
                *sum = sum.saturating_add(*times);
            }
        }
    }
    for (why, times) in unassigned {
        let sum = lost.entry(why).or_default();
        *sum = sum.saturating_add(times);
    }
    lost.retain(|_, times| *times > 0);
    lost
}

/// How the figures of a selection came about, where that is not obvious.
pub fn notes(selection: &Selection) -> Vec<String> {
    let mut notes = Vec::new();
    let traced = || selection.processes.iter().filter(|p| p.usage[selection.memory].is_some());
    match selection.memory {
        Memory::Heap => {
            let intervals = traced().filter_map(|process| match process.heap.mode {
                HeapMode::Sampled { interval_bytes } => Some(interval_bytes),
                _ => None,
            });
            notes.extend(intervals.max().map(|bytes| {
                let size = format_size(bytes);
                format!("Heap blocks under {size} are sampled, so their shares are estimates.")
            }));
            if traced().any(|process| process.heap.mode == HeapMode::LargeOnly) {
                notes.push("Only heap blocks of 16 KiB or more are counted.".into());
            }
            if traced().any(|process| process.heap.until.is_some()) {
                notes.push(
                    "Where probes ran in a burst, live means born in it and still held at its end."
                        .into(),
                );
            }
            if traced().any(|process| was_running_before(process)) {
                notes.push("Heap blocks from before the probes were attached are not counted.".into());
            }
            if let [process] = traced().collect::<Vec<_>>()[..]
                && let (Some(since), Some(cost)) = (process.heap.since, process.heap.probe_cost)
            {
                let (since, cost) = (since.strftime("%F %T UTC"), format_duration(cost));
                notes.push(format!("The heap books began at {since}. Probes have cost about {cost}."));
            }
        }
        Memory::Resident if selection.is_measured => notes.push(
            "Resident shares are estimates of who first touched a page, which may not be its owner."
                .into(),
        ),
        Memory::Gpu | Memory::Pinned if traced().next().is_some() => notes.push(
            "With a caching pool (PyTorch, CuPy, RMM), a stack shows who made the pool grow, not \
             who holds each tensor."
                .into(),
        ),
        _ => {}
    }
    if traced().filter(|process| process.ended.is_some()).nth(1).is_some() {
        notes.push(
            "Live adds up what each process held just before it ended, so it can exceed the peak."
                .into(),
        );
    }
    if selection.rows.iter().any(|row| has_marker(row.stack, marker::WORKER_THREAD)) {
        notes.push(
            "Memory taken on worker threads is put under the Python line that waited for them. \
             That link is inferred, and marked ~ in tables."
                .into(),
        );
    }
    notes
}

fn was_running_before(process: &Process) -> bool {
    let resident = process.usage[Memory::Resident].iter().flat_map(|usage| &usage.stacks);
    let mut roots = resident.filter_map(|usage| usage.stack.first());
    // After an exec, the start time is that of the first image.
    let is_late = process.info.exec_index == 0
        && process
            .heap
            .since
            .is_some_and(|since| since.duration_since(process.info.start_time).as_secs() >= 5);
    is_late || roots.any(|root| root.name == marker::BEFORE_ATTACH)
}

pub fn warnings_and_notes(selection: &Selection) -> Vec<String> {
    let warnings = warnings(selection.profile, Some(selection.memory), selection.pid);
    let warnings = warnings.into_iter().map(|warning| format!("Warning: {warning}"));
    warnings.chain(notes(selection)).collect()
}
