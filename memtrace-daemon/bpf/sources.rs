//! The hash that ties the committed BPF object to its sources. Shared by `build.rs` and xtask.

use std::path::{Path, PathBuf};
use std::{fs, io};

use sha2::{Digest, Sha256};

/// The compiled programs. Like the paths below, it is relative to the workspace.
pub const OBJECT: &str = "memtrace-daemon/bpf/memtrace.o";
pub const RECORDED_HASH: &str = "memtrace-daemon/bpf/sources.sha256";
pub const SOURCES: [&str; 4] = [
    "memtrace-common/Cargo.toml",
    "memtrace-common/src",
    "memtrace-ebpf/Cargo.toml",
    "memtrace-ebpf/src",
];

/// The line that `RECORDED_HASH` holds when the object is up to date.
pub fn hash(workspace: &Path) -> io::Result<String> {
    let mut files = Vec::new();
    for source in SOURCES {
        list_files(workspace, source.into(), &mut files)?;
    }
    files.sort();
    let mut hasher = Sha256::new();
    for file in files {
        // A checkout may have converted the line endings.
        let text = fs::read_to_string(workspace.join(&file))?.replace("\r\n", "\n");
        hasher.update(format!("{}\0{text}\0", file.display()));
    }
    Ok(format!("{:x}\n", hasher.finalize()))
}

fn list_files(workspace: &Path, path: PathBuf, files: &mut Vec<PathBuf>) -> io::Result<()> {
    if workspace.join(&path).is_dir() {
        for entry in fs::read_dir(workspace.join(&path))? {
            list_files(workspace, path.join(entry?.file_name()), files)?;
        }
    } else if path.extension().is_some_and(|extension| extension == "rs" || extension == "toml") {
        files.push(path);
    }
    Ok(())
}
