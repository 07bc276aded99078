//! CPython's three kinds of line table.

/// The line of each stretch of one code object's bytecode.
#[derive(Debug, Default)]
pub struct LineTable {
    /// Each stretch's end, as an offset in bytes, and its line or 0.
    stretches: Vec<(u32, u32)>,
}

impl LineTable {
    /// A table that was cut short gives no line past the cut.
    pub fn decode(minor: u32, first_line: u32, table: &[u8]) -> Self {
        let mut lines = Self::default();
        match minor {
            ..=9 => lines.decode_steps(first_line, table),
            10 => lines.decode_ranges(first_line, table),
            _ => _ = lines.decode_locations(first_line, table),
        }
        lines.stretches.shrink_to_fit();
        lines
    }

    /// `None` for an instruction that the compiler made up, and so belongs to no line.
    pub fn line_at(&self, offset: u32) -> Option<u32> {
        let index = self.stretches.partition_point(|&(end, _)| end <= offset);
        self.stretches.get(index).map(|&(_, line)| line).filter(|&line| line != 0)
    }

    fn push(&mut self, bytes: u32, line: u32) {
        let end = self.stretches.last().map_or(0, |&(end, _)| end).saturating_add(bytes);
        match self.stretches.last_mut() {
            Some(last) if last.1 == line => last.0 = end,
            _ if bytes == 0 => {}
            _ => self.stretches.push((end, line)),
        }
    }

    /// `co_lnotab`: how far the bytecode goes on before the line changes, and by how much.
    fn decode_steps(&mut self, mut line: u32, table: &[u8]) {
        for &[bytes, change] in table.as_chunks().0 {
            self.push(bytes.into(), line);
            line = line.wrapping_add_signed((change as i8).into());
        }
        if table.len() < memtrace_common::python::MAX_TABLE_BYTES as usize {
            self.push(u32::MAX, line);
        }
    }

    /// 3.10's `co_linetable`: a stretch's length, and the change of line at its start.
    fn decode_ranges(&mut self, mut line: u32, table: &[u8]) {
        for &[bytes, change] in table.as_chunks().0 {
            if change as i8 == i8::MIN {
                self.push(bytes.into(), 0);
            } else {
                line = line.wrapping_add_signed((change as i8).into());
                self.push(bytes.into(), line);
            }
        }
    }

    /// From 3.11: entries of a kind and a length. Only an entry's first byte has its top bit set.
    fn decode_locations(&mut self, mut line: u32, table: &[u8]) -> Option<()> {
        for entry in table.chunk_by(|_, byte| byte & 0x80 == 0) {
            let (kind, code_units) = (entry[0] >> 3 & 15, (entry[0] & 7) + 1);
            line = line.wrapping_add_signed(match kind {
                10..=12 => i32::from(kind) - 10,
                13 | 14 => signed_varint(&entry[1..])?,
                _ => 0,
            });
            self.push(u32::from(code_units) * 2, if kind == 15 { 0 } else { line });
        }
        Some(())
    }
}

/// Six bits a byte, lowest first, with 0x40 for "more" and the sign in the lowest bit.
fn signed_varint(bytes: &[u8]) -> Option<i32> {
    let length = bytes.iter().take(6).position(|byte| byte & 0x40 == 0)? + 1;
    let value = bytes[..length].iter().rfold(0, |value, byte| value << 6 | u32::from(byte & 0x3f));
    let magnitude = (value >> 1) as i32;
    Some(if value & 1 == 0 { magnitude } else { -magnitude })
}
