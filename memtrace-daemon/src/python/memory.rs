//! A process's memory, read from user space.

use std::io::IoSliceMut;

use memtrace_common::python::Target;
use nix::{
    sys::uio::{RemoteIoVec, process_vm_readv},
    unistd::Pid,
};

/// Unlike BPF, this can read pages that are swapped out or were never loaded from their file.
#[derive(Clone, Copy)]
pub struct LiveProcess {
    pub pid: u32,
}

impl Target for LiveProcess {
    fn read<const WORDS: usize>(&self, address: u64, into: &mut [u64; WORDS], bytes: u32) -> bool {
        let len = bytes as usize;
        let Some(into) = bytemuck::cast_slice_mut(into).get_mut(..len) else { return false };
        let from = RemoteIoVec { base: address as usize, len };
        process_vm_readv(Pid::from_raw(self.pid as i32), &mut [IoSliceMut::new(into)], &[from])
            == Ok(len)
    }
}
