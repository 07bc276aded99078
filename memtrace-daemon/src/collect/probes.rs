//! Which allocator probes are on which process.

mod cuda;

use std::collections::hash_map::Entry;

use anyhow::Result;
use memtrace_common::probe::{Cookie, Effect, LARGE_BLOCK_BYTES, MAX_ALLOCATORS};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    code::{CodeFile, FileId},
    notes::{Journal, Note},
    rewrites::Rewrites,
    tracee::Tracee,
};
use crate::{
    binary::{Probe, ProbeOptions, ProbePlan},
    bpf::{
        Books, Closer, ENTRY_PROGRAM, EXIT_PROGRAM, Link, Point, RETURN_PROGRAM, Reach,
        SESSION_PROGRAM, Uprobes,
    },
    checks, host,
    model::{HeapMode, Memory, Warning},
};

/// Stands for a pid where links cover every process.
const EVERYONE: u32 = 0;

/// The sample interval and the smallest block that the kernel applies in a mode.
pub fn kernel_limits(mode: HeapMode) -> [u64; 2] {
    match mode {
        HeapMode::Sampled { interval_bytes } => [interval_bytes, 0],
        HeapMode::LargeOnly => [0, LARGE_BLOCK_BYTES],
        HeapMode::Exact | HeapMode::Off => [0, 0],
    }
}

pub struct Probes {
    uprobes: Uprobes,
    closer: Closer,
    pub rewrites: Rewrites,
    prefixes: Vec<String>,
    /// The mode in which every process on the host is probed, once for each file.
    everyone: Option<HeapMode>,
    /// By pid and file. They stay across an exec, since the new image mostly maps the same libc.
    links: FxHashMap<u32, FxHashMap<FileId, Vec<Link>>>,
    cuda_links: FxHashMap<u32, FxHashMap<FileId, Vec<Link>>>,
}

impl Probes {
    pub fn new(uprobes: Uprobes, prefixes: Vec<String>, everyone: Option<HeapMode>) -> Self {
        Self {
            uprobes,
            closer: Closer::default(),
            rewrites: Rewrites::new(),
            prefixes,
            everyone,
            links: FxHashMap::default(),
            cuda_links: FxHashMap::default(),
        }
    }

    /// Probes the allocators in all of a process's files.
    pub fn attach_all(&mut self, tracee: &Tracee, books: &Books, journal: &mut Journal) {
        let mut seen = FxHashSet::default();
        for (file, _) in tracee.space.files().filter(|(file, _)| seen.insert(file.id)) {
            self.attach(tracee, file, books, journal);
        }
    }

    pub fn attach(
        &mut self,
        tracee: &Tracee,
        file: &CodeFile,
        books: &Books,
        journal: &mut Journal,
    ) {
        self.attach_cuda(tracee, file, books, journal);
        if tracee.heap == HeapMode::Off || !file.binary.is_intact() {
            return;
        }
        let (id, pid) = (tracee.identity.id, tracee.identity.pid);
        let plan = self.plan(file, tracee.heap == HeapMode::LargeOnly);
        let mut warnings = plan.warnings.clone();
        let mut probes = Vec::new();
        for allocator in &plan.allocators {
            let index = allocator_index(&mut journal.allocator_names, allocator.name);
            journal.note(id, Note::Allocator { index, has_slow_paths: allocator.slow_paths_only });
            probes.extend(allocator.probes.iter().map(|probe| (*probe, index as u8)));
        }
        let (owner, reach) = match self.everyone {
            Some(mode) if mode == tracee.heap => (EVERYONE, Reach::Everyone),
            _ if tracee.thread == pid => (pid, Reach::Process(pid)),
            _ => (pid, Reach::ProcessOfThread(tracee.thread)),
        };
        // By now the pid may belong to a stranger.
        let still_runs = || {
            books
                .running(pid)
                .is_some_and(|now| now.identity.start_time == tracee.identity.start_time)
        };
        if !probes.is_empty() && !self.rewrites.watch(file) {
            let path = file.binary.path().display();
            warnings.push(format!("{path} has changed since it was loaded, so it is not probed."));
        } else if !probes.is_empty()
            && let Entry::Vacant(entry) = self.links.entry(owner).or_default().entry(file.id)
            && (owner == EVERYONE || still_runs())
        {
            let mut links = Vec::new();
            match place(&mut self.uprobes, file, probes, reach, &mut links) {
                Ok(()) => drop(entry.insert(links)),
                Err(error) => {
                    self.closer.close(links);
                    // If its thread has gone, the probes are about to be placed through another.
                    let thread = host::process::stat(tracee.thread);
                    if still_runs() && thread.is_some_and(|thread| !thread.is_exiting) {
                        warnings.push(format!(
                            "cannot probe the allocator in {}: {error:#}",
                            file.binary.path().display()
                        ));
                    }
                }
            }
        }
        for text in warnings {
            journal.note(id, Note::Warning(Warning { memory: Some(Memory::Heap), text }));
        }
    }

    fn plan<'a>(&self, file: &'a CodeFile, large_only: bool) -> &'a ProbePlan {
        file.plans[usize::from(large_only)].get_or_init(|| {
            let no_return_probes = !checks::return_probes_are_safe();
            file.binary.probe_plan(&ProbeOptions {
                prefixes: self.prefixes.clone(),
                large_only,
                no_return_probes,
                optional_returns: self.uprobes.has_sessions(),
            })
        })
    }

    pub fn detach(&mut self, pid: u32) {
        let links = self.set_aside(pid);
        self.close(links);
    }

    pub fn detach_allocators(&mut self, pid: u32) {
        self.closer
            .close(self.links.remove(&pid).into_iter().flatten().flat_map(|(_, links)| links));
    }

    /// Forgets a process's links, but leaves them on until they are passed to [`Self::close`].
    pub fn set_aside(&mut self, pid: u32) -> Vec<Link> {
        [self.links.remove(&pid), self.cuda_links.remove(&pid)]
            .into_iter()
            .flatten()
            .flat_map(|files| files.into_values())
            .flatten()
            .collect()
    }

    pub fn close(&self, links: Vec<Link>) {
        self.closer.close(links);
    }

    /// Takes the probes for every process off files that none has mapped any more.
    pub fn detach_files(&mut self, files: &[FileId]) {
        files.iter().for_each(|file| self.rewrites.forget(*file));
        if let Some(links) = self.links.get_mut(&EVERYONE) {
            self.closer.close(files.iter().filter_map(|file| links.remove(file)).flatten());
        }
    }

    /// Takes all probes off the files that have been written to, and returns those.
    pub fn detach_rewritten(&mut self) -> Vec<FileId> {
        let files = self.rewrites.take();
        for file in &files {
            self.closer
                .close(self.links.values_mut().filter_map(|links| links.remove(file)).flatten());
        }
        files
    }

    pub fn detach_all(&mut self) {
        self.closer.close(
            self.links
                .drain()
                .chain(self.cuda_links.drain())
                .flat_map(|(_, files)| files.into_values())
                .flatten(),
        );
    }

    pub fn into_closer(mut self) -> Closer {
        self.detach_all();
        self.closer
    }
}

fn allocator_index(names: &mut Vec<&'static str>, name: &'static str) -> usize {
    if !names.contains(&name) {
        names.push(name);
    }
    names.iter().position(|known| *known == name).unwrap_or(0).min(MAX_ALLOCATORS - 1)
}

/// Whatever finishes a call goes last, so that no block is recorded before its free can be seen.
fn place(
    uprobes: &mut Uprobes,
    file: &CodeFile,
    mut probes: Vec<(Probe, u8)>,
    reach: Reach,
    links: &mut Vec<Link>,
) -> Result<()> {
    let point = |(probe, allocator): &(Probe, u8)| Point {
        offset: probe.offset,
        cookie: Cookie::new(probe.signature, *allocator).0,
    };
    let is_exit = |(probe, _): &mut (Probe, u8)| probe.signature.effect == Effect::Return;
    let exits: Vec<_> = probes.extract_if(.., is_exit).map(|probe| point(&probe)).collect();
    let points = |catch_return: bool| -> Vec<Point> {
        probes.iter().filter(|(probe, _)| probe.catch_return == catch_return).map(point).collect()
    };
    let (path, returns) = (file.binary.open_path(), points(true));
    uprobes.attach(ENTRY_PROGRAM, &path, &points(false), reach, links)?;
    uprobes.attach(EXIT_PROGRAM, &path, &exits, reach, links)?;
    if uprobes.attach_session(SESSION_PROGRAM, &path, &returns, reach, links)? {
        return Ok(());
    }
    uprobes.attach(ENTRY_PROGRAM, &path, &returns, reach, links)?;
    uprobes.attach(RETURN_PROGRAM, &path, &returns, reach, links)
}
