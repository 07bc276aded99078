//! Builds the binary under test and the program that holds the test cases.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use memtrace_tests::setup::{self, output_of};
use nix::unistd::{getegid, geteuid};
use serde_json::Value;

use crate::shell::{self, command, run};

/// Builds `memtrace` as it is released.
pub fn build_memtrace() -> Result<PathBuf> {
    run(command("cargo").args(["build", "--release", "--bin", "memtrace"]))?;
    Ok(shell::target().join("release/memtrace"))
}

/// Unless `MEMTRACE_BIN` names the binary, builds it as the user and repeats this task as root.
pub fn rerun_with_memtrace() -> Option<Result<()>> {
    std::env::var_os("MEMTRACE_BIN").is_none().then(|| {
        let memtrace = build_memtrace()?;
        let mut again = privileged(&std::env::current_exe()?);
        run(again.args(std::env::args_os().skip(1)).env("MEMTRACE_BIN", memtrace))
    })
}

/// Builds the cases, and returns their executable.
pub fn build_cases() -> Result<PathBuf> {
    let build = ["test", "--release", "--no-run", "--test=cases"];
    let messages = output_of(
        command("cargo")
            .args(build)
            .arg("--message-format=json-render-diagnostics")
            .stderr(Stdio::inherit()),
    )?;
    (messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()))
        .filter(|message| message["target"]["name"] == "cases")
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("cargo built no executable for the cases")
}

/// Runs a program that was built as the user with root's rights, and the user's tools and cache.
pub fn privileged(program: &Path) -> Command {
    let mut command = if geteuid().is_root() {
        command(program)
    } else {
        setup::say("tracing needs root, so this goes through sudo");
        let mut sudo = command("sudo");
        // sudo resets these two, whatever it is told to preserve.
        let kept = ["PATH", "HOME"]
            .map(|name| format!("{name}={}", std::env::var(name).unwrap_or_default()));
        sudo.args(["--preserve-env", "env"]).args(kept);
        // What root adds to the cache must stay the user's to extend and delete.
        let hand_back = format!(
            "trap 'chown -hR {}:{} \"${}\"' EXIT INT; \"$@\"",
            geteuid(),
            getegid(),
            setup::CACHE_VARIABLE
        );
        sudo.args(["sh", "-c", &hand_back, "sh"]).arg(program);
        sudo
    };
    command.env(setup::CACHE_VARIABLE, setup::cache());
    command
}
