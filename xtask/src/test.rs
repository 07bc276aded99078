//! Every check, in the order that finds the cheapest failures first.

use std::path::{Path, PathBuf};

use anyhow::Result;
use memtrace_tests::setup::say;

use crate::cases::{build_cases, privileged};
use crate::shell::{self, command, run};
use crate::{bpf, lint, vm};

pub fn main() -> Result<()> {
    say("rebuilding the BPF programs");
    let object = bpf::build()?;
    lint::check()?;

    say("running the unit tests");
    let unit_tests = ["test", "--locked", "--release", "--lib", "--bins"];
    run(command("cargo").args(unit_tests).env(bpf::OBJECT_VARIABLE, &object))?;

    say("installing memtrace into the target folder");
    let memtrace = install(&object)?;
    say("running the cases");
    run(privileged(&build_cases()?).env("MEMTRACE_BIN", &memtrace))?;
    vm::run_short_set(&memtrace)?;
    say("all checks passed");
    Ok(())
}

fn install(object: &Path) -> Result<PathBuf> {
    let root = shell::target().join("installed");
    let mut install = command("cargo");
    install.args(["install", "--locked", "--force", "--path", "memtrace-daemon"]);
    install.arg("--root").arg(&root).arg("--target-dir").arg(shell::target());
    run(install.env(bpf::OBJECT_VARIABLE, object))?;
    Ok(root.join("bin/memtrace"))
}
