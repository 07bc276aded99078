//! A cgroup v2 folder that holds only what one test puts there.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::or_fail;

/// Dropping it kills its processes and removes it.
pub struct Cgroup {
    path: PathBuf,
}

impl Cgroup {
    #[track_caller]
    pub fn create() -> Self {
        static CREATED: AtomicU32 = AtomicU32::new(0);
        let number = CREATED.fetch_add(1, Ordering::Relaxed);
        Self::at(or_fail(own_cgroup()).join(format!("memtrace-test-{}-{number}", process::id())))
    }

    /// A cgroup below this one. The name may have slashes, as in `kubepods/pod1/container`.
    #[track_caller]
    pub fn child(&self, name: &str) -> Self {
        Self::at(self.path.join(name))
    }

    #[track_caller]
    fn at(path: PathBuf) -> Self {
        or_fail(fs::create_dir_all(&path).with_context(|| format!("creating {}", path.display())));
        Self { path }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes the command enter this cgroup between its fork and its exec.
    #[track_caller]
    pub fn enter<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let members = or_fail(File::options().write(true).open(self.path.join("cgroup.procs")));
        // SAFETY: the closure makes one write(2), which is async-signal-safe.
        unsafe { command.pre_exec(move || (&members).write_all(b"0")) }
    }

    /// Moves a running process here.
    #[track_caller]
    pub fn add(&self, pid: u32) {
        or_fail(fs::write(self.path.join("cgroup.procs"), pid.to_string()));
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::write(self.path.join("cgroup.kill"), "1");
        // Removal fails until the last killed process is gone.
        for _ in 0..500 {
            if !self.path.exists() || remove_tree(&self.path).is_ok() {
                break;
            }
            thread::sleep(Duration::from_millis(20));
        }
    }
}

fn remove_tree(folder: &Path) -> std::io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            remove_tree(&path)?;
        }
    }
    fs::remove_dir(folder)
}

fn own_cgroup() -> Result<PathBuf> {
    let mounts = fs::read_to_string("/proc/self/mounts")?;
    let mount = (mounts.lines().map(|line| line.split(' ').collect::<Vec<_>>()))
        .find(|fields| fields[2] == "cgroup2")
        .context("cgroup v2 is not mounted")?[1];
    let memberships = fs::read_to_string("/proc/self/cgroup")?;
    let own = memberships.lines().find_map(|line| line.strip_prefix("0::/"));
    Ok(Path::new(mount).join(own.unwrap_or_default()))
}
