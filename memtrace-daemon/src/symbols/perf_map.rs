//! Names for JIT code, from the `/tmp/perf-PID.map` file that runtimes can write.

use std::{
    collections::BTreeMap,
    fs::{File, OpenOptions},
    io::{BufRead, BufReader, Read},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    sync::Arc,
};

use crate::model::{Frame, Language, Role};

/// More than this is left unread.
const MAX_BYTES: u64 = 256 << 20;

pub struct PerfMap {
    reader: BufReader<std::io::Take<File>>,
    /// The start of a line whose end has not been written yet.
    partial: Vec<u8>,
    /// The end and name of each function, by its start.
    functions: BTreeMap<u64, (u64, Box<str>)>,
    frames: BTreeMap<u64, Arc<Frame>>,
}

impl PerfMap {
    /// `own_pid` is the pid in the process's own namespace.
    pub fn open(pid: u32, own_pid: u32, uid: u32) -> Option<Self> {
        let paths =
            [format!("/proc/{pid}/root/tmp/perf-{own_pid}.map"), format!("/tmp/perf-{pid}.map")];
        let file = paths.iter().find_map(|path| {
            // Anyone can write in that folder, so a link or a stranger's file is not believed.
            let file = OpenOptions::new()
                .read(true)
                .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
                .open(path)
                .ok()?;
            file.metadata()
                .is_ok_and(|metadata| metadata.is_file() && metadata.uid() == uid)
                .then_some(file)
        })?;
        let reader = BufReader::new(file.take(MAX_BYTES));
        Some(Self {
            reader,
            partial: Vec::new(),
            functions: BTreeMap::new(),
            frames: BTreeMap::new(),
        })
    }

    /// Reads what has been added to the file.
    pub fn refresh(&mut self) {
        while self.reader.read_until(b'\n', &mut self.partial).is_ok()
            && self.partial.ends_with(b"\n")
        {
            if let Some((start, end, name)) = parse_line(&String::from_utf8_lossy(&self.partial)) {
                // New code replaces whatever was there.
                self.functions.extract_if(start..end, |_, _| true).for_each(drop);
                self.frames.remove(&start);
                self.functions.insert(start, (end, name.into()));
            }
            self.partial.clear();
        }
    }

    pub fn frame(&mut self, address: u64) -> Option<Arc<Frame>> {
        let (start, (_, name)) =
            self.functions.range(..=address).next_back().filter(|(_, (end, _))| address < *end)?;
        let frame = self.frames.entry(*start).or_insert_with(|| {
            let is_runtime = ["Builtin:", "BytecodeHandler:", "Stub:"]
                .iter()
                .any(|prefix| name.starts_with(prefix))
                || name.contains(" node:");
            let role = if is_runtime { Role::Standard } else { Role::Application };
            Arc::new(Frame { language: Language::Jit, role, ..Frame::marker(&**name) })
        });
        Some(Arc::clone(frame))
    }
}

fn parse_line(line: &str) -> Option<(u64, u64, &str)> {
    let mut fields = line.trim_end().splitn(3, ' ');
    let mut number = || u64::from_str_radix(fields.next()?.trim_start_matches("0x"), 16).ok();
    let (start, size) = (number()?, number()?);
    Some((start, start.checked_add(size)?, fields.next()?))
}
