//! Looks at the current process's mapping at an address.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::{bpf_find_vma, bpf_get_current_task_btf};

use crate::kernel::{self, field};

const VM_WRITE: u64 = 0x2;
const VM_EXEC: u64 = 0x4;
const VM_SHARED: u64 = 0x8;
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

/// Fails too while another thread is changing the address space.
#[inline(always)]
pub fn find(address: u64) -> Option<Vma> {
    let vma = look_up(address);
    (vma != 0).then_some(Vma(vma))
}

#[inline(never)]
fn look_up(address: u64) -> u64 {
    extern "C" fn found(_task: u64, vma: u64, out: &mut u64) -> u64 {
        // Copying the pointer through a checked read makes it a plain number for the verifier.
        *out = vma;
        *out = kernel::read(core::ptr::from_ref(out) as u64);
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
