//! `/`: the leak suspects and the processes, each linked to its reports.

use std::fmt::Write;

use jiff::Timestamp;

use crate::model::{
    DaemonStatus, Evidence, Memory, Overview, Placement, ProcessRow, SuspectRow, format_duration,
    format_size, format_size_change, printable,
};

const MAX_PROCESSES: usize = 1000;
const STYLE: &str = include_str!("index.css");

pub fn render(overview: &Overview, status: Option<&DaemonStatus>) -> String {
    let resident: u64 = overview.processes.iter().map(|row| row.resident_bytes).sum();
    let mut page = format!(
        "<!doctype html><html lang=en><meta charset=utf-8><title>memtrace</title>\
         <meta name=viewport content=\"width=device-width\"><style>{STYLE}</style>\
         <h1>memtrace</h1><p>{} processes hold {} at {}. All of them: \
         <a href=\"report?format=html&amp;memory=resident\">resident</a>, \
         <a href=\"report?format=html&amp;memory=heap\">heap</a>, \
         <a href=\"debug/pprof/heap\">pprof</a>, <a href=\"metrics\">metrics</a>.</p>",
        overview.processes.len(),
        format_size(resident),
        time(overview.time),
    );
    for warning in &overview.warnings {
        let _ = write!(page, "<p class=warning>{}</p>", escape(warning));
    }
    if let Some(status) = status {
        for kill in status.recent_oom_kills.iter().rev() {
            let _ = write!(
                page,
                "<p class=warning>The kernel killed {} ({}) for memory at {}. \
                 Its last profile is under oom/ in the state folder.</p>",
                escape(&kill.process.comm),
                kill.process.pid,
                time(kill.time),
            );
        }
        page += "<h2>Leak suspects</h2>";
        if overview.suspects.is_empty() {
            page += "<p>No stack has kept growing.</p>";
        } else {
            let headings = "<th class=n>Growth an hour<th>Site<th>Process<th>Unit or container\
                            <th>Evidence<th class=n>For";
            let rows = overview.suspects.iter().map(|row| suspect_row(row, overview.time));
            page += &table(headings, rows);
        }
    }
    page += "<h2>Processes</h2>";
    let headings = "<th>Process<th>Unit or container<th class=n>Resident<th class=n>Heap\
                    <th class=n>GPU<th class=n>Growth an hour<th>Heap probes<th>Books began\
                    <th class=n>Probes' cost";
    let (shown, rest) = overview.processes.split_at(MAX_PROCESSES.min(overview.processes.len()));
    let remainder = (!rest.is_empty()).then(|| {
        let bytes = format_size(rest.iter().map(|row| row.resident_bytes).sum());
        format!("<td>{} others<td><td class=n>{bytes}<td colspan=6>", rest.len())
    });
    page + &table(headings, shown.iter().map(process_row).chain(remainder))
}

fn table(headings: &str, rows: impl Iterator<Item = String>) -> String {
    let rows: String = rows.map(|row| format!("<tr>{row}")).collect();
    format!("<table><thead><tr>{headings}<tbody>{rows}</table>")
}

fn suspect_row(row: &SuspectRow, now: Timestamp) -> String {
    let evidence = match row.evidence {
        Evidence::Bursts => "blocks that outlived bursts",
        Evidence::Books(Memory::Resident) => "first touch",
        Evidence::Books(memory) => memory.name(),
    };
    format!(
        "<td class=n>{}<td class=site title=\"{}\">{}<td>{} ({})<td>{}<td>{evidence}<td class=n>{}",
        format_size(row.bytes_per_hour as u64),
        row.stack.iter().map(|frame| escape(frame)).collect::<Vec<_>>().join("&#10;"),
        link(row.pid, row.evidence.memory(), &row.site),
        escape(&row.comm),
        row.pid,
        place(&row.placement),
        format_duration(now.duration_since(row.since).unsigned_abs()),
    )
}

fn process_row(row: &ProcessRow) -> String {
    let size = |memory, bytes: Option<u64>| {
        bytes.map(|bytes| link(row.pid, memory, &format_size(bytes))).unwrap_or_default()
    };
    let heap = match &*row.heap_level {
        "bursts" => link(row.pid, Memory::Heap, "last burst"),
        _ => size(Memory::Heap, row.heap_bytes),
    };
    let growth = row.growth_bytes_per_hour.filter(|growth| growth.abs() >= 1024.0);
    let cost = row.heap_cost_seconds.filter(|_| row.heap_since.is_some());
    format!(
        "<td>{} ({})<td>{}<td class=n>{}<td class=n>{heap}<td class=n>{}<td class=n>{}<td>{}<td>{}\
         <td class=n>{}",
        escape(&row.comm),
        row.pid,
        place(&row.placement),
        size(Memory::Resident, Some(row.resident_bytes)),
        size(Memory::Gpu, row.gpu_bytes),
        growth.map(|growth| format_size_change(growth as i64)).unwrap_or_default(),
        row.heap_level,
        row.heap_since.map(time).unwrap_or_default(),
        cost.map(|seconds| format!("{seconds:.2} s")).unwrap_or_default(),
    )
}

/// Relative, so that it also works behind a proxy that adds a prefix.
fn link(pid: u32, memory: Memory, text: &str) -> String {
    let (memory, text) = (memory.name(), escape(text));
    format!("<a href=\"report?format=html&amp;memory={memory}&amp;pid={pid}\">{text}</a>")
}

fn place(placement: &Placement) -> String {
    let short_id = placement.container_id.as_deref().and_then(|id| id.get(..12));
    escape(short_id.or(placement.unit.as_deref()).unwrap_or_default())
}

fn time(time: Timestamp) -> String {
    time.strftime("%F %T UTC").to_string()
}

fn escape(text: &str) -> String {
    [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;")]
        .iter()
        .fold(printable(text).into_owned(), |text, (from, to)| text.replace(*from, to))
}
