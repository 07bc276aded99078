//! What the engine keeps about one running program image.

use std::{ops::Range, sync::Arc, time::Instant};

use memtrace_common::{event::StackPage, process::Identity};
use rustc_hash::FxHashMap;

use super::code::{AddressSpace, CodeFile, Content, Files, MappedFile};
use crate::{
    bpf::Target,
    host,
    model::HeapMode,
    python::{PythonProcess, PythonStack},
};

pub struct Tracee {
    pub identity: Identity,
    /// A running thread, for procfs and for uprobes: the main one, unless that has exited.
    pub thread: u32,
    /// The main thread has exited. Another one's exec takes over its id, but not its uprobes.
    pub lost_main_thread: bool,
    /// The id of its code's layout, under which its unwind rules are installed.
    pub space_id: u64,
    /// Shared with its forks until one of them maps code.
    pub space: Arc<AddressSpace>,
    pub heap: HeapMode,
    /// Whether its heap books have ever been open.
    pub has_heap_books: bool,
    /// Its CUDA driver is to be probed, if it has one.
    pub wants_cuda: bool,
    /// It waits for its probes, so they miss nothing.
    pub is_held: bool,
    /// Whether the tree counts only the pages that it has touched itself.
    pub is_forked: bool,
    /// Stack pages that wait for their description, by stack id.
    pub stack_pages: FxHashMap<u64, Vec<Box<StackPage>>>,
    pub maps_read: Option<Instant>,
    pub python: Option<PythonProcess>,
    /// Python frames that wait for their native ones, by stack id.
    pub python_stacks: FxHashMap<u64, PythonStack>,
}

impl Tracee {
    pub fn new(identity: Identity, space_id: u64, heap: HeapMode) -> Self {
        Self {
            identity,
            thread: identity.pid,
            lost_main_thread: false,
            space_id,
            space: Arc::default(),
            heap,
            has_heap_books: heap != HeapMode::Off,
            wants_cuda: true,
            is_held: false,
            is_forked: false,
            stack_pages: FxHashMap::default(),
            maps_read: None,
            python: None,
            python_stacks: FxHashMap::default(),
        }
    }

    pub fn target(&self) -> Target {
        Target { pid: self.identity.pid, id: self.identity.id }
    }

    /// Returns the file, if it could be opened, with its load bias.
    pub fn map_file(
        &mut self,
        files: &mut Files,
        mapped: &MappedFile,
    ) -> Option<(Arc<CodeFile>, u64)> {
        let found = files.find(self.thread, mapped).filter(|file| file.binary.is_intact());
        let found = found.and_then(|file| {
            Some((Arc::clone(&file), file.binary.load_bias(&mapped.range, mapped.offset)?))
        });
        let content =
            found.clone().map_or(Content::Unreadable, |(file, bias)| Content::File { file, bias });
        Arc::make_mut(&mut self.space).insert(mapped.range.clone(), content);
        found
    }

    pub fn map_anonymous(&mut self, range: Range<u64>) {
        Arc::make_mut(&mut self.space).insert(range, Content::Jit);
    }

    /// Learns from procfs what no event has told.
    pub fn map_all(&mut self, files: &mut Files, mappings: &[host::maps::Mapping]) {
        self.maps_read = Some(Instant::now());
        for mapping in mappings {
            let (range, offset, inode) = (mapping.range.clone(), mapping.offset, mapping.inode);
            if inode == 0 {
                self.map_anonymous(range);
            } else {
                self.map_file(
                    files,
                    &MappedFile { range, offset, inode, size: None, path: &mapping.name },
                );
            }
        }
    }
}
