//! Books bytes to a stack, its process and the tree.

use aya_ebpf::macros::map;
use memtrace_common::{
    books::{KINDS, Kind, Ledger, Level, Quantity, Tally, TallyKey, stack_id},
    process::{Loss, Process},
};

use crate::{
    kernel,
    maps::{TREE, Table},
};

#[map]
static TALLIES: Table<TallyKey, Tally> = Table::new();

#[inline(always)]
fn key(process: &Process, kind: Kind, stack: u64) -> TallyKey {
    TallyKey { process: process.id.get() as u32, kind: kind as u32, stack }
}

#[inline(always)]
fn levels(process: &Process, kind: Kind) -> Option<(&Ledger, &'static Level)> {
    let index = kernel::opaque(kind as u64) as usize;
    (index < KINDS).then(|| (&process.ledgers[index], &TREE.levels[index]))
}

/// Makes a stack's tally, unless the table is full.
#[inline(always)]
pub fn open(process: &Process, kind: Kind, stack: u64) -> Option<&'static Tally> {
    let tally = TALLIES.open(&key(process, kind, stack));
    if tally.is_none() {
        process.lose(Loss::StackTableFull);
    }
    tally
}

/// The id to book under for a label, or for a stack that was captured for another kind.
#[inline(always)]
pub fn open_label(process: &Process, kind: Kind, label: u64) -> u64 {
    open(process, kind, label).map_or(stack_id::TABLE_FULL, |_| label)
}

#[inline(always)]
fn tally<'a>(process: &Process, ledger: &'a Ledger, kind: Kind, stack: u64) -> &'a Tally {
    TALLIES.get(&key(process, kind, stack)).unwrap_or(&ledger.overflow)
}

/// Books new memory to a stack whose id came from `stack::capture` or [`open_label`].
#[inline(always)]
pub fn allocate(process: &Process, kind: Kind, stack: u64, quantity: Quantity) {
    change(process, kind, stack, &quantity, Entry::Allocation);
}

#[inline(always)]
pub fn release(process: &Process, kind: Kind, stack: u64, quantity: Quantity) {
    change(process, kind, stack, &quantity.negated(), Entry::Adjustment);
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Entry {
    Allocation,
    /// Changes what is held, but not what was ever allocated.
    Adjustment,
    /// Allocated, but its release could not be recognised, so it is not counted as held.
    Untracked,
}

/// `quantity` wraps to subtract. The resident levels follow the kernel's counters instead.
#[inline(never)]
pub fn change(process: &Process, kind: Kind, stack: u64, quantity: &Quantity, entry: Entry) -> u64 {
    let Some((ledger, tree)) = levels(process, kind) else { return 0 };
    let tally = tally(process, ledger, kind, stack);
    if entry != Entry::Adjustment {
        tally.allocated.add(*quantity);
    }
    if entry != Entry::Untracked {
        tally.change(*quantity, &ledger.level, tree);
        if kind != Kind::Resident {
            ledger.level.change(quantity.bytes, kernel::now);
            tree.change(quantity.bytes, kernel::now);
        }
    }
    0
}
