//! The builds of CPython that memtrace is tested on.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fmt, fs};

use crate::{conda, debian, finish, source};

const MINORS: [u32; 6] = [9, 10, 11, 12, 13, 14];

#[derive(Clone)]
pub struct CPython {
    pub executable: PathBuf,
    /// The 12 of 3.12.
    pub minor: u32,
}

impl CPython {
    /// Stripped, static and not position-independent.
    pub fn debian() -> Self {
        debian(&["python3"]);
        Self::at("/usr/bin/python3".into())
    }

    /// Static, with symbols.
    pub fn conda(minor: u32) -> Self {
        Self { executable: conda(&[&format!("python=3.{minor}")]).join("python"), minor }
    }

    /// One build of each supported version.
    pub fn each_version() -> Vec<Self> {
        MINORS.map(Self::conda).into()
    }

    /// Those, Debian's, the free-threaded ones, and any that pyenv has, which use `libpython`.
    pub fn all() -> Vec<Self> {
        let free_threaded = [13, 14].map(|minor| Self {
            executable: conda(&[&format!("python-freethreading=3.{minor}")]).join("python"),
            minor,
        });
        let pyenv = env::var_os("PYENV_ROOT")
            .map_or_else(|| env::home_dir().unwrap_or_default().join(".pyenv"), PathBuf::from);
        let installed = fs::read_dir(pyenv.join("versions")).into_iter().flatten().flatten();
        let from_pyenv = installed.filter_map(|entry| {
            let name = entry.file_name().into_string().ok()?;
            let (minor, patch) = name.strip_prefix("3.")?.split_once('.')?;
            let minor = minor.parse().ok().filter(|minor| MINORS.contains(minor))?;
            let executable = entry.path().join("bin/python");
            patch.parse::<u32>().is_ok().then_some(Self { executable, minor })
        });
        let fixed = Self::each_version().into_iter().chain([Self::debian()]).chain(free_threaded);
        fixed.chain(from_pyenv).collect()
    }

    pub fn at(executable: PathBuf) -> Self {
        let unknown = Self { executable, minor: 0 };
        let minor = unknown.ask("sys.version_info.minor").parse().expect("a version");
        Self { minor, ..unknown }
    }

    /// The value of an expression over `os`, `sys` and `sysconfig`.
    pub fn ask(&self, expression: &str) -> String {
        let program = format!("import os, sys, sysconfig; print({expression}, end='')");
        finish(Command::new(&self.executable).args(["-c", &program])).success().stdout
    }

    /// A command that runs a script in `tests/workloads/python`.
    pub fn script(&self, name: &str) -> Command {
        let mut command = Command::new(&self.executable);
        command.arg(source("python").join(name));
        // Keeps the checkout clean, without compiling the standard library anew on each run.
        command.env("PYTHONDONTWRITEBYTECODE", "1").env("PYTHONUTF8", "1");
        command
    }
}

impl fmt::Display for CPython {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "3.{} at {}", self.minor, self.executable.display())
    }
}
