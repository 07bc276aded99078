//! Every path through one function, with what the registers hold along it.

use iced_x86::{ConditionCode, FlowControl, Instruction, InstructionInfoFactory, Mnemonic};
use memtrace_common::probe::{Argument, LARGE_BLOCK_BYTES};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    code::Code,
    state::{Flags, State, Value, constant},
};

/// The largest entry point of the known allocators has about 3,000.
const MAX_INSTRUCTIONS: usize = 20_000;

/// A comparison with less than this is not what separates a cache's sizes from the rest.
const SMALLEST_CACHE_LIMIT: u64 = 256;

pub struct Flow {
    pub entry: u64,
    steps: FxHashMap<u64, Step>,
}

pub struct Step {
    pub instruction: Instruction,
    /// What holds before the instruction, on every path that reaches it.
    pub state: State,
    /// It writes memory outside the function's frame.
    pub stores: bool,
    /// It jumps to another function, or to an address that is not known.
    pub leaves: bool,
    next: Option<u64>,
    target: Option<u64>,
}

/// The calls of interest, which decides some of a function's branches.
#[derive(Clone, Copy, Debug, Default)]
pub struct Assumption {
    /// This argument is not null.
    pub pointer: Option<Argument>,
    /// This argument is at least [`LARGE_BLOCK_BYTES`].
    pub large_size: Option<Argument>,
    /// The block is not in a slab, which is what the function's one bit test asks.
    pub outside_slab: bool,
}

impl Flow {
    pub fn of(code: &Code, entry: u64) -> Option<Self> {
        let mut info = InstructionInfoFactory::new();
        let mut steps = FxHashMap::<u64, Step>::default();
        let mut parts = vec![code.function_around(entry)?];
        let mut pending = vec![(entry, State::at_entry())];
        while let Some((address, arriving)) = pending.pop() {
            let (instruction, state) = match steps.get(&address) {
                Some(known) if known.state.meet(&arriving) == known.state => continue,
                Some(known) => (known.instruction, known.state.meet(&arriving)),
                None if steps.len() == MAX_INSTRUCTIONS => return None,
                None => (code.instruction(address)?, arriving),
            };
            let (after, stores) = state.after(&instruction, &mut info);
            let (falls_through, jumps) = match instruction.flow_control() {
                FlowControl::ConditionalBranch => (true, true),
                FlowControl::UnconditionalBranch => (false, true),
                FlowControl::Next | FlowControl::Call | FlowControl::IndirectCall => (true, false),
                _ => (false, false),
            };
            let is_inside = |address: &u64| parts.iter().any(|part| part.contains(address));
            let same_part = parts.iter().find(|part| part.contains(&address))?;
            let next = Some(instruction.next_ip())
                .filter(|next| falls_through && same_part.contains(next));
            let mut target = jumps.then(|| instruction.near_branch_target());
            if let Some(outside) = target.filter(|target| !is_inside(target)) {
                // With its frame still in place, a function can only be jumping to its cold part.
                match state.get(iced_x86::Register::RSP) {
                    Value::Stack(..0) => parts.push(code.function_around(outside)?),
                    _ => target = None,
                }
            }
            let leaves = jumps && target.is_none()
                || instruction.flow_control() == FlowControl::IndirectBranch;
            pending.extend(target.into_iter().chain(next).map(|address| (address, after)));
            steps.insert(address, Step { instruction, state, stores, leaves, next, target });
        }
        Some(Self { entry, steps })
    }

    pub fn step(&self, address: u64) -> &Step {
        &self.steps[&address]
    }

    /// Visits each instruction that such calls can reach from `start`, going on past those for
    /// which `visit` gives true. Gives up as soon as `visit` does.
    pub fn walk(
        &self,
        start: u64,
        assumption: Assumption,
        mut visit: impl FnMut(&Step) -> Option<bool>,
    ) -> Option<()> {
        let mut seen = FxHashSet::from_iter([start]);
        let mut pending = vec![start];
        while let Some(address) = pending.pop() {
            let step = self.step(address);
            if visit(step)? {
                pending.extend(step.successors(assumption).filter(|next| seen.insert(*next)));
            }
        }
        Some(())
    }

    /// Whether this is jemalloc's `free` for pages of 4 KiB, whose slabs hold no large block: it
    /// indexes its radix tree by the page number, and branches on exactly one bit of the leaf.
    pub fn tests_slab_of_small_page(&self, pointer: Argument) -> bool {
        let steps = || self.steps.values();
        let takes_page_number = steps().any(|Step { instruction, state, .. }| {
            instruction.mnemonic() == Mnemonic::Shr
                && [Value::Argument(pointer), Value::LowHalf(pointer)].contains(&state.get(instruction.op0_register()))
                // The compiler may fold the table's scale of 8 into the shift.
                && matches!(constant(instruction), Some(12 | 9))
        });
        let outside_slab = Assumption { outside_slab: true, ..Assumption::default() };
        takes_page_number
            && steps().filter(|step| step.decided(outside_slab).is_some()).count() == 1
    }
}

impl Step {
    pub fn address(&self) -> u64 {
        self.instruction.ip()
    }

    pub fn returns(&self) -> bool {
        self.instruction.flow_control() == FlowControl::Return
    }

    /// Whether such calls can jump out of the function here.
    pub fn leaves_for(&self, assumption: Assumption) -> bool {
        self.leaves && self.decided(assumption) != Some(false)
    }

    pub fn successors(&self, assumption: Assumption) -> impl Iterator<Item = u64> + use<> {
        let taken = self.decided(assumption);
        let next = self.next.filter(|_| taken != Some(true));
        next.into_iter().chain(self.target.filter(|_| taken != Some(false)))
    }

    /// Whether this branch is taken, if all such calls go the same way.
    pub fn decided(&self, assumption: Assumption) -> Option<bool> {
        use ConditionCode::{a, ae, b, be, e, ne};
        if !self.instruction.is_jcc_short_or_near() {
            return None;
        }
        let condition = self.instruction.condition_code();
        let is_above = match self.state.flags {
            Flags::Compared { argument, with: 0 } => assumption.pointer == Some(argument),
            Flags::Compared { argument, with: SMALLEST_CACHE_LIMIT..LARGE_BLOCK_BYTES } => {
                assumption.large_size == Some(argument)
            }
            Flags::LowestBit if assumption.outside_slab && matches!(condition, e | ne) => {
                return Some(condition == e);
            }
            _ => false,
        };
        match condition {
            a | ae | ne if is_above => Some(true),
            b | be | e if is_above => Some(false),
            _ => None,
        }
    }
}
