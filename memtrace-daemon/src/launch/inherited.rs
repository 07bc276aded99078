//! What Rust's runtime changes before `main`, noted earlier so that a command gets it back.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);
static STREAM_WAS_CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_BEFORE_MAIN: extern "C" fn() = note;

extern "C" fn note() {
    // SAFETY: zeroes are a valid `sigaction`, and without a new action the call only reads.
    let handler = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGPIPE, std::ptr::null(), &mut action);
        action.sa_sigaction
    };
    SIGPIPE_WAS_IGNORED.store(handler == libc::SIG_IGN, Relaxed);
    for (descriptor, closed) in (0..).zip(&STREAM_WAS_CLOSED) {
        // SAFETY: reads a descriptor's flags, and fails if there is none.
        closed.store(unsafe { libc::fcntl(descriptor, libc::F_GETFD) } < 0, Relaxed);
    }
}

/// For the forked child, just before exec.
pub fn restore() {
    if !SIGPIPE_WAS_IGNORED.load(Relaxed) {
        // SAFETY: installs no handler.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    }
    for (descriptor, closed) in (0..).zip(&STREAM_WAS_CLOSED) {
        if closed.load(Relaxed) {
            // SAFETY: only marks the runtime's stand-in, /dev/null, to be closed by exec.
            unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
}
