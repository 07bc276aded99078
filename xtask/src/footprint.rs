//! What a process costs, by the kernel's account and not its own.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::time::ClockId;
use nix::unistd::Pid;

#[derive(Clone, Copy)]
pub struct Footprint {
    pub ram_mb: f64,
    pub peak_ram_mb: f64,
    pub maps_mb: f64,
    pub open_files: f64,
}

impl Footprint {
    pub fn of(pid: u32) -> Result<Self> {
        let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
        let megabytes =
            |name| field(&status, name).map(|kib| kib as f64 * 1024.0 / 1e6).context(name);
        // A descriptor can close between the listing and the reading.
        let descriptors: Vec<String> = fs::read_dir(format!("/proc/{pid}/fdinfo"))?
            .filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok())
            .collect();
        let maps: BTreeMap<u64, u64> = (descriptors.iter())
            .filter_map(|info| Some((field(info, "map_id:")?, field(info, "memlock:")?)))
            .collect();
        Ok(Self {
            ram_mb: megabytes("VmRSS:")?,
            peak_ram_mb: megabytes("VmHWM:")?,
            maps_mb: maps.values().sum::<u64>() as f64 / 1e6,
            open_files: descriptors.len() as f64,
        })
    }
}

/// Of all its threads, the ended ones included.
pub fn cpu_seconds(pid: u32) -> Result<f64> {
    let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(pid.try_into()?))?;
    Ok(Duration::from(clock.now()?).as_secs_f64())
}

fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}
