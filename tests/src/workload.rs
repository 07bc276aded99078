//! Compiles the programs in `tests/workloads` as distributions do: optimised, no frame pointers.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::{or_fail, setup};

const C_FLAGS: [&str; 4] = ["-O2", "-g", "-fomit-frame-pointer", "-pthread"];
const RUST_FLAGS: [&str; 4] =
    ["--edition=2024", "-Copt-level=2", "-g", "-Cforce-frame-pointers=no"];

/// The path of a file in `tests/workloads`.
pub fn source(name: &str) -> PathBuf {
    setup::workspace().join("tests/workloads").join(name)
}

/// Compiles a `.c`, `.cpp`, `.rs` or `.go` workload with extra flags, such as `-ljemalloc`.
#[track_caller]
pub fn workload(name: &str, flags: &[&str]) -> PathBuf {
    Build::new(name).flags(flags).compile()
}

/// A workload that needs more than [`workload`] offers.
pub struct Build {
    source: PathBuf,
    output: OsString,
    compiler: Option<OsString>,
    flags: Vec<OsString>,
}

impl Build {
    pub fn new(name: &str) -> Self {
        let source = source(name);
        let output = source.file_stem().unwrap_or_default().to_owned();
        Self { source, output, compiler: None, flags: Vec::new() }
    }

    /// Flags that follow the defaults and the source, and so override the former.
    pub fn flags(mut self, flags: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.flags.extend(flags.into_iter().map(|flag| flag.as_ref().to_owned()));
        self
    }

    /// Another compiler that takes the same flags, such as `musl-gcc`.
    pub fn compiler(mut self, compiler: impl Into<OsString>) -> Self {
        self.compiler = Some(compiler.into());
        self
    }

    /// The file name of the result, by default the source's stem.
    pub fn named(mut self, name: &str) -> Self {
        self.output = name.into();
        self
    }

    /// A shared library with this file name and soname, alone in its folder.
    pub fn library(self, name: &str) -> Self {
        self.named(name).flags(["-shared", "-fPIC", &format!("-Wl,-soname,{name}")])
    }

    /// Returns the result, which other tests share: copy it before changing it.
    #[track_caller]
    pub fn compile(self) -> PathBuf {
        or_fail(self.compile_once().with_context(|| format!("compiling {}", self.source.display())))
    }

    fn compile_once(&self) -> Result<PathBuf> {
        let folder = setup::cached(&format!("workloads/{}", self.key()?), |folder| {
            let mut command = self.command()?;
            command.arg("-o").arg(folder.join(&self.output));
            // Go wants its flags before the source, and linkers want libraries after it.
            if self.language() == "go" {
                command.args(&self.flags).arg(&self.source);
            } else {
                command.arg(&self.source).args(&self.flags);
            }
            setup::output_of(&mut command).map(drop)
        })?;
        Ok(folder.join(&self.output))
    }

    fn language(&self) -> &str {
        self.source.extension().and_then(OsStr::to_str).unwrap_or_default()
    }

    fn command(&self) -> Result<Command> {
        let (compiler, packages, flags): (_, &[&str], &[&str]) = match self.language() {
            "c" => ("gcc", &["gcc", "libc6-dev"], &C_FLAGS),
            "cc" | "cpp" => ("g++", &["g++"], &C_FLAGS),
            "rs" => ("rustc", &[], &RUST_FLAGS),
            "go" => ("/usr/bin/go", &["golang-go", "gcc"], &["build"]),
            other => bail!("no compiler for .{other} files"),
        };
        setup::debian(packages)?;
        let mut command = Command::new(self.compiler.as_deref().unwrap_or(compiler.as_ref()));
        command.args(flags).env("CPATH", source("")).env("GOCACHE", setup::cache().join("go"));
        Ok(command)
    }

    /// Changes with the source, whatever it includes, any file among the flags, and the options.
    fn key(&self) -> Result<String> {
        let mut files = Vec::new();
        add_with_includes(self.source.clone(), &mut files);
        for file in self.flags.iter().map(Path::new).filter(|flag| flag.is_file()) {
            add_with_includes(file.to_owned(), &mut files);
        }
        let options = (&files, &self.output, &self.compiler, &self.flags, C_FLAGS, RUST_FLAGS);
        let mut inputs = vec![format!("{options:?}").into_bytes()];
        for file in &files {
            inputs.push(fs::read(file)?);
        }
        Ok(setup::digest(inputs))
    }
}

fn add_with_includes(file: PathBuf, files: &mut Vec<PathBuf>) {
    if files.contains(&file) {
        return;
    }
    let text = fs::read_to_string(&file).unwrap_or_default();
    files.push(file.clone());
    for name in text.lines().filter_map(|line| line.strip_prefix("#include \"")?.split('"').next())
    {
        let candidates = [file.with_file_name(name), source(name)];
        if let Some(header) = candidates.iter().find_map(|path| path.canonicalize().ok()) {
            add_with_includes(header, files);
        }
    }
}
