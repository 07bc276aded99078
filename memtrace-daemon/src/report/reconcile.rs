//! Why a process's resident memory differs from its heap, in figures and in words.

use jiff::Timestamp;
use serde::Serialize;

use super::selection::{chosen_processes, peak_bytes};
use crate::model::{
    Amount, HeapMode, Level, Memory, Process, Profile, format_size, marker, saturating_sum,
};

/// Less than this is the ordinary cost of being a process, and no reason for advice.
const NOTABLE_BYTES: u64 = 4 << 20;
/// A generous bound on an allocator's header and rounding for one small block.
const OVERHEAD_PER_BLOCK: u64 = 32;

/// The first six add up to `resident_bytes`. They come from totals, not from addresses, so the
/// split is an estimate: requested bytes count as touched as far as resident memory goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Breakdown {
    pub heap_in_use_bytes: u64,
    pub allocator_retained_bytes: u64,
    pub other_mappings_bytes: u64,
    pub before_tracing_bytes: u64,
    pub unexplained_bytes: u64,
    pub file_backed_bytes: u64,
    /// With file-backed pages, as top shows it.
    pub resident_bytes: u64,
    pub never_touched_bytes: u64,
}

pub struct Reconciliation<'a> {
    pub process: &'a Process,
    pub at_peak: Breakdown,
    pub at_end: Breakdown,
}

impl Breakdown {
    fn new(process: &Process, level: Level, resident: u64, heap: u64, mapped: u64) -> Self {
        let stacks = process.usage[Memory::Resident].iter().flat_map(|usage| &usage.stacks);
        let earlier = stacks.filter(|usage| {
            let root = usage.stack.first().map(|root| &*root.name);
            matches!(root, Some(marker::BEFORE_ATTACH | marker::INHERITED))
        });
        let earlier = saturating_sum(earlier.map(|usage| level.of(usage).bytes));
        let Amount { bytes, blocks } =
            process.usage[Memory::Heap].as_ref().map(|usage| usage.allocated).unwrap_or_default();
        let ever_taken = bytes.saturating_add(blocks.saturating_mul(OVERHEAD_PER_BLOCK));

        let mut left = resident;
        let mut take = |wanted: u64| {
            let taken = wanted.min(left);
            left -= taken;
            taken
        };
        let before_tracing_bytes = take(earlier);
        let heap_in_use_bytes = take(heap);
        let other_mappings_bytes = take(mapped);
        // An allocator cannot keep more than ever went through it.
        let allocator_retained_bytes = take(ever_taken.saturating_sub(heap));
        Self {
            heap_in_use_bytes,
            allocator_retained_bytes,
            other_mappings_bytes,
            before_tracing_bytes,
            unexplained_bytes: left,
            file_backed_bytes: process.rss.file,
            resident_bytes: resident.saturating_add(process.rss.file),
            never_touched_bytes: (heap - heap_in_use_bytes)
                .saturating_add(mapped - other_mappings_bytes),
        }
    }

    pub fn parts(&self) -> [(&'static str, u64); 6] {
        [
            ("heap in use", self.heap_in_use_bytes),
            ("allocator overhead and retained memory", self.allocator_retained_bytes),
            ("other mappings", self.other_mappings_bytes),
            ("there before tracing, or inherited at fork", self.before_tracing_bytes),
            ("file-backed", self.file_backed_bytes),
            ("unexplained", self.unexplained_bytes),
        ]
    }
}

impl<'a> Reconciliation<'a> {
    /// Of the chosen process with the highest resident peak.
    pub fn of_largest(profile: &'a Profile, pid: Option<u32>) -> Option<Self> {
        let processes = chosen_processes(profile, pid).into_iter();
        let process = processes.max_by_key(|process| peak_bytes(process, Memory::Resident))?;
        let resident = process.usage[Memory::Resident].as_ref()?.total;
        let time = resident.peak_time.unwrap_or(profile.time);
        let near_peak = |memory| level_near(profile, process, memory, time);
        let live =
            |memory| process.usage[memory].as_ref().map_or(0, |usage| usage.total.live_bytes);
        let breakdown = |level, resident, of: &dyn Fn(Memory) -> u64| {
            Breakdown::new(process, level, resident, of(Memory::Heap), of(Memory::Mapped))
        };
        (resident.peak_bytes > 0).then(|| Self {
            process,
            at_peak: breakdown(Level::OwnPeak, resident.peak_bytes, &near_peak),
            at_end: breakdown(Level::Live, resident.live_bytes, &live),
        })
    }

    /// Which part dominates, and what to try.
    pub fn advice(&self) -> Vec<String> {
        let (peak, end) = (&self.at_peak, &self.at_end);
        let largest = peak.parts().into_iter().map(|(_, bytes)| bytes).max().unwrap_or(0);
        let dominates = |bytes| bytes == largest;
        let mut advice = Vec::new();
        if largest < NOTABLE_BYTES {
            // Nothing is worth a remedy.
        } else if self.process.usage[Memory::Heap].is_none() {
            advice.push(
                "The heap was not traced, so resident memory shows who first touched each page. \
                 Heap probes would name the owners."
                    .into(),
            );
        } else if dominates(peak.heap_in_use_bytes) {
            advice.push(
                "Heap in use dominates: the program asked for this memory, so start with its \
                 largest heap sites."
                    .into(),
            );
        } else if dominates(peak.allocator_retained_bytes) {
            advice.push(format!(
                "Allocator overhead and retained memory dominate: it holds pages that no live \
                 block uses. {}",
                self.allocator_remedy()
            ));
        } else if dominates(peak.other_mappings_bytes) {
            advice.push(
                "Mappings made outside a known allocator dominate, such as a runtime's own heap, \
                 Python's arenas or a stripped allocator. See --memory resident and \
                 --memory mapped."
                    .into(),
            );
        } else if dominates(peak.before_tracing_bytes) {
            advice.push(
                "Memory from before tracing dominates, and has no stacks. To see who took it, \
                 start the program with memtrace run."
                    .into(),
            );
        } else if dominates(peak.file_backed_bytes) {
            advice.push(
                "File-backed pages dominate: code and mapped files, which the kernel can drop \
                 when memory is short. They need no fixing."
                    .into(),
            );
        } else {
            advice.push(
                "Memory that no probed call asked for dominates, such as static data, thread \
                 stacks or an unprobed allocator. --memory resident shows who first touched it."
                    .into(),
            );
        }
        let retained = end.allocator_retained_bytes;
        if !dominates(peak.allocator_retained_bytes)
            && retained >= 8 * NOTABLE_BYTES
            && retained > end.resident_bytes / 2
        {
            advice.push(format!(
                "At the end the allocator still held about {} that the program had freed. {}",
                format_size(retained),
                self.allocator_remedy()
            ));
        }
        if peak.never_touched_bytes >= peak.resident_bytes.max(NOTABLE_BYTES) {
            advice.push(format!(
                "{} was requested but never touched: it takes address space, not RAM.",
                format_size(peak.never_touched_bytes)
            ));
        }
        advice
    }

    fn allocator_remedy(&self) -> &'static str {
        if self.process.heap.mode == HeapMode::LargeOnly {
            return "Live blocks under 16 KiB are counted here too: trace without --large-only.";
        }
        let allocators = self.process.heap.allocators.iter();
        match allocators.max_by_key(|usage| usage.allocated.bytes).map(|usage| &*usage.name) {
            Some("glibc") => {
                "Try MALLOC_ARENA_MAX=2, a call to malloc_trim, or fewer small blocks."
            }
            Some("jemalloc") => {
                "Try MALLOC_CONF=dirty_decay_ms:0,muzzy_decay_ms:0 (in polars, _RJEM_MALLOC_CONF)."
            }
            Some("mimalloc") => "Try MIMALLOC_PURGE_DELAY=0.",
            Some("tcmalloc") => "Try TCMALLOC_RELEASE_RATE=10.",
            _ => "Try fewer, larger blocks, or an allocator that returns memory sooner.",
        }
    }
}

/// The most that a process is known to have held between the timeline's points around `time`.
fn level_near(profile: &Profile, process: &Process, memory: Memory, time: Timestamp) -> u64 {
    let Some(usage) = &process.usage[memory] else { return 0 };
    let points = &profile.timeline.tracks[memory].points;
    let next = points.partition_point(|point| point.time < time);
    let (before, after) = (next.checked_sub(1).map(|at| &points[at]), points.get(next));
    let is_near = |time: Timestamp| {
        before.is_none_or(|point| point.time <= time)
            && after.is_none_or(|point| time <= point.time)
    };
    let shares = before.into_iter().chain(after).flat_map(|point| &point.shares);
    let shares = shares.filter(|share| share.process.id == process.info.id);
    let peak = usage.total.peak_time.is_none_or(is_near).then_some(usage.total.peak_bytes);
    let end = is_near(process.ended.unwrap_or(profile.time)).then_some(usage.total.live_bytes);
    shares.map(|share| share.bytes).chain(peak).chain(end).max().unwrap_or(0)
}
