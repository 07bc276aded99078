//! The answer in a sentence, and the short report that ends a trace.

use std::{cmp::Reverse, time::Duration};

use jiff::Timestamp;

use super::{
    Grouping, Options, View,
    reconcile::Reconciliation,
    selection::{Selection, chosen_processes, nvml_peak_bytes, peak_bytes},
    sites::{self, abbreviate, location},
    table::{percent, plural, shorten},
    text::Page,
};
use crate::model::{Language, Memory, Process, Profile, foldable, format_duration, format_size};

const SUMMARY_ROWS: usize = 6;
const NOTABLE_SHARE: f64 = 0.005;

/// The kind that says most: the heap, unless it explains little of what is resident.
pub fn leading_memory(profile: &Profile, pid: Option<u32>) -> Memory {
    let processes = chosen_processes(profile, pid);
    let peak = |memory| processes.iter().filter_map(|process| peak_bytes(process, memory)).max();
    let Some(reconciliation) = Reconciliation::of_largest(profile, pid) else {
        return Memory::Heap;
    };
    let resident = peak(Memory::Resident).unwrap_or(0);
    let touched = resident.saturating_sub(reconciliation.at_peak.before_tracing_bytes);
    match peak(Memory::Heap) {
        Some(heap) if heap > 0 && touched.saturating_sub(heap) <= heap.max(4 << 20) => Memory::Heap,
        _ => Memory::Resident,
    }
}

pub fn summary(profile: &Profile, options: &Options) -> String {
    let memory = leading_memory(profile, None);
    let options = Options { memory, top: SUMMARY_ROWS, ..*options };
    let kinds = Selection::all_kinds(profile, None);
    let mut page = Page::new(profile, &options);
    page.headline(&Selection::new(profile, memory, None));
    page.totals(&kinds);
    let shown = [memory, Memory::Gpu, Memory::Pinned];
    let shown: Vec<_> = kinds.iter().filter(|kind| shown.contains(&kind.memory)).collect();
    for selection in &shown {
        page.sites(selection, options.by, &[View::Peak, View::Live], NOTABLE_SHARE);
    }
    page.reconciliation();
    page.processes();
    page.notes(&shown, None);
    page.finish()
}

pub fn noun(memory: Memory) -> &'static str {
    match memory {
        Memory::Heap => "Heap",
        Memory::Mapped => "Mapped memory",
        Memory::Resident => "Resident memory",
        Memory::Gpu => "GPU memory",
        Memory::Pinned => "Pinned memory",
    }
}

/// A title for one view of one kind.
pub fn describe(memory: Memory, view: View) -> String {
    let when = match (view, memory) {
        (View::Peak, _) => "at its peak",
        (View::Live, _) => "at the end",
        (View::Allocated, Memory::Resident) => "ever touched",
        (View::Allocated, _) => "ever allocated",
    };
    format!("{} {when}", noun(memory))
}

pub fn offset(profile: &Profile, time: Timestamp) -> Duration {
    time.duration_since(profile.start.unwrap_or(time)).try_into().unwrap_or_default()
}

/// The peak, when it was, and its top sites.
pub fn headline(selection: &Selection) -> String {
    let (profile, noun) = (selection.profile, noun(selection.memory));
    let peak = selection.total[View::Peak].bytes;
    if !selection.is_measured {
        return format!("{noun} was not measured.");
    }
    let size = format_size(peak);
    let mut sentence = match &profile.part {
        Some(part) if part.from == part.to => {
            format!("{noun} was {size} at {}", format_duration(offset(profile, part.to)))
        }
        _ => {
            let when = selection.peak_time.filter(|_| peak > 0).map(|time| offset(profile, time));
            let when = when.map(|when| format!(" after {}", format_duration(when)));
            format!("{noun} peaked at {size}{}", when.unwrap_or_default())
        }
    };
    let sites = sites::group(&selection.rows, Grouping::Site, View::Peak);
    let notable = sites.iter().take(3).enumerate().filter_map(|(rank, site)| {
        let (frame, bytes) = (site.frame, site.amounts[View::Peak].bytes);
        let name = match location(frame, true).filter(|_| frame.language == Language::Python) {
            Some(location) => location,
            None => shorten(&abbreviate(&foldable(&frame.name)), 70).into_owned(),
        };
        let is_notable = bytes > 0 && (rank == 0 || bytes >= peak / 20);
        is_notable.then(|| format!("{name} ({})", percent(bytes, peak)))
    });
    if let Some((last, others)) = notable.collect::<Vec<_>>().split_last() {
        let verb = if selection.memory == Memory::Resident { "first touched" } else { "held" };
        let others = if others.is_empty() { String::new() } else { others.join(", ") + " and " };
        sentence += &format!(", {verb} by {others}{last}");
    }
    sentence + "."
}

/// What was traced, and for how long.
pub fn subject(profile: &Profile, pid: Option<u32>) -> String {
    let processes = largest_processes(profile, pid);
    let mut pids: Vec<_> = processes.iter().map(|p| (p.info.pid, p.info.start_time)).collect();
    pids.sort_unstable();
    pids.dedup();
    let who = match (processes.first(), pids.len() as u64) {
        (None, _) => "No process".into(),
        (Some(only), 1) => only.info.label(),
        (Some(first), all) => {
            format!("{} and {}", first.info.label(), plural(all - 1, "other process"))
        }
    };
    let at = |time| format_duration(offset(profile, time));
    let start = profile.start.unwrap_or(profile.time).strftime("%Y-%m-%d %H:%M:%S UTC");
    match &profile.part {
        None => format!("{who}, traced for {} from {start}", at(profile.time)),
        Some(part) if part.from == part.to => format!("{who}, at {} after {start}", at(part.to)),
        Some(part) => format!("{who}, from {} to {} after {start}", at(part.from), at(part.to)),
    }
}

pub fn largest_processes(profile: &Profile, pid: Option<u32>) -> Vec<&Process> {
    let mut processes = chosen_processes(profile, pid);
    processes
        .sort_by_key(|p| Reverse([Memory::Resident, Memory::Heap].map(|kind| peak_bytes(p, kind))));
    processes
}

/// NVML's figure, beside the part of it that has stacks.
pub fn nvml_sentence(profile: &Profile, pid: Option<u32>) -> Option<String> {
    let nvml = nvml_peak_bytes(profile, pid)?;
    let processes = chosen_processes(profile, pid);
    let own = processes.iter().filter_map(|process| peak_bytes(process, Memory::Gpu)).max();
    let traced = profile.tree[Memory::Gpu].filter(|_| pid.is_none()).map(|total| total.peak_bytes);
    let traced = traced.or(own).unwrap_or(0);
    let size = format_size(nvml);
    Some(match nvml.checked_sub(traced) {
        Some(rest) => format!(
            "NVML reports a GPU peak of {size}: {} traced, and {} of context and untracked memory.",
            format_size(traced),
            format_size(rest)
        ),
        None => format!(
            "NVML reports a GPU peak of {size}, less than the {} traced: it is polled, and leaves \
             out managed memory.",
            format_size(traced)
        ),
    })
}
