//! Follows where a process's code is, and tells the daemon which files it comes from.

use aya_ebpf::macros::map;
use memtrace_common::{
    code_filter::{CodeFilter, PIECE_SHIFT, PIECES},
    event::{CodeMapped, Header, MAX_PATH_BYTES, UNSEEN_FILE, tag},
    pages::PAGE_SHIFT,
    process::{Process, flag},
};

use crate::{
    kernel::{self, field, setting},
    maps::{self, TREE, Table},
    scratch::{self, NAME_BYTES, Slot},
    vma::{self, Vma},
};

/// By process id.
#[map]
pub static CODE: Table<u64, CodeFilter> = Table::new();

const MAX_PATH_STEPS: u64 = 64;

#[inline(never)]
pub fn mark(process: &Process, start: u64, end: u64) -> u64 {
    let Some(filter) = CODE.open(&process.id.get()) else { return 0 };
    let pieces = (end >> PIECE_SHIFT).wrapping_sub(start >> PIECE_SHIFT).wrapping_add(1);
    kernel::repeat(pieces.min(PIECES), move |piece| {
        filter.mark(start + (piece << PIECE_SHIFT));
        true
    })
}

/// Call before a range is unmapped. A library goes as several mappings of a file at once.
#[inline(always)]
pub fn unmapping(process: &Process, start: u64, end: u64) {
    let may_be_code = |vma: Vma| vma.file() != 0 && (vma.end() < end || vma.is_executable());
    if !process.has(flag::SPACE_STALE) && vma::find(start).is_none_or(may_be_code) {
        process.flags.or(flag::SPACE_STALE);
    }
}

/// Reports the mapping at `start` as code. `end` serves if the mapping cannot be looked up.
/// Returns whether the code may come from a file.
#[inline(never)]
pub fn mapped(process: &Process, start: u64, end: u64, is_anonymous: bool) -> bool {
    if process.flags.and(!flag::SPACE_STALE) & flag::SPACE_STALE != 0 {
        process.space.set(TREE.last_id.add(1) + 1);
    }
    scratch::with(process, |slot| {
        let head = &mut slot.get().code.head;
        head.header = Header { tag: tag::CODE_MAPPED, process: process.id.get() as u32 };
        head.space = process.space.get();
        (head.start, head.end) = (start, end);
        head.inode = if is_anonymous { 0 } else { UNSEEN_FILE };
        slot.get().cursor[2] = 0;
        if !is_anonymous && let Some(vma) = vma::find(start) {
            describe_file(slot, vma);
        }
        let scratch = slot.get();
        mark(process, scratch.code.head.start, scratch.code.head.end);
        let length = size_of::<CodeMapped>() as u64 + kernel::constant(&scratch.cursor[2]);
        maps::send_part(process, &scratch.code, length);
        scratch.code.head.inode != 0
    })
    .unwrap_or(false)
}

/// The path lets the daemon find the file even if the process has gone by then.
#[inline(always)]
fn describe_file(slot: Slot, vma: Vma) {
    let (file, scratch) = (vma.file(), slot.get());
    let head = &mut scratch.code.head;
    if file == 0 {
        head.inode = 0;
        return;
    }
    (head.start, head.end, head.offset) = (vma.start(), vma.end(), vma.page_offset() << PAGE_SHIFT);
    let inode = field!(file, file_inode);
    (head.inode, head.file_size) = (field!(inode, inode_number), field!(inode, inode_size));
    let mount = field!(file, file_mount).wrapping_sub(setting!(offsets.mount_vfsmount));
    scratch.cursor = [field!(file, file_dentry), mount, 0];
    kernel::repeat(MAX_PATH_STEPS, move |_| climb(slot));
}

/// Takes one step towards the root, across a mount or past a name.
#[inline(always)]
fn climb(slot: Slot) -> bool {
    let scratch = slot.get();
    let [dentry, mount, length] = &mut scratch.cursor;
    if *dentry == field!(*mount, mount_root) {
        let parent = field!(*mount, mount_parent);
        let is_root = parent == *mount;
        (*dentry, *mount) = (field!(*mount, mount_point), parent);
        return !is_root;
    }
    let name = field!(*dentry, dentry_name);
    let at = kernel::opaque(*length) as usize;
    if at >= MAX_PATH_BYTES {
        return false;
    }
    *length += kernel::read_string(&mut scratch.code.path[at..at + NAME_BYTES], name).max(0) as u64;
    let parent = field!(*dentry, dentry_parent);
    core::mem::replace(dentry, parent) != parent
}
