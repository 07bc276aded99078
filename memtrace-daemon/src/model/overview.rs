//! A snapshot boiled down to lists: what `/processes` and `/sites` serve, and `top` shows.

use std::{borrow::Cow, cmp::Reverse};

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{DaemonStatus, Evidence, Memory, Placement, Process, Snapshot, Stack, marker, site};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Overview {
    pub time: Timestamp,
    /// Those running, the largest first.
    pub processes: Vec<ProcessRow>,
    /// The fastest first. Only the daemon ranks them.
    pub suspects: Vec<SuspectRow>,
    pub warnings: Vec<String>,
}

/// What was not measured is `None`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProcessRow {
    pub pid: u32,
    pub comm: String,
    #[serde(flatten)]
    pub placement: Placement,
    /// Anonymous and shared memory.
    pub resident_bytes: u64,
    pub heap_bytes: Option<u64>,
    pub gpu_bytes: Option<u64>,
    pub growth_bytes_per_hour: Option<f64>,
    /// A [`super::HeapMode`]'s name, or `bursts`.
    pub heap_level: String,
    pub heap_since: Option<Timestamp>,
    pub heap_cost_seconds: Option<f64>,
}

/// The suspect stacks of one process that share a site.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SuspectRow {
    pub pid: u32,
    pub comm: String,
    #[serde(flatten)]
    pub placement: Placement,
    pub site: String,
    pub evidence: Evidence,
    pub bytes_per_hour: f64,
    pub since: Timestamp,
    /// The fastest of the stacks, from its root.
    pub stack: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SiteRow {
    pub site: String,
    pub live_bytes: u64,
}

impl Overview {
    pub fn new(snapshot: &Snapshot, status: Option<&DaemonStatus>) -> Self {
        let mut processes: Vec<_> =
            snapshot.running().map(|process| ProcessRow::new(process, status)).collect();
        processes.sort_by_key(|row| (Reverse(row.resident_bytes), row.pid));
        Self {
            time: snapshot.time,
            processes,
            suspects: status.map(SuspectRow::all).unwrap_or_default(),
            warnings: snapshot.warnings.iter().map(|warning| warning.text.clone()).collect(),
        }
    }
}

impl ProcessRow {
    pub fn new(process: &Process, daemon: Option<&DaemonStatus>) -> Self {
        let status = daemon.and_then(|daemon| daemon.processes.get(&process.info.id));
        let level = match (status, process.heap.until) {
            (Some(status), _) if status.in_bursts => "bursts",
            (_, Some(_)) => "off",
            (_, None) => process.heap.mode.name(),
        };
        // A burst's books hold a sliver of the heap, and frozen ones its past.
        let heap =
            process.usage[Memory::Heap].as_ref().filter(|_| !matches!(level, "bursts" | "off"));
        Self {
            pid: process.info.pid,
            comm: process.info.comm.clone(),
            placement: Placement::of(process.info.cgroup.as_deref()),
            resident_bytes: process.rss.anon + process.rss.shmem,
            heap_bytes: heap.map(|usage| usage.total.live_bytes),
            gpu_bytes: process.gpu.iter().filter_map(|gpu| gpu.live_bytes).reduce(|a, b| a + b),
            growth_bytes_per_hour: status.map(|status| status.growth_bytes_per_hour),
            heap_level: level.into(),
            heap_since: process.heap.since,
            heap_cost_seconds: process.heap.probe_cost.map(|cost| cost.as_secs_f64()),
        }
    }
}

impl SuspectRow {
    pub fn all(status: &DaemonStatus) -> Vec<Self> {
        let mut rows: Vec<Self> = Vec::new();
        for suspect in &status.suspects {
            let (info, site) = (&suspect.process, site_label(&suspect.stack));
            let key = (info.pid, suspect.evidence, &*site);
            match rows.iter_mut().find(|row| (row.pid, row.evidence, &*row.site) == key) {
                Some(row) => {
                    row.bytes_per_hour += suspect.bytes_per_hour;
                    row.since = row.since.min(suspect.since);
                }
                None => rows.push(Self {
                    pid: info.pid,
                    comm: info.comm.clone(),
                    placement: Placement::of(info.cgroup.as_deref()),
                    site: site.into_owned(),
                    evidence: suspect.evidence,
                    bytes_per_hour: suspect.bytes_per_hour,
                    since: suspect.since,
                    stack: suspect.stack.iter().map(|frame| frame.label().into()).collect(),
                }),
            }
        }
        rows.sort_by(|a, b| b.bytes_per_hour.total_cmp(&a.bytes_per_hour));
        rows
    }
}

impl SiteRow {
    /// The sites that hold any of this kind of memory, the largest first.
    pub fn all(process: &Process, memory: Memory) -> Vec<Self> {
        let mut bytes: FxHashMap<Cow<str>, u64> = FxHashMap::default();
        let stacks = process.usage[memory].iter().flat_map(|usage| &usage.stacks);
        for usage in stacks.filter(|usage| usage.live.bytes > 0) {
            *bytes.entry(site_label(&usage.stack)).or_default() += usage.live.bytes;
        }
        let mut rows: Vec<_> = bytes
            .into_iter()
            .map(|(site, live_bytes)| Self { site: site.into_owned(), live_bytes })
            .collect();
        rows.sort_by(|a, b| b.live_bytes.cmp(&a.live_bytes).then_with(|| a.site.cmp(&b.site)));
        rows
    }
}

/// C++ names run to kilobytes, and Prometheus keeps every label of every series in memory.
const MAX_SITE_BYTES: usize = 240;

fn site_label(stack: &Stack) -> Cow<'_, str> {
    let label = site(stack).map_or(marker::UNEXPLAINED.into(), |frame| frame.label());
    if label.len() <= MAX_SITE_BYTES {
        return label;
    }
    // A Python label ends in its file and line, so the middle is what goes.
    let head = label.floor_char_boundary(MAX_SITE_BYTES / 2);
    let tail = label.ceil_char_boundary(label.len() - MAX_SITE_BYTES / 2);
    format!("{}…{}", &label[..head], &label[tail..]).into()
}

impl Snapshot {
    pub fn running(&self) -> impl Iterator<Item = &Process> {
        self.processes.iter().map(|process| &**process).filter(|process| process.ended.is_none())
    }
}
