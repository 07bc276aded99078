//! One step of an x86-64 stack walk. BPF runs it on the live stack and the daemon on a copy.

use crate::plain_struct;

/// The most native frames in one stack.
pub const MAX_FRAMES: usize = 1024;

pub trait ReadMemory {
    fn word(&self, address: u64) -> Option<u64>;
}

/// Values of [`Rule::kind`]. The first four say how to find the canonical frame address (CFA),
/// which is the caller's stack pointer.
pub mod kind {
    pub const FROM_SP: u32 = 0;
    pub const FROM_BP: u32 = 1;
    pub const FROM_BX: u32 = 2;
    /// A function that realigns its stack stores the CFA beside its saved frame pointer.
    pub const THROUGH_BP: u32 = 3;
    /// No unwind table covers the code, so follow the frame pointer if it looks like one.
    pub const GUESS_BP: u32 = 4;
    /// The return trampoline of a signal handler.
    pub const SIGNAL: u32 = 5;
    /// The start of a thread.
    pub const OUTERMOST: u32 = 6;
    pub const UNKNOWN: u32 = 7;
}

plain_struct! {
    /// How to get from a frame to its caller's.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Rule {
        pub kind: u32,
        pub cfa_offset: i32,
        /// Where the caller's register is saved, from the CFA, or 0 if it is unchanged.
        pub bp_offset: i16,
        pub bx_offset: i16,
    }
}

impl Rule {
    pub const fn of_kind(kind: u32) -> Self {
        Self { kind, cfa_offset: 0, bp_offset: 0, bx_offset: 0 }
    }

    /// A frame that has pushed `rbp` and copied `rsp` to it.
    pub const fn frame_pointer(kind: u32) -> Self {
        Self { kind, cfa_offset: 16, bp_offset: -16, bx_offset: 0 }
    }
}

plain_struct! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct RuleKey {
        pub space: u64,
        pub address: u64,
    }
}

plain_struct! {
    /// A callee-saved register. Few frames need it, so it is read from its slot only then.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Lazy {
        pub value: u64,
        /// Overrides `value` unless it is 0.
        pub slot: u64,
    }
}

impl Lazy {
    #[inline(always)]
    pub fn get(&self, memory: &impl ReadMemory) -> Option<u64> {
        if self.slot == 0 { Some(self.value) } else { memory.word(self.slot) }
    }
}

plain_struct! {
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Registers {
        /// Within the instruction being run: for a caller, its return address less one.
        pub address: u64,
        pub sp: u64,
        pub bp: Lazy,
        pub bx: Lazy,
    }
}

/// Where a walk stands.
pub mod state {
    pub const WALKING: u32 = 0;
    pub const COMPLETE: u32 = 1;
    pub const FAILED: u32 = 2;
    /// The kernel has no rule for the last frame, so the daemon goes on from there.
    pub const NO_RULE: u32 = 3;
}

/// The largest frame that a guessed frame pointer may claim.
const MAX_GUESSED_FRAME: u64 = 1 << 20;

/// Moves `registers` to the caller, and returns the walk's [`state`].
#[inline(always)]
pub fn step(registers: &mut Registers, rule: &Rule, memory: &impl ReadMemory) -> u32 {
    try_step(registers, rule, memory).unwrap_or(state::FAILED)
}

#[inline(always)]
fn try_step(registers: &mut Registers, rule: &Rule, memory: &impl ReadMemory) -> Option<u32> {
    let base = match rule.kind {
        kind::FROM_SP => registers.sp,
        kind::FROM_BX => registers.bx.get(memory)?,
        kind::FROM_BP | kind::THROUGH_BP | kind::GUESS_BP => registers.bp.get(memory)?,
        kind::SIGNAL => return leave_signal_handler(registers, memory),
        kind::OUTERMOST => return Some(state::COMPLETE),
        _ => return None,
    };
    if rule.kind == kind::GUESS_BP
        && (base.wrapping_sub(registers.sp) > MAX_GUESSED_FRAME || base & 7 != 0)
    {
        return None;
    }
    if base == 0 {
        return Some(state::COMPLETE);
    }
    let mut cfa = base.wrapping_add_signed(rule.cfa_offset.into());
    if rule.kind == kind::THROUGH_BP {
        cfa = memory.word(cfa)?;
        registers.bp.slot = base;
    } else if rule.bp_offset != 0 {
        registers.bp.slot = cfa.wrapping_add_signed(rule.bp_offset.into());
    }
    if rule.bx_offset != 0 {
        registers.bx.slot = cfa.wrapping_add_signed(rule.bx_offset.into());
    }
    let return_address = memory.word(cfa.wrapping_sub(8))?;
    if return_address == 0 {
        return (rule.kind != kind::GUESS_BP).then_some(state::COMPLETE);
    }
    registers.address = return_address - 1;
    registers.sp = cfa;
    Some(state::WALKING)
}

/// Takes the interrupted registers from the `ucontext_t` that the kernel left on the stack.
#[inline(always)]
fn leave_signal_handler(registers: &mut Registers, memory: &impl ReadMemory) -> Option<u32> {
    let general = registers.sp.wrapping_add(40);
    let slot = |index: u64| general.wrapping_add(8 * index);
    registers.bp.slot = slot(10);
    registers.bx.slot = slot(11);
    registers.sp = memory.word(slot(15))?;
    registers.address = memory.word(slot(16))?;
    Some(state::WALKING)
}

plain_struct! {
    /// A return address that a pending return probe has replaced on the stack.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Hijack {
        pub slot: u64,
        pub return_address: u64,
    }
}

pub const MAX_HIJACKS: usize = 4;

/// The kernel's return trampoline opens its page, which a real return address seldom does.
#[inline(always)]
pub fn may_be_trampoline(word: u64) -> bool {
    word != 0 && word & 0xfff == 0
}

impl Registers {
    /// After a step that found the trampoline, puts the real caller in its place.
    #[inline(always)]
    pub fn undo_hijack(&mut self, hijacks: &[Hijack; MAX_HIJACKS]) {
        if let Some(hijack) = hijacks.iter().find(|hijack| hijack.slot == self.sp.wrapping_sub(8)) {
            self.address = hijack.return_address.wrapping_sub(1);
        }
    }
}

/// Adds a word to a stack's hash.
#[inline(always)]
pub fn mix(hash: u64, word: u64) -> u64 {
    let product = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 29)
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::prelude::*;

    use super::*;

    impl ReadMemory for HashMap<u64, u64> {
        fn word(&self, address: u64) -> Option<u64> {
            self.get(&address).copied()
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        /// Lays out frames as a compiler would, with and without frame pointers, then walks back.
        #[test]
        fn a_walk_retraces_the_calls(frames in prop::collection::vec((any::<bool>(), 0..40u64), 1..50)) {
            let mut stack = HashMap::new();
            let (mut sp, mut bp) = (0x7000_0000u64, 0);
            let mut rules = vec![Rule::of_kind(kind::OUTERMOST)];
            for (caller, (uses_bp, locals)) in frames.iter().enumerate() {
                stack.insert(sp - 8, 0x1001 + caller as u64);
                sp -= 8;
                if *uses_bp {
                    stack.insert(sp - 8, bp);
                    sp -= 8;
                    bp = sp;
                    rules.push(Rule::frame_pointer(kind::FROM_BP));
                } else {
                    rules.push(Rule { cfa_offset: 8 + 8 * *locals as i32, ..Rule::of_kind(kind::FROM_SP) });
                }
                sp -= 8 * locals;
            }
            let address = 0x1000 + frames.len() as u64;
            let mut registers = Registers { address, sp, bp: Lazy { value: bp, slot: 0 }, ..Default::default() };
            for function in (1..rules.len()).rev() {
                prop_assert_eq!(step(&mut registers, &rules[function], &stack), state::WALKING);
                prop_assert_eq!(registers.address, 0x1000 + function as u64 - 1);
            }
            prop_assert_eq!(registers.sp, 0x7000_0000);
            prop_assert_eq!(step(&mut registers, &rules[0], &stack), state::COMPLETE);
        }
    }

    #[test]
    fn a_guess_refuses_a_register_that_is_no_frame_pointer() {
        let stack = HashMap::from([(0x2008, 0x1234)]);
        let mut registers = Registers {
            sp: 0x7000_0000,
            bp: Lazy { value: 0x2000, slot: 0 },
            ..Default::default()
        };
        assert_eq!(
            step(&mut registers, &Rule::frame_pointer(kind::GUESS_BP), &stack),
            state::FAILED
        );
    }
}
