//! The `bpf` system call, for what aya 0.14 does not offer.

use std::{
    io,
    os::fd::{FromRawFd, OwnedFd},
};

use aya_obj::generated::{bpf_attr, bpf_cmd};

pub fn attributes() -> bpf_attr {
    // SAFETY: a union of integers, for which zero means "not set".
    unsafe { std::mem::zeroed() }
}

/// # Safety
/// The addresses in `attributes` are valid for what `command` does with them.
pub unsafe fn call(command: bpf_cmd, attributes: &mut bpf_attr) -> io::Result<i64> {
    // SAFETY: passed on to the caller.
    let result = unsafe {
        libc::syscall(libc::SYS_bpf, command as u32, &raw mut *attributes, size_of::<bpf_attr>())
    };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// # Safety
/// As for [`call`], and `command` returns a new descriptor.
pub unsafe fn create(command: bpf_cmd, attributes: &mut bpf_attr) -> io::Result<OwnedFd> {
    // SAFETY: passed on to the caller. Nobody else owns a new descriptor.
    unsafe { call(command, attributes).map(|fd| OwnedFd::from_raw_fd(fd as i32)) }
}
