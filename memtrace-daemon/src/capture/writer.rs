//! Appends snapshots to a capture, which can be read whenever memtrace stops.

use std::{
    fs::{self, File},
    io::ErrorKind,
    os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, fchown},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;

use super::{
    FILE_NAME,
    compact::{Backlog, thin_out},
    encode::Encoder,
    file::{self, MAX_FILE_BYTES},
};
use crate::model::{Snapshot, format_size};

/// A capture is thinned out when it reaches this size, and then whenever it has doubled.
const THIN_OUT_BYTES: u64 = 16 << 20;

pub struct Writer {
    path: PathBuf,
    pub(super) file: File,
    start: Timestamp,
    size: u64,
    encoder: Encoder,
    /// What only a snapshot that could not be written had.
    backlog: Backlog,
    pub(super) thin_out_at: u64,
}

impl Writer {
    /// Makes the folder if needed. A capture that is there already is replaced only by `force`.
    pub fn create(dir: &Path, force: bool) -> Result<Self> {
        let unwritable = || format!("cannot write to {}; choose another folder", dir.display());
        fs::create_dir_all(dir).with_context(unwritable)?;
        let path = dir.join(FILE_NAME);
        if path.symlink_metadata().is_ok() {
            if !force {
                bail!("{} holds a capture already: pass --force to replace it", dir.display());
            }
            fs::remove_file(&path).with_context(unwritable)?;
        }
        Self::create_file(path, Timestamp::now(), 0o666).with_context(unwritable)
    }

    /// Never opens an existing file, so that root cannot be led through a link.
    fn create_file(path: PathBuf, start: Timestamp, mode: u32) -> Result<Self> {
        let file = File::options().write(true).create_new(true).mode(mode).open(&path)?;
        let header = file::header(start);
        if let Err(error) = file.write_all_at(&header, 0) {
            fs::remove_file(&path)?;
            return Err(error.into());
        }
        let size = header.len() as u64;
        let (encoder, backlog) = Default::default();
        Ok(Self { path, file, start, size, encoder, backlog, thin_out_at: THIN_OUT_BYTES })
    }

    /// After an error, such as a full disk, the capture is still sound and appending can go on.
    pub fn append(&mut self, snapshot: &Snapshot) -> Result<()> {
        let snapshot = std::mem::take(&mut self.backlog).add_to(snapshot);
        if let Err(error) = self.write(&snapshot) {
            // The next record must not build on this one.
            self.encoder = Encoder::default();
            self.backlog.keep_from(&snapshot);
            let _ = self.file.set_len(self.size);
            return Err(error).with_context(|| format!("cannot write {}", self.path.display()));
        }
        if self.size >= self.thin_out_at {
            if let Err(error) = self.replace_with_thinned() {
                log::warn!("cannot thin out {}: {error:#}", self.path.display());
            }
            self.thin_out_at = self.thin_out_at.max(self.size * 2);
        }
        Ok(())
    }

    fn write(&mut self, snapshot: &Snapshot) -> Result<()> {
        let bytes = file::pack(snapshot.time, &self.encoder.encode(snapshot))?;
        let size = self.size + bytes.len() as u64;
        ensure!(size <= MAX_FILE_BYTES, "a capture holds at most {}", format_size(MAX_FILE_BYTES));
        self.file.write_all_at(&bytes, self.size)?;
        self.size = size;
        Ok(())
    }

    fn replace_with_thinned(&mut self) -> Result<()> {
        let draft = self.path.with_extension("new");
        match fs::remove_file(&draft) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
            _ => {}
        }
        let metadata = self.file.metadata()?;
        let mut thinned = Self::create_file(draft.clone(), self.start, metadata.mode() & 0o777)?;
        let outcome = (|| {
            thin_out(&self.path, |snapshot| thinned.write(snapshot))?;
            fchown(&thinned.file, Some(metadata.uid()), Some(metadata.gid()))?;
            thinned.file.sync_data()?;
            Ok(fs::rename(&draft, &self.path)?)
        })();
        if outcome.is_ok() {
            // Its encoder knows stacks by the addresses of copies, so a new one serves better.
            (self.file, self.size, self.encoder) = (thinned.file, thinned.size, Encoder::default());
        } else {
            let _ = fs::remove_file(&draft);
        }
        outcome
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// Waits until the disk has what was appended.
    pub fn sync(&self) -> Result<()> {
        self.file.sync_data().with_context(|| format!("cannot write {}", self.path.display()))
    }

    pub fn finish(self) -> Result<()> {
        self.sync()
    }
}
