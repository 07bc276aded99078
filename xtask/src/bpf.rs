//! Builds memtrace-ebpf into the object that the daemon embeds.

#[path = "../../memtrace-daemon/bpf/sources.rs"]
mod sources;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use memtrace_tests::setup::{self, output_of, say, workspace};

use crate::shell::{self, command, prepend_path, run};

/// Makes the daemon embed another object than the committed one.
pub const OBJECT_VARIABLE: &str = "MEMTRACE_BPF_OBJECT";
const TARGET: &str = "bpfel-unknown-none";
/// bpf-linker reads rustc's bitcode, so this LLVM must be as new as rustc's.
const LLVM: &str = "22";
const LINKER_VERSION: &str = "0.13.0";
const FALLBACK_TOOLCHAIN: [&str; 2] = ["rust=1.95.0", "rust-src=1.95.0"];
const RUSTUP_LIMIT_SECONDS: &str = "120";
const RUSTFLAGS: [&str; 4] =
    ["--cfg=bpf_target_arch=\"x86_64\"", "-Ctarget-cpu=v3", "-Cdebuginfo=2", "-Clink-arg=--btf"];

/// Rebuilds the committed object and records the hash of its sources.
pub fn refresh() -> Result<()> {
    let hash = sources::hash(workspace())?;
    let object = fs::read(build()?)?;
    write_if_changed(&committed(), &object)?;
    write_if_changed(&workspace().join(sources::RECORDED_HASH), hash.as_bytes())?;
    say(format_args!("{} is up to date, {} KiB", sources::OBJECT, object.len().div_ceil(1024)));
    Ok(())
}

pub fn committed() -> PathBuf {
    workspace().join(sources::OBJECT)
}

pub fn clippy() -> Result<()> {
    run(cargo_for_bpf("clippy")?.args(["--", "-D", "warnings"]))
}

/// Compiles the programs, leaving the checkout as it is, and returns the stripped object.
pub fn build() -> Result<PathBuf> {
    run(&mut cargo_for_bpf("build")?)?;
    let linked = target().join(TARGET).join("bpf/memtrace-ebpf");
    let stripped = target().join("memtrace.o");
    run(command(llvm_tools().join("llvm-objcopy"))
        .arg("--strip-debug")
        .arg(linked)
        .arg(&stripped))?;

    let text = String::from_utf8_lossy(&fs::read(&stripped)?).into_owned();
    for local in [workspace(), &setup::cache(), Path::new("/.cargo"), Path::new("/.rustup")] {
        let local = format!("{}/", local.display());
        ensure!(!text.contains(&local), "the BPF object gives away the local path {local}");
    }
    Ok(stripped)
}

/// Leaves an equal file untouched, so that cargo sees no reason to rebuild.
fn write_if_changed(path: &Path, content: &[u8]) -> Result<()> {
    if !fs::read(path).is_ok_and(|old| old == content) {
        fs::write(path, content)?;
    }
    Ok(())
}

fn target() -> PathBuf {
    shell::target().join("ebpf")
}

fn llvm_tools() -> PathBuf {
    format!("/usr/lib/llvm-{LLVM}/bin").into()
}

fn cargo_for_bpf(verb: &str) -> Result<Command> {
    let toolchain = toolchain_with_sources()?;
    let mut cargo = command(toolchain.join("cargo"));
    prepend_path(&mut cargo, toolchain)?;
    prepend_path(&mut cargo, linker()?)?;
    // The BPF target ships no `core`, and building one is unstable.
    cargo.env("RUSTC_BOOTSTRAP", "1").env("CARGO_ENCODED_RUSTFLAGS", RUSTFLAGS.join("\x1f"));
    cargo.env("CARGO_PROFILE_BPF_TRIM_PATHS", "all");
    cargo.args([verb, "--package=memtrace-ebpf", "--profile=bpf", "--target", TARGET]);
    cargo.args(["-Zbuild-std=core", "-Ztrim-paths", "--target-dir"]).arg(target());
    Ok(cargo)
}

/// The `bin` folder of a toolchain that has the source of `core`.
fn toolchain_with_sources() -> Result<PathBuf> {
    let sysroot = PathBuf::from(output_of(command("rustc").arg("--print=sysroot"))?.trim());
    let has_sources = || sysroot.join("lib/rustlib/src/rust/library/core").is_dir();
    if !has_sources() {
        // Remembering a failed attempt spares every later build the wait.
        setup::cached(
            &format!("rustup/{}", setup::digest([sysroot.as_os_str().as_encoded_bytes()])),
            |_| {
                say("installing with rustup: rust-src");
                let add = [RUSTUP_LIMIT_SECONDS, "rustup", "component", "add", "rust-src"];
                if output_of(command("timeout").args(add)).is_err() {
                    say(
                        "rustup cannot add rust-src, so conda-forge's Rust builds the BPF programs",
                    );
                }
                Ok(())
            },
        )?;
    }
    if has_sources() { Ok(sysroot.join("bin")) } else { setup::conda(&FALLBACK_TOOLCHAIN) }
}

/// The folder that holds bpf-linker.
fn linker() -> Result<PathBuf> {
    setup::debian(&[&format!("llvm-{LLVM}-dev"), &format!("libpolly-{LLVM}-dev"), "libzstd-dev"])?;
    let root = setup::cache().join("bpf-linker");
    let _lock = setup::lock("bpf-linker")?;
    let version = output_of(command(root.join("bin/bpf-linker")).arg("--version"));
    if !version.is_ok_and(|version| version.contains(LINKER_VERSION)) {
        say(format_args!("installing from crates.io: bpf-linker {LINKER_VERSION}"));
        let mut install = command("cargo");
        prepend_path(&mut install, llvm_tools())?;
        install.args(["install", "bpf-linker", "--locked", "--force", "--version", LINKER_VERSION]);
        install.args(["--no-default-features", "--features", &format!("llvm-{LLVM}")]);
        run(install.arg("--root").arg(&root))?;
    }
    Ok(root.join("bin"))
}
