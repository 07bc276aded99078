//! What can go wrong with NVML, in words that say what to do about it.

use std::fmt;

use nvml_wrapper::error::NvmlError;

use super::library::Driver;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub text: String,
    pub fix: Option<&'static str>,
    /// Only initialising NVML anew can end it.
    pub needs_reopening: bool,
}

impl Fault {
    fn new(text: String, fix: Option<&'static str>) -> Self {
        Self { text, fix, needs_reopening: false }
    }

    pub fn failed(subject: &str, error: &NvmlError) -> Self {
        let (cause, fix) = match error {
            NvmlError::GpuLost => (
                "it has fallen off the bus".into(),
                Some("reset it with `sudo nvidia-smi --gpu-reset`, or reboot"),
            ),
            NvmlError::ResetRequired => {
                ("it needs a reset".into(), Some("run `sudo nvidia-smi --gpu-reset`"))
            }
            NvmlError::NoPermission | NvmlError::OperatingSystem => (
                "access was refused".into(),
                Some("give memtrace access to /dev/nvidia*, in a container with `--gpus all`"),
            ),
            NvmlError::LibRmVersionMismatch => (
                "libnvidia-ml.so.1 and the kernel's NVIDIA driver differ in version".into(),
                Some("reboot, or reload the NVIDIA kernel modules"),
            ),
            NvmlError::InsufficientSize(_) => ("its list of processes kept growing".into(), None),
            other => (other.to_string(), None),
        };
        let passes_by_itself = matches!(
            error,
            NvmlError::NoPermission
                | NvmlError::OperatingSystem
                | NvmlError::InsufficientSize(_)
                | NvmlError::Timeout
        );
        let text = format!("{subject} cannot be read, so figures are missing: {cause}");
        Self { text, fix, needs_reopening: !passes_by_itself }
    }

    pub fn silent(subject: &str) -> Self {
        let text = format!("{subject} does not answer, so its figures are missing");
        Self::new(text, Some("look for NVRM lines in `sudo dmesg`"))
    }

    pub fn vanished(subject: &str) -> Self {
        Self::new(format!("{subject} is no longer listed by the driver"), None)
    }

    pub fn foreign_pids(driver: &Driver) -> Self {
        let text = format!(
            "GPU memory is not shown by process: NVIDIA driver {} gives the host's pids, and \
             memtrace is in another pid namespace",
            driver.version
        );
        Self::new(text, Some("run memtrace with `--pid=host`, or use driver 535.113 or later"))
    }

    pub fn accounting_off() -> Self {
        let text = "GPU accounting mode is off, so the driver's peaks are the most that a poll \
                    saw: a spike or a whole process between two polls is missed";
        let fix = "run `sudo nvidia-smi --accounting-mode=1`; a reboot undoes that, unless \
                   memtrace-gpu-accounting.service is enabled";
        Self::new(text.into(), Some(fix))
    }

    pub fn no_accounting(subject: &str) -> Self {
        let text =
            format!("{subject} has no accounting mode, so its peaks are the most that a poll saw");
        Self::new(text, None)
    }

    pub fn accounting_hidden() -> Self {
        let text = "outside the host's pid namespace, the driver's GPU peaks miss what a process \
                    did after the last poll that saw it";
        Self::new(text.into(), Some("run memtrace with `--pid=host`"))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.fix {
            Some(fix) => write!(out, "{}. To fix it, {fix}", self.text),
            None => out.write_str(&self.text),
        }
    }
}

/// Why there is no GPU, if that is all that a failure to open NVML means.
pub fn absence(error: &NvmlError) -> Option<&'static str> {
    match error {
        NvmlError::LibloadingError(_) => Some("libnvidia-ml.so.1 cannot be loaded"),
        NvmlError::DriverNotLoaded => Some("the NVIDIA driver is not loaded"),
        _ => None,
    }
}
