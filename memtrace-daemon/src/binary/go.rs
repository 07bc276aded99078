//! Go's own table of functions, lines and frame sizes (Go 1.18 and later), which stripping keeps.

use memtrace_common::{
    plain::Plain,
    unwind::{Rule, kind},
};

use super::Binary;

const MAGICS: [u32; 2] = [0xffff_fff0, 0xffff_fff1];

/// Word positions in the table's header.
const FUNCTION_COUNT: usize = 1;
const TEXT_START: usize = 3;
const NAMES: usize = 4;
const UNITS: usize = 5;
const FILES: usize = 6;
const VALUES: usize = 7;
const FUNCTIONS: usize = 8;

/// Positions of the 32-bit fields in a function's record.
const NAME: usize = 1;
const FRAME_SIZES: usize = 4;
const FILE_NUMBERS: usize = 5;
const LINE_NUMBERS: usize = 6;
const UNIT: usize = 8;

/// Where a goroutine's or a thread's calls begin.
const OUTERMOST: [&str; 4] =
    ["runtime.goexit", "runtime.mstart", "runtime.rt0_go", "runtime.mcall"];
/// These run on another stack than their caller's, to which only the frame pointer leads.
const STACK_SWITCHES: [&str; 3] =
    ["runtime.systemstack", "runtime.asmcgocall", "runtime.morestack"];

pub struct GoTable<'a> {
    bytes: &'a [u8],
    text_start: u64,
}

pub struct GoLocation<'a> {
    pub function: &'a str,
    pub file: Option<&'a str>,
    pub line: Option<u32>,
}

struct Function<'a> {
    record: &'a [u8],
    /// Of the address asked for, from the function's start.
    offset: u64,
}

fn element<T: Plain>(bytes: &[u8], index: usize) -> Option<T> {
    T::read_from(bytes.get(index.checked_mul(size_of::<T>())?..)?)
}

fn text(bytes: &[u8], offset: u32) -> Option<&str> {
    str::from_utf8(bytes.get(offset as usize..)?.split(|byte| *byte == 0).next()?).ok()
}

fn varint(bytes: &mut &[u8]) -> Option<u32> {
    let mut value = 0;
    for shift in (0..32).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u32::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

impl<'a> GoTable<'a> {
    pub fn of(binary: &'a Binary) -> Option<Self> {
        let (_, bytes) =
            binary.section(".gopclntab").or_else(|| binary.section(".data.rel.ro.gopclntab"))?;
        if !MAGICS.contains(&element(bytes, 0)?) {
            return None;
        }
        // The header leaves the start to the loader in position-independent and newer programs.
        let text_start = element(bytes, TEXT_START)
            .filter(|start| *start != 0)
            .or_else(|| Some(binary.symbol("runtime.text")?.address))
            .or_else(|| {
                binary.section(".plt").is_none().then(|| Some(binary.section(".text")?.0))?
            })?;
        Some(Self { bytes, text_start })
    }

    fn part(&self, position: usize) -> Option<&'a [u8]> {
        self.bytes.get(element::<u64>(self.bytes, position)? as usize..)
    }

    fn function(&self, address: u64) -> Option<Function<'a>> {
        let offset = u32::try_from(address.checked_sub(self.text_start)?).ok()?;
        let (functions, count) =
            (self.part(FUNCTIONS)?, element::<u64>(self.bytes, FUNCTION_COUNT)? as usize);
        // One more entry than there are functions marks the end of the last.
        let entries = functions.as_chunks::<8>().0.get(..=count)?;
        let after = entries.partition_point(|entry| u32::read_from(entry) <= Some(offset));
        let [start, record]: [u32; 2] =
            element(entries.get(after.checked_sub(1)?).filter(|_| after <= count)?, 0)?;
        Some(Function {
            record: functions.get(record as usize..)?,
            offset: offset.checked_sub(start)?.into(),
        })
    }

    fn name(&self, function: &Function) -> Option<&'a str> {
        text(self.part(NAMES)?, element(function.record, NAME)?)
    }

    /// Decodes pairs of a change in the value and the bytes of code that it holds for.
    fn value(&self, function: &Function, field: usize) -> Option<u32> {
        let start = element::<u32>(function.record, field).filter(|start| *start != 0)?;
        let mut pairs = self.part(VALUES)?.get(start as usize..)?;
        let (mut value, mut end) = (-1i32, 0);
        while end <= function.offset {
            let change = varint(&mut pairs).filter(|change| *change != 0 || end == 0)?;
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            end += u64::from(varint(&mut pairs)?);
        }
        u32::try_from(value).ok()
    }

    pub fn rule(&self, address: u64) -> Option<Rule> {
        let function = self.function(address)?;
        let name = self.name(&function)?;
        if OUTERMOST.contains(&name) {
            return Some(Rule::of_kind(kind::OUTERMOST));
        }
        if STACK_SWITCHES.contains(&name) {
            return Some(Rule::frame_pointer(kind::FROM_BP));
        }
        let size = i32::try_from(self.value(&function, FRAME_SIZES)?).ok()?;
        // A function with a frame saves the frame pointer at its top.
        Some(Rule {
            cfa_offset: size.checked_add(8)?,
            bp_offset: if size > 0 { -16 } else { 0 },
            ..Rule::of_kind(kind::FROM_SP)
        })
    }

    pub fn locate(&self, address: u64) -> Option<GoLocation<'a>> {
        let function = self.function(address)?;
        let file = || {
            let number = element::<u32>(function.record, UNIT)?
                .checked_add(self.value(&function, FILE_NUMBERS)?)?;
            text(self.part(FILES)?, element(self.part(UNITS)?, number as usize)?)
        };
        Some(GoLocation {
            function: self.name(&function)?,
            file: file(),
            line: self.value(&function, LINE_NUMBERS),
        })
    }
}
