//! Squares the page owners with the page map, which is too slow to do more than that: it finds
//! the pages from before the attach, and those that have left RAM without a system call.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use memtrace_common::{
    books::stack_id,
    pages::{GRANULE_BYTES, REGION_SHIFT},
    settings::command,
};
use rustc_hash::FxHashMap;

use crate::{
    bpf::{Books, Target},
    host::{self, pagemap::PageMap},
};

const REGION_BYTES: u64 = 1 << REGION_SHIFT;
/// Where the kernel cannot skip empty address space, this many empty regions in a row (2 GiB)
/// end the search of a mapping.
const MAX_EMPTY_REGIONS: u32 = 256;

/// The search for the pages that a process had before the attach. It can take several snapshots.
pub struct EarlierPages {
    /// What is left to search, the next last.
    mappings: Vec<Unsearched>,
    /// The mappings' names, in the order of their stack ids.
    names: Vec<String>,
    has_given_up: bool,
}

struct Unsearched {
    range: Range<u64>,
    is_shared: bool,
    stack: u64,
    empty_regions: u32,
}

impl EarlierPages {
    pub fn of(thread: u32) -> Self {
        let mut found = host::maps::read(thread);
        found.retain(|mapping| {
            mapping.is_accessible && (!mapping.is_shared || mapping.is_shared_memory())
        });
        // Small mappings are the fullest, and code has next to no anonymous pages.
        found.retain(|mapping| mapping.inode == 0 || mapping.is_writable || mapping.is_shared);
        found.sort_by_key(|mapping| std::cmp::Reverse(mapping.range.end - mapping.range.start));
        let (mut names, mut numbers) = (Vec::new(), FxHashMap::default());
        let mappings = found.into_iter().map(|mapping| {
            let name = match mapping.name.to_string_lossy() {
                name if name.is_empty() => "[anonymous mappings]".into(),
                name if name.starts_with('[') => name.into_owned(),
                path => format!("[{path}]"),
            };
            let number = *numbers.entry(name.clone()).or_insert_with(|| {
                names.push(name);
                names.len() as u64 - 1
            });
            Unsearched {
                range: mapping.range,
                is_shared: mapping.is_shared,
                stack: stack_id::FIRST_LABEL + number,
                empty_regions: 0,
            }
        });
        Self { mappings: mappings.collect(), names, has_given_up: false }
    }

    pub fn is_under_way(&self) -> bool {
        !self.mappings.is_empty()
    }

    pub fn is_complete(&self) -> bool {
        self.mappings.is_empty() && !self.has_given_up
    }

    pub fn name(&self, stack: u64) -> Option<&str> {
        self.names.get(stack.checked_sub(stack_id::FIRST_LABEL)? as usize).map(String::as_str)
    }

    pub fn search(&mut self, books: &Books, target: Target, thread: u32, deadline: Instant) {
        if self.mappings.is_empty() || Instant::now() > deadline {
            return;
        }
        let Some(page_map) = PageMap::open(thread) else { return };
        while Instant::now() < deadline
            && let Some(mapping) = self.mappings.last_mut()
        {
            if mapping.search_region(books, target, &page_map).is_none() {
                self.has_given_up |= mapping.empty_regions == MAX_EMPTY_REGIONS;
                self.mappings.pop();
            }
        }
        self.mappings.shrink_to_fit();
    }
}

impl Unsearched {
    /// `None` when there is no more to search.
    fn search_region(&mut self, books: &Books, target: Target, page_map: &PageMap) -> Option<()> {
        let start = page_map.skip_empty(self.range.clone())?;
        let region_start = start & !(REGION_BYTES - 1);
        let end = self.range.end.min(region_start + REGION_BYTES);
        let found = page_map.region(region_start, start..end)?;
        self.empty_regions += 1;
        for (index, pages) in
            if self.is_shared { found.present } else { found.anonymous }.into_iter().enumerate()
        {
            if pages != 0 {
                self.empty_regions = 0;
                books.command(
                    command::ADD_EARLIER_PAGES,
                    target,
                    &[region_start + index as u64 * GRANULE_BYTES, pages, self.stack],
                );
            }
        }
        self.range.start = end;
        (end < self.range.end && self.empty_regions < MAX_EMPTY_REGIONS).then_some(())
    }
}

/// Releases the pages that have owners but are no longer in RAM, in the processes given with
/// their threads by id. Returns whether it got through them. If time runs out first, `resume`
/// says where the next call goes on.
pub fn drop_absent(
    books: &Books,
    processes: &FxHashMap<u32, (Target, u32)>,
    resume: &mut usize,
    time: Duration,
) -> bool {
    let mut regions = Vec::new();
    let scanned = books.regions(|key, region| {
        if let Some(process) = processes.get(&(key.process as u32)) {
            let owned = region
                .granules
                .map(|granule| granule.touched.pages.get() | granule.earlier.pages.get());
            regions.push((*process, key.item << REGION_SHIFT, owned));
        }
    });
    let is_whole = *resume == 0;
    let (deadline, mut page_maps) = (Instant::now() + time, FxHashMap::default());
    for ((target, thread), start, owned) in regions.into_iter().skip(*resume) {
        let page_map = page_maps.entry(thread).or_insert_with(|| PageMap::open(thread));
        let found =
            page_map.as_ref().and_then(|map| map.region(start, start..start + REGION_BYTES));
        for (index, present) in found.iter().flat_map(|found| found.present).enumerate() {
            let (granule, absent) = (start + index as u64 * GRANULE_BYTES, owned[index] & !present);
            if absent != 0 {
                books.command(command::DROP_PAGES, target, &[granule, absent]);
            }
        }
        *resume += 1;
        if Instant::now() > deadline {
            return false;
        }
    }
    // Pages may have gone from the first regions since an earlier call, so only a whole pass counts.
    *resume = 0;
    scanned.is_ok() && is_whole
}
