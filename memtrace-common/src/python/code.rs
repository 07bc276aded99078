//! Code objects: telling them apart, and copying out what names their frames.
//!
//! An address says little. A notebook that runs two cells of one shape gets the same addresses
//! for the code object and all its parts, so the fingerprint is of their contents.

use super::{Layout, Reader, Target, mix};
use crate::{event::Header, plain_struct};

pub const MAX_PIECE_BYTES: u32 = 1024;

/// Longer names and paths are cut.
const MAX_TEXT_BYTES: u32 = 4096;
/// Lines past this much of a table are unknown. It takes a module of some 10,000 lines.
pub const MAX_TABLE_BYTES: u32 = 256 << 10;
const CHUNK_BYTES: u32 = Layout::MAX_BYTES;
const MAX_CHUNKS: u32 = (2 * MAX_TEXT_BYTES + MAX_TABLE_BYTES) / CHUNK_BYTES;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Part {
    Name = 0,
    File = 1,
    LineTable = 2,
}

plain_struct! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Piece {
        pub fingerprint: u64,
        pub first_line: u32,
        /// A [`Part`].
        pub part: u32,
        /// The bytes in one character.
        pub width: u32,
        /// The size of the whole part.
        pub total: u32,
        pub offset: u32,
        pub bytes: u32,
    }
}

plain_struct! {
    /// Some of a code object's name, file or line table. Only `piece.bytes` of the data are sent.
    #[derive(Clone, Copy)]
    pub struct CodeEvent {
        pub header: Header,
        pub piece: Piece,
        pub data: [u64; MAX_PIECE_BYTES as usize / 8],
    }
}

plain_struct! {
    /// Where a string's characters are. `width` is 0 if that is unknown.
    #[derive(Clone, Copy)]
    pub struct Contents {
        address: u64,
        bytes: u32,
        width: u32,
    }
}

plain_struct! {
    /// The code object opened last.
    #[derive(Clone, Copy)]
    pub struct Code {
        address: u64,
        /// By [`Part`].
        objects: [u64; 4],
        contents: Contents,
        digest: u64,
        first_line: u32,
        /// Its file's name is like `<string>`.
        has_no_file: u32,
        failed: u32,
        /// Where a pass over its parts stands. One loop serves them all, because the verifier
        /// allows only eight levels of calls.
        part: u32,
        offset: u32,
        _padding: u32,
    }
}

impl<T: Target> Reader<'_, T> {
    /// False if there is no code object at `address`.
    #[inline(always)]
    pub(super) fn open_code(&mut self, address: u64) -> bool {
        let layout = self.layout();
        if !self.load(address, layout.code_bytes) {
            return false;
        }
        let (fields, code) = (&self.scratch.fields, &mut self.scratch.code);
        code.address = address;
        code.objects[Part::Name as usize] = fields.word(layout.code_name);
        code.objects[Part::File as usize] = fields.word(layout.code_file);
        code.objects[Part::LineTable as usize] = fields.word(layout.code_line_table);
        code.first_line = fields.small(layout.code_first_line);
        let kind = fields.word(layout.object_type);
        kind == self.interpreter.code_type || {
            // A program that embeds libpython may have had the type copied into its own data.
            let name = self.follow(kind, layout.type_name);
            self.follow(name, 0) << 24 == u64::from_le_bytes(*b"\0\0\0code\0")
        }
    }

    #[inline(always)]
    fn find_contents(&mut self, part: u32) {
        let layout = self.layout();
        let object = self.scratch.code.objects[part as usize % 4];
        self.scratch.code.contents = Contents { address: object, bytes: 0, width: 0 };
        if part == Part::LineTable as u32 {
            if self.load(object, layout.bytes_data) {
                self.scratch.code.contents = Contents {
                    address: object.wrapping_add(layout.bytes_data.into()),
                    bytes: self.scratch.fields.small(layout.length).min(MAX_TABLE_BYTES),
                    width: 1,
                };
            }
        } else if self.load(object, layout.text_bytes) {
            let state =
                self.scratch.fields.small(layout.text_state) >> (layout.text_width_bit % 32);
            let (width, is_compact, is_ascii) = (state & 7, state & 8 != 0, state & 16 != 0);
            let characters = self.scratch.fields.small(layout.length);
            let bytes = characters.wrapping_mul(width).min(MAX_TEXT_BYTES);
            let address = match (is_compact, is_ascii) {
                (true, true) => object.wrapping_add(layout.ascii_data.into()),
                (true, false) => object.wrapping_add(layout.text_data.into()),
                (false, _) => self.follow(object, layout.text_data),
            };
            self.scratch.code.contents = Contents { address, bytes, width };
        }
    }

    /// Whether the open code object's name or file is ASCII and ends with one of `endings`, each
    /// of at most 16 bytes.
    #[inline(always)]
    pub(super) fn ends_with<const N: usize>(&mut self, part: Part, endings: [Ending; N]) -> bool {
        self.find_contents(part as u32);
        let Contents { address, bytes, width } = self.scratch.code.contents;
        // A shorter string has its object's header before it.
        if width != 1 || !self.load(address.wrapping_add(bytes.into()).wrapping_sub(16), 16) {
            return false;
        }
        let words = &self.scratch.fields.words;
        endings.iter().any(|ending| {
            words[0] & ending.mask[0] == ending.words[0]
                && words[1] & ending.mask[1] == ending.words[1]
        })
    }

    /// Names the code object at `address` by its contents. 0 if there is none.
    #[inline(always)]
    pub fn fingerprint(&mut self, address: u64) -> u64 {
        if !self.open_code(address) {
            return 0;
        }
        let code = &mut self.scratch.code;
        code.digest = mix(1, code.first_line.into());
        (code.part, code.offset, code.has_no_file) = (0, 0, 0);
        T::repeat(MAX_CHUNKS, |_| self.digest_chunk());
        self.scratch.code.digest | 1
    }

    /// False after the last chunk of the last part.
    #[inline(always)]
    fn digest_chunk(&mut self) -> bool {
        let Code { part, offset, .. } = self.scratch.code;
        if offset == 0 {
            self.find_contents(part);
        }
        let Contents { address, bytes: total, width } = self.scratch.code.contents;
        let bytes = total.wrapping_sub(offset).min(CHUNK_BYTES);
        // The digest takes whole words, so the last must not end in what was read before.
        let words = &mut self.scratch.fields.words;
        words[bytes as usize / 8 % words.len()] = 0;
        let is_read = width != 0 && self.load(address.wrapping_add(offset.into()), bytes);

        let (fields, code) = (&self.scratch.fields, &mut self.scratch.code);
        let mut digest = mix(code.digest, total.into());
        for (index, &word) in fields.words.iter().enumerate() {
            if !is_read || index as u32 * 8 >= bytes {
                break;
            }
            digest = mix(digest, word);
        }
        if part == Part::File as u32 && offset == 0 {
            code.has_no_file = (fields.small(0) as u8 == b'<').into();
        }
        // A file's code changes only if the file does, so the start of its table tells enough.
        let is_cut = part == Part::LineTable as u32 && code.has_no_file == 0 && bytes < total;
        let is_partial = is_cut || !is_read;
        code.digest = if is_partial { mix(digest, code.address) } else { digest };
        code.advance(CHUNK_BYTES, is_partial)
    }

    /// Hands `send` the name, file and line table of the code object whose fingerprint was taken
    /// last. True if all of them were read and `send` took them.
    #[inline(always)]
    pub fn copy_code(
        &mut self,
        event: &mut CodeEvent,
        mut send: impl FnMut(&CodeEvent) -> bool,
    ) -> bool {
        let code = &mut self.scratch.code;
        (code.part, code.offset, code.failed) = (0, 0, 0);
        T::repeat(MAX_CHUNKS, |_| {
            self.find_contents(self.scratch.code.part);
            let code = &mut self.scratch.code;
            let Contents { address, bytes: total, width } = code.contents;
            let bytes = total.wrapping_sub(code.offset).min(MAX_PIECE_BYTES);
            event.piece = Piece {
                fingerprint: code.digest | 1,
                first_line: code.first_line,
                part: code.part,
                width,
                total,
                offset: code.offset,
                bytes,
            };
            let is_sent = width != 0
                && self.target.read(
                    address.wrapping_add(code.offset.into()),
                    &mut event.data,
                    bytes,
                )
                && send(event);
            code.failed |= u32::from(!is_sent);
            code.advance(MAX_PIECE_BYTES, !is_sent)
        });
        self.scratch.code.failed == 0
    }
}

impl Code {
    /// Goes on by `bytes`, or to the next part. False if there is none.
    #[inline(always)]
    fn advance(&mut self, bytes: u32, skip_rest: bool) -> bool {
        self.offset = self.offset.wrapping_add(bytes);
        if skip_rest || self.offset >= self.contents.bytes {
            (self.part, self.offset) = (self.part.wrapping_add(1), 0);
        }
        self.part <= Part::LineTable as u32
    }
}

/// The last bytes of a string, ready to compare as two words.
#[derive(Clone, Copy)]
pub(super) struct Ending {
    words: [u64; 2],
    mask: [u64; 2],
}

impl Ending {
    pub const fn new(text: &str) -> Self {
        let text = text.as_bytes();
        let mut ending = Self { words: [0; 2], mask: [0; 2] };
        let mut index = 0;
        while index < text.len() {
            let place = 16 - text.len() + index;
            ending.words[place / 8] |= (text[index] as u64) << (place % 8 * 8);
            ending.mask[place / 8] |= 0xff << (place % 8 * 8);
            index += 1;
        }
        ending
    }
}
