//! One poll of one GPU.

use std::{collections::BTreeMap, mem};

use jiff::{SignedDuration, Timestamp};
use nvml_wrapper::{
    Device,
    error::{NvmlError, nvml_sym, nvml_try},
};

use super::{
    library::{Library, Pids},
    lists::{self, Holdings, available},
};
use crate::{
    host::{clock, process},
    model::GpuDevice,
};

/// A GPU has seven MIG slots today.
const MAX_MIG_SLOTS: u32 = 64;

pub struct Poll {
    pub began: Timestamp,
    pub finished: Timestamp,
    pub gpu: Sample,
    pub instances: Vec<Sample>,
    /// `None` where the GPU has no such mode, as under MIG.
    pub accounting: Option<bool>,
    /// What failed while the rest could be read.
    pub errors: Vec<NvmlError>,
}

/// A GPU or a MIG instance.
pub struct Sample {
    pub device: GpuDevice,
    /// `None` if they could not be listed, or the pids are another namespace's.
    pub holders: Option<Vec<Holder>>,
    pub records: Vec<Record>,
}

#[derive(Clone, Copy, Debug)]
pub struct Holder {
    pub pid: u32,
    /// Its start time, which tells a process from the next one with its pid.
    pub birth: Option<u64>,
    pub bytes: Option<u64>,
}

/// What accounting mode knows of a process.
#[derive(Clone, Copy, Debug)]
pub struct Record {
    pub pid: u32,
    /// When it began to use the GPU.
    pub since: Timestamp,
    pub peak_bytes: u64,
}

/// Polls whichever GPU has one index.
pub struct Reader {
    index: u32,
    uuid: String,
    /// Pids whose accounting record is final and has been read, with how often the list had them.
    settled: BTreeMap<u32, usize>,
}

impl Reader {
    pub fn new(index: u32) -> Self {
        Self { index, uuid: String::new(), settled: BTreeMap::new() }
    }

    pub fn poll(&mut self, library: &Library) -> Result<Poll, NvmlError> {
        let began = clock::steady_now();
        let pids = library.driver.pids;
        let mut errors = Vec::new();
        let gpu = library.nvml.device_by_index(self.index)?;
        let mut whole = Part::read(&gpu, None, &mut errors)?;
        if self.uuid != whole.device.uuid {
            *self = Self { uuid: whole.device.uuid.clone(), ..Self::new(self.index) };
        }

        let instances = mig_instances(&gpu, &self.uuid, &mut errors);
        // The GPU's own list repeats those of its instances.
        if let Some(holdings) = &mut whole.holdings {
            let in_instances = instances.iter().filter_map(|part| part.holdings.as_ref());
            for pid in in_instances.flat_map(Holdings::keys) {
                holdings.remove(pid);
            }
        }
        if !instances.is_empty() {
            // There, a refusal only means that totals over all instances need more privilege.
            errors.retain(|error| {
                !matches!(error, NvmlError::NoPermission)
                    || instances.iter().any(|part| part.holdings.is_none())
            });
        }

        let accounting = optional(gpu.is_accounting_enabled(), &mut errors);
        let mut gpu_sample = whole.into_sample(pids);
        if accounting == Some(true) {
            let holders = gpu_sample.holders.as_deref().unwrap_or_default();
            let records = self.records(&gpu, pids, holders);
            gpu_sample.records = optional(records, &mut errors).unwrap_or_default();
        }
        let instances = instances.into_iter().map(|part| part.into_sample(pids)).collect();
        let finished = clock::steady_now();
        Ok(Poll { began, finished, gpu: gpu_sample, instances, accounting, errors })
    }

    fn records(
        &mut self,
        gpu: &Device,
        pids: Pids,
        holders: &[Holder],
    ) -> Result<Vec<Record>, NvmlError> {
        let mut listed: BTreeMap<u32, usize> = BTreeMap::new();
        let accounted = if pids == Pids::All { lists::accounted(gpu)? } else { Vec::new() };
        for pid in accounted.into_iter().chain(holders.iter().map(|holder| holder.pid)) {
            *listed.entry(pid).or_default() += 1;
        }
        let was_settled = mem::take(&mut self.settled);
        let mut records = Vec::new();
        for (pid, times) in listed {
            if was_settled.get(&pid) == Some(&times) {
                self.settled.insert(pid, times);
                continue;
            }
            let stats = match gpu.accounting_stats_for(pid) {
                Err(NvmlError::NotFound) => continue,
                stats => stats?,
            };
            if !stats.is_running {
                // For a pid that has just left a namespace, the driver answers for the host's.
                if pids != Pids::All {
                    continue;
                }
                self.settled.insert(pid, times);
            }
            let since = steady_time(stats.start_time);
            if let (Some(since), Some(peak_bytes)) = (since, stats.max_memory_usage) {
                records.push(Record { pid, since, peak_bytes });
            }
        }
        Ok(records)
    }
}

/// The driver dates its records by the system's clock, which may have been set since our start.
fn steady_time(microseconds: u64) -> Option<Timestamp> {
    let dated = Timestamp::from_microsecond(microseconds.try_into().ok()?).ok()?;
    // In whole milliseconds, so that a record keeps its date from poll to poll.
    let shift = clock::steady_now().duration_since(Timestamp::now()).as_millis();
    dated.checked_add(SignedDuration::from_millis(shift.try_into().ok()?)).ok()
}

/// A GPU or an instance, with its processes under the driver's pids.
struct Part {
    device: GpuDevice,
    holdings: Option<Holdings>,
}

impl Part {
    fn read(
        handle: &Device,
        parent: Option<&str>,
        errors: &mut Vec<NvmlError>,
    ) -> Result<Self, NvmlError> {
        let uuid = handle.uuid()?;
        let name = optional(handle.name(), errors).unwrap_or_else(|| "NVIDIA GPU".into());
        let [total_bytes, used_bytes, reserved_bytes] =
            optional(memory(handle), errors).unwrap_or_default();
        let holdings = optional(lists::running(handle), errors);
        let explained = holdings.as_ref().and_then(|holdings| {
            holdings.values().try_fold(0u64, |sum, bytes| Some(sum.saturating_add((*bytes)?)))
        });
        let device = GpuDevice {
            uuid,
            name,
            parent: parent.map(str::to_owned),
            total_bytes,
            used_bytes,
            reserved_bytes,
            unexplained_bytes: used_bytes.zip(explained).map(|(used, by)| used.saturating_sub(by)),
        };
        Ok(Self { device, holdings })
    }

    fn into_sample(self, pids: Pids) -> Sample {
        let birth = |pid| Some(process::stat(pid)?.start_time);
        let holder = |(pid, bytes)| Holder { pid, birth: birth(pid), bytes };
        let holdings = self.holdings.filter(|_| pids != Pids::None);
        let holders = holdings.map(|holdings| holdings.into_iter().map(holder).collect());
        Sample { device: self.device, holders, records: Vec::new() }
    }
}

/// Handles go stale when instances are made or destroyed, so each poll asks for them anew.
fn mig_instances(gpu: &Device, uuid: &str, errors: &mut Vec<NvmlError>) -> Vec<Part> {
    if optional(gpu.mig_mode(), errors).is_none_or(|mode| mode.current == 0) {
        return Vec::new();
    }
    let slots = optional(gpu.mig_device_count(), errors).unwrap_or(0).min(MAX_MIG_SLOTS);
    let instance = |slot| {
        let part = match gpu.mig_device_by_index(slot) {
            Err(NvmlError::NotFound) => return None,
            handle => handle.and_then(|handle| Part::read(&handle, Some(uuid), errors)),
        };
        optional(part, errors)
    };
    (0..slots).filter_map(instance).collect()
}

/// Total, used and reserved bytes.
fn memory(handle: &Device) -> Result<[Option<u64>; 3], NvmlError> {
    match handle.memory_info() {
        Ok(memory) => Ok([memory.total, memory.used, memory.reserved].map(available)),
        // Drivers before 510 have only the first version, whose used bytes include the reserved.
        Err(NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound) => {
            let call = nvml_sym(handle.nvml().lib().nvmlDeviceGetMemoryInfo.as_ref())?;
            let mut memory = [0u64; 3];
            // SAFETY: the handle is the library's own, and `nvmlMemory_t` is three 64-bit words.
            nvml_try(unsafe { call(handle.handle(), memory.as_mut_ptr().cast()) })?;
            let [total, _free, used] = memory.map(available);
            Ok([total, used, None])
        }
        Err(error) => Err(error),
    }
}

/// It is no fault for a device or a driver to lack a feature.
fn optional<T>(result: Result<T, NvmlError>, errors: &mut Vec<NvmlError>) -> Option<T> {
    match result {
        Ok(value) => return Some(value),
        Err(
            NvmlError::NotSupported
            | NvmlError::FunctionNotFound
            | NvmlError::FailedToLoadSymbol(_),
        ) => {}
        Err(error) => errors.push(error),
    }
    None
}
