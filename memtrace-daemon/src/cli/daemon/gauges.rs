//! Figures that the tracer does not keep: cgroups' limits, and what the daemon itself costs.

use std::{
    collections::BTreeSet,
    fs,
    os::fd::RawFd,
    path::{Path, PathBuf},
    time::Duration,
};

use nix::time::ClockId;

use crate::model::{CgroupMemory, OwnCost, Snapshot};

/// Those nearest their limits are exported.
const MAX_CGROUPS: usize = 250;

pub struct Gauges {
    cgroup_mount: Option<PathBuf>,
    bpf_maps: Vec<RawFd>,
}

impl Gauges {
    /// Call it once the tracer has made its maps.
    pub fn new() -> Self {
        let is_map = |descriptor: &RawFd| {
            let target = fs::read_link(format!("/proc/self/fd/{descriptor}"));
            target.is_ok_and(|target| target == Path::new("anon_inode:bpf-map"))
        };
        // A map can be open more than once.
        let mut ids = BTreeSet::new();
        let is_new = |descriptor: &RawFd| ids.insert(map_field(*descriptor, "map_id:"));
        let bpf_maps = descriptors().filter(is_map).filter(is_new).collect();
        Self { cgroup_mount: cgroup_mount(), bpf_maps }
    }

    pub fn own_cost(&self) -> OwnCost {
        let cpu = ClockId::CLOCK_PROCESS_CPUTIME_ID.now().map(Duration::from);
        let map_bytes = self.bpf_maps.iter().filter_map(|&map| map_field(map, "memlock:"));
        OwnCost {
            cpu: cpu.unwrap_or_default(),
            resident_bytes: field(Path::new("/proc/self/status"), "VmRSS:").unwrap_or(0) << 10,
            bpf_map_bytes: map_bytes.sum(),
            open_files: descriptors().count() as u64,
        }
    }

    /// The limited cgroups that hold traced processes, directly or further down.
    pub fn cgroups(&self, snapshot: &Snapshot) -> Vec<CgroupMemory> {
        let Some(mount) = &self.cgroup_mount else { return Vec::new() };
        let leaves: BTreeSet<&str> =
            snapshot.running().filter_map(|process| process.info.cgroup.as_deref()).collect();
        let paths: BTreeSet<&Path> =
            leaves.into_iter().flat_map(|leaf| Path::new(leaf).ancestors()).collect();
        let mut cgroups: Vec<_> =
            paths.into_iter().filter_map(|path| limited(mount, path)).collect();
        let fullness = |cgroup: &CgroupMemory| cgroup.used_bytes as f64 / cgroup.limit_bytes as f64;
        cgroups.sort_by(|a, b| fullness(b).total_cmp(&fullness(a)));
        cgroups.truncate(MAX_CGROUPS);
        cgroups
    }
}

fn limited(mount: &Path, path: &Path) -> Option<CgroupMemory> {
    let folder = mount.join(path.strip_prefix("/").ok()?);
    // Without a limit the file says "max".
    let limit_bytes = field(&folder.join("memory.max"), "")?;
    let inactive = field(&folder.join("memory.stat"), "inactive_file ").unwrap_or(0);
    let used_bytes = field(&folder.join("memory.current"), "")?.saturating_sub(inactive);
    Some(CgroupMemory { path: path.to_str()?.into(), limit_bytes, used_bytes })
}

fn cgroup_mount() -> Option<PathBuf> {
    fs::read_to_string("/proc/self/mounts").ok()?.lines().find_map(|line| {
        let [_, path, "cgroup2", ..] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
        Some(path.into())
    })
}

fn descriptors() -> impl Iterator<Item = RawFd> {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

fn map_field(descriptor: RawFd, name: &str) -> Option<u64> {
    field(Path::new(&format!("/proc/self/fdinfo/{descriptor}")), name)
}

/// The number that follows `name` at the start of a line.
fn field(path: &Path, name: &str) -> Option<u64> {
    let text = fs::read_to_string(path).ok()?;
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}
