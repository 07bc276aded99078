//! A file's instructions, the bounds of its functions and the targets of its branches.

use std::{cell::OnceCell, ops::Range};

use gimli::{BaseAddresses, EhFrame, EhFrameHdr, LittleEndian, UnwindSection};
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind};

use crate::binary::{Binary, linkage::Linkage};

pub struct Code<'a> {
    binary: &'a Binary,
    linkage: &'a Linkage<'a>,
    /// Sorted. Read only for files whose unwind index does not cover a function.
    symbol_ranges: OnceCell<Vec<Range<u64>>>,
}

/// Where a call or a jump leads, looking through the procedure linkage table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Callee<'a> {
    /// In this file.
    pub address: Option<u64>,
    /// The name that the loader binds.
    pub linked_name: Option<&'a [u8]>,
}

impl<'a> Code<'a> {
    pub fn new(binary: &'a Binary, linkage: &'a Linkage<'a>) -> Self {
        Self { binary, linkage, symbol_ranges: OnceCell::new() }
    }

    pub(super) fn instruction(&self, address: u64) -> Option<Instruction> {
        let bytes = self.binary.bytes_from(address)?;
        let instruction = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode();
        (!instruction.is_invalid()).then_some(instruction)
    }

    /// A whole function's instructions, up to any that is not valid.
    pub(super) fn instructions(&self, function: &Range<u64>) -> impl Iterator<Item = Instruction> {
        let bytes = self.binary.bytes_from(function.start).unwrap_or_default();
        let bytes = bytes.get(..(function.end - function.start) as usize).unwrap_or_default();
        let decoder = Decoder::with_ip(64, bytes, function.start, DecoderOptions::NONE);
        decoder.into_iter().take_while(|instruction| !instruction.is_invalid())
    }

    /// Decoding must stop at a function's end, because its last call may never return.
    pub(super) fn function_around(&self, address: u64) -> Option<Range<u64>> {
        self.unwind_range(address).or_else(|| {
            let ranges = self.symbol_ranges.get_or_init(|| {
                let functions = self.binary.symbols().filter(|s| s.is_function && s.size > 0);
                let mut ranges: Vec<_> =
                    functions.map(|s| s.address..s.address.saturating_add(s.size)).collect();
                ranges.sort_unstable_by_key(|range| range.start);
                ranges
            });
            let before = &ranges[..ranges.partition_point(|range| range.start <= address)];
            before.last().filter(|range| range.contains(&address)).cloned()
        })
    }

    fn unwind_range(&self, address: u64) -> Option<Range<u64>> {
        let (index_address, index) = self.binary.section(".eh_frame_hdr")?;
        let (frames_address, frames) = self.binary.section(".eh_frame")?;
        let bases =
            BaseAddresses::default().set_eh_frame_hdr(index_address).set_eh_frame(frames_address);
        let index = EhFrameHdr::new(index, LittleEndian).parse(&bases, 8).ok()?;
        let frames = EhFrame::new(frames, LittleEndian);
        let table = index.table()?;
        let entry =
            table.fde_for_address(&frames, &bases, address, EhFrame::cie_from_offset).ok()?;
        Some(entry.initial_address()..entry.end_address())
    }

    pub(super) fn callee(&self, branch: &Instruction) -> Callee<'a> {
        if branch.op0_kind() != OpKind::NearBranch64 {
            return self.linked_callee(branch).unwrap_or_default();
        }
        let target = branch.near_branch_target();
        let stub = self.instruction(target).and_then(|first| match first.mnemonic() {
            Mnemonic::Endbr64 => self.instruction(first.next_ip()),
            _ => Some(first),
        });
        stub.filter(|stub| stub.flow_control() == FlowControl::IndirectBranch)
            .and_then(|stub| self.linked_callee(&stub))
            .unwrap_or(Callee { address: Some(target), linked_name: None })
    }

    /// The code whose address this instruction takes.
    pub(super) fn function_pointer(&self, instruction: &Instruction) -> Option<u64> {
        let takes_address =
            instruction.mnemonic() == Mnemonic::Lea && instruction.is_ip_rel_memory_operand();
        let address = takes_address.then(|| instruction.ip_rel_memory_address())?;
        let mut code = self.binary.segments().iter().filter(|segment| segment.executable);
        code.any(|segment| address.wrapping_sub(segment.address) < segment.file_size)
            .then_some(address)
    }

    fn linked_callee(&self, branch: &Instruction) -> Option<Callee<'a>> {
        let slot = branch.is_ip_rel_memory_operand().then(|| branch.ip_rel_memory_address())?;
        let linked = self.linkage.bound_to(slot)?;
        Some(Callee { address: linked.address, linked_name: Some(linked.name) })
    }
}

/// The kernel emulates these in the trap. It single-steps all others, at seven times the cost.
pub(super) fn is_emulated(instruction: &Instruction) -> bool {
    // The lengths rule out prefixes, some of which the kernel refuses.
    match instruction.flow_control() {
        FlowControl::ConditionalBranch => {
            instruction.is_jcc_short_or_near() && matches!(instruction.len(), 2 | 6)
        }
        FlowControl::UnconditionalBranch => matches!(instruction.len(), 2 | 5),
        FlowControl::Call => instruction.is_call_near() && instruction.len() == 5,
        _ => instruction.code() == iced_x86::Code::Push_r64 && instruction.len() <= 2,
    }
}
