//! A process's mappings.

use std::{ffi::OsStr, ops::Range, os::unix::ffi::OsStrExt, path::PathBuf};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub range: Range<u64>,
    pub is_accessible: bool,
    pub is_writable: bool,
    pub is_executable: bool,
    pub is_shared: bool,
    pub offset: u64,
    /// 0 if it is anonymous.
    pub inode: u64,
    /// A path, a name such as `[heap]`, or nothing.
    pub name: PathBuf,
}

impl Mapping {
    pub fn is_shared_memory(&self) -> bool {
        let prefixes = ["/dev/shm/", "/dev/zero", "/memfd:", "/SYSV", "[anon_shmem:"];
        let name = self.name.as_os_str().as_bytes();
        self.is_shared && prefixes.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
    }
}

/// Empty if the thread has exited.
pub fn read(thread: u32) -> Vec<Mapping> {
    let text = super::process::read(thread, "maps").unwrap_or_default();
    text.split(|byte| *byte == b'\n').filter_map(parse_line).collect()
}

fn parse_line(line: &[u8]) -> Option<Mapping> {
    let mut fields = line.splitn(6, |byte| *byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let ((start, end), rights, offset, _device, inode) =
        (text()?.split_once('-')?, text()?, text()?, text()?, text()?);
    let name = fields.next().unwrap_or_default().trim_ascii_start();
    Some(Mapping {
        range: hex(start)?..hex(end)?,
        is_accessible: !rights.starts_with("---"),
        is_writable: rights.contains('w'),
        is_executable: rights.contains('x'),
        is_shared: rights.contains('s'),
        offset: hex(offset)?,
        inode: inode.parse().ok()?,
        name: OsStr::from_bytes(name.strip_suffix(b" (deleted)").unwrap_or(name)).into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_spaces_and_bytes() {
        let mapping =
            parse_line(b"7f00-7f10 r-xp 00002000 fe:00 77     /a b/\xff.so (deleted)").unwrap();
        assert_eq!(mapping.name.as_os_str().as_bytes(), b"/a b/\xff.so");
        assert_eq!((mapping.range, mapping.offset, mapping.inode), (0x7f00..0x7f10, 0x2000, 77));
        assert!(mapping.is_executable && mapping.is_accessible && !mapping.is_shared);
    }
}
