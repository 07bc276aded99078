//! Installs what the tests and xtask need, once, and says so.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Once;
use std::{env, fmt};

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::geteuid;
use sha2::{Digest, Sha256};

/// Names a file in which every cache entry that gets used is listed, to be copied into a guest.
pub const USED_ENTRIES_VARIABLE: &str = "MEMTRACE_USED_ENTRIES";
/// Moves the cache, and keeps it in place under sudo and in a guest.
pub const CACHE_VARIABLE: &str = "MEMTRACE_DEV_CACHE";
/// Is set in a guest, which can install nothing and runs only what the host has compiled.
pub const GUEST_VARIABLE: &str = "MEMTRACE_IN_GUEST";
const COMPLETE_MARK: &str = ".complete";

/// The root of the checkout.
pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("tests/ lies in the workspace")
}

/// Where downloads and compiled workloads are kept. Deleting it is always safe.
pub fn cache() -> PathBuf {
    env::var_os(CACHE_VARIABLE).map_or_else(
        || env::home_dir().unwrap_or_else(env::temp_dir).join(".cache/memtrace-dev"),
        PathBuf::from,
    )
}

/// Prints a progress line, also from a test whose output is captured.
pub fn say(message: impl fmt::Display) {
    let _ = writeln!(io::stderr(), "==> {message}");
}

/// A short name for a set of inputs.
pub fn digest<T: AsRef<[u8]>>(inputs: impl IntoIterator<Item = T>) -> String {
    let mut hasher = Sha256::new();
    for input in inputs {
        hasher.update(input);
        hasher.update([0]);
    }
    format!("{:.16x}", hasher.finalize())
}

/// Runs a command to its end and returns its standard output. A failure carries all it printed.
pub fn output_of(command: &mut Command) -> Result<String> {
    let output = command
        .stdin(Stdio::null())
        .output()
        .with_context(|| format!("cannot start {}", command.get_program().display()))?;
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed, {}:\n{stdout}{stderr}", output.status);
    Ok(stdout)
}

/// A command that runs as root, through sudo if need be.
pub fn as_root(program: impl AsRef<std::ffi::OsStr>) -> Command {
    if geteuid().is_root() {
        return Command::new(program);
    }
    let mut sudo = Command::new("sudo");
    sudo.arg(program);
    sudo
}

/// Finds a program on the PATH.
pub fn on_path(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH")?;
    env::split_paths(&path).map(|folder| folder.join(program)).find(|file| file.is_file())
}

/// Keeps other threads and processes out of the work called `name` until the file is dropped.
pub fn lock(name: &str) -> Result<File> {
    let path = cache().join("locks").join(name.replace('/', "-"));
    fs::create_dir_all(cache().join("locks"))?;
    // Opening to read also works on a lock that an earlier run made as root.
    let file = File::open(&path)
        .or_else(|_| File::create(&path))
        .with_context(|| format!("cannot open {}", path.display()))?;
    file.lock()?;
    Ok(file)
}

/// The cache folder `name`, which `fill` is given empty unless an earlier call completed it.
pub fn cached(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let folder = cache().join(name);
    let mark = folder.join(COMPLETE_MARK);
    if !mark.exists() {
        let _lock = lock(name)?;
        if !mark.exists() {
            if folder.exists() {
                fs::remove_dir_all(&folder)?;
            }
            fs::create_dir_all(&folder)?;
            fill(&folder)?;
            File::create(&mark)?;
        }
    }
    if let Some(list) = env::var_os(USED_ENTRIES_VARIABLE) {
        let line = format!("{}\n", folder.display());
        File::options().create(true).append(true).open(list)?.write_all(line.as_bytes())?;
    }
    Ok(folder)
}

fn is_installed(package: &str) -> bool {
    output_of(Command::new("dpkg-query").args(["-W", "-f=${db:Status-Status}", package]))
        .is_ok_and(|status| status.starts_with("installed"))
}

/// apt-get as root, with package lists that this process has refreshed.
pub fn apt_get() -> Command {
    let command = || {
        let mut command = as_root("env");
        command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qy"]);
        command.args(["-o", "DPkg::Lock::Timeout=600", "-o", "Acquire::Retries=3"]);
        command
    };
    static REFRESH: Once = Once::new();
    // One unreachable third-party source fails the update, yet leaves Debian's lists usable.
    REFRESH.call_once(|| drop(output_of(command().arg("update"))));
    command()
}

/// Installs those of the Debian packages that are missing.
pub fn debian(packages: &[&str]) -> Result<()> {
    let missing = || packages.iter().copied().filter(|name| !is_installed(name)).collect();
    if env::var_os(GUEST_VARIABLE).is_some() || Vec::is_empty(&missing()) {
        return Ok(());
    }
    let _lock = lock("apt")?;
    let missing: Vec<&str> = missing();
    if !missing.is_empty() {
        ensure!(on_path("apt-get").is_some(), "this needs Debian's {}", missing.join(", "));
        say(format_args!("installing from Debian: {}", missing.join(" ")));
        output_of(apt_get().args(["install", "--no-install-recommends"]).args(missing))?;
    }
    Ok(())
}

/// A virtual environment of Debian's Python with these packages. Returns its `bin` folder.
pub fn venv(packages: &[&str]) -> Result<PathBuf> {
    if let Some(loose) = packages.iter().find(|package| !package.contains("==")) {
        bail!("pin {loose} to a version, as {loose}==1.2.3");
    }
    let folder = cached(&format!("venvs/{}", digest(packages)), |folder| {
        debian(&["python3-venv"])?;
        say(format_args!("installing from PyPI: {}", packages.join(" ")));
        output_of(Command::new("/usr/bin/python3").args(["-m", "venv"]).arg(folder))?;
        output_of(Command::new(folder.join("bin/pip")).args(["install", "-q"]).args(packages))?;
        Ok(())
    })?;
    Ok(folder.join("bin"))
}

/// A prefix with these conda-forge packages, such as `python=3.13`. Returns its `bin` folder.
pub fn conda(packages: &[&str]) -> Result<PathBuf> {
    let folder = cached(&format!("conda/{}", digest(packages)), |folder| {
        let names = packages.join(" ");
        let micromamba = on_path("micromamba").with_context(|| {
            format!("{names} comes from conda-forge: put micromamba on the PATH")
        })?;
        let _lock = lock("micromamba")?;
        say(format_args!("installing from conda-forge: {names}"));
        output_of(
            Command::new(micromamba)
                .env("MAMBA_ROOT_PREFIX", cache().join("mamba"))
                .args(["create", "-qy", "--override-channels", "-c", "conda-forge", "-p"])
                .arg(folder.join("prefix"))
                .args(packages),
        )?;
        Ok(())
    })?;
    Ok(folder.join("prefix/bin"))
}

/// Installs Debian's npm, unless the machine has one from elsewhere.
pub fn require_npm() -> Result<()> {
    if on_path("npm").is_some() { Ok(()) } else { debian(&["npm"]) }
}

/// A folder whose `node_modules` has these npm packages, such as `eslint@9.39.1`.
pub fn npm(packages: &[&str]) -> Result<PathBuf> {
    require_npm()?;
    cached(&format!("npm/{}", digest(packages)), |folder| {
        say(format_args!("installing from npm: {}", packages.join(" ")));
        output_of(
            Command::new("npm")
                .args(["install", "--no-audit", "--no-fund", "--ignore-scripts", "--prefix"])
                .arg(folder)
                .args(packages),
        )?;
        Ok(())
    })
}
