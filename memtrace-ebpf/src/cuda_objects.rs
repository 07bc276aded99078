//! The CUDA driver's objects in one table, and the memory that they keep alive.

use aya_ebpf::macros::map;
use memtrace_common::{
    books::{Kind, OwnedKey, Quantity},
    plain::Plain,
    plain_struct,
    process::{Loss, Process},
    shared::Shared,
};

use crate::{
    kernel,
    ledger::{self, Entry},
    maps::Table,
};

/// The owner of memory that outlives every context.
pub const NO_CONTEXT: u64 = u64::MAX;

/// Virtual memory is mapped in multiples of this.
const GRANULE_BYTES: u64 = 2 << 20;

/// What a name stands for. It goes in the key's top bits, which no address has.
#[derive(Clone, Copy)]
#[repr(u64)]
pub enum Space {
    /// Device and host memory share one address space.
    Address,
    Handle,
    Mapping,
    /// A context that was made while the probes were on.
    Context,
    /// A device's primary context.
    Primary,
}

const SPACE_SHIFT: u32 = 61;

plain_struct! {
    pub struct Object {
        pub stack: u64,
        pub bytes: u64,
        pub is_pinned: u64,
        /// The context of memory, the handle of a mapping, or the context of a device.
        pub owner: Shared,
        /// Of a handle, its mappings included.
        pub references: Shared,
    }
}

#[map]
pub static CUDA_OBJECTS: Table<OwnedKey, Object> = Table::new();

#[inline(always)]
pub fn key(process: &Process, space: Space, name: u64) -> OwnedKey {
    OwnedKey { process: process.id.get(), item: name ^ (space as u64) << SPACE_SHIFT }
}

impl Object {
    #[inline(always)]
    fn kind(&self) -> Kind {
        if self.is_pinned != 0 { Kind::Pinned } else { Kind::Gpu }
    }

    #[inline(always)]
    fn quantity(&self) -> Quantity {
        Quantity { bytes: self.bytes, blocks: 1 }
    }
}

/// Records something that holds no memory of its own.
#[inline(never)]
pub fn note(process: &Process, key: &OwnedKey, owner: u64, bytes: u64) -> bool {
    let object = Object { bytes, ..Object::zeroed() };
    object.owner.set(owner);
    let is_noted = CUDA_OBJECTS.set(key, &object);
    if !is_noted {
        process.lose(Loss::GpuTableFull);
    }
    is_noted
}

#[inline(always)]
pub fn book(process: &Process, key: &OwnedKey, object: &Object) {
    // What still has this name was freed in a way that no probe saw.
    if let Some(stale) = CUDA_OBJECTS.get(key) {
        discard(process, key, stale);
    }
    object.references.set(1);
    let is_tracked = CUDA_OBJECTS.add(key, object);
    if !is_tracked {
        process.lose(Loss::GpuTableFull);
    }
    let entry = if is_tracked { Entry::Allocation } else { Entry::Untracked };
    ledger::change(process, object.kind(), object.stack, &object.quantity(), entry);
}

#[inline(always)]
pub fn release(process: &Process, object: &Object) {
    ledger::release(process, object.kind(), object.stack, object.quantity());
}

/// Releases memory that is in the table, once, however many threads try.
#[inline(always)]
fn discard(process: &Process, key: &OwnedKey, object: &Object) {
    if object.references.swap(0) != 0 {
        release(process, object);
        CUDA_OBJECTS.remove(key);
    }
}

/// Moves memory from the table to `into`, if it has just the one reference.
#[inline(always)]
pub fn take_if_last(key: &OwnedKey, into: &mut Object) -> bool {
    let Some(object) = CUDA_OBJECTS.get(key).filter(|object| object.references.replace(1, 0))
    else {
        return false;
    };
    (into.stack, into.bytes) = (object.stack, object.bytes);
    into.is_pinned = object.is_pinned;
    into.owner.set(object.owner.get());
    into.references.set(1);
    CUDA_OBJECTS.remove(key);
    true
}

#[inline(always)]
pub fn put_back(process: &Process, key: &OwnedKey, object: &Object) {
    if !CUDA_OBJECTS.add(key, object) {
        release(process, object);
    }
}

#[inline(always)]
pub fn retain_handle(process: &Process, handle: u64) {
    if let Some(object) = CUDA_OBJECTS.get(&key(process, Space::Handle, handle)) {
        object.references.add(1);
    }
}

#[inline(never)]
pub fn release_handle(process: &Process, handle: u64) -> u64 {
    let key = key(process, Space::Handle, handle);
    if let Some(object) = CUDA_OBJECTS.get(&key)
        && object.references.subtract(1) == 1
    {
        release(process, object);
        CUDA_OBJECTS.remove(&key);
    }
    0
}

#[inline(always)]
pub fn map(process: &Process, address: u64, bytes: u64, handle: u64) {
    if note(process, &key(process, Space::Mapping, address), handle, bytes) {
        retain_handle(process, handle);
    }
}

/// `cursor` is the start, in a map value. Mappings older than the probes are stepped over.
#[inline(never)]
pub fn unmap(process: &Process, cursor: &mut u64, end: u64) -> u64 {
    let cursor = core::cell::Cell::from_mut(cursor);
    kernel::repeat(u64::MAX, move |_| {
        let address = cursor.get();
        let key = key(process, Space::Mapping, address);
        match CUDA_OBJECTS.get(&key) {
            Some(mapping) => {
                let (owner, bytes) = (mapping.owner.get(), mapping.bytes);
                CUDA_OBJECTS.remove(&key);
                release_handle(process, owner);
                cursor.set(address.wrapping_add(bytes));
            }
            None => cursor.set((address | (GRANULE_BYTES - 1)).wrapping_add(1)),
        }
        cursor.get() < end
    })
}

/// Releases the memory that belongs to either context.
#[inline(never)]
pub fn release_contexts(process: &Process, first: u64, second: u64) -> u64 {
    CUDA_OBJECTS.for_each(move |key, object| {
        let is_own_memory =
            key.process == process.id.get() && key.item >> SPACE_SHIFT == Space::Address as u64;
        if is_own_memory && (object.owner.get() == first || object.owner.get() == second) {
            discard(process, key, object);
        }
    });
    0
}
