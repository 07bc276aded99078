//! Every check, in the order that finds the cheapest failures first.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use memtrace_tests::setup::{self, output_of, say, workspace};

use crate::cases::{build_cases, privileged};
use crate::shell::{self, command, files, run};
use crate::{bpf, lint, vm};

/// The unit tests compile far sooner without optimisation, and check more with these on.
const UNIT_TEST_PROFILE: [&str; 2] = ["opt-level=0", "overflow-checks=true"];

pub fn main() -> Result<()> {
    say("rebuilding the BPF programs");
    let rebuilt = bpf::build()?;
    lint::check()?;

    say("running the unit tests");
    let mut unit_tests = command("cargo");
    for setting in UNIT_TEST_PROFILE {
        unit_tests.arg(format!("--config=profile.release.package.memtrace-daemon.{setting}"));
    }
    run(unit_tests.args(["test", "--locked", "--release", "--lib", "--bins"]))?;

    install_debian_packages()?;
    let cases = build_cases()?;
    let repository = commit_working_tree()?;
    let mut memtrace = install(&repository, None)?;
    if fs::read(&rebuilt)? != fs::read(bpf::committed())? {
        say("this toolchain compiles other BPF code than is committed, so both get tested");
        run(privileged(&cases).arg("tutorial::").env("MEMTRACE_BIN", &memtrace))?;
        memtrace = install(&repository, Some(&rebuilt))?;
    }
    say("running the cases");
    run(privileged(&cases).env("MEMTRACE_BIN", &memtrace))?;
    vm::run_short_set(&memtrace)?;
    say("all checks passed");
    Ok(())
}

/// Each case installs what it names in `debian(&[..])`. Doing it for all of them beforehand keeps
/// apt from upgrading a library under another case.
fn install_debian_packages() -> Result<()> {
    let mut packages = BTreeSet::new();
    for file in files(&["tests/cases/*.rs", "tests/src/*.rs", ":!tests/src/setup.rs"])? {
        let text = fs::read_to_string(workspace().join(file))?;
        for call in text.split("debian(&[").skip(1) {
            let list = call.split(']').next().unwrap_or_default();
            packages.extend(list.split('"').skip(1).step_by(2).map(str::to_owned));
        }
    }
    setup::debian(&packages.iter().map(String::as_str).collect::<Vec<_>>())
}

/// Makes a repository of the checkout as it stands, committed or not, and leaves its own alone.
fn commit_working_tree() -> Result<PathBuf> {
    let repository = shell::target().join("install-source.git");
    if repository.exists() {
        fs::remove_dir_all(&repository)?;
    }
    output_of(command("git").args(["init", "--bare"]).arg(&repository))?;
    for arguments in [&["add", "--all"][..], &["commit", "--message=Snapshot"]] {
        let mut git = command("git");
        git.env("GIT_DIR", &repository).env("GIT_WORK_TREE", workspace());
        git.env("GIT_CONFIG_GLOBAL", "/dev/null").env_remove("GIT_INDEX_FILE");
        // The same files then give the same commit, which cargo need not build again.
        for role in ["AUTHOR", "COMMITTER"] {
            git.env(format!("GIT_{role}_NAME"), "xtask").env(format!("GIT_{role}_EMAIL"), "xtask");
            git.env(format!("GIT_{role}_DATE"), "2000-01-01T00:00:00Z");
        }
        output_of(git.args(arguments))?;
    }
    Ok(repository)
}

/// Installs as the README tells users to, with the committed BPF object or another.
fn install(repository: &Path, object: Option<&Path>) -> Result<PathBuf> {
    say("installing memtrace with `cargo install --git`, into the target folder");
    let root = shell::target().join("installed");
    let mut install = command("cargo");
    install.args(["install", "--locked", "--force", "memtrace-daemon", "--git"]);
    install.arg(format!("file://{}", repository.display()));
    install.arg("--root").arg(&root).arg("--target-dir").arg(shell::target());
    run(install.envs(object.map(|object| (bpf::OBJECT_VARIABLE, object))))?;
    Ok(root.join("bin/memtrace"))
}
