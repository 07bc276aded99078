//! Formatters, linters and type checkers for every language in the checkout.

use std::process::Command;

use anyhow::{Result, ensure};
use memtrace_tests::setup::{self, say, workspace};

use crate::bpf;
use crate::shell::{command, files, run};

/// The tools, and the one library that mypy must see.
const PYTHON_TOOLS: [&str; 4] = [
    "ruff==0.17.5",
    "mypy==2.4.1",
    "yamllint==1.38.0",
    include_str!("../../deploy/grafana/requirements.txt").trim_ascii(),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Formatting {
    Apply,
    Check,
}

pub fn format(formatting: Formatting) -> Result<()> {
    let choose = |apply: &'static [&'static str], check| match formatting {
        Formatting::Apply => apply,
        Formatting::Check => check,
    };
    run(command("cargo").args(["fmt", "--all"]).args(choose(&[], &["--check"])))?;
    let mut rustfmt = command("rustfmt");
    rustfmt.arg("--edition=2024").args(choose(&[], &["--check"]));
    run_on(&mut rustfmt, &["tests/workloads/*.rs"])?;
    run_on(python_tool("ruff")?.arg("format").args(choose(&[], &["--diff"])), &["*.py"])?;
    setup::debian(&["clang-format-14", "golang-go"])?;
    let mut clang_format = command("clang-format-14");
    clang_format.args(choose(&["-i"], &["--dry-run", "--Werror"]));
    run_on(&mut clang_format, &["*.c", "*.cc", "*.cpp", "*.h"])?;
    // gofmt succeeds whether or not it finds anything.
    let gofmt = choose(&["gofmt -w \"$@\""], &["! gofmt -d \"$@\" | grep ''"]);
    run_on(command("sh").arg("-c").args(gofmt).arg("gofmt"), &["*.go"])
}

/// Runs every check even after one fails, so that one run shows all there is to mend.
pub fn check() -> Result<()> {
    type Check = fn() -> Result<()>;
    let checks: [(&str, Check); 8] = [
        ("formatting", || format(Formatting::Check)),
        ("Rust", clippy),
        ("the BPF programs", bpf::clippy),
        ("Python", || run_on(python_tool("ruff")?.arg("check"), &["*.py"])),
        ("Python's types", || run_on(python_tool("mypy")?.arg("--strict"), &["*.py", ":!tests"])),
        ("YAML", || run_on(python_tool("yamllint")?.arg("--strict"), &["*.yml"])),
        ("shell scripts", shellcheck),
        ("JavaScript", javascript),
    ];
    let mut failed = Vec::new();
    for (subject, check) in checks {
        say(format_args!("checking {subject}"));
        if let Err(error) = check() {
            eprintln!("{error:#}");
            failed.push(subject);
        }
    }
    ensure!(failed.is_empty(), "these checks failed: {}", failed.join(", "));
    Ok(())
}

fn clippy() -> Result<()> {
    let clippy = ["clippy", "--locked", "--release", "--all-targets", "--", "-D", "warnings"];
    run(command("cargo").args(clippy))
}

fn shellcheck() -> Result<()> {
    setup::debian(&["shellcheck"])?;
    run_on(&mut command("shellcheck"), &["*.sh", ".ci/run", "deploy/debian/p*"])
}

/// Each folder with a `package.json` brings its own linter and type checker.
fn javascript() -> Result<()> {
    setup::require_npm()?;
    for manifest in files(&["*package.json"])? {
        let folder = workspace().join(&manifest).with_file_name("");
        say(format_args!("installing from npm: what {manifest} names"));
        let npm = |arguments: &[&str]| run(command("npm").args(arguments).current_dir(&folder));
        npm(&["ci", "--no-audit", "--no-fund", "--ignore-scripts"])?;
        npm(&["run", "--silent", "check"])?;
    }
    Ok(())
}

fn python_tool(name: &str) -> Result<Command> {
    Ok(command(setup::venv(&PYTHON_TOOLS)?.join(name)))
}

/// Runs a tool on the files that match, if there are any.
fn run_on(tool: &mut Command, patterns: &[&str]) -> Result<()> {
    let files = files(patterns)?;
    if files.is_empty() { Ok(()) } else { run(tool.args(files)) }
}
