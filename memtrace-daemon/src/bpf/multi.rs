//! Uprobe-multi links, which detach far faster than perf uprobes. aya 0.14 can neither load
//! programs for them nor create them; this module can go once a newer aya is usable.

use std::{
    ffi::{CStr, CString},
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
};

use anyhow::{Context, Result};
use aya_obj::{
    Object,
    generated::{bpf_attach_type, bpf_cmd, bpf_prog_type},
};

use super::{Point, syscall, table};

/// `BPF_TRACE_UPROBE_SESSION`, which aya's bindings lack.
const SESSION_ATTACH_TYPE: u32 = 57;

/// When a link runs its program.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trigger {
    Entry,
    Return,
    /// At the entry, and at the return unless the program has declined it.
    Session,
}

impl Trigger {
    fn attach_type(self) -> u32 {
        match self {
            Self::Entry | Self::Return => bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32,
            Self::Session => SESSION_ATTACH_TYPE,
        }
    }
}

/// A second reading of the BPF object, tied to the maps that aya made.
pub struct MultiLoader {
    object: Object,
    btf: OwnedFd,
    pub has_sessions: bool,
}

impl MultiLoader {
    /// `None` if the kernel has no such links, or only those that miss a process's threads.
    pub fn new(bytes: &[u8], ebpf: &aya::Ebpf) -> Result<Option<Self>> {
        if !kernel_has(Trigger::Entry) {
            return Ok(None);
        }
        let mut object = Object::parse(bytes)?;
        let features = aya::features().btf().context("the kernel cannot load BTF")?;
        let btf = object
            .fixup_and_sanitize_btf(features)?
            .context("the BPF object has no BTF")?
            .to_bytes();
        let mut attributes = syscall::attributes();
        attributes.__bindgen_anon_7.btf = btf.as_ptr() as u64;
        attributes.__bindgen_anon_7.btf_size = btf.len() as u32;
        // SAFETY: the buffer outlives the call.
        let btf = unsafe { syscall::create(bpf_cmd::BPF_BTF_LOAD, &mut attributes) }?;

        let definitions = std::mem::take(&mut object.maps);
        let mut maps = Vec::new();
        for (name, definition) in &definitions {
            let map = ebpf.map(name).with_context(|| format!("the map {name} was not made"))?;
            maps.push((name.as_str(), table::map_fd(map)?.as_raw_fd(), definition));
        }
        let sections = object.functions.keys().map(|(section, _)| *section).collect();
        object.relocate_maps(maps.into_iter(), &sections)?;
        object.relocate_calls(&sections)?;
        Ok(Some(Self { object, btf, has_sessions: kernel_has(Trigger::Session) }))
    }

    pub fn load(&self, name: &str, trigger: Trigger) -> Result<OwnedFd> {
        let program = self
            .object
            .programs
            .get(name)
            .with_context(|| format!("the BPF object lacks {name}"))?;
        let function = &self.object.functions[&program.function_key()];
        let functions = function.func_info.func_info_bytes();
        let mut attributes = program_attributes(
            function.instructions.as_ptr() as u64,
            function.instructions.len(),
            &program.license,
            trigger,
        );
        attributes.__bindgen_anon_3.prog_btf_fd = self.btf.as_raw_fd() as u32;
        attributes.__bindgen_anon_3.func_info = functions.as_ptr() as u64;
        attributes.__bindgen_anon_3.func_info_rec_size = function.func_info_rec_size as u32;
        attributes.__bindgen_anon_3.func_info_cnt =
            (functions.len() / function.func_info_rec_size) as u32;
        // SAFETY: the instructions, the licence and the function records outlive the call.
        Ok(unsafe { syscall::create(bpf_cmd::BPF_PROG_LOAD, &mut attributes) }?)
    }
}

fn program_attributes(
    instructions: u64,
    count: usize,
    license: &CStr,
    trigger: Trigger,
) -> aya_obj::generated::bpf_attr {
    let mut attributes = syscall::attributes();
    attributes.__bindgen_anon_3.prog_type = bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32;
    attributes.__bindgen_anon_3.expected_attach_type = trigger.attach_type();
    attributes.__bindgen_anon_3.insns = instructions;
    attributes.__bindgen_anon_3.insn_cnt = count as u32;
    attributes.__bindgen_anon_3.license = license.as_ptr() as u64;
    attributes
}

/// `pid` 0 means every process.
pub fn attach(
    program: &OwnedFd,
    file: &Path,
    points: &[Point],
    pid: u32,
    trigger: Trigger,
) -> io::Result<OwnedFd> {
    let path = CString::new(file.as_os_str().as_bytes())?;
    let (offsets, cookies): (Vec<u64>, Vec<u64>) =
        points.iter().map(|point| (point.offset, point.cookie)).unzip();
    let mut attributes = syscall::attributes();
    attributes.link_create.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
    attributes.link_create.attach_type = trigger.attach_type();
    // SAFETY: all members of the union are integers, and the buffers outlive the call.
    unsafe {
        let link = &mut attributes.link_create.__bindgen_anon_3.uprobe_multi;
        link.path = path.as_ptr() as u64;
        link.offsets = offsets.as_ptr() as u64;
        link.cookies = cookies.as_ptr() as u64;
        link.cnt = points.len() as u32;
        link.flags = (trigger == Trigger::Return).into();
        link.pid = pid;
        syscall::create(bpf_cmd::BPF_LINK_CREATE, &mut attributes)
    }
}

/// Asks for links on a folder, which no kernel grants, and reads the reasons given.
fn kernel_has(trigger: Trigger) -> bool {
    const RETURN_ZERO: [u64; 2] = [0xb7, 0x95];
    let instructions = RETURN_ZERO;
    let mut attributes =
        program_attributes(instructions.as_ptr() as u64, instructions.len(), c"GPL", trigger);
    // SAFETY: the instructions and the licence outlive the call.
    let Ok(program) = (unsafe { syscall::create(bpf_cmd::BPF_PROG_LOAD, &mut attributes) }) else {
        return false;
    };
    let refusal = |pid| {
        let result =
            attach(&program, Path::new("/"), &[Point { offset: 0, cookie: 0 }], pid, trigger);
        result.err().and_then(|error| error.raw_os_error())
    };
    // The fix that made a pid cover all its threads also made a negative pid invalid.
    refusal(std::process::id()) == Some(libc::EBADF) && refusal(u32::MAX) == Some(libc::EINVAL)
}
