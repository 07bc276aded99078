//! Names the code in one file.

use std::{borrow::Cow, fmt::Write, fs, path::PathBuf, sync::Arc};

use blazesym::symbolize::{
    CodeInfo, Input, Sym, Symbolized, Symbolizer,
    source::{Elf, Source},
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::role;
use crate::{
    binary::{Binary, GoTable, Unwinder, is_allocator_function},
    model::{Frame, Language},
    python,
};

const DEBUG_FILES_BY_BUILD_ID: &str = "/usr/lib/debug/.build-id";
/// Parsed debug information takes several times its size in RAM.
const FRUGAL_DEBUG_BYTES: u64 = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// Lines and inlined frames wherever there is debug information.
    Full,
    /// The same only where that is small, and parsed files are not kept.
    Frugal,
}

pub struct FileSymbols {
    reader: Option<Reader>,
    detail: Detail,
    /// The interpreter in the file.
    python: Option<Arc<python::Build>>,
    /// Callers first, as inlining gives several frames for one address.
    by_address: FxHashMap<u64, Box<[Arc<Frame>]>>,
    frames: FxHashSet<Arc<Frame>>,
}

struct Reader {
    symbolizer: Symbolizer,
    /// From the most detailed to the least. One that fails is dropped.
    sources: Vec<Source<'static>>,
}

impl FileSymbols {
    pub fn new(detail: Detail, python: Option<Arc<python::Build>>) -> Self {
        Self {
            reader: None,
            detail,
            python,
            by_address: FxHashMap::default(),
            frames: FxHashSet::default(),
        }
    }

    /// `address` is as linked.
    pub fn frames(&mut self, binary: &Binary, unwinder: &Unwinder, address: u64) -> &[Arc<Frame>] {
        if !self.by_address.contains_key(&address) {
            let mut named = if binary.is_intact() {
                self.look_up(binary, unwinder, address)
            } else {
                vec![unnamed(binary, address)]
            };
            if let Some(python) = &self.python {
                named.iter_mut().for_each(|frame| python.claim(frame));
            }
            let frames = named.into_iter().map(|frame| self.intern(frame)).collect();
            self.by_address.insert(address, frames);
        }
        &self.by_address[&address]
    }

    /// Call when a round of naming is over.
    pub fn rest(&mut self) {
        if self.detail == Detail::Frugal {
            self.reader = None;
        }
    }

    fn intern(&mut self, frame: Frame) -> Arc<Frame> {
        self.frames.get(&frame).cloned().unwrap_or_else(|| {
            let frame = Arc::new(frame);
            self.frames.insert(Arc::clone(&frame));
            frame
        })
    }

    fn look_up(&mut self, binary: &Binary, unwinder: &Unwinder, address: u64) -> Vec<Frame> {
        if let Some(found) = GoTable::of(binary).and_then(|table| table.locate(address)) {
            return vec![frame(binary, found.function, found.file.map(str::to_owned), found.line)];
        }
        let is_python = self.python.as_ref().is_some_and(|python| python.is_only_python);
        let reader =
            self.reader.get_or_insert_with(|| Reader::open(binary, self.detail, is_python));
        while let Some(source) = reader.sources.first() {
            match reader.symbolizer.symbolize_single(source, Input::VirtOffset(address)) {
                Ok(Symbolized::Sym(symbol)) => return with_inlined(binary, &symbol),
                Ok(Symbolized::Unknown(_)) => break,
                Err(error) => {
                    log::debug!("cannot read the symbols of {}: {error}", binary.path().display());
                    reader.sources.remove(0);
                }
            }
        }
        // The function's start lets its calls merge, as they would under a name.
        vec![unnamed(binary, unwinder.function_start(binary, address).unwrap_or(address))]
    }
}

impl Reader {
    fn open(binary: &Binary, detail: Detail, is_python: bool) -> Self {
        let debug_file = debug_file(binary);
        let debug_bytes = match &debug_file {
            Some(path) => fs::metadata(path).map_or(0, |metadata| metadata.len()),
            None => binary.section(".debug_info").map_or(0, |(_, bytes)| bytes.len() as u64),
        };
        // Lines inside libc or Python explain nothing, and unpacking them takes longer than a short run.
        let wants_lines = role::of_library(binary.path()).is_none()
            && !is_python
            && (detail == Detail::Full || debug_bytes <= FRUGAL_DEBUG_BYTES);
        let sources = debug_file.into_iter().chain([binary.contents_path()]).flat_map(|path| {
            let levels = if wants_lines { [true, false].as_slice() } else { &[false] };
            levels.iter().map(move |debug_syms| {
                Source::Elf(Elf { debug_syms: *debug_syms, ..Elf::new(&path) })
            })
        });
        Self {
            symbolizer: Symbolizer::builder()
                .enable_auto_reload(false)
                .enable_demangling(false)
                .build(),
            sources: sources.collect(),
        }
    }
}

/// blazesym follows a debug link by itself, but not a build id alone.
fn debug_file(binary: &Binary) -> Option<PathBuf> {
    let (first, rest) = binary.build_id()?.split_first()?;
    let mut path = format!("{DEBUG_FILES_BY_BUILD_ID}/{first:02x}/");
    rest.iter().try_for_each(|byte| write!(path, "{byte:02x}")).ok()?;
    Some(PathBuf::from(path + ".debug")).filter(|path| path.is_file())
}

fn with_inlined(binary: &Binary, symbol: &Sym) -> Vec<Frame> {
    let located = |name: &str, place: Option<&CodeInfo>| {
        let file = place.map(|place| place.to_path().to_string_lossy().into_owned());
        frame(binary, &demangle(name), file, place.and_then(|place| place.line))
    };
    let inlined = symbol
        .inlined
        .iter()
        .map(|inner| Frame { inlined: true, ..located(&inner.name, inner.code_info.as_ref()) });
    [located(&symbol.name, symbol.code_info.as_deref())].into_iter().chain(inlined).collect()
}

/// blazesym's own demangling takes a C function named `b` for the C++ type `bool`.
fn demangle(name: &str) -> Cow<'_, str> {
    if let Ok(rust) = rustc_demangle::try_demangle(name) {
        return format!("{rust:#}").into();
    }
    let cpp = || cpp_demangle::Symbol::new(name).ok()?.demangle().ok();
    name.starts_with("_Z").then(cpp).flatten().map_or(name.into(), Cow::Owned)
}

fn unnamed(binary: &Binary, address: u64) -> Frame {
    let file_name = binary.path().file_name().unwrap_or_default().to_string_lossy();
    frame(binary, &format!("{file_name}+{address:#x}"), None, None)
}

fn frame(binary: &Binary, name: &str, file: Option<String>, line: Option<u32>) -> Frame {
    let library = role::of_library(binary.path());
    let name = public_name(name);
    Frame {
        name: name.to_owned(),
        language: Language::Native,
        role: role::of_function(name, file.as_deref(), library),
        file,
        line: line.filter(|line| *line != 0),
        module: Some(binary.path().to_string_lossy().into_owned()),
        inlined: false,
    }
}

/// glibc has several names for each function, and which one is found depends on its debug files.
fn public_name(name: &str) -> &str {
    let name = name.split_once("@GLIBC").map_or(name, |(name, _)| name.trim_end_matches('@'));
    let name = name.strip_prefix("__GI_").unwrap_or(name);
    name.strip_prefix("__libc_").filter(|name| is_allocator_function(name)).unwrap_or(name)
}
