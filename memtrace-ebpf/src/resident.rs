//! Resident memory: page faults name the owners, and the kernel's counters give the totals.

use aya_ebpf::{
    bindings::BPF_NOEXIST,
    macros::{map, raw_tracepoint},
    maps::LruHashMap,
    programs::RawTracePointContext,
};
use memtrace_common::{
    books::{Kind, Level, Quantity, stack_id},
    pages::{PAGE_SHIFT, Region},
    process::{Process, flag, rss},
    shared::Shared,
};

use crate::{
    calls,
    kernel::{self, field, setting},
    ledger::{self, Entry},
    maps::TREE,
    pages, stack, task,
    vma::{self, Backing, Vma},
};

/// Bits of the x86 page-fault error code.
const WAS_PRESENT: u64 = 1;
const IS_WRITE: u64 = 2;
const USER_ADDRESS_END: u64 = 1 << 56;
const HUGE_PAGE_BYTES: u64 = 2 << 20;
/// A huge page shows as a jump in the counter, less what other CPUs have not reported yet.
const HUGE_JUMP_BYTES: u64 = HUGE_PAGE_BYTES * 3 / 4;
const COUNTER_LAG_BYTES: u64 = 256 << 10;
/// A read fault on shared memory also maps the pages around it, in aligned runs of 16.
const FAULT_AROUND: u64 = 0xffff;

const RESIDENT: usize = Kind::Resident as usize;

/// The bytes last seen in each shared-memory file, by inode and generation.
#[map]
static SHARED_FILES: LruHashMap<[u64; 2], Shared> = LruHashMap::with_max_entries(4096, 0);

/// Serves faults in user mode and those that the kernel takes on user memory.
#[raw_tracepoint]
fn page_fault(context: RawTracePointContext) -> u32 {
    let (address, error): (u64, u64) = (context.arg(0), context.arg(2));
    if address < USER_ADDRESS_END
        && let Some(process) = task::current()
        && (error & IS_WRITE != 0
            || process.has(flag::SHARED_MAPPINGS)
            || process.rss[rss::SWAP].get() != 0)
        && !process.has(flag::BORROWS_MEMORY)
    {
        touch(process, address, error);
    }
    0
}

#[inline(always)]
fn touch(process: &Process, address: u64, error: u64) {
    let page = (address >> PAGE_SHIFT) % 64;
    let is_write = error & IS_WRITE != 0;
    let mut owned = None;
    if let Some(region) = pages::region(process, address) {
        let granule = pages::granule(region, address);
        if (granule.touched.pages.get() | granule.earlier.pages.get()) >> page & 1 != 0 {
            if is_write && error & WAS_PRESENT != 0 {
                leave_old_page_to_child(process, address);
            }
            return;
        }
        owned = Some((region, granule.touched.stack.get())).filter(|(_, stack)| *stack != 0);
    }
    let Some((region, stack)) = owned.or_else(|| open_granule(process, address, is_write)) else {
        return;
    };
    let is_shared = region.shared.get() & pages::granule_bit(address) != 0;
    if !is_write && !is_shared && process.rss[rss::SWAP].get() == 0 {
        return;
    }
    let touched = if is_shared && !is_write { FAULT_AROUND << (page & !15) } else { 1 << page };
    pages::take_in(
        process,
        &pages::granule(region, address).touched,
        touched,
        stack,
        Entry::Allocation,
    );
    if error & WAS_PRESENT != 0 && process.has(flag::FORKED) {
        // A copied page leaves the process's counter as it is, but is new to the tree.
        renew_peaks(process);
    }
}

/// Does the work of the first fault in a granule, and returns its owner's stack.
#[inline(always)]
fn open_granule(process: &Process, address: u64, is_write: bool) -> Option<(&'static Region, u64)> {
    let is_shared = classify(process, address)? == Backing::SharedMemory;
    // Reading private memory maps the zero page or a file's, unless the page was swapped out.
    if !is_write && !is_shared && !may_be_in_swap(process, address) {
        return None;
    }
    let stack = stack::capture(process, Kind::Resident, 0);
    let region = pages::open_region(process, address)?;
    if is_shared {
        region.shared.or(pages::granule_bit(address));
    }
    // Only a fault in an empty stretch can bring in a huge page.
    if let Some(thread) = calls::open_thread() {
        thread.last_fault = address;
    }
    Some((region, stack))
}

/// While a process has pages in swap, its reads of the zero page are taken for such pages too.
#[inline(always)]
fn may_be_in_swap(process: &Process, address: u64) -> bool {
    process.rss[rss::SWAP].get() != 0 && vma::find(address).is_some_and(|vma| vma.file() == 0)
}

/// What a fault at the first page of a granule is on, unless that is of no concern.
#[inline(always)]
fn classify(process: &Process, address: u64) -> Option<Backing> {
    // Within exec, the old image's record sees the new image's faults.
    let mm = process.mm.get();
    if mm != 0 && mm != field!(kernel::current_task(), task_mm) {
        return None;
    }
    if !process.has(flag::SHARED_MAPPINGS) {
        return Some(Backing::Private);
    }
    vma::find(address).map_or(Some(Backing::Private), counted_backing)
}

#[inline(always)]
fn counted_backing(vma: Vma) -> Option<Backing> {
    match vma.backing() {
        Backing::SharedFile => None,
        Backing::SharedMemory => {
            measure_shared_file(vma.inode(), vma.end() - vma.start());
            Some(Backing::SharedMemory)
        }
        Backing::Private => Some(Backing::Private),
    }
}

/// Raises the bound on the tree's shared memory to the file's pages, and a huge page more for
/// those that faults add before the next look.
#[inline(never)]
fn measure_shared_file(inode: u64, mapped_bytes: u64) -> u64 {
    let key = [inode, TREE.shared_generation.get()];
    if SHARED_FILES.get_ptr(key).is_none() {
        let _ = SHARED_FILES.insert(key, Shared::default(), BPF_NOEXIST.into());
    }
    // SAFETY: the value is atomic, and its memory is never freed.
    let Some(seen) = (unsafe { SHARED_FILES.get(key) }) else { return 0 };
    let bytes = (field!(inode, inode_pages) << PAGE_SHIFT) + mapped_bytes.min(HUGE_PAGE_BYTES);
    TREE.shared_files.add(bytes.wrapping_sub(seen.swap(bytes)))
}

/// When a parent writes to a page that it shares with a child, the tree gains a page.
#[inline(never)]
fn leave_old_page_to_child(parent: &Process, address: u64) -> u64 {
    let Some(child) = task::find(parent.last_child.get()) else { return 0 };
    if child.has(flag::FORKED) && u64::from(child.identity.origin) == parent.id.get() {
        let label = ledger::open_label(child, Kind::Resident, stack_id::INHERITED);
        pages::settle(child, address, 1 << ((address >> PAGE_SHIFT) % 64), label, true);
        update_tree_share(child);
    }
    0
}

/// Where the pages end that count, of a range that the kernel has just filled without faults.
#[inline(never)]
pub fn populated_end(start: u64, end: u64) -> u64 {
    let Some(vma) = vma::find(start) else { return start };
    let is_counted = match counted_backing(vma) {
        Some(Backing::Private) => vma.is_writable(),
        backing => backing.is_some(),
    };
    if is_counted { end.min(vma.end()) } else { start }
}

/// Adds the last few pages, which the kernel's counter has not heard of: in a small process, that
/// can be all of them.
#[inline(always)]
pub fn catch_up_counter(process: &Process) {
    let (anon, owned) = (&process.rss[rss::ANON], process.owned_bytes.get_level());
    let owned = owned.saturating_sub(process.rss[rss::SHMEM].get());
    anon.set(anon.get().max(owned.min(anon.get() + COUNTER_LAG_BYTES)));
    follow_counters(process);
}

#[inline(always)]
pub fn renew_peaks(process: &Process) {
    update_tree_share(process);
    process.ledgers[RESIDENT].level.renew();
    TREE.levels[RESIDENT].renew();
}

#[inline(always)]
pub fn counter_bytes(mm: u64, member: u64) -> u64 {
    let counter = mm + setting!(offsets.mm_rss) + member * setting!(offsets.rss_stride);
    (field!(counter, rss_count, i64).max(0) as u64) << PAGE_SHIFT
}

#[raw_tracepoint]
fn rss_stat(context: RawTracePointContext) -> u32 {
    let (mm, member) = (context.arg::<u64>(0), context.arg::<u64>(1) % 4);
    let Some(process) = task::current() else { return 0 };
    if process.mm.get() == 0 && field!(kernel::current_task(), task_mm) == mm {
        process.mm.set(mm);
    }
    if process.mm.get() != mm || process.has(flag::BORROWS_MEMORY) {
        return 0;
    }
    let bytes = counter_bytes(mm, member);
    let index = kernel::opaque(member) as usize % 4;
    if index == rss::SHMEM && bytes != 0 && !process.has(flag::SHARED_MAPPINGS) {
        process.flags.or(flag::SHARED_MAPPINGS);
    }
    // The kernel gathers changes on each CPU, so most events bring no news.
    if process.rss[index].get() == bytes {
        return 0;
    }
    // Exit and exec free the memory after the task has let go of it, which is not booked.
    if field!(kernel::current_task(), task_mm) != mm {
        return 0;
    }
    let before = process.rss[index].swap(bytes);
    if index == rss::ANON || index == rss::SHMEM {
        if bytes >= before + HUGE_JUMP_BYTES {
            widen_last_fault(process);
        }
        follow_counters(process);
    }
    0
}

/// Gives the whole huge page to the stack whose fault brought it in.
#[inline(always)]
fn widen_last_fault(process: &Process) {
    let Some(thread) = calls::thread() else { return };
    let address = core::mem::take(&mut thread.last_fault);
    if let Some(region) = pages::region(process, address) {
        let start = address & !(HUGE_PAGE_BYTES - 1);
        pages::fill(
            process,
            start,
            start + HUGE_PAGE_BYTES,
            pages::granule(region, address).touched.stack.get(),
        );
    }
}

/// Sets the process's level, and its share of the tree's, from its counters.
#[inline(never)]
pub fn follow_counters(process: &Process) -> u64 {
    let level = &process.ledgers[RESIDENT].level;
    let bytes = process.rss[rss::ANON].get() + process.rss[rss::SHMEM].get();
    level.live.set(bytes);
    if level.reach(bytes, kernel::now) {
        begin_epoch(process, level);
    }
    update_tree_share(process)
}

/// Counts each page once in the tree: a forked process brings only the anonymous pages that it
/// owns, and all processes together no more shared memory than its files hold.
#[inline(never)]
pub fn update_tree_share(process: &Process) -> u64 {
    let shmem = process.rss[rss::SHMEM].get();
    let mut anon = process.rss[rss::ANON].get();
    if process.has(flag::FORKED) {
        anon = anon.min(process.owned_bytes.get_level().saturating_sub(shmem));
    }
    let counted = process.shared_in_tree.get();
    let bound = TREE.shared_files.get_level() + TREE.shared_before_attach.get();
    let shared = shmem.min(counted + bound.saturating_sub(TREE.shared_counted.get_level()));
    set_tree_share(process, anon, shared);
    0
}

#[inline(always)]
pub fn set_tree_share(process: &Process, anon: u64, shared: u64) {
    let shared_change = shared.wrapping_sub(process.shared_in_tree.swap(shared));
    if shared_change != 0 && TREE.shared_counted.add(shared_change).wrapping_add(shared_change) == 0
    {
        // No file is mapped any more, so their sizes can be forgotten.
        TREE.shared_generation.add(1);
        TREE.shared_files.set(0);
    }
    let bytes = (anon + shared).wrapping_sub(process.tree_share.swap(anon + shared));
    let tree = &TREE.levels[RESIDENT];
    process.in_tree.change(Quantity { bytes, blocks: 0 }, &process.ledgers[RESIDENT].level, tree);
    if tree.change_in_epoch(bytes, kernel::now) {
        begin_epoch(process, tree);
    }
}

/// In the middle of a release, the books lack pages that the counter still has. A peak at that
/// moment keeps the shares of the one before.
#[inline(always)]
fn begin_epoch(process: &Process, level: &Level) {
    level.epoch.add(u64::from(process.releases.get() == 0));
}

/// Call when the current system call is about to release pages.
#[inline(always)]
pub fn begin_release(process: &Process) {
    if let Some(thread) = calls::open_thread() {
        thread.is_releasing = 1;
        process.releases.add(1);
    }
}

#[inline(always)]
pub fn end_release(process: &Process) {
    // The call may have begun before the process's books did.
    if let Some(thread) = calls::thread()
        && core::mem::take(&mut thread.is_releasing) != 0
        && process.releases.get() != 0
    {
        process.releases.subtract(1);
    }
}
