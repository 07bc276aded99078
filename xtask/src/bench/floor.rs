//! The least that any uprobe tracer could cost: empty programs on memtrace's own probe sites.
//!
//! The sites are read off a process that memtrace is attached to, as the breakpoints in its code.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use memtrace_tests::{Child, attach};
use nix::libc;

use super::table::Sample;
use super::workload::Workload;

const BPF_PROG_LOAD: i32 = 5;
const BPF_LINK_CREATE: i32 = 28;
const BPF_PROG_TYPE_KPROBE: u32 = 2;
const BPF_TRACE_UPROBE_MULTI: u32 = 48;
const BPF_F_UPROBE_MULTI_RETURN: u32 = 1;
/// `r0 = 0; exit`
const EMPTY_PROGRAM: [u64; 2] = [0xb7, 0x95];

/// The start of `bpf_attr` for `BPF_PROG_LOAD`.
#[repr(C)]
#[derive(Default)]
struct ProgramLoad {
    program_type: u32,
    instruction_count: u32,
    instructions: u64,
    license: u64,
    unused: [u32; 11],
    expected_attach_type: u32,
}

/// The start of `bpf_attr` for `BPF_LINK_CREATE` with uprobes.
#[repr(C)]
#[derive(Default)]
struct LinkCreate {
    program: u32,
    target: u32,
    attach_type: u32,
    link_flags: u32,
    path: u64,
    offsets: u64,
    reference_counters: u64,
    cookies: u64,
    count: u32,
    flags: u32,
    pid: u32,
    padding: u32,
}

struct Sites {
    file: CString,
    offsets: Vec<u64>,
    /// The one that also needs a return probe.
    malloc: u64,
}

pub fn trace(workload: &Workload) -> Result<Sample> {
    let Sites { file, offsets, malloc } = memtraces_sites(workload)?;
    let mut child = Child::spawn_ready(&mut workload.command());
    let program = bpf(
        BPF_PROG_LOAD,
        &ProgramLoad {
            program_type: BPF_PROG_TYPE_KPROBE,
            instruction_count: EMPTY_PROGRAM.len() as u32,
            instructions: EMPTY_PROGRAM.as_ptr() as u64,
            license: c"Dual MIT/GPL".as_ptr() as u64,
            expected_attach_type: BPF_TRACE_UPROBE_MULTI,
            ..ProgramLoad::default()
        },
    )?;
    let link = |offsets: &[u64], flags| {
        let link = LinkCreate {
            program: program.as_raw_fd() as u32,
            attach_type: BPF_TRACE_UPROBE_MULTI,
            path: file.as_ptr() as u64,
            offsets: offsets.as_ptr() as u64,
            count: offsets.len() as u32,
            flags,
            pid: child.pid(),
            ..LinkCreate::default()
        };
        bpf(BPF_LINK_CREATE, &link).context("the floor needs multi-attach, from Linux 6.6")
    };
    let _links = [link(&offsets, 0)?, link(&[malloc], BPF_F_UPROBE_MULTI_RETURN)?];
    Ok(workload.work(&mut child)?.into())
}

fn memtraces_sites(workload: &Workload) -> Result<Sites> {
    let mut child = Child::spawn(&mut workload.command());
    let malloc: u64 = child.expect("malloc at").parse()?;
    let _tracing = attach(child.pid(), &[]);

    let maps = fs::read_to_string(format!("/proc/{}/maps", child.pid()))?;
    let holds_malloc =
        |line| Mapping::parse(line).filter(|map| (map.start..map.end).contains(&malloc));
    let code = maps.lines().find_map(holds_malloc).context("malloc lies in no file")?;
    let mut probed = vec![0; (code.end - code.start) as usize];
    File::open(format!("/proc/{}/mem", child.pid()))?.read_exact_at(&mut probed, code.start)?;
    let original = fs::read(code.path)?;

    let offsets: Vec<u64> = (code.offset..)
        .zip(probed)
        .filter(|&(offset, byte)| original.get(offset as usize).is_some_and(|old| *old != byte))
        .map(|(offset, _)| offset)
        .collect();
    let entry = malloc - code.start + code.offset;
    let malloc = *offsets.iter().find(|&&offset| offset >= entry).context("malloc has no probe")?;
    Ok(Sites { file: CString::new(code.path)?, offsets, malloc })
}

struct Mapping<'a> {
    start: u64,
    end: u64,
    offset: u64,
    path: &'a str,
}

impl<'a> Mapping<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let mut numbers = line.splitn(2, '-').flat_map(|part| part.split(' '));
        let mut hex = |skip| u64::from_str_radix(numbers.nth(skip)?, 16).ok();
        Some(Self { start: hex(0)?, end: hex(0)?, offset: hex(1)?, path: &line[line.find('/')?..] })
    }
}

fn bpf<T>(command: i32, attributes: &T) -> io::Result<OwnedFd> {
    // SAFETY: for both commands the kernel only reads the attributes and what they point to.
    let descriptor = unsafe { libc::syscall(libc::SYS_bpf, command, attributes, size_of::<T>()) };
    if descriptor < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: both commands return a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor as i32) })
}
