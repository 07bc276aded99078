//! Memory that a file manages where no probe can see it.

use memchr::memmem;

use super::{
    catalog::FAMILIES,
    discover::{Found, Functions},
};
use crate::binary::{Binary, linkage::Linkage};

const SANITIZERS: [(&str, &str); 5] = [
    ("__asan_init", "AddressSanitizer"),
    ("__hwasan_init", "HWAddressSanitizer"),
    ("__msan_init", "MemorySanitizer"),
    ("__tsan_init", "ThreadSanitizer"),
    ("__lsan_init", "LeakSanitizer"),
];

/// How much constant data is searched for a stripped allocator, while its process is held.
const MAX_SEARCHED_BYTES: usize = 64 << 20;

const SEE_RESIDENT: &str =
    "its blocks are missing from the heap; --memory resident shows its pages";

/// What stands behind a plain `malloc` that is no known allocator's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OtherMalloc {
    /// The dynamic loader's start-up allocator, or a wrapper whose calls are seen further on.
    Harmless,
    Sanitizer(&'static str),
    Unknown,
}

impl OtherMalloc {
    pub fn of(functions: &Functions, linkage: &Linkage) -> Self {
        if functions.address("malloc").is_none() || functions.address("free").is_none() {
            return Self::Harmless;
        }
        if let Some((_, name)) = SANITIZERS.iter().find(|(mark, _)| functions.has_any(&[mark])) {
            return Self::Sanitizer(name);
        }
        let is_loader =
            functions.has_any(&["_dl_allocate_tls"]) && !functions.has_any(&["__libc_start_main"]);
        let is_wrapper = linkage.imports_any(&["__libc_malloc"])
            || linkage.imports_any(&["dlsym", "dlvsym"])
                && !linkage.imports_any(&["mmap", "mmap64", "sbrk"]);
        if is_loader || is_wrapper { Self::Harmless } else { Self::Unknown }
    }
}

pub fn warnings(
    binary: &Binary,
    functions: &Functions,
    linkage: &Linkage,
    found: &[Found],
    other_malloc: OtherMalloc,
) -> Vec<String> {
    let path = binary.path().display();
    let mut warnings: Vec<String> = stripped_allocators(binary, functions, linkage, found)
        .map(|name| {
            format!("{path} holds {name} but is stripped of its symbols, so {SEE_RESIDENT}")
        })
        .collect();
    if binary.section(".go.buildinfo").is_some() {
        warnings.push(format!("{path} has Go's own allocator, so {SEE_RESIDENT}"));
    }
    if !warnings.is_empty() || found.iter().any(|found| found.serves_malloc) {
        return warnings;
    }
    match other_malloc {
        OtherMalloc::Sanitizer(name) => {
            warnings.push(format!("{path} replaces malloc with {name}'s, so {SEE_RESIDENT}"));
        }
        OtherMalloc::Unknown => warnings.push(format!(
            "{path} defines a malloc that is no known allocator's; unless it only wraps one, \
             trace it with --allocator-prefix ''"
        )),
        OtherMalloc::Harmless if functions.is_empty() && linkage.is_self_contained() => warnings
            .push(format!(
                "{path} is linked statically and stripped of its symbols, so {SEE_RESIDENT}"
            )),
        OtherMalloc::Harmless => {}
    }
    warnings
}

fn stripped_allocators<'a>(
    binary: &'a Binary,
    functions: &'a Functions,
    linkage: &Linkage,
    found: &'a [Found],
) -> impl Iterator<Item = &'static str> {
    let size_of = |section| binary.section(section).map_or(0, |(_, contents)| contents.len());
    // `strip -x` leaves a table with little more than the exported names.
    let is_stripped = size_of(".symtab") <= 2 * size_of(".dynsym");
    // Every allocator with a fingerprint gives pages back this way, and few other files do.
    let may_allocate = linkage.is_self_contained() || linkage.imports_any(&["madvise"]);
    let constants = binary.section(".rodata").filter(|_| is_stripped && may_allocate);
    let constants = constants.map_or(&[][..], |(_, all)| &all[..all.len().min(MAX_SEARCHED_BYTES)]);
    FAMILIES
        .iter()
        .filter(|family| !found.iter().any(|found| found.family.name == family.name))
        .filter(|family| !functions.has_any(family.inlined_with))
        .filter(move |family| {
            family.fingerprint.is_some_and(|text| holds_c_string(constants, text))
        })
        .map(|family| family.name)
}

/// The terminator tells an allocator's message from memtrace's own copy of it.
fn holds_c_string(data: &[u8], text: &str) -> bool {
    memmem::find_iter(data, text).any(|start| data.get(start + text.len()) == Some(&0))
}
