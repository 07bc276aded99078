//! A process's `stat` and `status` files.

use std::{fs, io::Read, os::unix::fs::MetadataExt, path::Path};

use super::clock::NANOS_PER_TICK;
use crate::model::Rss;

const KERNEL_THREAD_FLAG: u64 = 0x0020_0000;
const EXITING_FLAG: u64 = 0x4;
/// The kernel gives the initial PID namespace this inode number.
const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;

#[derive(Debug, PartialEq, Eq)]
pub struct Stat {
    pub ppid: u32,
    pub is_kernel_thread: bool,
    /// This thread is on its way out, or a zombie. Others of its process may run on.
    pub is_exiting: bool,
    /// Nanoseconds since boot.
    pub start_time: u64,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Status {
    pub comm: String,
    pub uid: u32,
    /// Its pid in its own namespace.
    pub own_pid: u32,
    /// `None` once the thread has let go of its memory.
    pub rss: Option<Rss>,
}

/// Reads a small procfs file in two system calls, where `fs::read` takes many.
pub(super) fn read(id: u32, name: &str) -> Option<Vec<u8>> {
    let mut text = Vec::with_capacity(4096);
    fs::File::open(format!("/proc/{id}/{name}"))
        .ok()?
        .take(u64::MAX)
        .read_to_end(&mut text)
        .ok()?;
    Some(text)
}

pub fn stat(id: u32) -> Option<Stat> {
    parse_stat(&read(id, "stat")?)
}

fn parse_stat(text: &[u8]) -> Option<Stat> {
    // The name before these fields may hold anything, parentheses too.
    let after_name = text.rsplit(|byte| *byte == b')').next()?;
    let fields: Vec<&str> = str::from_utf8(after_name).ok()?.split_ascii_whitespace().collect();
    let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
    Some(Stat {
        ppid: number(1)? as u32,
        is_kernel_thread: number(6)? & KERNEL_THREAD_FLAG != 0,
        is_exiting: number(6)? & EXITING_FLAG != 0,
        start_time: number(19)?.checked_mul(NANOS_PER_TICK)?,
    })
}

pub fn status(id: u32) -> Option<Status> {
    Some(parse_status(&String::from_utf8_lossy(&read(id, "status")?)))
}

fn parse_status(text: &str) -> Status {
    let mut status = Status::default();
    for (key, value) in text.split('\n').filter_map(|line| line.split_once(":\t")) {
        let mut numbers =
            value.split_ascii_whitespace().filter_map(|word| word.parse::<u64>().ok());
        let bytes = match key {
            "RssAnon" => &mut status.rss.get_or_insert_default().anon,
            "RssFile" => &mut status.rss.get_or_insert_default().file,
            "RssShmem" => &mut status.rss.get_or_insert_default().shmem,
            "VmSwap" => &mut status.rss.get_or_insert_default().swap,
            _ => {
                match key {
                    "Name" => status.comm = unescape(value),
                    "Uid" => status.uid = numbers.next().unwrap_or(0) as u32,
                    "NSpid" => status.own_pid = numbers.next_back().unwrap_or(0) as u32,
                    _ => {}
                }
                continue;
            }
        };
        *bytes = numbers.next().unwrap_or(0).saturating_mul(1024);
    }
    status
}

/// The kernel writes a name's newlines and backslashes as escapes.
fn unescape(name: &str) -> String {
    name.split("\\\\").map(|part| part.replace("\\n", "\n")).collect::<Vec<_>>().join("\\")
}

fn numbered_entries(folder: impl AsRef<Path>) -> impl Iterator<Item = u32> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

pub fn all_pids() -> impl Iterator<Item = u32> {
    numbered_entries("/proc")
}

/// The main thread if it still runs, or else the oldest thread that does.
pub fn running_thread(pid: u32) -> Option<u32> {
    numbered_entries(format!("/proc/{pid}/task"))
        .find(|thread| stat(*thread).is_some_and(|stat| !stat.is_exiting))
}

pub fn is_in_pid_namespace() -> bool {
    fs::metadata("/proc/self/ns/pid")
        .is_ok_and(|namespace| namespace.ino() != INITIAL_PID_NAMESPACE)
}

/// One value of a thread's `status` file that [`Status`] leaves out.
pub fn status_field(id: u32, name: &str) -> Option<String> {
    let text = read(id, "status")?;
    let text = String::from_utf8_lossy(&text);
    text.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(":\t")?.to_owned()))
}

/// A set of signals or capabilities in a thread's `status` file.
pub fn status_mask(id: u32, name: &str) -> Option<u64> {
    u64::from_str_radix(&status_field(id, name)?, 16).ok()
}

pub fn is_32_bit(pid: u32) -> bool {
    let mut start = [0; 5];
    let program = fs::File::open(format!("/proc/{pid}/exe"));
    program.and_then(|mut file| file.read_exact(&mut start)).is_ok() && &start == b"\x7fELF\x01"
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_name_shifts_the_fields(name in prop::collection::vec(prop_oneof![Just(b')'), Just(b' '), any::<u8>()], 0..16)) {
            let fields = b") S 7 1 1 0 -1 4194560 0 0 0 0 0 0 0 0 20 0 1 0 250 0 0\n";
            let text = [b"42 (", name.as_slice(), fields].concat();
            let expected = Stat { ppid: 7, is_kernel_thread: false, is_exiting: false, start_time: 2_500_000_000 };
            prop_assert_eq!(parse_stat(&text), Some(expected));
        }

        #[test]
        fn a_name_comes_back_as_it_was_set(name in r"[a-n\\\n:\t]{0,15}") {
            let escaped = name.replace('\\', "\\\\").replace('\n', "\\n");
            let status = parse_status(&format!("Name:\t{escaped}\nUid:\t5\t6\nNSpid:\t90\t1\nRssAnon:\t  8 kB\n"));
            let rss = Some(Rss { anon: 8192, ..Rss::default() });
            prop_assert_eq!(status, Status { comm: name, uid: 5, own_pid: 1, rss });
        }
    }
}
