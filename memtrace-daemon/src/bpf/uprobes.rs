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

use super::multi::{self, MultiLoader, Trigger};

/// The allocator probes' programs.
pub const ENTRY_PROGRAM: &str = "allocator_entry";
pub const EXIT_PROGRAM: &str = "allocator_exit";
pub const RETURN_PROGRAM: &str = "allocator_return";
pub const SESSION_PROGRAM: &str = "allocator_session";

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
    multi_programs: Preloaded,
}

pub(super) type Preloaded = HashMap<&'static str, OwnedFd>;

/// Loads the programs that nearly every allocator needs. Others wait for their first use.
pub(super) fn preload(loader: &MultiLoader) -> Result<Preloaded> {
    let finisher = if loader.has_sessions {
        (SESSION_PROGRAM, Trigger::Session)
    } else {
        (RETURN_PROGRAM, Trigger::Return)
    };
    let load =
        |(name, trigger)| Ok((name, loader.load(name, trigger).with_context(|| refused(name))?));
    [finisher, (ENTRY_PROGRAM, Trigger::Entry)].into_iter().map(load).collect()
}

impl Uprobes {
    pub(super) fn new(ebpf: Ebpf, multi: Option<MultiLoader>, multi_programs: Preloaded) -> Self {
        Self { ebpf, multi, multi_programs }
    }

    /// Whether one program can serve both ends of a call, and decline the return.
    pub fn has_sessions(&self) -> bool {
        self.multi.as_ref().is_some_and(|loader| loader.has_sessions)
    }

    /// Attaches a program that serves both ends of a call, or says that it cannot be done.
    ///
    /// Every point must be fit for a return probe: the kernel also sets one, unasked, in a process
    /// that passes the point while another process has such a link there.
    pub fn attach_session(
        &mut self,
        name: &'static str,
        file: &Path,
        points: &[Point],
        reach: Reach,
        links: &mut Vec<Link>,
    ) -> Result<bool> {
        let can_attach = self.has_sessions() && !points.is_empty();
        Ok(can_attach && self.attach_multi(name, file, points, reach, Trigger::Session, links)?)
    }

    fn attach_multi(
        &mut self,
        name: &'static str,
        file: &Path,
        points: &[Point],
        reach: Reach,
        trigger: Trigger,
        links: &mut Vec<Link>,
    ) -> Result<bool> {
        let (loader, pid) = match (&self.multi, reach) {
            (Some(loader), Reach::Process(pid)) => (loader, pid),
            (Some(loader), Reach::Everyone) => (loader, 0),
            _ => return Ok(false),
        };
        if !self.multi_programs.contains_key(name) {
            self.multi_programs
                .insert(name, loader.load(name, trigger).with_context(|| refused(name))?);
        }
        links.push(Box::new(multi::attach(
            &self.multi_programs[name],
            file,
            points,
            pid,
            trigger,
        )?));
        Ok(true)
    }

    fn program(&mut self, name: &str) -> Result<&mut UProbe> {
        let program = self.ebpf.program_mut(name);
        Ok(program.with_context(|| format!("the BPF object lacks {name}"))?.try_into()?)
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
        let trigger = match self.program(name)?.kind() {
            ProbeKind::Entry => Trigger::Entry,
            ProbeKind::Return => Trigger::Return,
        };
        if self.attach_multi(name, file, points, reach, trigger, links)? {
            return Ok(());
        }
        let program = self.program(name)?;
        if program.fd().is_err() {
            program.load().with_context(|| refused(name))?;
        }
        let id = match reach {
            Reach::Process(id) | Reach::ProcessOfThread(id) => id,
            Reach::Everyone => 0,
        };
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

fn refused(name: &str) -> String {
    format!("the kernel refused the BPF program {name}")
}
