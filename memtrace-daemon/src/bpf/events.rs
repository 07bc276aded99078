//! Reads the event ring.

use std::{
    ffi::OsStr,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::ffi::OsStrExt,
    },
    path::PathBuf,
};

use anyhow::{Context, Result};
use aya::{
    Ebpf,
    maps::{MapData, RingBuf},
};
use aya_log::EbpfLogger;
use memtrace_common::{
    event::{CodeMapped, Ended, Header, NativeFrame, StackHeader, StackPage, Started, tag},
    plain::Plain,
    python::{CodeEvent, WalkEvent},
};

pub enum Event {
    Forked(Started),
    Execed(Started),
    Ended(Ended),
    AnchorExited(Header),
    CodeMapped(CodeMapped, PathBuf),
    PythonCode(Box<CodeEvent>),
    PythonWalk(Box<WalkEvent>),
    StackPage(Box<StackPage>),
    Stack(Box<StackHeader>, Vec<NativeFrame>),
}

pub struct Events {
    ring: RingBuf<MapData>,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
}

impl Events {
    pub(super) fn open(ebpf: &mut Ebpf, is_verbose: bool) -> Result<Self> {
        let ring = ebpf.take_map("EVENTS").context("the BPF object lacks its ring")?.try_into()?;
        Ok(Self { ring, logger: is_verbose.then(|| EbpfLogger::init(ebpf)).transpose()? })
    }

    /// Readable while events wait.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }

    /// The next event, and the bytes that it took in the ring.
    pub fn take(&mut self) -> Option<(Event, usize)> {
        if let Some(logger) = &mut self.logger {
            logger.flush();
        }
        loop {
            let record = self.ring.next()?;
            if let Some(event) = parse(&record) {
                return Some((event, record.len()));
            }
        }
    }
}

/// A record whose unused end was not sent.
fn padded<T: Plain>(record: &[u8]) -> Option<Box<T>> {
    let mut bytes = record.to_vec();
    bytes.resize(size_of::<T>(), 0);
    T::read_from(&bytes).map(Box::new)
}

fn parse(record: &[u8]) -> Option<Event> {
    let header = Header::read_from(record)?;
    Some(match header.tag {
        tag::FORKED => Event::Forked(Started::read_from(record)?),
        tag::EXECED => Event::Execed(Started::read_from(record)?),
        tag::ENDED => Event::Ended(Ended::read_from(record)?),
        tag::ANCHOR_EXITED => Event::AnchorExited(header),
        tag::CODE_MAPPED => {
            let mapped = CodeMapped::read_from(record)?;
            let names = record[size_of::<CodeMapped>()..]
                .rsplit(|byte| *byte == 0)
                .filter(|name| !name.is_empty());
            Event::CodeMapped(
                mapped,
                [b"/".as_slice()].into_iter().chain(names).map(OsStr::from_bytes).collect(),
            )
        }
        tag::PYTHON_CODE => Event::PythonCode(padded(record)?),
        tag::PYTHON_WALK => Event::PythonWalk(padded(record)?),
        tag::STACK_PAGE => Event::StackPage(Box::new(StackPage::read_from(record)?)),
        tag::STACK => {
            let stack = StackHeader::read_from(record)?;
            let frames = record[size_of::<StackHeader>()..].chunks_exact(size_of::<NativeFrame>());
            let frames =
                frames.take(stack.frames as usize).filter_map(NativeFrame::read_from).collect();
            Event::Stack(Box::new(stack), frames)
        }
        _ => return None,
    })
}
