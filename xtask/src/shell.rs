//! Running other programs in the workspace, with their output on the terminal.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;
use std::{env, iter};

use anyhow::{Context, Result, ensure};
use memtrace_tests::setup::{output_of, workspace};

/// A command that starts in the root of the checkout.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(workspace());
    // `cargo run` describes xtask's own package in these, and build scripts that watch them rerun.
    for (name, _) in env::vars_os() {
        let name = name.to_string_lossy();
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            command.env_remove(&*name);
        }
    }
    command
}

pub fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().to_owned();
    let status = command.status().with_context(|| format!("cannot start {}", program.display()))?;
    let words: Vec<_> = command.get_args().map(OsStr::to_string_lossy).collect();
    ensure!(status.success(), "`{} {}` failed, {status}", program.display(), words.join(" "));
    Ok(())
}

/// Puts a folder at the front of the command's PATH.
pub fn prepend_path(command: &mut Command, folder: PathBuf) -> Result<()> {
    let own = command.get_envs().find(|(name, _)| *name == "PATH").and_then(|(_, value)| value);
    let path = own.map(OsStr::to_owned).or_else(|| env::var_os("PATH")).unwrap_or_default();
    command.env("PATH", env::join_paths(iter::once(folder).chain(env::split_paths(&path)))?);
    Ok(())
}

/// Cargo's target folder.
pub fn target() -> PathBuf {
    workspace().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// The files of the checkout, committed or not, that match git's pathspecs.
pub fn files(patterns: &[&str]) -> Result<Vec<String>> {
    let list = ["ls-files", "--cached", "--others", "--exclude-standard", "-z", "--"];
    let names = output_of(command("git").args(list).args(patterns))?;
    let names = names.split_terminator('\0').filter(|name| workspace().join(name).exists());
    Ok(names.map(str::to_owned).collect())
}
