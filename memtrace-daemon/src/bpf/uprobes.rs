//! Puts BPF programs on instructions in files.

use std::{collections::HashMap, num::NonZeroU32, os::fd::OwnedFd, path::Path};

use anyhow::{Context, Result};
use aya::{
    Ebpf,
    programs::{
        ProbeKind, UProbe,
        uprobe::{UProbeAttachPoint, UProbeScope},
    },
};

use super::multi::{self, MultiLoader};

/// Detaches when dropped, which takes the kernel tens of milliseconds: see [`super::Closer`].
pub type Link = Box<dyn Send>;

#[derive(Clone, Copy, Debug)]
pub struct Point {
    /// In the file.
    pub offset: u64,
    pub cookie: u64,
}

/// Which processes take the traps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Process(u32),
    /// The process of this thread, for one whose main thread has exited.
    ProcessOfThread(u32),
    Everyone,
}

/// Owns the BPF object: dropping it detaches the tracepoints.
pub struct Uprobes {
    ebpf: Ebpf,
    multi: Option<MultiLoader>,
    multi_programs: HashMap<&'static str, OwnedFd>,
}

impl Uprobes {
    pub(super) fn new(ebpf: Ebpf, multi: Option<MultiLoader>) -> Self {
        Self { ebpf, multi, multi_programs: HashMap::new() }
    }

    /// Attaches in the order of `points`, and adds the links made to `links` even on failure.
    pub fn attach(
        &mut self,
        name: &'static str,
        file: &Path,
        points: &[Point],
        reach: Reach,
        links: &mut Vec<Link>,
    ) -> Result<()> {
        if points.is_empty() {
            return Ok(());
        }
        let refused = || format!("the kernel refused the BPF program {name}");
        let program: &mut UProbe = self
            .ebpf
            .program_mut(name)
            .with_context(|| format!("the BPF object lacks {name}"))?
            .try_into()?;
        let (id, takes_multi) = match reach {
            Reach::Process(pid) => (pid, true),
            Reach::ProcessOfThread(thread) => (thread, false),
            Reach::Everyone => (0, true),
        };
        if let Some(loader) = self.multi.as_ref().filter(|_| takes_multi) {
            if !self.multi_programs.contains_key(name) {
                self.multi_programs.insert(name, loader.load(name).with_context(refused)?);
            }
            let at_return = matches!(program.kind(), ProbeKind::Return);
            links.push(Box::new(multi::attach(
                &self.multi_programs[name],
                file,
                points,
                id,
                at_return,
            )?));
            return Ok(());
        }
        if program.fd().is_err() {
            program.load().with_context(refused)?;
        }
        let scope = NonZeroU32::new(id).map_or(UProbeScope::AllProcesses, UProbeScope::OneProcess);
        for point in points {
            let point =
                UProbeAttachPoint { location: point.offset.into(), cookie: Some(point.cookie) };
            let link = program.attach(point, file, scope)?;
            links.push(Box::new(program.take_link(link)?));
        }
        Ok(())
    }
}
