//! The text of the user's own Python files, read as the process sees them.

use std::{
    fs::{self, File, Metadata},
    hash::BuildHasher,
    io::Read,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    path::PathBuf,
    sync::Arc,
};

use nix::{
    fcntl::{OFlag, OpenHow, ResolveFlag, open, openat2},
    sys::stat::Mode,
};
use rustc_hash::{FxBuildHasher, FxHashSet};

use crate::model::Source;

const MAX_FILE_BYTES: u64 = 2 << 20;
/// Past this many, the files passed on are forgotten, and may be passed on again.
const MAX_REMEMBERED_FILES: usize = 1 << 16;

/// Passes on each file's text once, however many processes run it.
#[derive(Default)]
pub struct NewSources {
    seen: FxHashSet<u64>,
    new: Vec<Arc<Source>>,
}

impl NewSources {
    pub fn add(&mut self, source: Source) {
        if self.seen.len() == MAX_REMEMBERED_FILES {
            self.seen.clear();
        }
        if self.seen.insert(FxBuildHasher.hash_one((&source.file, &source.text))) {
            self.new.push(Arc::new(source));
        }
    }

    pub fn take(&mut self) -> Vec<Arc<Source>> {
        std::mem::take(&mut self.new)
    }
}

/// A process's view of the file system, which stays usable after it has exited.
pub struct Files {
    root: OwnedFd,
    working_folder: PathBuf,
    uid: u32,
}

impl Files {
    pub fn of(pid: u32, uid: u32) -> Option<Self> {
        let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        Some(Self {
            root: open(format!("/proc/{pid}/root").as_str(), flags, Mode::empty()).ok()?,
            working_folder: fs::read_link(format!("/proc/{pid}/cwd")).unwrap_or_default(),
            uid,
        })
    }

    pub fn read(&self, file: &str) -> Option<String> {
        if file.starts_with('<') {
            return None;
        }
        // Opened only as a path at first, because merely opening a device or a pipe has effects.
        let how = OpenHow::new()
            .flags(OFlag::O_PATH | OFlag::O_CLOEXEC)
            .resolve(ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_MAGICLINKS);
        let found = File::from(openat2(&self.root, &self.working_folder.join(file), how).ok()?);
        let metadata = found.metadata().ok()?;
        let has_text = metadata.is_file() && (1..=MAX_FILE_BYTES).contains(&metadata.len());
        if !has_text || !self.may_show(file, &metadata) {
            return None;
        }
        let mut bytes = Vec::new();
        let opened = File::open(format!("/proc/self/fd/{}", found.as_raw_fd())).ok()?;
        opened.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
        // Python counts a lone carriage return as the end of a line.
        let text = String::from_utf8_lossy(&bytes).replace("\r\n", "\n").replace('\r', "\n");
        (!text.contains('\0')).then(|| text.trim_start_matches('\u{feff}').to_owned())
    }

    /// A process can give its code any file name, and must not get memtrace's privilege to copy
    /// someone else's secrets into a capture.
    fn may_show(&self, file: &str, metadata: &Metadata) -> bool {
        let is_program = file.ends_with(".py") || metadata.mode() & 0o001 != 0;
        let is_public_program = is_program && metadata.mode() & 0o004 != 0;
        metadata.uid() == self.uid || is_public_program || (self.uid == 0 && is_program)
    }
}
