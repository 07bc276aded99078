//! NVML's lists of processes. nvml-wrapper's own calls for them never retry, assume one record
//! size and know no older symbol, so these go to the library directly.

use std::{collections::BTreeMap, ffi::c_void, ptr};

use nvml_wrapper::{
    Device,
    error::{NvmlError, nvml_try},
};

/// Far more than a driver holds, so a larger count is garbage.
const MAX_ENTRIES: u32 = 1 << 16;
const ATTEMPTS: u32 = 8;
const SPARE_ENTRIES: u32 = 16;

/// `(device, *count, *entries)`
type ListCall = unsafe extern "C" fn(*mut c_void, *mut u32, *mut c_void) -> u32;

/// Bytes by pid, `None` where the driver does not say.
pub type Holdings = BTreeMap<u32, Option<u64>>;

/// NVML sets every bit of a figure that it does not have.
pub fn available(bytes: u64) -> Option<u64> {
    (bytes != u64::MAX).then_some(bytes)
}

/// The compute, graphics and MPS processes. One that is in several lists counts once.
pub fn running(device: &Device) -> Result<Holdings, NvmlError> {
    let mut entries = Vec::new();
    let mut any_list = false;
    for list in ["Compute", "Graphics", "MPSCompute"] {
        match process_list(device, list) {
            Ok(list) => {
                any_list = true;
                entries.extend(list);
            }
            Err(NvmlError::NotSupported | NvmlError::FunctionNotFound) => {}
            Err(error) => return Err(error),
        }
    }
    if any_list { Ok(merge(entries)) } else { Err(NvmlError::NotSupported) }
}

/// The pids that have an accounting record, whether running or ended.
pub fn accounted(device: &Device) -> Result<Vec<u32>, NvmlError> {
    let call = symbol(device, "nvmlDeviceGetAccountingPids").ok_or(NvmlError::FunctionNotFound)?;
    fetch(device, call, 1)
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    pid: u32,
    /// The MIG GPU and compute instance.
    instance: u64,
    bytes: Option<u64>,
}

fn process_list(device: &Device, list: &str) -> Result<Vec<Entry>, NvmlError> {
    let version =
        |version| symbol(device, &format!("nvmlDeviceGet{list}RunningProcesses{version}"));
    // Early 535 drivers write 32-byte records from `_v3`, and only their exports give them away.
    let exports = device.nvml().lib();
    let has_long_records = exports.nvmlDeviceGetConfComputeMemSizeInfo.is_ok()
        && exports.nvmlDeviceGetRunningProcessDetailList.is_err();
    let (call, words) = match version("_v3") {
        Some(call) => (call, if has_long_records { 4 } else { 3 }),
        None => (version("_v2").ok_or(NvmlError::FunctionNotFound)?, 3),
    };
    let entry = |record: &[u64]| Entry {
        pid: record[0] as u32,
        bytes: available(record[1]),
        instance: record[2],
    };
    Ok(fetch(device, call, words)?.chunks_exact(words).map(entry).collect())
}

fn symbol(device: &Device, name: &str) -> Option<ListCall> {
    // SAFETY: callers name only list calls, which all have this signature. The pointer is used
    // while `device` borrows the library.
    unsafe { device.nvml().lib().__library.get(name.as_bytes()) }.ok().map(|call| *call)
}

/// Asks for a list of entries of `words` words each, again if it grew in the meantime.
fn fetch<Word: Copy + Default>(
    device: &Device,
    call: ListCall,
    words: usize,
) -> Result<Vec<Word>, NvmlError> {
    let mut room = 0;
    for attempt in 0..ATTEMPTS {
        let mut buffer = vec![Word::default(); room as usize * words];
        let entries = if room == 0 { ptr::null_mut() } else { buffer.as_mut_ptr().cast() };
        let mut count = room;
        // SAFETY: the handle is the library's own, and the buffer has room for `count` entries.
        match nvml_try(unsafe { call(device.handle().cast(), &mut count, entries) }) {
            Ok(()) if count <= room => {
                buffer.truncate(count as usize * words);
                return Ok(buffer);
            }
            // Some versions answer the question for the size with a success.
            Ok(()) | Err(NvmlError::InsufficientSize(_)) if count <= MAX_ENTRIES => {
                room = count.max(room) + (SPARE_ENTRIES << attempt);
            }
            Ok(()) => break,
            Err(error) => return Err(error),
        }
    }
    Err(NvmlError::InsufficientSize(None))
}

/// Repeats on one instance are the same memory; different MIG instances add up.
fn merge(entries: Vec<Entry>) -> Holdings {
    let mut distinct = BTreeMap::new();
    for Entry { pid, instance, bytes } in entries {
        let most = distinct.entry((pid, instance)).or_insert(None);
        *most = bytes.max(*most);
    }
    let mut holdings = Holdings::new();
    for ((pid, _), bytes) in distinct {
        let sum = holdings.entry(pid).or_insert(Some(0));
        *sum = sum.zip(bytes).map(|(sum, bytes)| sum.saturating_add(bytes));
    }
    holdings
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..Default::default() })]

        #[test]
        fn repeats_count_once_and_instances_add_up(
            held in prop::collection::btree_map((1..6u32, 0..3u64), (0..1u64 << 40, 1..4usize), 0..12),
        ) {
            let mut entries = Vec::new();
            let mut expected = Holdings::new();
            for (&(pid, instance), &(bytes, lists)) in &held {
                entries.extend(vec![Entry { pid, instance, bytes: Some(bytes) }; lists]);
                entries.push(Entry { pid, instance, bytes: None });
                *expected.entry(pid).or_default().get_or_insert(0) += bytes;
            }
            prop_assert_eq!(merge(entries), expected);
        }
    }
}
