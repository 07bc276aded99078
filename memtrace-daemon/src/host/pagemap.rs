//! Which of a process's pages are in RAM. Unlike `smaps`, this locks the process's address space
//! for only a few megabytes at a time.

use std::{
    fs::File,
    ops::Range,
    os::{fd::AsRawFd, unix::fs::FileExt},
};

use memtrace_common::pages::{PAGE_BYTES, REGION_GRANULES};

const PRESENT: u64 = 1 << 63;
const FILE_OR_SHARED: u64 = 1 << 61;

const PAGEMAP_SCAN: libc::Ioctl = 0xc060_6610;
const SCAN_PRESENT: u64 = 1 << 3;

pub struct PageMap(File);

/// A bit for each page of a region, by granule.
#[derive(Default)]
pub struct RegionPages {
    pub anonymous: [u64; REGION_GRANULES],
    pub present: [u64; REGION_GRANULES],
}

impl PageMap {
    pub fn open(thread: u32) -> Option<Self> {
        File::open(format!("/proc/{thread}/pagemap")).ok().map(Self)
    }

    /// The pages in `range`, which lies in the region at `start`.
    pub fn region(&self, start: u64, range: Range<u64>) -> Option<RegionPages> {
        let mut entries = vec![0u8; ((range.end - range.start) / PAGE_BYTES * 8) as usize];
        // The last region of the address space is one page short.
        if self.0.read_at(&mut entries, range.start / PAGE_BYTES * 8).ok()? == 0 {
            return None;
        }
        let (mut pages, first) =
            (RegionPages::default(), ((range.start - start) / PAGE_BYTES) as usize);
        for (page, entry) in
            (first..).zip(entries.as_chunks().0.iter().map(|entry| u64::from_ne_bytes(*entry)))
        {
            if entry & PRESENT != 0 {
                pages.present[page / 64] |= 1 << (page % 64);
                pages.anonymous[page / 64] |= u64::from(entry & FILE_OR_SHARED == 0) << (page % 64);
            }
        }
        Some(pages)
    }

    /// The first address in `range` that may be in RAM. Before Linux 6.7, that is its start.
    pub fn skip_empty(&self, range: Range<u64>) -> Option<u64> {
        let mut found = [0u64; 3];
        // `struct pm_scan_arg`, asking for one present page.
        let mut request = [
            96,
            0,
            range.start,
            range.end,
            0,
            found.as_mut_ptr() as u64,
            1,
            1,
            0,
            SCAN_PRESENT,
            0,
            SCAN_PRESENT,
        ];
        // SAFETY: the request has the kernel's layout, and points to room for its one result.
        match unsafe { libc::ioctl(self.0.as_raw_fd(), PAGEMAP_SCAN, request.as_mut_ptr()) } {
            0 => None,
            1.. => Some(found[0]),
            _ => Some(range.start),
        }
    }
}
