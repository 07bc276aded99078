//! Chooses the BPF object to embed, and refuses one that is older than its sources.
//!
//! The object is committed so that installing memtrace needs neither LLVM nor bpf-linker.

#[path = "bpf/sources.rs"]
mod sources;

use std::path::{Path, PathBuf};
use std::{env, fs, io};

/// Holds the object's path for `include_bytes!`. Set it to embed another build of the programs.
const OBJECT_VARIABLE: &str = "MEMTRACE_BPF_OBJECT";

fn main() -> io::Result<()> {
    // Not `env!`: checkouts that share a target folder share this script's executable too.
    let workspace = Path::new(&env::var_os("CARGO_MANIFEST_DIR").unwrap_or_default()).join("..");
    for path in sources::SOURCES.iter().chain([&sources::RECORDED_HASH]) {
        println!("cargo::rerun-if-changed=../{path}");
    }
    println!("cargo::rerun-if-env-changed={OBJECT_VARIABLE}");

    let recorded = fs::read_to_string(workspace.join(sources::RECORDED_HASH)).unwrap_or_default();
    if recorded.trim() != sources::hash(&workspace)?.trim() {
        println!(
            "cargo::error={} was built from other sources than those in memtrace-ebpf and \
             memtrace-common. Refresh it with `cargo xtask bpf`.",
            sources::OBJECT
        );
    }
    let object =
        env::var_os(OBJECT_VARIABLE).map_or_else(|| workspace.join(sources::OBJECT), PathBuf::from);
    println!("cargo::rustc-env={OBJECT_VARIABLE}={}", object.display());
    Ok(())
}
