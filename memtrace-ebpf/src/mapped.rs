//! Anonymous mappings made outside an allocator, as ranges.

use aya_ebpf::macros::map;
use memtrace_common::{
    books::{Kind, OwnedKey, Quantity},
    plain_struct,
    process::{Loss, Process},
    shared::Shared,
};

use crate::{
    kernel::{self, setting},
    ledger::{self, Entry},
    maps::Table,
};

const SHELF_SLOTS: u64 = 128;
/// The lock is held for microseconds. Going on without it is better than stalling the target.
const LOCK_ATTEMPTS: u64 = 1 << 18;

plain_struct! {
    /// Free while `end` is 0.
    pub struct Range {
        start: Shared,
        end: Shared,
        stack: Shared,
    }
}

plain_struct! {
    pub struct Shelf {
        ranges: [Range; SHELF_SLOTS as usize],
        used: Shared,
        /// No range lies outside these, which lets most searches skip the shelf.
        lowest: Shared,
        highest: Shared,
    }
}

/// By process and shelf number.
#[map]
static MAPPINGS: Table<OwnedKey, Shelf> = Table::new();

#[inline(always)]
fn locked<T>(process: &Process, work: impl FnOnce() -> T) -> T {
    kernel::repeat(LOCK_ATTEMPTS, move |_| process.mapping_lock.swap(1) != 0);
    let result = work();
    process.mapping_lock.set(0);
    result
}

#[inline(always)]
fn key(process: &Process, shelf: u64) -> OwnedKey {
    OwnedKey { process: process.id.get(), item: shelf }
}

#[inline(always)]
fn range(shelf: &Shelf, slot: u64) -> &Range {
    &shelf.ranges[(kernel::opaque(slot) % SHELF_SLOTS) as usize]
}

#[inline(always)]
pub fn add(process: &Process, start: u64, end: u64, stack: u64) {
    let is_tracked = locked(process, || store(process, start, end, stack));
    let entry = if is_tracked { Entry::Allocation } else { Entry::Untracked };
    ledger::change(
        process,
        Kind::Mapped,
        stack,
        &Quantity { bytes: end - start, blocks: 1 },
        entry,
    );
}

#[inline(never)]
fn store(process: &Process, start: u64, end: u64, stack: u64) -> bool {
    let shelves = u64::from(setting!(max_mappings)).div_ceil(SHELF_SLOTS);
    let tried = kernel::repeat(shelves, move |number| {
        MAPPINGS.get(&key(process, number)).is_some_and(|shelf| shelf.used.get() >= SHELF_SLOTS)
    });
    let Some(shelf) = MAPPINGS
        .open(&key(process, tried.wrapping_sub(1)))
        .filter(|shelf| shelf.used.get() < SHELF_SLOTS)
    else {
        process.lose(Loss::MappingTableFull);
        return false;
    };
    process.mapping_shelves.set(process.mapping_shelves.get().max(tried));
    let slot =
        kernel::repeat(SHELF_SLOTS, move |slot| range(shelf, slot).end.get() != 0).wrapping_sub(1);
    let range = range(shelf, slot);
    range.start.set(start);
    range.end.set(end);
    range.stack.set(stack);
    let is_first = shelf.used.add(1) == 0;
    shelf.lowest.set(if is_first { start } else { shelf.lowest.get().min(start) });
    shelf.highest.set(if is_first { end } else { shelf.highest.get().max(end) });
    true
}

/// Releases whatever is booked from `start` to `end`, and says whether there was any.
#[inline(never)]
pub fn remove(process: &Process, start: u64, end: u64) -> bool {
    if process.mapping_shelves.get() == 0 {
        return false;
    }
    let live = &process.ledgers[Kind::Mapped as usize].level.live;
    locked(process, || {
        let before = live.get();
        kernel::repeat(process.mapping_shelves.get(), move |number| {
            if let Some(shelf) = MAPPINGS.get(&key(process, number))
                && shelf.lowest.get() < end
                && start < shelf.highest.get()
            {
                kernel::repeat(SHELF_SLOTS, move |slot| {
                    cut(process, shelf, range(shelf, slot), start, end)
                });
            }
            true
        });
        // At most one range is cut in two. Its upper part waits here, outside the loops.
        let [upper_end, stack] = &process.split_mapping;
        let upper_end = upper_end.swap(0);
        if upper_end != 0 && !store(process, end, upper_end, stack.get()) {
            ledger::release(
                process,
                Kind::Mapped,
                stack.get(),
                Quantity { bytes: upper_end - end, blocks: 1 },
            );
        }
        live.get() != before
    })
}

#[inline(always)]
fn cut(process: &Process, shelf: &Shelf, range: &Range, start: u64, end: u64) -> bool {
    let (low, high, stack) = (range.start.get(), range.end.get(), range.stack.get());
    if high <= start || end <= low {
        return true;
    }
    let (keeps_lower, keeps_upper) = (low < start, end < high);
    if keeps_lower {
        range.end.set(start);
        if keeps_upper {
            process.split_mapping[0].set(high);
            process.split_mapping[1].set(stack);
        }
    } else if keeps_upper {
        range.start.set(end);
    } else {
        range.end.set(0);
        shelf.used.subtract(1);
    }
    let blocks = 1u64.wrapping_sub(u64::from(keeps_lower) + u64::from(keeps_upper));
    ledger::release(
        process,
        Kind::Mapped,
        stack,
        Quantity { bytes: high.min(end) - low.max(start), blocks },
    );
    true
}
