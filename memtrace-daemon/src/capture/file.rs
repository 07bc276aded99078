//! The bytes of a capture: a header, then compressed records, each with its length and checksum.

use std::{
    fs::File,
    io::{BufReader, ErrorKind, Read, Seek, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use flate2::{Compression, bufread::DeflateDecoder, write::DeflateEncoder};
use jiff::Timestamp;

use super::{
    decode::Decoder,
    record::{Record, load_time, store_time},
};
use crate::model::{Snapshot, format_size};

const MAGIC: &[u8; 8] = b"MEMTRACE";
const FORMAT: u32 = 1;
const HEADER_BYTES: usize = 20;
const RECORD_HEADER_BYTES: usize = 20;
pub const MAX_FILE_BYTES: u64 = 4 << 30;
const MAX_RECORD_BYTES: u64 = 1 << 30;
/// A small file must not unpack to fill the machine's memory. Captures shrink by 3 to 20 times.
const MAX_EXPANSION: u64 = 200;
const FREE_EXPANSION_BYTES: u64 = 16 << 20;

pub fn header(start: Timestamp) -> Vec<u8> {
    [MAGIC, &FORMAT.to_le_bytes()[..], &store_time(start).to_le_bytes()].concat()
}

/// A record as the file holds it: checksum, packed and unpacked length, time, packed bytes.
pub fn pack(time: Timestamp, record: &Record) -> Result<Vec<u8>> {
    let plain = postcard::to_stdvec(record)?;
    ensure!(
        plain.len() as u64 <= MAX_RECORD_BYTES,
        "one snapshot takes more than {}: raise --sample-interval",
        format_size(MAX_RECORD_BYTES)
    );
    let mut deflater = DeflateEncoder::new(vec![0; RECORD_HEADER_BYTES], Compression::new(2));
    deflater.write_all(&plain)?;
    let mut bytes = deflater.finish()?;
    // Padding, which inflating ignores, keeps even the most regular record within the limit.
    bytes.resize(
        bytes.len().max(RECORD_HEADER_BYTES + plain.len().div_ceil(MAX_EXPANSION as usize)),
        0,
    );
    let packed_length = (bytes.len() - RECORD_HEADER_BYTES) as u32;
    bytes[4..8].copy_from_slice(&packed_length.to_le_bytes());
    bytes[8..12].copy_from_slice(&(plain.len() as u32).to_le_bytes());
    bytes[12..20].copy_from_slice(&store_time(time).to_le_bytes());
    let checksum = crc32fast::hash(&bytes[4..]);
    bytes[..4].copy_from_slice(&checksum.to_le_bytes());
    Ok(bytes)
}

pub struct Reader {
    pub path: PathBuf,
    /// When tracing began.
    pub start: Timestamp,
    pub size: u64,
    /// The end of the last record that was read whole.
    pub position: u64,
    file: BufReader<File>,
    decoder: Decoder,
}

struct RecordHeader {
    bytes: [u8; RECORD_HEADER_BYTES],
    checksum: u32,
    packed_length: u32,
    plain_length: u32,
    time: Timestamp,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display();
        // Without O_NONBLOCK, opening a named pipe would wait for ever.
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
        let file = file.map_err(|error| match error.kind() {
            ErrorKind::PermissionDenied => {
                anyhow::anyhow!("cannot read {name}: permission denied; try again with sudo")
            }
            _ => anyhow::anyhow!("cannot read {name}: {error}"),
        })?;
        let metadata = file.metadata()?;
        let mut file = BufReader::new(file);
        let mut header = [0; HEADER_BYTES];
        if !metadata.is_file()
            || file.read_exact(&mut header).is_err()
            || !header.starts_with(MAGIC)
        {
            bail!("{name} is not a memtrace capture: name the folder that run or attach wrote");
        }
        let format = u32::from_le_bytes(field(&header, 8));
        ensure!(
            format == FORMAT,
            "{name} has format {format} and this memtrace reads {FORMAT}: install a newer one"
        );
        let size = metadata.len();
        ensure!(
            size <= MAX_FILE_BYTES,
            "{name} is too large for a capture: it has {}, and the limit is {}",
            format_size(size),
            format_size(MAX_FILE_BYTES)
        );
        let start = load_time(i64::from_le_bytes(field(&header, 12)));
        let (position, decoder) = (HEADER_BYTES as u64, Decoder::default());
        Ok(Self { path: path.into(), start, size, position, file, decoder })
    }

    /// An error is damage, and nothing after it can be read.
    pub fn next_snapshot(&mut self) -> Result<Option<Snapshot>> {
        let Some((header, packed)) = self.next_packed()? else { return Ok(None) };
        let length = u64::from(header.plain_length);
        let limit = (packed.len() as u64 * MAX_EXPANSION).max(FREE_EXPANSION_BYTES);
        ensure!(length <= limit.min(MAX_RECORD_BYTES), "a record is too large");
        let mut plain = Vec::new();
        DeflateDecoder::new(&packed[..]).take(length).read_to_end(&mut plain)?;
        let record = postcard::from_bytes(&plain).context("a record is malformed")?;
        let snapshot = self.decoder.decode(header.time, record)?;
        self.position += (RECORD_HEADER_BYTES + packed.len()) as u64;
        Ok(Some(snapshot))
    }

    /// The times of the first and last sound record, found without unpacking any.
    pub fn span(&mut self) -> Result<Option<(Timestamp, Timestamp)>> {
        let mut span = None;
        while let Ok(Some((RecordHeader { time, .. }, packed))) = self.next_packed() {
            self.position += (RECORD_HEADER_BYTES + packed.len()) as u64;
            span = Some((span.map_or(time, |(first, _)| first), time));
        }
        self.position = self.file.seek(std::io::SeekFrom::Start(HEADER_BYTES as u64))?;
        Ok(span)
    }

    fn next_packed(&mut self) -> Result<Option<(RecordHeader, Vec<u8>)>> {
        const CUT_SHORT: &str = "it is cut short";
        let left = self.size.saturating_sub(self.position);
        if left == 0 {
            return Ok(None);
        }
        let left = left.checked_sub(RECORD_HEADER_BYTES as u64).context(CUT_SHORT)?;
        let mut bytes = [0; RECORD_HEADER_BYTES];
        self.file.read_exact(&mut bytes)?;
        let header = RecordHeader {
            bytes,
            checksum: u32::from_le_bytes(field(&bytes, 0)),
            packed_length: u32::from_le_bytes(field(&bytes, 4)),
            plain_length: u32::from_le_bytes(field(&bytes, 8)),
            time: load_time(i64::from_le_bytes(field(&bytes, 12))),
        };
        ensure!(u64::from(header.packed_length) <= left, CUT_SHORT);
        let mut packed = vec![0; header.packed_length as usize];
        self.file.read_exact(&mut packed)?;
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(&header.bytes[4..]);
        checksum.update(&packed);
        ensure!(checksum.finalize() == header.checksum, "a checksum is wrong");
        Ok(Some((header, packed)))
    }
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    std::array::from_fn(|at| bytes[offset + at])
}
