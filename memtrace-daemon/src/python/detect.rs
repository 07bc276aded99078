//! Whether a file holds a CPython interpreter, and which.

use std::ops::Range;

use anyhow::{Context, Result, anyhow, ensure};
use iced_x86::{Decoder, DecoderOptions, FlowControl};
use memtrace_common::python::{Interpreter, Layout};

use super::layouts;
use crate::{
    binary::{Binary, Symbol, Unwinder},
    model::{Frame, Role},
};

const SUPPORTED: std::ops::RangeInclusive<u32> = 9..=14;

/// An interpreter that memtrace can read. Addresses are as linked.
#[derive(Debug)]
pub struct Build {
    pub(super) layout: Layout,
    runtime: u64,
    code_type: u64,
    /// The code of `_PyEval_EvalFrameDefault`, in 3.9, whose frames do not say where it runs.
    evaluator: Vec<Range<u64>>,
    /// The file is Python and nothing else, and not a program with Python linked in.
    pub is_only_python: bool,
}

/// `None` if there is no interpreter in the file. An error is the text of a warning.
pub fn detect(binary: &Binary) -> Result<Option<Build>> {
    // Most files are ruled out here, without a search of their symbols.
    let may_export = binary
        .section(".dynstr")
        .is_some_and(|(_, names)| memchr::memmem::find(names, b"Py_InitializeEx\0").is_some());
    if !may_export && binary.section(".PyRuntime").is_none() {
        return Ok(None);
    }
    if may_export && binary.symbol("Py_InitializeEx").is_none() {
        return Ok(None);
    }
    read_build(binary).map(Some).map_err(|cause| {
        anyhow!(
            "Stacks have no Python frames, because {} cannot be read: {cause}.",
            binary.path().display()
        )
    })
}

fn read_build(binary: &Binary) -> Result<Build> {
    let symbol = |name| binary.symbol(name).with_context(|| format!("it has no symbol {name}"));
    let code_type = symbol("PyCode_Type")?.address;
    let minor = minor_version(binary)?;
    let runtime = symbol("_PyRuntime")?.address;
    let layout = match layouts::fixed(minor) {
        Some(layout) => layout,
        None => layouts::described(minor, binary.bytes_from(runtime).unwrap_or_default())?,
    };

    // Forks of CPython and builds with `--with-trace-refs` give themselves away here.
    let basic_size = word_at(binary, code_type + u64::from(layout.type_name) + 8);
    let expected_size = if minor < 11 { 176 } else { layout.code_instructions.into() };
    ensure!(
        basic_size == Some(expected_size),
        "its code objects are not those of CPython 3.{minor}"
    );

    let name = binary.path().file_name().unwrap_or_default().to_string_lossy();
    Ok(Build {
        layout,
        runtime,
        code_type,
        evaluator: match minor {
            9 => with_cold_part(binary, symbol("_PyEval_EvalFrameDefault")?),
            _ => Vec::new(),
        },
        is_only_python: name.starts_with("python") || name.starts_with("libpython"),
    })
}

fn minor_version(binary: &Binary) -> Result<u32> {
    let supported =
        format!("memtrace reads CPython 3.{} to 3.{}", SUPPORTED.start(), SUPPORTED.end());
    let Some(version) = binary.symbol("Py_Version") else {
        // Before 3.11 the version is only in code, so go by the functions that each one added.
        let has = |name| binary.symbol(name).is_some();
        ensure!(has("PyCMethod_New"), "it is older than 3.9, and {supported}");
        return Ok(if has("Py_NewRef") { 10 } else { 9 });
    };
    let version = word_at(binary, version.address).context("its version cannot be read")?;
    let [level, _, minor, major, ..] = version.to_le_bytes();
    ensure!(
        major == 3 && SUPPORTED.contains(&minor.into()),
        "it is {major}.{minor}, and {supported}"
    );
    ensure!(level >= 0xc0, "it is an alpha or beta of 3.{minor}, whose structures were not final");
    Ok(minor.into())
}

fn word_at(binary: &Binary, address: u64) -> Option<u64> {
    Some(u64::from_le_bytes(*binary.bytes_from(address)?.first_chunk()?))
}

/// A function, and the part that the compiler split off as seldom run. Stripping loses that
/// part's symbol, but the function's conditional jumps still lead there.
fn with_cold_part(binary: &Binary, function: Symbol) -> Vec<Range<u64>> {
    let hot = function.address..function.address.saturating_add(function.size);
    let code = binary.bytes_from(hot.start).unwrap_or_default();
    let code = code.get(..function.size as usize).unwrap_or(code);
    let unwinder = Unwinder::default();
    let cold = Decoder::with_ip(64, code, hot.start, DecoderOptions::NONE)
        .into_iter()
        .filter(|instruction| instruction.flow_control() == FlowControl::ConditionalBranch)
        .map(|instruction| instruction.near_branch_target())
        .filter(|target| !hot.contains(target))
        // A jump to a function's start may be a tail call.
        .find_map(|target| {
            unwinder.function_range(binary, target).filter(|part| part.start != target)
        });
    [hot].into_iter().chain(cold).collect()
}

impl Build {
    /// What BPF needs to know of a process that has the file loaded with this bias.
    pub fn loaded_at(&self, bias: u64) -> Interpreter {
        Interpreter {
            runtime: self.runtime.wrapping_add(bias),
            code_type: self.code_type.wrapping_add(bias),
            layout: self.layout,
        }
    }

    pub(super) fn is_evaluator(&self, address: u64) -> bool {
        self.evaluator.iter().any(|code| code.contains(&address))
    }

    /// Marks a native frame of this file as the interpreter's, if it is.
    pub fn claim(&self, frame: &mut Frame) {
        let is_pythons =
            self.is_only_python || frame.name.trim_start_matches('_').starts_with("Py");
        if is_pythons && frame.role != Role::Allocator {
            frame.role = Role::Interpreter;
        }
    }
}
