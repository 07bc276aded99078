//! NVML's view of the GPUs.

use serde::{Deserialize, Serialize};

/// Figures that the driver does not give are `None`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuDevice {
    pub uuid: String,
    pub name: String,
    /// The UUID of the GPU that this MIG instance is a part of.
    pub parent: Option<String>,
    pub total_bytes: Option<u64>,
    pub used_bytes: Option<u64>,
    pub reserved_bytes: Option<u64>,
    /// The part of `used_bytes` that no process accounts for.
    pub unexplained_bytes: Option<u64>,
}

/// One process's memory on one device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuUse {
    pub uuid: String,
    pub live_bytes: Option<u64>,
    /// The driver's lifetime peak in accounting mode, otherwise the most that a poll saw.
    pub peak_bytes: Option<u64>,
}
