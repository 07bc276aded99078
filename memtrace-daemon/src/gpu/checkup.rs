//! The GPU lines of `memtrace doctor`.

use super::{Gpus, state::Status};

/// Nothing found here keeps memtrace from tracing host memory.
pub struct GpuFinding {
    /// GPU figures are missing or less exact because of it.
    pub is_problem: bool,
    pub text: String,
    pub fix: Option<&'static str>,
}

/// Takes at most 3 s, even if the driver hangs.
pub fn check_gpus() -> Vec<GpuFinding> {
    let fact = |text| GpuFinding { is_problem: false, text, fix: None };
    Gpus::spawn(true, false).read_afresh(|state, asked| {
        let mut findings = Vec::from_iter(match &state.status {
            Status::Absent(reason) => Some(fact(format!("no NVIDIA GPU ({reason})"))),
            Status::Open(driver) => Some(fact(format!("NVIDIA driver {}", driver.version))),
            _ => None,
        });
        let reading = state.reading(Some(asked));
        findings.extend(reading.devices().into_iter().map(|device| {
            let size = device.total_bytes.map(|bytes| format!(", {} MiB", bytes >> 20));
            fact(format!("{}: {}{}", device.uuid, device.name, size.unwrap_or_default()))
        }));
        let faults = reading.faults.into_iter();
        findings.extend(faults.map(|f| GpuFinding { is_problem: true, text: f.text, fix: f.fix }));
        findings
    })
}
