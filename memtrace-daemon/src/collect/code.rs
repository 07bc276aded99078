//! The files that code comes from, and where each process has them.

use std::{
    collections::BTreeMap,
    fs::{self, Metadata, OpenOptions},
    ops::Range,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use rustc_hash::FxHashMap;

use super::notes::Code;
use crate::{
    binary::{Binary, CudaProbe, ProbePlan, Unwinder},
    python,
};

/// An unused file stays open this long, since programs that run once tend to run again.
const IDLE_TIME: Duration = Duration::from_secs(2);

/// A file that was written a moment ago may soon be overwritten, as in a build-and-test loop, and
/// its stacks are named later than that. So small ones are copied, as far as the room goes.
const FRESH_TIME: Duration = Duration::from_secs(600);
const MAX_COPY_BYTES: u64 = 8 << 20;
const ROOM_FOR_COPIES: u64 = 32 << 20;

/// Changes whenever the file's contents do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId {
    device: u64,
    inode: u64,
    size: u64,
    modified: (i64, i64),
}

impl FileId {
    fn of(metadata: &Metadata) -> Self {
        let modified = (metadata.mtime(), metadata.mtime_nsec());
        Self { device: metadata.dev(), inode: metadata.ino(), size: metadata.len(), modified }
    }
}

pub struct CodeFile {
    pub id: FileId,
    pub binary: Binary,
    pub unwinder: Unwinder,
    /// The interpreter in it, or why that cannot be read.
    pub python: anyhow::Result<Option<Arc<python::Build>>>,
    /// For all blocks, and for large ones only.
    pub plans: [OnceLock<ProbePlan>; 2],
    pub cuda_plan: OnceLock<Option<Vec<CudaProbe>>>,
}

impl CodeFile {
    pub fn interpreter(&self) -> Option<&Arc<python::Build>> {
        self.python.as_ref().ok()?.as_ref()
    }
}

impl CodeFile {
    pub fn is_unchanged(&self) -> bool {
        fs::metadata(self.binary.open_path()).is_ok_and(|now| FileId::of(&now) == self.id)
    }
}

/// An executable mapping of a file, as the kernel reported it.
pub struct MappedFile<'a> {
    pub range: Range<u64>,
    pub offset: u64,
    pub inode: u64,
    /// Known if the report came from an event, by when the mapping may have been replaced.
    pub size: Option<u64>,
    pub path: &'a Path,
}

#[derive(Default)]
pub struct Files {
    open: FxHashMap<FileId, (Arc<CodeFile>, Instant)>,
}

impl Files {
    /// The process's own link to the file works in any namespace and after deletion. The path
    /// serves once the process has gone.
    pub fn find(&mut self, thread: u32, mapped: &MappedFile) -> Option<Arc<CodeFile>> {
        let link = PathBuf::from(format!(
            "/proc/{thread}/map_files/{:x}-{:x}",
            mapped.range.start, mapped.range.end
        ));
        let within_root =
            Path::new(&format!("/proc/{thread}/root")).join(mapped.path.strip_prefix("/").ok()?);
        // An overlay reports inode numbers of its own, so through the link the name will do.
        let is_linked = || {
            mapped.size.is_none()
                || fs::read_link(&link)
                    .is_ok_and(|target| target.file_name() == mapped.path.file_name())
        };
        [&link, &within_root, mapped.path].into_iter().find_map(|path| {
            let metadata = fs::metadata(path).ok().filter(Metadata::is_file)?;
            let is_same = mapped.size.is_none_or(|size| size == metadata.len())
                && (metadata.ino() == mapped.inode || path == link && is_linked());
            is_same.then(|| self.open(path, FileId::of(&metadata), mapped.path))?
        })
    }

    fn open(&mut self, path: &Path, id: FileId, name: &Path) -> Option<Arc<CodeFile>> {
        if let Some((file, last_used)) = self.open.get_mut(&id) {
            *last_used = Instant::now();
            return Some(Arc::clone(file));
        }
        let file = OpenOptions::new()
            .read(true)
            .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
            .open(path)
            .ok()?;
        let metadata = file.metadata().ok()?;
        if FileId::of(&metadata) != id {
            return None;
        }
        let mut binary = Binary::open(file, name.into())
            .inspect_err(|error| log::debug!("{}: {error}", name.display()))
            .ok()?;
        if self.should_copy(&binary, &metadata)
            && let Err(error) = binary.keep_copy()
        {
            log::debug!("cannot copy {}: {error}", name.display());
        }
        let file = Arc::new(CodeFile {
            id,
            python: python::detect(&binary).map(|build| build.map(Arc::new)),
            binary,
            unwinder: Unwinder::default(),
            plans: Default::default(),
            cuda_plan: OnceLock::new(),
        });
        self.open.insert(id, (Arc::clone(&file), Instant::now()));
        Some(file)
    }

    fn should_copy(&self, binary: &Binary, metadata: &Metadata) -> bool {
        let age = metadata.modified().ok().and_then(|time| time.elapsed().ok());
        let copied = || self.open.values().map(|(file, _)| file.binary.copied_bytes()).sum::<u64>();
        age.is_some_and(|age| age < FRESH_TIME)
            && metadata.len() <= MAX_COPY_BYTES
            && copied() + metadata.len() <= ROOM_FOR_COPIES
            // A separate debug file is looked for beside the original.
            && binary.section(".gnu_debuglink").is_none()
    }

    /// Returns those that it closed.
    pub fn close_idle(&mut self) -> Vec<FileId> {
        let is_idle = |_: &FileId, (file, last_used): &mut (Arc<CodeFile>, Instant)| {
            Arc::strong_count(file) == 1 && last_used.elapsed() > IDLE_TIME
        };
        self.open.extract_if(is_idle).map(|(id, _)| id).collect()
    }
}

#[derive(Clone)]
pub enum Content {
    File { file: Arc<CodeFile>, bias: u64 },
    Jit,
    Unreadable,
}

/// One process's executable mappings.
#[derive(Clone, Default)]
pub struct AddressSpace {
    /// The end and content of each, by its start.
    mappings: BTreeMap<u64, (u64, Content)>,
}

impl AddressSpace {
    /// Replaces whatever was in the range.
    pub fn insert(&mut self, range: Range<u64>, content: Content) {
        let overlapping =
            self.mappings.range(..range.end).rev().take_while(|(_, (end, _))| *end > range.start);
        for (start, (end, old)) in
            overlapping.map(|(start, mapping)| (*start, mapping.clone())).collect::<Vec<_>>()
        {
            self.mappings.remove(&start);
            if start < range.start {
                self.mappings.insert(start, (range.start, old.clone()));
            }
            if end > range.end {
                self.mappings.insert(range.end, (end, old));
            }
        }
        self.mappings.insert(range.start, (range.end, content));
    }

    pub fn code_at(&self, address: u64) -> Option<Code> {
        let (_, (_, content)) =
            self.mappings.range(..=address).next_back().filter(|(_, (end, _))| address < *end)?;
        Some(match content {
            Content::File { file, bias } => {
                Code::File(Arc::clone(file), address.wrapping_sub(*bias))
            }
            Content::Jit => Code::Jit(address),
            Content::Unreadable => Code::Unreadable,
        })
    }

    /// Each with its load bias. A file with several mappings comes several times.
    pub fn files(&self) -> impl Iterator<Item = (&Arc<CodeFile>, u64)> {
        self.mappings.values().filter_map(|(_, content)| match content {
            Content::File { file, bias } => Some((file, *bias)),
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_newest_mapping_holds_each_address(mappings in prop::collection::vec((0..50u64, 1..14u64, any::<bool>()), 0..20)) {
            let (mut space, mut expected) = (AddressSpace::default(), [None; 64]);
            for (start, length, is_jit) in mappings {
                space.insert(start..start + length, if is_jit { Content::Jit } else { Content::Unreadable });
                expected[start as usize..(start + length) as usize].fill(Some(is_jit));
            }
            let found: Vec<_> = (0..64).map(|address| space.code_at(address).map(|code| matches!(code, Code::Jit(_)))).collect();
            prop_assert_eq!(found, expected);
        }
    }
}
