//! Which frames of a stack are an allocator's own.

use std::sync::LazyLock;

use rustc_hash::FxHashSet;

use super::catalog::{FAMILIES, OPERATORS};

/// The names under which glibc's symbol tables and debug files list its entry points.
const ALIAS_PREFIXES: [&str; 5] = ["", "__", "__libc_", "__GI___", "__GI___libc_"];

/// The language runtimes' shims between a program and its allocator.
const SHIMS: [&str; 11] = [
    "operator new",
    "operator delete",
    "__rust_alloc",
    "__rust_realloc",
    "__rdl_",
    "__rg_",
    "__rustc::__r",
    "<tikv_jemallocator::",
    "tikv_jemallocator::",
    "<mimalloc::",
    "mimalloc::",
];

static ENTRY_POINTS: LazyLock<FxHashSet<String>> = LazyLock::new(|| {
    let functions = FAMILIES.iter().flat_map(|family| {
        let prefixed = family.prefixes.iter().flat_map(|prefix| family.functions(prefix));
        // Without a prefix, names such as `new` and `expand` could be anyone's.
        let plain =
            ALIAS_PREFIXES.iter().flat_map(|prefix| super::catalog::CUSTOM.functions(prefix));
        prefixed.chain(plain).map(|(name, _)| name)
    });
    functions.chain(OPERATORS.iter().map(|operator| operator.name.to_owned())).collect()
});

/// Whether a demangled function name is an allocator's entry point or one of its internals.
pub fn is_allocator_function(name: &str) -> bool {
    // Symbol versions, and the suffixes of a compiler's clones.
    let name = name.split(['@', '.']).next().unwrap_or(name);
    let name = name.strip_prefix("void* ").unwrap_or(name);
    let mut beginnings = FAMILIES.iter().flat_map(|family| family.internals).chain(&SHIMS);
    ENTRY_POINTS.contains(name) || beginnings.any(|beginning| name.starts_with(beginning))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn allocators_own_their_entry_points_and_internals() {
        for name in [
            "malloc",
            "__GI___libc_realloc",
            "_int_malloc",
            "sysmalloc_mmap.constprop.0",
            "_rjem_je_malloc_default",
            "mallocx",
            "mi_heap_malloc_aligned",
            "tc_newarray",
            "operator new[](unsigned long)",
            "void* fallback_impl<false>(unsigned long)",
            "__rustc::__rdl_alloc",
        ] {
            assert!(is_allocator_function(name), "{name}");
        }
    }

    #[test]
    fn similar_names_stay_the_programs() {
        for name in ["main", "new", "expand", "xmalloc", "free_list", "mi_open", "tc_getattr"] {
            assert!(!is_allocator_function(name), "{name}");
        }
    }
}
