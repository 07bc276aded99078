//! `/metrics`. Series are built afresh from each snapshot, so they vanish with their process.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    Settings,
    exposition::{Exposition, Family, Labels},
};
use crate::model::{
    DaemonStatus, GpuDevice, Memory, Placement, Process, ProcessRow, Rss, SiteRow, Snapshot,
    SuspectRow,
};

const OTHER_PROCESSES: &str = "[other processes]";
const OTHER_SITES: &str = "[other sites]";
const MAX_SUSPECTS: usize = 20;

const RESIDENT: Family = ("resident_bytes", "Memory in RAM, by the kernel's own counters.");
const SWAP: Family = ("swap_bytes", "Anonymous memory in swap.");
const GROWTH: Family =
    ("resident_growth_bytes_per_second", "Recent growth of anonymous, shared and swapped memory.");
const HEAP_LIVE: Family = ("heap_live_bytes", "Bytes in live blocks born since the books began.");
const HEAP_ALLOCATED: Family =
    ("heap_allocated_bytes_total", "Bytes allocated since the books began.");
const HEAP_ALLOCATIONS: Family =
    ("heap_allocations_total", "Blocks allocated since the books began.");
const HEAP_LEVEL: Family = ("heap_level", "1, with how the heap is traced as a label.");
const HEAP_SINCE: Family = ("heap_since_timestamp_seconds", "When the heap books began.");
const HEAP_HITS: Family = ("heap_probe_hits_total", "Traps that heap probes have taken.");
const HEAP_COST: Family =
    ("heap_cost_seconds_total", "Estimated CPU time that heap probes have taken from a process.");
const SITE_LIVE: Family =
    ("site_live_bytes", "Memory held by the top sites and a remainder. The kinds overlap.");
const SITE_BURST: Family =
    ("site_burst_bytes", "Heap bytes born in the last burst of probes and live at its end.");
const GPU_PROCESS: Family = ("gpu_process_bytes", "GPU memory of a process, by NVML.");
const GPU_PROCESS_PEAK: Family = ("gpu_process_peak_bytes", "The most GPU memory a process held.");
const GPU_INFO: Family = ("gpu_device_info", "1, with a GPU's name and MIG parent as labels.");
const GPU_USED: Family = ("gpu_device_used_bytes", "GPU memory in use.");
const GPU_TOTAL: Family = ("gpu_device_total_bytes", "GPU memory installed.");
const GPU_RESERVED: Family = ("gpu_device_reserved_bytes", "GPU memory that the driver reserves.");
const GPU_UNEXPLAINED: Family =
    ("gpu_device_unexplained_bytes", "GPU memory in use that no process accounts for.");
const LOST: Family = ("lost_total", "What went unrecorded, by reason.");
const PROCESSES: Family = ("processes", "Processes being traced.");
const SNAPSHOT_TIME: Family = ("snapshot_timestamp_seconds", "When these figures were taken.");
const BUILD: Family = ("build_info", "1, with memtrace's version as a label.");

const SUSPECT: Family =
    ("suspect_growth_bytes_per_second", "Sustained growth of a leak suspect's memory.");
const CGROUP_LIMIT: Family = ("cgroup_memory_limit_bytes", "A cgroup's memory.max.");
const CGROUP_USED: Family =
    ("cgroup_memory_used_bytes", "A limited cgroup's memory, without inactive file cache.");
const OOM_KILLS: Family = ("oom_kills_total", "Traced processes killed for want of memory.");
const OOM_TIME: Family = ("oom_kill_timestamp_seconds", "When each of the last OOM kills came.");
const SELF_CPU: Family = ("self_cpu_seconds_total", "CPU time of the daemon itself.");
const SELF_RESIDENT: Family = ("self_resident_bytes", "RAM of the daemon itself.");
const SELF_MAPS: Family = ("self_bpf_map_bytes", "Kernel memory of the daemon's BPF maps.");
const SELF_FILES: Family = ("self_open_files", "The daemon's open file descriptors.");
const SELF_PROBES: Family =
    ("self_probe_cost_seconds_total", "Estimated CPU time taken from all probed processes.");
const TRAP_COST: Family = ("trap_cost_seconds", "CPU time of one trap, measured at start-up.");
const STATE_BYTES: Family = ("state_bytes", "Size of the state folder.");
const STATE_FAILURES: Family =
    ("state_write_failures_total", "Writes to the state folder that failed.");
const CONFIG_OK: Family =
    ("config_last_reload_successful", "0 if the config file was refused at the last reload.");

pub fn render(snapshot: &Snapshot, status: Option<&DaemonStatus>, settings: &Settings) -> String {
    let mut out = Exposition::default();
    let suspects = status.map(SuspectRow::all).unwrap_or_default();
    let mut processes: Vec<_> =
        snapshot.running().map(|process| (process, ProcessRow::new(process, status))).collect();
    processes.sort_by_cached_key(|(_, row)| {
        let is_suspect = suspects.iter().any(|suspect| suspect.pid == row.pid);
        let is_probed = row.heap_level != "off";
        (Reverse((is_suspect, row.gpu_bytes.is_some(), is_probed, row.resident_bytes)), row.pid)
    });
    let (named, others) = processes.split_at(settings.max_processes.min(processes.len()));
    for (process, row) in named {
        add_process(&mut out, process, row, settings.max_sites);
    }
    if !others.is_empty() {
        add_remainder(&mut out, others);
    }
    for gpu in &snapshot.gpus {
        add_gpu(&mut out, gpu);
    }
    let none = Labels::default;
    for (reason, &count) in &snapshot.lost {
        out.add(LOST, none().with("reason", reason), count);
    }
    out.add(PROCESSES, none(), processes.len() as u64);
    let is_taken = snapshot.time != jiff::Timestamp::UNIX_EPOCH;
    out.add(SNAPSHOT_TIME, none(), is_taken.then_some(snapshot.time));
    out.add(BUILD, none().with("version", env!("CARGO_PKG_VERSION")), 1);
    if let Some(status) = status {
        add_suspects(&mut out, &suspects);
        add_daemon(&mut out, status);
    }
    out.into_text()
}

fn add_process(out: &mut Exposition, process: &Process, row: &ProcessRow, max_sites: usize) {
    let labels = Labels::process(row.pid, &row.comm, &row.placement);
    add_rss(out, &labels, process.rss);
    out.add(GROWTH, labels.clone(), row.growth_bytes_per_hour.map(per_second));
    out.add(HEAP_LEVEL, labels.with("level", &row.heap_level), 1);
    if row.heap_since.is_some() {
        out.add(HEAP_SINCE, labels.clone(), row.heap_since);
        out.add(HEAP_HITS, labels.clone(), process.heap.probe_hits);
        out.add(HEAP_COST, labels.clone(), row.heap_cost_seconds);
    }
    for allocator in process.heap.allocators.iter().filter(|_| row.heap_bytes.is_some()) {
        let labels = labels.with("allocator", &allocator.name);
        out.add(HEAP_LIVE, labels.clone(), allocator.live_bytes);
        out.add(HEAP_ALLOCATED, labels.clone(), allocator.allocated.bytes);
        let counts_every_call = row.heap_level != "large-only";
        out.add(HEAP_ALLOCATIONS, labels, counts_every_call.then_some(allocator.allocated.blocks));
    }
    for memory in Memory::ALL {
        let (family, labels) = match memory {
            Memory::Heap if row.heap_level == "bursts" => (SITE_BURST, labels.clone()),
            Memory::Heap if row.heap_bytes.is_none() => continue,
            _ if process.usage[memory].is_none() => continue,
            _ => (SITE_LIVE, labels.with("memory", memory.name())),
        };
        let sites = SiteRow::all(process, memory);
        let (top, rest) = sites.split_at(max_sites.min(sites.len()));
        for site in top {
            out.add(family, labels.with("site", &site.site), site.live_bytes);
        }
        let rest = rest.iter().map(|site| site.live_bytes).reduce(u64::saturating_add);
        out.add(family, labels.with("site", OTHER_SITES), rest);
    }
    for gpu in &process.gpu {
        out.add(GPU_PROCESS, labels.with("gpu", &gpu.uuid), gpu.live_bytes);
        out.add(GPU_PROCESS_PEAK, labels.with("gpu", &gpu.uuid), gpu.peak_bytes);
    }
}

/// Gauges only: a counter summed over a changing set of processes would fall.
fn add_remainder(out: &mut Exposition, others: &[(&Process, ProcessRow)]) {
    let labels = Labels::process("other", OTHER_PROCESSES, &Placement::default());
    let mut rss = Rss::default();
    let mut sums: BTreeMap<(Family, &str, &str), u64> = BTreeMap::new();
    let mut add = |key, bytes| *sums.entry(key).or_default() += bytes;
    for (process, row) in others {
        rss.anon += process.rss.anon;
        rss.file += process.rss.file;
        rss.shmem += process.rss.shmem;
        rss.swap += process.rss.swap;
        for allocator in process.heap.allocators.iter().filter(|_| row.heap_bytes.is_some()) {
            add((HEAP_LIVE, "allocator", &*allocator.name), allocator.live_bytes);
        }
        for memory in Memory::ALL {
            let is_current = memory != Memory::Heap || row.heap_bytes.is_some();
            if let Some(usage) = process.usage[memory].as_ref().filter(|_| is_current) {
                add((SITE_LIVE, "memory", memory.name()), usage.total.live_bytes);
            }
        }
        for gpu in &process.gpu {
            if let Some(bytes) = gpu.live_bytes {
                add((GPU_PROCESS, "gpu", &*gpu.uuid), bytes);
            }
        }
    }
    add_rss(out, &labels, rss);
    for ((family, name, value), bytes) in sums {
        let labels = labels.with(name, value);
        let labels = if family == SITE_LIVE { labels.with("site", OTHER_SITES) } else { labels };
        out.add(family, labels, bytes);
    }
}

fn add_rss(out: &mut Exposition, labels: &Labels, rss: Rss) {
    for (kind, bytes) in [("anon", rss.anon), ("file", rss.file), ("shmem", rss.shmem)] {
        out.add(RESIDENT, labels.with("kind", kind), bytes);
    }
    out.add(SWAP, labels.clone(), rss.swap);
}

fn add_gpu(out: &mut Exposition, gpu: &GpuDevice) {
    let labels = Labels::default().with("gpu", &gpu.uuid);
    let named = labels.with("name", &gpu.name);
    out.add(GPU_INFO, gpu.parent.iter().fold(named, |named, uuid| named.with("parent", uuid)), 1);
    out.add(GPU_USED, labels.clone(), gpu.used_bytes);
    out.add(GPU_TOTAL, labels.clone(), gpu.total_bytes);
    out.add(GPU_RESERVED, labels.clone(), gpu.reserved_bytes);
    out.add(GPU_UNEXPLAINED, labels, gpu.unexplained_bytes);
}

fn add_suspects(out: &mut Exposition, suspects: &[SuspectRow]) {
    let (top, rest) = suspects.split_at(MAX_SUSPECTS.min(suspects.len()));
    for suspect in top {
        let labels = Labels::process(suspect.pid, &suspect.comm, &suspect.placement)
            .with("evidence", suspect.evidence.name())
            .with("site", &suspect.site);
        out.add(SUSPECT, labels, per_second(suspect.bytes_per_hour));
    }
    let mut others: BTreeMap<&str, f64> = BTreeMap::new();
    for suspect in rest {
        *others.entry(suspect.evidence.name()).or_default() += suspect.bytes_per_hour;
    }
    for (evidence, bytes_per_hour) in others {
        let labels = Labels::process("other", OTHER_PROCESSES, &Placement::default())
            .with("evidence", evidence)
            .with("site", OTHER_SITES);
        out.add(SUSPECT, labels, per_second(bytes_per_hour));
    }
}

fn add_daemon(out: &mut Exposition, status: &DaemonStatus) {
    let none = Labels::default;
    for cgroup in &status.cgroups {
        let labels = none().with("cgroup", &cgroup.path).placed(&Placement::of(Some(&cgroup.path)));
        out.add(CGROUP_LIMIT, labels.clone(), cgroup.limit_bytes);
        out.add(CGROUP_USED, labels, cgroup.used_bytes);
    }
    out.add(OOM_KILLS, none(), status.oom_kills);
    for kill in &status.recent_oom_kills {
        let info = &kill.process;
        let placement = Placement::of(info.cgroup.as_deref());
        out.add(OOM_TIME, Labels::process(info.pid, &info.comm, &placement), kill.time);
    }
    out.add(SELF_CPU, none(), status.own.cpu);
    out.add(SELF_RESIDENT, none(), status.own.resident_bytes);
    out.add(SELF_MAPS, none(), status.own.bpf_map_bytes);
    out.add(SELF_FILES, none(), status.own.open_files);
    out.add(SELF_PROBES, none(), status.heap_cost);
    out.add(TRAP_COST, none(), status.trap_cost);
    out.add(STATE_BYTES, none(), status.state_bytes);
    out.add(STATE_FAILURES, none(), status.state_write_failures);
    out.add(CONFIG_OK, none(), u64::from(!status.config_is_stale));
}

/// Prometheus's convention is base units.
fn per_second(per_hour: f64) -> f64 {
    (per_hour / 3600.0).round()
}
