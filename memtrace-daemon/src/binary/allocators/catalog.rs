//! The known allocators, as data. A new one is an entry in [`FAMILIES`].

use memtrace_common::probe::{Argument, Effect, NO_ARGUMENT, Signature};

/// An allocator's function, named without its prefix.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub name: &'static str,
    /// A sized free names its size here, which only placement uses.
    pub signature: Signature,
    pub may_throw: bool,
    /// Some builds implement it on top of other entry points, whose probes then suffice.
    pub may_wrap: bool,
}

pub struct Family {
    pub name: &'static str,
    /// Prefixes that identify it wherever they occur.
    pub prefixes: &'static [&'static str],
    /// Functions that, all under one prefix, identify it whatever the prefix is.
    pub telltales: &'static [&'static str],
    /// A file that defines one of these has this allocator behind its plain `malloc`.
    pub marks: &'static [&'static str],
    /// A file that defines one of these has the allocator inlined into its callers, so that
    /// probes would see only some of the frees.
    pub inlined_with: &'static [&'static str],
    /// Beyond [`STANDARD`].
    pub entries: &'static [&'static [Entry]],
    /// Infixes under which `with_handle` occurs again, with a heap as the first argument.
    pub handles: &'static [&'static str],
    pub with_handle: &'static [Entry],
    pub has_operators: bool,
    /// The fast path of `free` is for blocks in slabs alone, and tests a bit to know.
    pub frees_slabs_fast: bool,
    /// How many calls below its entry points it calls `mmap` at most, or 0 if its calls cannot be
    /// followed that far.
    pub mmap_depth: usize,
    /// It maps memory from constructors, threads of its own or paths that carry no probe.
    pub maps_outside_calls: bool,
    /// A C string that every build holds, which gives away a stripped copy.
    pub fingerprint: Option<&'static str>,
    /// How the names of its internal functions begin.
    pub internals: &'static [&'static str],
}

const NONE: Argument = NO_ARGUMENT;

const fn entry(name: &'static str, effect: Effect, [pointer, size, count]: [Argument; 3]) -> Entry {
    let signature = Signature { effect, size, count, pointer };
    Entry { name, signature, may_throw: false, may_wrap: false }
}

const fn allocate(name: &'static str, size: Argument) -> Entry {
    entry(name, Effect::Allocate, [NONE, size, NONE])
}

const fn allocate_array(name: &'static str) -> Entry {
    entry(name, Effect::Allocate, [NONE, 1, 0])
}

const fn reallocate(name: &'static str) -> Entry {
    entry(name, Effect::Reallocate, [0, 1, NONE])
}

const fn reallocate_array(name: &'static str) -> Entry {
    entry(name, Effect::Reallocate, [0, 2, 1])
}

const fn free(name: &'static str) -> Entry {
    entry(name, Effect::Free, [0, NONE, NONE])
}

const fn free_sized(name: &'static str, size: Argument) -> Entry {
    entry(name, Effect::Free, [0, size, NONE])
}

/// The `nothrow` forms count as throwing too: an allocator built as C lets a new-handler's
/// exception through them.
const fn new(name: &'static str) -> Entry {
    allocate(name, 0).throwing()
}

impl Entry {
    const fn wrapping(self) -> Self {
        Self { may_wrap: true, ..self }
    }

    const fn throwing(self) -> Self {
        Self { may_throw: true, ..self.wrapping() }
    }

    /// The same function with one more argument in front.
    pub fn behind_handle(self) -> Self {
        let shift = |argument: Argument| argument.saturating_add(1);
        let Signature { effect, size, count, pointer } = self.signature;
        let signature =
            Signature { effect, size: shift(size), count: shift(count), pointer: shift(pointer) };
        Self { signature, ..self }
    }
}

pub const STANDARD: &[Entry] = &[
    allocate("malloc", 0),
    allocate_array("calloc"),
    reallocate("realloc"),
    reallocate_array("reallocarray").wrapping(),
    allocate("memalign", 1),
    allocate("aligned_alloc", 1),
    entry("posix_memalign", Effect::AllocateThrough, [0, 2, NONE]),
    allocate("valloc", 0),
    allocate("pvalloc", 0),
    free("free"),
    free("cfree"),
    free_sized("free_sized", 1).wrapping(),
    free_sized("free_aligned_sized", 2).wrapping(),
];

/// The replaceable C++ operators, which no prefix applies to.
pub const OPERATORS: &[Entry] = &[
    new("_Znwm"),
    new("_Znam"),
    new("_ZnwmRKSt9nothrow_t"),
    new("_ZnamRKSt9nothrow_t"),
    new("_ZnwmSt11align_val_t"),
    new("_ZnamSt11align_val_t"),
    new("_ZnwmSt11align_val_tRKSt9nothrow_t"),
    new("_ZnamSt11align_val_tRKSt9nothrow_t"),
    free("_ZdlPv").wrapping(),
    free("_ZdaPv").wrapping(),
    free("_ZdlPvRKSt9nothrow_t").wrapping(),
    free("_ZdaPvRKSt9nothrow_t").wrapping(),
    free("_ZdlPvSt11align_val_t").wrapping(),
    free("_ZdaPvSt11align_val_t").wrapping(),
    free("_ZdlPvSt11align_val_tRKSt9nothrow_t").wrapping(),
    free("_ZdaPvSt11align_val_tRKSt9nothrow_t").wrapping(),
    free_sized("_ZdlPvm", 1).wrapping(),
    free_sized("_ZdaPvm", 1).wrapping(),
    free_sized("_ZdlPvmSt11align_val_t", 1).wrapping(),
    free_sized("_ZdaPvmSt11align_val_t", 1).wrapping(),
];

const JEMALLOC: &[Entry] = &[
    allocate("mallocx", 0),
    reallocate("rallocx"),
    entry("xallocx", Effect::ResizeInPlace, [0, 1, 2]),
    free("dallocx"),
    free_sized("sdallocx", 1),
];

const MIMALLOC_WITH_HEAP: &[Entry] = &[
    allocate("malloc", 0),
    allocate("malloc_small", 0),
    allocate("malloc_aligned", 0),
    allocate("malloc_aligned_at", 0),
    allocate("zalloc", 0),
    allocate("zalloc_small", 0),
    allocate("zalloc_aligned", 0),
    allocate("zalloc_aligned_at", 0),
    allocate("umalloc", 0),
    allocate_array("mallocn"),
    allocate_array("calloc"),
    allocate_array("calloc_aligned"),
    allocate_array("calloc_aligned_at"),
    reallocate("realloc"),
    reallocate("reallocf").wrapping(),
    reallocate("realloc_aligned"),
    reallocate("realloc_aligned_at"),
    reallocate("rezalloc"),
    reallocate("rezalloc_aligned"),
    reallocate("rezalloc_aligned_at"),
    reallocate_array("reallocn"),
    reallocate_array("recalloc"),
    reallocate_array("recalloc_aligned"),
    reallocate_array("recalloc_aligned_at"),
    new("alloc_new"),
    allocate_array("alloc_new_n").throwing(),
];

const MIMALLOC: &[Entry] = &[
    allocate("umalloc_small", 0),
    allocate("umalloc_aligned", 0),
    allocate("uzalloc", 0),
    allocate("uzalloc_aligned", 0),
    allocate_array("ucalloc"),
    reallocate("urealloc"),
    reallocate("expand"),
    new("new"),
    new("new_nothrow"),
    new("new_aligned"),
    new("new_aligned_nothrow"),
    allocate_array("new_n").throwing(),
    reallocate("new_realloc").throwing(),
    reallocate_array("new_reallocn").throwing(),
    free("ufree"),
    free("free_small"),
    free("free_aligned"),
    free_sized("free_size", 1),
    free_sized("free_size_aligned", 1),
];

const TCMALLOC: &[Entry] = &[
    allocate("malloc_skip_new_handler", 0),
    new("new"),
    new("newarray"),
    new("new_nothrow"),
    new("newarray_nothrow"),
    new("new_aligned"),
    new("newarray_aligned"),
    new("new_aligned_nothrow"),
    new("newarray_aligned_nothrow"),
    free("delete"),
    free("deletearray"),
    free("delete_nothrow"),
    free("deletearray_nothrow"),
    free("delete_aligned"),
    free("deletearray_aligned"),
    free("delete_aligned_nothrow"),
    free("deletearray_aligned_nothrow"),
    free_sized("delete_sized", 1),
    free_sized("deletearray_sized", 1),
    free_sized("delete_sized_aligned", 1),
    free_sized("deletearray_sized_aligned", 1),
    free_sized("sdallocx", 1),
];

/// What `--allocator-prefix` finds when no family's telltales are there.
pub const CUSTOM: Family = Family {
    name: "custom",
    prefixes: &[],
    telltales: &[],
    marks: &[],
    inlined_with: &[],
    entries: &[JEMALLOC],
    handles: &[],
    with_handle: &[],
    has_operators: true,
    frees_slabs_fast: false,
    mmap_depth: 0,
    maps_outside_calls: false,
    fingerprint: None,
    internals: &[],
};

/// Replacement allocators come first: in a static program they displace the C library's.
pub static FAMILIES: &[Family] = &[
    Family {
        name: "tcmalloc",
        prefixes: &["tc_"],
        telltales: &["malloc", "malloc_skip_new_handler"],
        marks: &["TCMallocInternalMalloc"],
        entries: &[TCMALLOC],
        fingerprint: Some("TCMALLOC_RELEASE_RATE"),
        internals: &["tcmalloc::", "TCMalloc", "SbrkSysAllocator::", "MmapSysAllocator::"],
        ..CUSTOM
    },
    Family {
        name: "mimalloc",
        prefixes: &["mi_"],
        telltales: &["malloc", "heap_malloc_aligned"],
        inlined_with: &["PyObject_Malloc"],
        entries: &[MIMALLOC_WITH_HEAP, MIMALLOC],
        handles: &["heap_", "theap_"],
        with_handle: MIMALLOC_WITH_HEAP,
        mmap_depth: 14,
        maps_outside_calls: true,
        fingerprint: Some("mimalloc: warning: "),
        internals: &[
            "_mi_",
            "arrow_mi_",
            "mi_arena",
            "mi_find_",
            "mi_free_",
            "mi_heap_",
            "mi_huge_",
            "mi_large_",
            "mi_os_",
            "mi_page_",
            "mi_segment",
            "mi_theap_",
            "mi_try_new",
        ],
        ..CUSTOM
    },
    Family {
        name: "jemalloc",
        prefixes: &["_rjem_", "je_", "je_arrow_", "duckdb_je_"],
        telltales: &["mallocx", "rallocx"],
        marks: &["mallocx", "mallctl", "sdallocx"],
        frees_slabs_fast: true,
        mmap_depth: 14,
        maps_outside_calls: true,
        fingerprint: Some("<jemalloc>: Error in munmap(): %s\n"),
        internals: &[
            "_rjem_",
            "je_",
            "duckdb_je_",
            "do_rallocx",
            "imalloc",
            "fallback_impl<",
            "newImpl<",
            "handleOOM(",
        ],
        ..CUSTOM
    },
    Family {
        name: "glibc",
        marks: &["gnu_get_libc_version", "_int_malloc"],
        entries: &[],
        has_operators: false,
        mmap_depth: 5,
        fingerprint: Some("double free or corruption (out)"),
        internals: &[
            "_int_malloc",
            "_int_free",
            "_int_realloc",
            "_int_memalign",
            "_mid_memalign",
            "sysmalloc",
            "malloc_consolidate",
            "mremap_chunk",
            "tcache_init",
            "__libc_malloc",
        ],
        ..CUSTOM
    },
    Family {
        name: "musl",
        marks: &["__dls3", "__libc_malloc_impl", "__simple_malloc", "__malloc_donate"],
        entries: &[],
        has_operators: false,
        internals: &["__malloc_alloc", "__simple_malloc", "alloc_slot", "alloc_group"],
        ..CUSTOM
    },
];

impl Family {
    /// Its functions under `prefix`, with their full names.
    pub fn functions(&self, prefix: &str) -> impl Iterator<Item = (String, Entry)> {
        let plain = STANDARD.iter().chain(self.entries.iter().copied().flatten());
        let plain = plain.map(move |entry| (format!("{prefix}{}", entry.name), *entry));
        let with_handle = self.handles.iter().flat_map(move |handle| {
            let entries = self.with_handle.iter();
            entries.map(move |entry| {
                (format!("{prefix}{handle}{}", entry.name), entry.behind_handle())
            })
        });
        plain.chain(with_handle)
    }
}
