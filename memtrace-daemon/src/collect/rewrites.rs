//! Notices when a probed file is overwritten in place, as `cp` does.
//!
//! A uprobe belongs to an inode and an offset. Left on, it would land in the middle of the new
//! code's instructions, so it has to come off before that code is mapped.

use std::{
    ffi::CString,
    fs::File,
    io::{self, Read},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd},
        unix::ffi::OsStringExt,
    },
};

use nix::errno::Errno;
use rustc_hash::{FxHashMap, FxHashSet};

use super::code::{CodeFile, FileId};

const EVENT_BYTES: usize = size_of::<libc::inotify_event>();

pub struct Rewrites {
    /// `None` if the system's limit on these has been reached.
    inotify: Option<File>,
    watches: FxHashMap<FileId, i32>,
    rewritten: FxHashSet<FileId>,
}

impl Rewrites {
    pub fn new() -> Self {
        // SAFETY: takes only flags, and the new descriptor has no other owner.
        let inotify = unsafe {
            Errno::result(libc::inotify_init1(libc::IN_CLOEXEC | libc::IN_NONBLOCK))
                .map(|descriptor| File::from_raw_fd(descriptor))
        };
        let inotify = inotify.inspect_err(|errno| warn_unwatched(&"probed files", errno)).ok();
        Self { inotify, watches: FxHashMap::default(), rewritten: FxHashSet::default() }
    }

    /// Readable when [`Self::take`] has something to tell.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.inotify.as_ref().map(File::as_fd)
    }

    /// Returns whether the file still holds what was read from it, and so may be probed.
    pub fn watch(&mut self, file: &CodeFile) -> bool {
        if let Some(inotify) = &self.inotify
            && !self.watches.contains_key(&file.id)
        {
            match add_watch(inotify, file) {
                Ok(watch) => drop(self.watches.insert(file.id, watch)),
                Err(error) => warn_unwatched(&file.binary.path().display(), &error),
            }
        }
        !self.rewritten.contains(&file.id) && file.is_unchanged()
    }

    /// The watched files that were written to since the last call.
    pub fn take(&mut self) -> Vec<FileId> {
        let (mut written, mut event) = (Vec::new(), [0; EVENT_BYTES]);
        // An event on a file has no name after it, and begins with its watch.
        while self.inotify.as_ref().is_some_and(|mut inotify| inotify.read(&mut event).is_ok()) {
            let watch = i32::from_ne_bytes([event[0], event[1], event[2], event[3]]);
            written.extend(self.watches.extract_if(|_, own| *own == watch).map(|(id, _)| id));
        }
        self.rewritten.extend(&written);
        written
    }

    /// For a file that memtrace has closed.
    pub fn forget(&mut self, file: FileId) {
        self.rewritten.remove(&file);
        // A file that was only touched has two ids and one watch.
        if let (Some(inotify), Some(watch)) = (&self.inotify, self.watches.remove(&file))
            && !self.watches.values().any(|other| *other == watch)
        {
            // SAFETY: takes only numbers.
            unsafe { libc::inotify_rm_watch(inotify.as_raw_fd(), watch) };
        }
    }
}

fn add_watch(inotify: &File, file: &CodeFile) -> io::Result<i32> {
    let path = CString::new(file.binary.open_path().into_os_string().into_vec())?;
    let mask = libc::IN_MODIFY | libc::IN_ONESHOT;
    // SAFETY: the path outlives the call.
    Ok(Errno::result(unsafe { libc::inotify_add_watch(inotify.as_raw_fd(), path.as_ptr(), mask) })?)
}

fn warn_unwatched(what: &dyn std::fmt::Display, error: &dyn std::fmt::Display) {
    log::warn!(
        "cannot watch {what} for changes, so do not overwrite programs in place while tracing: \
         {error}; raise the limits under sysctl fs.inotify"
    );
}
