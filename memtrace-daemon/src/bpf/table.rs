//! A BPF map that any thread can read, in batches.

use std::{
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
};

use anyhow::{Context, Result, bail};
use aya::maps::{Map, MapData};
use aya_obj::generated::bpf_cmd;
use memtrace_common::plain::Plain;

use super::syscall;

const BATCH_BYTES: usize = 256 << 10;
/// A batch has to hold a whole hash bucket.
const MIN_BATCH_ENTRIES: usize = 64;

pub struct Table {
    fd: OwnedFd,
    key_size: usize,
    value_size: usize,
}

pub fn map_data(map: &Map) -> Result<&MapData> {
    match map {
        Map::Array(data) | Map::HashMap(data) | Map::LruHashMap(data) | Map::RingBuf(data) => {
            Ok(data)
        }
        _ => bail!("the BPF object has a kind of map that memtrace does not know"),
    }
}

pub fn map_fd(map: &Map) -> Result<BorrowedFd<'_>> {
    Ok(map_data(map)?.fd().as_fd())
}

impl Table {
    pub fn open(ebpf: &aya::Ebpf, name: &str) -> Result<Self> {
        let map = ebpf.map(name).with_context(|| format!("the BPF object lacks the map {name}"))?;
        let info = map_data(map)?.info()?;
        Ok(Self {
            fd: map_fd(map)?.try_clone_to_owned()?,
            key_size: info.key_size() as usize,
            value_size: info.value_size() as usize,
        })
    }

    fn on_entry(
        &self,
        command: bpf_cmd,
        key: &[u8],
        value: *const u8,
        value_size: usize,
    ) -> io::Result<i64> {
        assert_eq!((key.len(), value_size), (self.key_size, self.value_size));
        let mut attributes = syscall::attributes();
        attributes.__bindgen_anon_2.map_fd = self.fd.as_raw_fd() as u32;
        attributes.__bindgen_anon_2.key = key.as_ptr() as u64;
        attributes.__bindgen_anon_2.__bindgen_anon_1.value = value as u64;
        // SAFETY: both buffers have the map's sizes, and a lookup's value is writable.
        unsafe { syscall::call(command, &mut attributes) }
    }

    pub fn get<V: Plain>(&self, key: &impl Plain) -> Option<V> {
        let mut value = V::zeroed();
        let address = (&raw mut value).cast();
        self.on_entry(bpf_cmd::BPF_MAP_LOOKUP_ELEM, key.as_bytes(), address, size_of::<V>())
            .ok()?;
        Some(value)
    }

    pub fn set<V: Plain>(&self, key: &impl Plain, value: &V) -> io::Result<()> {
        let address = value.as_bytes().as_ptr();
        self.on_entry(bpf_cmd::BPF_MAP_UPDATE_ELEM, key.as_bytes(), address, size_of::<V>())
            .map(drop)
    }

    /// An entry that is not there is as good as removed.
    pub fn remove(&self, key: &[u8]) {
        let _ = self.on_entry(bpf_cmd::BPF_MAP_DELETE_ELEM, key, std::ptr::null(), self.value_size);
    }

    /// Meets each entry that exists throughout exactly once, whatever else changes meanwhile.
    pub fn scan(&self, mut visit: impl FnMut(&[u8], &[u8])) -> io::Result<()> {
        let capacity = (BATCH_BYTES / self.value_size).max(MIN_BATCH_ENTRIES);
        let (mut keys, mut values) =
            (vec![0u8; capacity * self.key_size], vec![0u8; capacity * self.value_size]);
        let (mut position, mut is_first) = (0u64, true);
        loop {
            let mut attributes = syscall::attributes();
            attributes.batch.map_fd = self.fd.as_raw_fd() as u32;
            attributes.batch.in_batch = if is_first { 0 } else { &raw const position as u64 };
            attributes.batch.out_batch = &raw mut position as u64;
            attributes.batch.keys = keys.as_mut_ptr() as u64;
            attributes.batch.values = values.as_mut_ptr() as u64;
            attributes.batch.count = capacity as u32;
            // SAFETY: the buffers hold `capacity` entries, and a hash map's position is a `u32`.
            let is_last =
                match unsafe { syscall::call(bpf_cmd::BPF_MAP_LOOKUP_BATCH, &mut attributes) } {
                    Ok(_) => false,
                    Err(error) if error.kind() == io::ErrorKind::NotFound => true,
                    Err(error) => return Err(error),
                };
            // SAFETY: this is the member that was set above.
            let count = unsafe { attributes.batch.count } as usize;
            let entries =
                keys.chunks_exact(self.key_size).zip(values.chunks_exact(self.value_size));
            entries.take(count).for_each(|(key, value)| visit(key, value));
            if is_last {
                return Ok(());
            }
            is_first = false;
        }
    }

    pub fn each<K: Plain, V: Plain>(&self, mut visit: impl FnMut(K, V)) -> io::Result<()> {
        self.scan(|key, value| {
            if let Some((key, value)) = K::read_from(key).zip(V::read_from(value)) {
                visit(key, value);
            }
        })
    }
}
