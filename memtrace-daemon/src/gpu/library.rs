//! An initialised NVML, and what its pids mean.

use nvml_wrapper::{Nvml, error::NvmlError};

use crate::host::process::is_in_pid_namespace;

/// From this version on, process lists hold pids as the caller's namespace sees them.
const FIRST_NAMESPACE_AWARE_DRIVER: (u32, u32) = (535, 113);

/// Dropping it shuts NVML down and unloads the library.
pub struct Library {
    pub nvml: Nvml,
    pub driver: Driver,
}

#[derive(Clone, Debug)]
pub struct Driver {
    pub version: String,
    pub gpu_count: u32,
    pub pids: Pids,
}

/// Which of the driver's pids are pids of memtrace's own namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pids {
    All,
    /// Those in the process lists. Accounting keeps the host's.
    Listed,
    None,
}

impl Library {
    pub fn open() -> Result<Self, NvmlError> {
        let nvml = Nvml::init()?;
        let version = nvml.sys_driver_version().unwrap_or_else(|_| "of unknown version".into());
        let pids = Pids::of(&version, !is_in_pid_namespace());
        Ok(Self { driver: Driver { version, gpu_count: nvml.device_count()?, pids }, nvml })
    }
}

impl Pids {
    fn of(version: &str, on_host: bool) -> Self {
        let mut numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
        let version = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
        match (on_host, version >= FIRST_NAMESPACE_AWARE_DRIVER) {
            (true, _) => Self::All,
            (false, true) => Self::Listed,
            (false, false) => Self::None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_driver_known_to_translate_pids_is_trusted_in_a_namespace() {
        for version in ["535.113.01", "550.54", "1000.1"] {
            assert_eq!(Pids::of(version, false), Pids::Listed, "{version}");
        }
        for version in ["535.104.05", "535.54.03", "470.256.02", "", "of unknown version"] {
            assert_eq!(Pids::of(version, false), Pids::None, "{version}");
            assert_eq!(Pids::of(version, true), Pids::All, "{version}");
        }
    }
}
