//! Finds the kernels whose return probes kill processes with a seccomp filter (CVE-2025-21834).
//!
//! From Linux 6.11 a return probe makes a system call of its own, which a filter written earlier
//! refuses. Fixed kernels exempt it from filters. Distributions backport, so the version says
//! little, and the call is tried instead.

use std::sync::OnceLock;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter, sock_fprog};
use nix::{
    errno::Errno,
    sys::wait::{WaitStatus, waitpid},
    unistd::{ForkResult, fork},
};

use super::kernel::has_name;

const SYS_URETPROBE: u32 = 335;
const EXEMPT: i32 = 0;
const FILTERED: i32 = 1;

/// The answer is the same for every process, since any can install a filter at any moment.
pub fn return_probes_are_safe() -> bool {
    static SAFE: OnceLock<bool> = OnceLock::new();
    *SAFE.get_or_init(|| !has_name("sys_uretprobe") || passes_filters())
}

fn passes_filters() -> bool {
    // SAFETY: the child makes only system calls, and exits.
    match unsafe { fork() } {
        Ok(ForkResult::Child) => call_through_filter(),
        Ok(ForkResult::Parent { child }) => loop {
            match waitpid(child, None) {
                Err(Errno::EINTR) => {}
                status => return status == Ok(WaitStatus::Exited(child, EXEMPT)),
            }
        },
        Err(_) => false,
    }
}

fn call_through_filter() -> ! {
    /// The kernel's answer to this call from outside a return probe.
    extern "C" fn on_illegal_instruction(_: i32) {
        // SAFETY: `_exit` may be called from a signal handler.
        unsafe { libc::_exit(EXEMPT) }
    }

    let step = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, 1, SYS_URETPROBE),
        step(BPF_RET | BPF_K, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        step(BPF_RET | BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let filter = sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the filter outlives the calls, and all that they change ends with this process.
    unsafe {
        let _ = nix::sys::signal::SigSet::empty().thread_set_mask();
        libc::signal(libc::SIGILL, on_illegal_instruction as *const () as usize);
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize);
        libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as usize, &raw const filter);
        libc::syscall(SYS_URETPROBE.into());
        libc::_exit(if Errno::last() == Errno::EPERM { FILTERED } else { EXEMPT })
    }
}
