//! JSON and NDJSON. What was not measured is `null`, never 0.

use std::io::Write;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Grouping, Options, View,
    lines::{self, Place},
    notes,
    reconcile::Reconciliation,
    selection::{Amounts, Selection, nvml_peak_bytes, peak_bytes},
    sites::{self, source_line},
    summary::offset,
};
use crate::model::{Frame, HeapMode, Memory, Process, Profile, Usage, saturating_sum};

const FORMAT: u32 = 1;
const MAX_SITES: usize = 1000;

/// A struct and not a map, so that a reader meets the small fields first.
#[derive(Serialize)]
struct Report {
    format: u32,
    start_time: Value,
    end_time: Value,
    peak: Value,
    warnings: Vec<String>,
    notes: Vec<String>,
    lost: Value,
    processes: Vec<Value>,
    gpus: Value,
    reconciliation: Value,
    memory: &'static str,
    view: &'static str,
    total_bytes: Option<u64>,
    sites: Vec<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    growth: Option<Vec<Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lines: Option<Vec<Value>>,
}

pub fn render(selection: &Selection, options: &Options, out: &mut dyn Write) -> Result<()> {
    let (profile, pid) = (selection.profile, selection.pid);
    let reconciliation = Reconciliation::of_largest(profile, pid).map(|account| {
        let pid = account.process.info.pid;
        json!({"pid": pid, "at_peak": account.at_peak, "at_end": account.at_end})
    });
    let report = Report {
        format: FORMAT,
        start_time: json!(profile.part.as_ref().map(|part| part.from).or(profile.start)),
        end_time: json!(profile.part.as_ref().map_or(profile.time, |part| part.to)),
        peak: peaks(selection),
        warnings: notes::warnings(profile, None, pid),
        notes: notes::notes(selection),
        lost: json!(notes::losses(profile, pid)),
        processes: selection.processes.iter().map(|p| process(p)).collect(),
        gpus: json!(profile.gpus),
        reconciliation: json!(reconciliation),
        memory: selection.memory.name(),
        view: options.view.name(),
        total_bytes: selection.is_measured.then_some(selection.total[options.view].bytes),
        sites: sites(selection, options.by, options.view, MAX_SITES.max(options.top)),
        growth: super::diff::growth_json(selection, options),
        lines: (options.by == Grouping::Line).then(|| lines(profile, options)),
    };
    write(&report, true, out)
}

pub fn render_line(selection: &Selection, options: &Options, out: &mut dyn Write) -> Result<()> {
    let (profile, pid) = (selection.profile, selection.pid);
    let running = || selection.processes.iter().filter(|process| process.ended.is_none());
    let live = |memory: Memory| match pid {
        None => profile.tree[memory].map(|total| total.live_bytes),
        Some(_) => selection.processes.last()?.usage[memory].as_ref().map(|u| u.total.live_bytes),
    };
    let nvml =
        running().filter_map(|process| process.nvml_live_bytes()).reduce(u64::saturating_add);
    let line = json!({
        "format": FORMAT,
        "time": profile.time,
        "offset_seconds": offset(profile, profile.time).as_secs_f64(),
        "live": by_kind(live, nvml),
        "peak": peaks(selection),
        "processes": selection.processes.iter().map(|p| process(p)).collect::<Vec<_>>(),
        "gpus": profile.gpus,
        "memory": selection.memory.name(),
        "sites": sites(selection, options.by, View::Live, options.top),
        "lost": notes::losses(profile, pid),
        "warnings": notes::warnings(profile, None, pid),
    });
    write(&line, false, out)
}

/// Ends with a newline, and escapes even those characters that only a terminal would obey.
pub fn write(value: &impl Serialize, is_pretty: bool, out: &mut dyn Write) -> Result<()> {
    let text =
        if is_pretty { serde_json::to_string_pretty(value) } else { serde_json::to_string(value) };
    let is_obeyed =
        |c| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    write_escaped(&text?, is_obeyed, out)?;
    Ok(out.write_all(b"\n")?)
}

/// Writes JSON with some more characters escaped. They must be such as only strings contain.
pub fn write_escaped(
    json: &str,
    is_escaped: impl Fn(char) -> bool,
    out: &mut dyn Write,
) -> Result<()> {
    let mut written = 0;
    for (at, c) in json.char_indices().filter(|(_, c)| is_escaped(*c)) {
        write!(out, "{}\\u{:04x}", &json[written..at], u32::from(c))?;
        written = at + c.len_utf8();
    }
    Ok(out.write_all(&json.as_bytes()[written..])?)
}

fn peaks(selection: &Selection) -> Value {
    let peak = |memory: Memory| match selection.pid {
        None => selection.profile.tree[memory].map(|total| total.peak_bytes),
        Some(_) => selection.processes.iter().filter_map(|p| peak_bytes(p, memory)).max(),
    };
    by_kind(peak, nvml_peak_bytes(selection.profile, selection.pid))
}

fn by_kind(bytes: impl Fn(Memory) -> Option<u64>, nvml: Option<u64>) -> Value {
    json!({
        "heap_bytes": bytes(Memory::Heap),
        "mapped_bytes": bytes(Memory::Mapped),
        "resident_bytes": bytes(Memory::Resident),
        "gpu_bytes": nvml.max(bytes(Memory::Gpu).filter(|&bytes| bytes > 0)),
        "gpu_traced_bytes": bytes(Memory::Gpu),
        "pinned_bytes": bytes(Memory::Pinned),
    })
}

fn process(process: &Process) -> Value {
    let (info, heap, rss) = (&process.info, &process.heap, process.rss);
    let kind = |memory: Memory| process.usage[memory].as_ref().map(usage);
    let books = process.usage[Memory::Heap].as_ref();
    let is_counted = heap.mode != HeapMode::LargeOnly;
    let blocks = |usage: &Usage| saturating_sum(usage.stacks.iter().map(|stack| stack.live.blocks));
    json!({
        "pid": info.pid,
        "ppid": info.ppid,
        "start_time": info.start_time,
        "exec_index": info.exec_index,
        "comm": info.comm,
        "uid": info.uid,
        "cgroup": info.cgroup,
        "ended": process.ended,
        "oom_killed": process.oom_killed,
        "allocators": heap.allocators.iter().map(|allocator| &allocator.name).collect::<Vec<_>>(),
        "heap": {
            "mode": heap.mode.name(),
            "sample_interval_bytes": match heap.mode {
                HeapMode::Sampled { interval_bytes } => Some(interval_bytes),
                HeapMode::Exact => Some(0),
                HeapMode::LargeOnly | HeapMode::Off => None,
            },
            "since": heap.since,
            "until": heap.until,
            "probe_hits": heap.probe_hits,
            "cost_seconds": heap.probe_cost.map(|cost| cost.as_secs_f64()),
            "live_bytes": books.map(|usage| usage.total.live_bytes),
            "live_blocks": books.map(blocks),
            "peak_bytes": books.map(|usage| usage.total.peak_bytes),
            "peak_time": books.and_then(|usage| usage.total.peak_time),
            "allocated_bytes": books.map(|usage| usage.allocated.bytes),
            "allocations": books.filter(|_| is_counted).map(|usage| usage.allocated.blocks),
            "by_allocator": heap.allocators.iter().map(|allocator| json!({
                "name": allocator.name,
                "live_bytes": allocator.live_bytes,
                "allocated_bytes": allocator.allocated.bytes,
                "allocations": is_counted.then_some(allocator.allocated.blocks),
            })).collect::<Vec<_>>(),
        },
        "resident": kind(Memory::Resident),
        "rss": {
            "anon_bytes": rss.anon,
            "file_bytes": rss.file,
            "shmem_bytes": rss.shmem,
            "swap_bytes": rss.swap,
        },
        "mapped": kind(Memory::Mapped),
        "gpu": {
            "live_bytes": process.nvml_live_bytes(),
            "peak_bytes": process.nvml_peak_bytes(),
            "devices": process.gpu,
        },
        "gpu_traced": kind(Memory::Gpu),
        "pinned": kind(Memory::Pinned),
        "lost": process.lost,
        "warnings": process.warnings.iter().map(|warning| &warning.text).collect::<Vec<_>>(),
    })
}

fn usage(usage: &Usage) -> Value {
    json!({
        "live_bytes": usage.total.live_bytes,
        "peak_bytes": usage.total.peak_bytes,
        "peak_time": usage.total.peak_time,
        "allocated_bytes": usage.allocated.bytes,
        "allocations": usage.allocated.blocks,
    })
}

fn views(amounts: Amounts) -> Value {
    json!({
        "peak_bytes": amounts[View::Peak].bytes,
        "live_bytes": amounts[View::Live].bytes,
        "allocated_bytes": amounts[View::Allocated].bytes,
    })
}

fn sites(selection: &Selection, by: Grouping, view: View, limit: usize) -> Vec<Value> {
    let mut sites = sites::group(&selection.rows, by, view);
    let remainder = sites::split_off_remainder(&mut sites, limit);
    let entry = |frame: &Frame, amounts: Amounts, inferred: Amounts| {
        let frame =
            Frame { line: frame.line.filter(|_| by != Grouping::Function), ..frame.clone() };
        let mut entry = views(amounts);
        entry["site"] = json!(frame.label());
        entry["function"] = json!(frame.name);
        entry["file"] = json!(frame.file);
        entry["line"] = json!(frame.line);
        entry["bytes"] = json!(amounts[view].bytes);
        entry["blocks"] = json!(amounts[view].blocks);
        entry["inferred_bytes"] = json!(inferred[view].bytes);
        entry
    };
    let other = Frame::marker("[other sites]");
    let remainder = remainder.map(|(_, amounts)| entry(&other, amounts, Amounts::default()));
    sites
        .iter()
        .map(|site| entry(site.frame, site.amounts, site.inferred))
        .chain(remainder)
        .collect()
}

fn lines(profile: &Profile, options: &Options) -> Vec<Value> {
    let kinds = Memory::ALL.map(|memory| Selection::new(profile, memory, options.pid));
    let entry = |(place, line): (Place, lines::Line)| {
        let mut entry = match place {
            Place::Line(file, number) => {
                let frame =
                    Frame { file: Some(file.into()), line: Some(number), ..Frame::marker("") };
                let text = source_line(profile, &frame).filter(|_| options.with_source);
                json!({"file": file, "line": number, "function": line.function, "text": text})
            }
            Place::Nowhere(why) => {
                json!({"file": null, "line": null, "function": why, "text": null})
            }
        };
        entry["inferred"] = json!(line.is_inferred);
        for kind in &kinds {
            entry[kind.memory.name()] =
                json!(kind.is_measured.then(|| views(line.amounts[kind.memory])));
        }
        entry
    };
    lines::by_line(&kinds.each_ref()).into_iter().map(entry).collect()
}
