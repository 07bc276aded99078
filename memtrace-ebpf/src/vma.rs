//! Looks at the current process's mapping at an address.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::{bpf_find_vma, bpf_get_current_task_btf};

use crate::kernel::{self, field, setting};

const VM_WRITE: u64 = 0x2;
const VM_EXEC: u64 = 0x4;
const VM_SHARED: u64 = 0x8;
/// A pointer to a maple tree node carries the node's type in its low byte.
const NODE_TAG_BITS: u64 = 0xff;
const BRANCH_TYPE: u64 = 3;
const MAX_TREE_HEIGHT: usize = 6;
const TMPFS_MAGIC: u64 = 0x0102_1994;

/// The kernel's address of a `vm_area_struct`. Reads through it are checked, so one that has just
/// been freed gives wrong figures but does no harm.
#[derive(Clone, Copy)]
pub struct Vma(u64);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Backing {
    /// A write makes an anonymous page.
    Private,
    SharedMemory,
    SharedFile,
}

#[inline(always)]
pub fn find(address: u64) -> Option<Vma> {
    let vma = look_up(address);
    (vma != 0).then_some(Vma(vma))
}

/// The kernel's helper gives up whenever the address space is locked, which other threads and
/// other tracers often do. So the tree is first read without the lock, and the result checked.
#[inline(never)]
fn look_up(address: u64) -> u64 {
    let mm = field!(kernel::current_task(), task_mm);
    let mut entry = field!(mm, mm_tree_root);
    for _ in 0..MAX_TREE_HEIGHT {
        if entry >> 3 & 0xf != BRANCH_TYPE {
            break;
        }
        entry =
            child(entry, address, setting!(offsets.branch_pivots), setting!(offsets.branch_slots));
    }
    let vma =
        Vma(child(entry, address, setting!(offsets.leaf_pivots), setting!(offsets.leaf_slots)));
    let is_right = field!(vma.0, vma_mm) == mm && (vma.start()..vma.end()).contains(&address);
    if is_right { vma.0 } else { ask_helper(address) }
}

/// Each pivot is the last address of its slot, and the last slot has none.
#[inline(always)]
fn child(entry: u64, address: u64, pivots: u64, slots: u64) -> u64 {
    let (node, count) = (entry & !NODE_TAG_BITS, (slots - pivots) / 8);
    let first_pivot = node + pivots;
    let tried = kernel::repeat(count + 1, move |index| {
        kernel::read::<u64>(first_pivot + 8 * index) < address
    });
    kernel::read(node + slots + 8 * tried.wrapping_sub(1))
}

#[inline(always)]
fn ask_helper(address: u64) -> u64 {
    extern "C" fn found(_task: u64, vma: u64, out: &mut u64) -> u64 {
        // Copying the pointer through a checked read makes it a plain number for the verifier.
        *out = kernel::forget_origin(&vma);
        0
    }
    let mut vma = 0u64;
    // SAFETY: `found` has the signature that the helper expects, and `vma` outlives the call.
    let status = unsafe {
        bpf_find_vma(
            bpf_get_current_task_btf(),
            address,
            found as *mut c_void,
            (&raw mut vma).cast(),
            0,
        )
    };
    if status == 0 { vma } else { 0 }
}

impl Vma {
    #[inline(always)]
    pub fn start(self) -> u64 {
        field!(self.0, vma_start)
    }

    #[inline(always)]
    pub fn end(self) -> u64 {
        field!(self.0, vma_end)
    }

    #[inline(always)]
    pub fn page_offset(self) -> u64 {
        field!(self.0, vma_page_offset)
    }

    /// The kernel's address of its `file`, or 0.
    #[inline(always)]
    pub fn file(self) -> u64 {
        field!(self.0, vma_file)
    }

    #[inline(always)]
    pub fn inode(self) -> u64 {
        field!(self.file(), file_inode)
    }

    #[inline(always)]
    pub fn is_writable(self) -> bool {
        field!(self.0, vma_flags) & VM_WRITE != 0
    }

    #[inline(always)]
    pub fn is_executable(self) -> bool {
        field!(self.0, vma_flags) & VM_EXEC != 0
    }

    #[inline(always)]
    pub fn backing(self) -> Backing {
        if field!(self.0, vma_flags) & VM_SHARED == 0 {
            Backing::Private
        } else if field!(field!(self.inode(), inode_superblock), superblock_magic) == TMPFS_MAGIC {
            Backing::SharedMemory
        } else {
            Backing::SharedFile
        }
    }
}
