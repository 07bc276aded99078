//! From the kernel's time since boot to the calendar.

use std::{fs, sync::LazyLock, time::Duration};

use jiff::Timestamp;
use nix::time::{ClockId, clock_gettime};

/// procfs counts in hundredths of a second.
pub const NANOS_PER_TICK: u64 = 10_000_000;

pub fn at(nanos_since_boot: u64) -> Timestamp {
    static BOOT: LazyLock<Timestamp> = LazyLock::new(|| Timestamp::now() - since_boot());
    *BOOT + Duration::from_nanos(nanos_since_boot)
}

/// The present on the scale of [`at`], which does not jump when the system's clock is set.
pub fn steady_now() -> Timestamp {
    at(0) + since_boot()
}

fn since_boot() -> Duration {
    clock_gettime(ClockId::CLOCK_BOOTTIME).map_or(Duration::ZERO, Duration::from)
}

/// A process's start as `ps` gives it: up to a second early, but the same whenever and however
/// it is read, so that it can identify the process.
pub fn process_start(nanos_since_boot: u64) -> Timestamp {
    static BOOT: LazyLock<Timestamp> = LazyLock::new(|| {
        let stat = fs::read_to_string("/proc/stat").unwrap_or_default();
        let seconds = stat.lines().find_map(|line| line.strip_prefix("btime ")?.parse().ok());
        seconds.and_then(|seconds| Timestamp::from_second(seconds).ok()).unwrap_or_else(|| at(0))
    });
    *BOOT + Duration::from_nanos(nanos_since_boot / NANOS_PER_TICK * NANOS_PER_TICK)
}
