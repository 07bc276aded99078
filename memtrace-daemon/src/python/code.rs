//! Code objects, put together from the pieces that were copied out of a process.

use memtrace_common::{
    plain::Plain,
    python::{CodeEvent, Part, Piece},
};

use super::lines::LineTable;

/// What has arrived of one code object.
#[derive(Debug, Default)]
pub struct Pieces {
    first_line: u32,
    /// By [`Part`].
    parts: [Option<Arriving>; 3],
}

#[derive(Debug, PartialEq)]
struct Arriving {
    width: u32,
    total: u32,
    bytes: Vec<u8>,
}

#[derive(Debug)]
pub struct Code {
    pub name: String,
    pub file: String,
    first_line: u32,
    lines: Option<LineTable>,
}

impl Pieces {
    /// Two threads may send the same pieces at once, so any but the next is ignored.
    pub fn add(&mut self, CodeEvent { piece, data, .. }: &CodeEvent) {
        let Some(part) = self.parts.get_mut(piece.part as usize) else { return };
        let &Piece { width, total, first_line, .. } = piece;
        self.first_line = first_line;
        let part = part.get_or_insert(Arriving { width, total, bytes: Vec::new() });
        if piece.offset as usize == part.bytes.len() {
            part.bytes.extend(data.as_bytes().iter().take(piece.bytes as usize));
        }
    }

    fn whole(&self, part: Part) -> Option<&Arriving> {
        self.parts[part as usize].as_ref().filter(|part| part.bytes.len() == part.total as usize)
    }

    pub fn is_complete(&self) -> bool {
        [Part::Name, Part::File, Part::LineTable].iter().all(|&part| self.whole(part).is_some())
    }

    /// Whether `other` is of the same function, as far as what has arrived can tell.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let texts = [Part::Name, Part::File];
        let mut known = texts.iter().filter(|&&part| self.whole(part).is_some()).peekable();
        known.peek().is_some()
            && self.first_line == other.first_line
            && known.all(|&part| self.whole(part) == other.whole(part))
    }

    /// `None` without its name or its file.
    pub fn decode(&self, minor: u32) -> Option<Code> {
        let table = self.whole(Part::LineTable);
        Some(Code {
            name: self.whole(Part::Name)?.text(),
            file: self.whole(Part::File)?.text(),
            first_line: self.first_line,
            lines: table.map(|table| LineTable::decode(minor, self.first_line, &table.bytes)),
        })
    }
}

impl Arriving {
    /// A `str` holds code points of one, two or four bytes. In a path, those from U+DC80 to
    /// U+DCFF stand for bytes that the process's locale could not decode.
    fn text(&self) -> String {
        let mut utf8 = Vec::with_capacity(self.bytes.len());
        for unit in self.bytes.chunks_exact(self.width.clamp(1, 4) as usize) {
            let point = unit.iter().rfold(0, |point, &byte| point << 8 | u32::from(byte));
            match char::from_u32(point) {
                Some(character) => utf8.extend(character.encode_utf8(&mut [0; 4]).as_bytes()),
                None => utf8.push(point as u8 | 0x80),
            }
        }
        String::from_utf8_lossy(&utf8).into_owned()
    }
}

impl Code {
    pub fn line_at(&self, instruction: i64) -> Option<u32> {
        match instruction {
            // The frame has been set up, but has not started.
            -2..0 => Some(self.first_line),
            _ => self.lines.as_ref()?.line_at(instruction.try_into().ok()?),
        }
    }

    /// From 3.13 the interpreter puts a frame of its own between a call of a class and `__init__`.
    pub fn is_shim(&self) -> bool {
        self.first_line == 0 && self.file == "__init__"
    }
}
