//! Which stack owns which pages, and the bytes that follow from it.

use aya_ebpf::macros::map;
use memtrace_common::{
    books::{Kind, OwnedKey, Quantity},
    pages::{
        GRANULE_BYTES, GRANULE_SHIFT, Granule, Holding, PAGE_SHIFT, REGION_GRANULES, REGION_SHIFT,
        Region, pages_within,
    },
    process::{Loss, Process},
};

use crate::{
    kernel,
    ledger::{self, Entry},
    maps::Table,
};

/// By process and region number.
#[map]
static REGIONS: Table<OwnedKey, Region> = Table::new();

/// Bounds the time in one system call: 2 TiB of addresses, and 256 GiB of pages. The daemon's
/// check against the page map mends what lies beyond.
const MAX_REGIONS: u64 = 1 << 18;
const MAX_GRANULES: u64 = 1 << 20;

#[inline(always)]
fn key(process: &Process, address: u64) -> OwnedKey {
    OwnedKey { process: process.id.get(), item: address >> REGION_SHIFT }
}

#[inline(always)]
pub fn region(process: &Process, address: u64) -> Option<&'static Region> {
    REGIONS.get(&key(process, address))
}

#[inline(always)]
pub fn open_region(process: &Process, address: u64) -> Option<&'static Region> {
    let region = REGIONS.open(&key(process, address));
    if region.is_none() {
        process.lose(Loss::PageTableFull);
    }
    region
}

#[inline(always)]
fn index(address: u64) -> usize {
    kernel::opaque(address >> GRANULE_SHIFT) as usize % REGION_GRANULES
}

#[inline(always)]
pub fn granule(region: &Region, address: u64) -> &Granule {
    &region.granules[index(address)]
}

/// The granule's bit in [`Region::shared`].
#[inline(always)]
pub fn granule_bit(address: u64) -> u64 {
    1 << index(address)
}

#[inline(always)]
fn quantity(pages: u64) -> Quantity {
    let blocks = u64::from(pages.count_ones());
    Quantity { bytes: blocks << PAGE_SHIFT, blocks }
}

/// Books those of `pages` that `holding` lacks. `stack` becomes its owner if it holds none.
#[inline(never)]
pub fn take_in(process: &Process, holding: &Holding, pages: u64, stack: u64, entry: Entry) -> u64 {
    if pages == 0 {
        return 0;
    }
    // Of two threads that open a granule together, the first stays its owner.
    if holding.pages.get() == 0 {
        holding.stack.replace(0, stack);
    }
    let added = quantity(pages & !holding.pages.or(pages));
    if added.blocks != 0 {
        ledger::change(process, Kind::Resident, holding.stack.get(), &added, entry);
        process.owned_bytes.add(added.bytes);
    }
    added.bytes
}

/// Returns those of `pages` that it held.
#[inline(never)]
fn give_up(process: &Process, holding: &Holding, pages: u64) -> u64 {
    if holding.pages.get() & pages == 0 {
        return 0;
    }
    let stack = holding.stack.get();
    let held = holding.pages.and(!pages);
    if held & !pages == 0 {
        holding.stack.set(0);
    }
    let removed = quantity(held & pages);
    ledger::release(process, Kind::Resident, stack, removed);
    process.owned_bytes.subtract(removed.bytes);
    held & pages
}

#[inline(always)]
pub fn drop_pages(process: &Process, granule: &Granule, pages: u64) {
    give_up(process, &granule.touched, pages);
    give_up(process, &granule.earlier, pages);
}

/// Books a whole range to a stack, but for the pages that have an owner.
#[inline(never)]
pub fn fill(process: &Process, start: u64, end: u64, stack: u64) -> u64 {
    kernel::repeat(granules(start, end), move |number| {
        let base = (start & !(GRANULE_BYTES - 1)) + (number << GRANULE_SHIFT);
        let Some(region) = open_region(process, base) else { return false };
        let granule = granule(region, base);
        let pages = pages_within(base, start, end) & !granule.earlier.pages.get();
        take_in(process, &granule.touched, pages, stack, Entry::Allocation);
        true
    })
}

#[inline(always)]
fn granules(start: u64, end: u64) -> u64 {
    (end.wrapping_sub(1) >> GRANULE_SHIFT)
        .wrapping_sub(start >> GRANULE_SHIFT)
        .wrapping_add(1)
        .min(MAX_GRANULES)
}

/// Releases a range, skipping empty address space a region at a time.
#[inline(never)]
pub fn clear(process: &Process, start: u64, end: u64) -> u64 {
    if start >= end {
        return 0;
    }
    let regions = ((end - 1) >> REGION_SHIFT) - (start >> REGION_SHIFT) + 1;
    kernel::repeat(regions.min(MAX_REGIONS), move |number| {
        let first = ((start >> REGION_SHIFT) + number) << REGION_SHIFT;
        let Some(region) = region(process, first) else { return true };
        kernel::repeat(REGION_GRANULES as u64, move |number| {
            let base = first + (number << GRANULE_SHIFT);
            let pages = pages_within(base, start, end);
            if pages != 0 {
                drop_pages(process, granule(region, base), pages);
                region.shared.and(!granule_bit(base));
            }
            base < end
        });
        // Another thread may be faulting in a region that is cleared only in part.
        if start <= first && first + (1 << REGION_SHIFT) <= end {
            REGIONS.remove(&key(process, first));
        }
        true
    })
}

/// Moves the pages of a range to start at `to`, with their owners.
#[inline(never)]
pub fn relocate(process: &Process, start: u64, end: u64, to: u64) -> u64 {
    kernel::repeat(granules(start, end) * 2, move |turn| {
        let base = (start & !(GRANULE_BYTES - 1)) + ((turn / 2) << GRANULE_SHIFT);
        let Some(region) = region(process, base) else { return true };
        let is_earlier = turn % 2 == 1;
        let source = layer(granule(region, base), is_earlier);
        let stack = source.stack.get();
        let pages = give_up(process, source, pages_within(base, start, end));
        let target = base.wrapping_add(to).wrapping_sub(start);
        let shift = (target >> PAGE_SHIFT) % 64;
        settle(process, target, pages << shift, stack, is_earlier);
        settle(
            process,
            target.wrapping_add(GRANULE_BYTES),
            pages >> 1 >> (63 - shift),
            stack,
            is_earlier,
        );
        true
    })
}

#[inline(always)]
fn layer(granule: &Granule, is_earlier: bool) -> &Holding {
    if is_earlier { &granule.earlier } else { &granule.touched }
}

/// Books pages that are in RAM already.
#[inline(never)]
pub fn settle(process: &Process, address: u64, pages: u64, stack: u64, is_earlier: bool) -> u64 {
    if pages == 0 {
        return 0;
    }
    let Some(region) = open_region(process, address) else { return 0 };
    let granule = granule(region, address);
    let unowned = pages & !layer(granule, !is_earlier).pages.get();
    take_in(process, layer(granule, is_earlier), unowned, stack, Entry::Adjustment)
}
