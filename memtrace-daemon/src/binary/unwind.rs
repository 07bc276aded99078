//! Unwind rules, from a file's `.eh_frame` or, failing that, from its code.

use std::{ops::Range, sync::OnceLock};

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameHdr, EhFrameOffset, EndianSlice,
    FrameDescriptionEntry, LittleEndian, Register, RegisterRule, UnwindContext, UnwindSection,
    X86_64,
};
use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use memtrace_common::unwind::{Rule, kind};

use super::{Binary, go::GoTable};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// `mov rax, 15; syscall`, the `rt_sigreturn` that a signal handler returns to.
const SIGNAL_RETURN: [u8; 9] = [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];
/// The start-up code at a file's entry point is no longer than this.
const ENTRY_CODE_BYTES: u64 = 128;
const DW_OP_DEREF: u8 = 0x06;
const DW_OP_BREG_RSP: u8 = 0x77;
const DW_OP_BREG_RBP: u8 = 0x76;

/// What has been looked up about one file's unwind tables. Entries are parsed only when needed,
/// so that a huge library costs no more than a small one.
#[derive(Default)]
pub struct Unwinder {
    tables: OnceLock<Option<Tables>>,
}

struct Tables {
    frames_address: u64,
    index: Index,
}

enum Index {
    /// The address of the file's own search table.
    Header(u64),
    /// Function starts and their entries' offsets, for a static program that has no such table.
    Built(Vec<(u64, usize)>),
}

impl Unwinder {
    /// `address` is as linked, and within the instruction that the frame is running.
    pub fn rule(&self, binary: &Binary, address: u64) -> Rule {
        if binary.bytes_from(address + 1).is_some_and(|code| code.starts_with(&SIGNAL_RETURN)) {
            return Rule::of_kind(kind::SIGNAL);
        }
        if let Some((frames, bases, entry)) = self.entry(binary, address) {
            return translate(&frames, &bases, &entry, address)
                .unwrap_or(Rule::of_kind(kind::UNKNOWN));
        }
        if let Some(rule) = GoTable::of(binary).and_then(|table| table.rule(address)) {
            return rule;
        }
        if binary.entry_point().is_some_and(|entry| address.wrapping_sub(entry) < ENTRY_CODE_BYTES)
        {
            return Rule::of_kind(kind::OUTERMOST);
        }
        guess(binary, address)
    }

    pub fn function_start(&self, binary: &Binary, address: u64) -> Option<u64> {
        self.entry(binary, address).map(|(_, _, entry)| entry.initial_address())
    }

    pub fn function_range(&self, binary: &Binary, address: u64) -> Option<Range<u64>> {
        self.entry(binary, address)
            .map(|(_, _, entry)| entry.initial_address()..entry.end_address())
    }

    fn entry<'a>(
        &self,
        binary: &'a Binary,
        address: u64,
    ) -> Option<(EhFrame<Bytes<'a>>, BaseAddresses, FrameDescriptionEntry<Bytes<'a>>)> {
        let tables = self.tables.get_or_init(|| Tables::find(binary)).as_ref()?;
        let frames = EhFrame::new(binary.bytes_from(tables.frames_address)?, LittleEndian);
        let mut bases = BaseAddresses::default().set_eh_frame(tables.frames_address);
        let entry = match &tables.index {
            Index::Header(header) => {
                bases = bases.set_eh_frame_hdr(*header);
                let header = EhFrameHdr::new(binary.bytes_from(*header)?, LittleEndian)
                    .parse(&bases, 8)
                    .ok()?;
                header.table()?.fde_for_address(&frames, &bases, address, EhFrame::cie_from_offset)
            }
            Index::Built(starts) => {
                let (_, offset) = starts
                    [starts.partition_point(|(start, _)| *start <= address).checked_sub(1)?];
                frames.fde_from_offset(&bases, EhFrameOffset(offset), EhFrame::cie_from_offset)
            }
        };
        entry.ok().filter(|entry| entry.contains(address)).map(|entry| (frames, bases, entry))
    }
}

impl Tables {
    fn find(binary: &Binary) -> Option<Self> {
        Self::through_header(binary).or_else(|| Self::by_reading_all(binary))
    }

    fn through_header(binary: &Binary) -> Option<Self> {
        let address = binary
            .segments()
            .iter()
            .find(|segment| segment.kind == object::elf::PT_GNU_EH_FRAME)?
            .address;
        let bases = BaseAddresses::default().set_eh_frame_hdr(address);
        let header =
            EhFrameHdr::new(binary.bytes_from(address)?, LittleEndian).parse(&bases, 8).ok()?;
        header.table()?;
        Some(Self {
            frames_address: header.eh_frame_ptr().direct().ok()?,
            index: Index::Header(address),
        })
    }

    fn by_reading_all(binary: &Binary) -> Option<Self> {
        let (frames_address, bytes) = binary.section(".eh_frame")?;
        let (frames, bases) = (
            EhFrame::new(bytes, LittleEndian),
            BaseAddresses::default().set_eh_frame(frames_address),
        );
        let (mut entries, mut starts) = (frames.entries(&bases), Vec::new());
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(entry) = entry
                && let Ok(entry) = entry.parse(EhFrame::cie_from_offset)
            {
                starts.push((entry.initial_address(), entry.offset()));
            }
        }
        starts.sort_unstable();
        Some(Self { frames_address, index: Index::Built(starts) })
    }
}

fn translate(
    frames: &EhFrame<Bytes>,
    bases: &BaseAddresses,
    entry: &FrameDescriptionEntry<Bytes>,
    address: u64,
) -> Option<Rule> {
    if entry.is_signal_trampoline() {
        return Some(Rule::of_kind(kind::SIGNAL));
    }
    let mut context = UnwindContext::new();
    let row = entry.unwind_info_for_address(frames, bases, &mut context, address).ok()?;
    match row.register(X86_64::RA) {
        None | Some(RegisterRule::Undefined) => return Some(Rule::of_kind(kind::OUTERMOST)),
        Some(RegisterRule::Offset(-8)) => {}
        Some(_) => return None,
    }
    let (kind, cfa_offset) = match row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => {
            let bases = [
                (X86_64::RSP, kind::FROM_SP),
                (X86_64::RBP, kind::FROM_BP),
                (X86_64::RBX, kind::FROM_BX),
            ];
            (bases.iter().find(|(base, _)| base == register)?.1, i32::try_from(*offset).ok()?)
        }
        CfaRule::Expression(expression) => match expression.get(frames).ok()?.0.slice() {
            // The offset is one byte of signed LEB128.
            [DW_OP_BREG_RBP, offset @ 0..0x80, DW_OP_DEREF] => {
                (kind::THROUGH_BP, i32::from((offset << 1) as i8 >> 1))
            }
            // A PLT stub has pushed one word from its eleventh byte on.
            [DW_OP_BREG_RSP, 8, 0x80, 0, ..] => {
                (kind::FROM_SP, if address % 16 >= 11 { 16 } else { 8 })
            }
            _ => return None,
        },
    };
    let saved_at = |register: Register| match row.register(register) {
        Some(RegisterRule::Offset(offset)) => i16::try_from(offset).ok(),
        _ => Some(0),
    };
    Some(Rule {
        kind,
        cfa_offset,
        bp_offset: saved_at(X86_64::RBP)?,
        bx_offset: saved_at(X86_64::RBX)?,
    })
}

/// Without tables, a function's prologue shows its frame. Code without a symbol is left to the
/// frame pointer.
fn guess(binary: &Binary, address: u64) -> Rule {
    let function = binary
        .symbols()
        .find(|symbol| symbol.is_function && address.wrapping_sub(symbol.address) < symbol.size);
    let code_so_far = function.and_then(|function| {
        binary.bytes_from(function.address)?.get(..(address - function.address) as usize)
    });
    code_so_far.map_or(Rule::frame_pointer(kind::GUESS_BP), from_prologue)
}

/// Adds up the pushes and the stack adjustment that open a function.
fn from_prologue(code: &[u8]) -> Rule {
    let mut rule = Rule { cfa_offset: 8, ..Rule::of_kind(kind::FROM_SP) };
    for instruction in Decoder::new(64, code, DecoderOptions::NONE) {
        let (target, source) = (instruction.op0_register(), instruction.op1_register());
        match instruction.mnemonic() {
            Mnemonic::Push => {
                rule.cfa_offset += 8;
                match target {
                    iced_x86::Register::RBP => rule.bp_offset = -rule.cfa_offset as i16,
                    iced_x86::Register::RBX => rule.bx_offset = -rule.cfa_offset as i16,
                    _ => {}
                }
            }
            Mnemonic::Mov
                if (target, source) == (iced_x86::Register::RBP, iced_x86::Register::RSP) =>
            {
                return Rule { kind: kind::FROM_BP, ..rule };
            }
            Mnemonic::Sub if target == iced_x86::Register::RSP => {
                let bytes =
                    instruction.try_immediate(1).ok().and_then(|bytes| i32::try_from(bytes).ok());
                let cfa_offset = bytes.and_then(|bytes| rule.cfa_offset.checked_add(bytes));
                return cfa_offset.map_or(Rule::of_kind(kind::UNKNOWN), |cfa_offset| Rule {
                    cfa_offset,
                    ..rule
                });
            }
            Mnemonic::Call | Mnemonic::Pop => break,
            _ => {}
        }
    }
    rule
}
