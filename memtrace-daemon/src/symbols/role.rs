//! Tells an application's native code from what it rests on.

use std::path::Path;

use crate::{binary::is_allocator_function, model::Role};

const ALLOCATOR_LIBRARIES: [&str; 5] =
    ["libjemalloc", "libmimalloc", "libtcmalloc", "libcuda.so", "libcudart"];
const STANDARD_LIBRARIES: [&str; 13] = [
    "libc.so",
    "libc-2.",
    "libm.so",
    "libpthread",
    "libdl.",
    "librt.",
    "ld-linux",
    "ld-musl",
    "libc.musl",
    "libstdc++",
    "libc++",
    "libgcc_s",
    "libstd-",
];

/// How names in the standard libraries of Rust, C++, Go, C and V8 begin, where those are linked in.
const STANDARD_PREFIXES: &[&str] = &[
    "std::",
    "core::",
    "alloc::",
    "hashbrown::",
    "__rust",
    "__rdl_",
    "__rg_",
    "__gnu_cxx::",
    "__cxa_",
    "runtime.",
    "runtime/",
    "internal/",
    "bytes.",
    "strings.",
    "slices.",
    "maps.",
    "__libc_",
    "_IO_",
    "__mem",
    "__str",
    "_start",
    "gcWriteBarrier",
    "v8::",
    "Builtins_",
    "heap::base::",
];
const STANDARD_FUNCTIONS: [&str; 9] = [
    "memset",
    "memcpy",
    "memmove",
    "strdup",
    "strndup",
    "mmap",
    "mmap64",
    "mremap",
    "start_thread",
];
/// Inlined functions come with bare names, but also with their source files.
const STANDARD_SOURCES: [&str; 6] = [
    "/rustc/",
    "/rust/deps/",
    "/rustlib/src/rust/",
    "/include/c++/",
    "/include/x86_64-linux-gnu/",
    "/usr/include/bits/",
];

/// The role of all code in a library that is known by its name.
pub fn of_library(path: &Path) -> Option<Role> {
    let name = path.file_name()?.to_str()?;
    let is_among = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    if is_among(&ALLOCATOR_LIBRARIES) {
        Some(Role::Allocator)
    } else {
        is_among(&STANDARD_LIBRARIES).then_some(Role::Standard)
    }
}

pub fn of_function(name: &str, source: Option<&str>, library: Option<Role>) -> Role {
    if is_allocator_function(name) || is_cuda_runtime(name) {
        return Role::Allocator;
    }
    let is_standard_source = |path: &str| STANDARD_SOURCES.iter().any(|part| path.contains(part));
    library.unwrap_or(if is_standard_name(name) || source.is_some_and(is_standard_source) {
        Role::Standard
    } else {
        Role::Application
    })
}

/// Where the CUDA runtime is linked in: its internals, and the calls that allocate.
fn is_cuda_runtime(name: &str) -> bool {
    let name = name.strip_prefix("cudaError ").unwrap_or(name);
    ["libcudart_static_", "__cudart", "cudart::", "cudaMalloc", "cudaHostAlloc", "cudaHostRegister"]
        .iter()
        .any(|prefix| name.starts_with(prefix))
}

fn is_standard_name(name: &str) -> bool {
    let has_prefix = |path: &str| STANDARD_PREFIXES.iter().any(|prefix| path.starts_with(prefix));
    if let Some(qualified) = name.strip_prefix('<') {
        // In Rust's `<Type as Trait>::method`, a bare type such as `T` or `[u8]` is nobody's, so
        // the trait decides.
        let (of_type, of_trait) = qualified.split_once(" as ").unwrap_or((qualified, "core::"));
        let of_type = of_type.trim_start_matches(['&', '*', '[', '(']).trim_start_matches("mut ");
        let is_bare = !of_type.split(['<', '>']).next().unwrap_or_default().contains("::");
        return has_prefix(if is_bare { of_trait } else { of_type });
    }
    // A C++ template function's name begins with its return type.
    let before_arguments = name.split(['<', '(']).next().unwrap_or(name);
    has_prefix(before_arguments.rsplit(' ').next().unwrap_or(name))
        || STANDARD_FUNCTIONS.contains(&name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn standard_libraries_are_told_from_their_users() {
        for (name, role) in [
            ("alloc::raw_vec::RawVec<T,A>::grow_one", Role::Standard),
            ("<alloc::vec::Vec<T> as core::clone::Clone>::clone", Role::Standard),
            ("<T as alloc::slice::hack::ConvertVec>::to_vec", Role::Standard),
            ("<polars_core::Series as core::clone::Clone>::clone", Role::Application),
            ("void std::vector<int>::_M_realloc_insert<int>(int&&)", Role::Standard),
            ("load(std::string const&)", Role::Application),
            ("runtime.mallocgc", Role::Standard),
            ("cudaMallocAsync_ptsz", Role::Allocator),
            ("main.leak", Role::Application),
        ] {
            assert_eq!(of_function(name, None, None), role, "{name}");
        }
    }
}
