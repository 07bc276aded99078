//! Chooses the instructions to probe, and proves that they see what a probe at the entry would.

use iced_x86::{FlowControl, InstructionInfoFactory, Mnemonic};
use memtrace_common::probe::{Effect, NO_ARGUMENT, Signature};
use rustc_hash::FxHashSet;

use super::{
    code::{Callee, Code, is_emulated},
    flow::{Assumption, Flow, Step},
    state::{State, is_call},
};

/// Functions that are followed from one entry point through its tail jumps.
const MAX_TAIL_CALLS: usize = 32;

/// Instructions in a function that only passes its call on.
const MAX_FORWARDER_INSTRUCTIONS: usize = 24;

/// What is known of a function that an entry point ends by jumping to.
pub enum Tail {
    /// Its own probes finish the call.
    Probed,
    /// As `memset` does, which is too busy to be probed itself.
    ReturnsFirstArgument,
    Other,
}

/// An instruction, and where the call's arguments are when it is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site {
    pub address: u64,
    pub signature: Signature,
}

impl<'a> Code<'a> {
    /// The cheapest instruction that every call of the function passes, but for `free(NULL)`.
    pub fn site(&self, entry: u64, signature: Signature) -> Site {
        let at_entry = Site { address: entry, signature: probed(signature) };
        let is_free = signature.effect == Effect::Free;
        if !is_free && self.instruction(entry).is_some_and(|first| is_emulated(&first)) {
            return at_entry;
        }
        let Some(flow) = Flow::of(self, entry) else { return at_entry };
        let single = |assumption| match self.cut(&flow, signature, assumption)?[..] {
            [site] => Some(site),
            _ => None,
        };
        single(non_null(signature)).or_else(|| single(Assumption::default())).unwrap_or(at_entry)
    }

    /// Instructions that every call about a large block passes and most small ones do not.
    pub fn slow_sites(&self, entry: u64, signature: Signature, slabs: bool) -> Option<Vec<Site>> {
        let is_free = signature.effect == Effect::Free;
        // A resize must be seen when either of its two sizes is large.
        if !is_free && signature.effect != Effect::Allocate || signature.count != NO_ARGUMENT {
            return None;
        }
        let own_sites = |entry, signature: Signature| {
            let flow = Flow::of(self, entry)?;
            let large = match signature.size {
                NO_ARGUMENT => {
                    let outside_slab = slabs && flow.tests_slab_of_small_page(signature.pointer);
                    Assumption { outside_slab, ..Assumption::default() }
                }
                size => Assumption { large_size: Some(size), ..Assumption::default() },
            };
            let assumption = Assumption { pointer: non_null(signature).pointer, ..large };
            leads_to_decision(&flow, entry, large)
                .then(|| self.cut(&flow, signature, assumption))?
        };
        own_sites(entry, signature).or_else(|| {
            let (callee, signature) = self.forwarded(entry, signature).filter(|_| is_free)?;
            own_sites(callee.address?, signature)
        })
    }

    /// The first emulated instruction on each path of such calls, past the branches that turn
    /// the other calls away, and before anything has happened to the heap.
    fn cut(&self, flow: &Flow, signature: Signature, assumption: Assumption) -> Option<Vec<Site>> {
        let mut sites = Vec::new();
        flow.walk(flow.entry, assumption, |step| {
            let is_usable = is_emulated(&step.instruction)
                && (signature.effect == Effect::Free || step.state.is_at_return_address());
            let located = is_usable.then(|| step.state.locate(probed(signature))).flatten();
            if let Some(signature) = located
                && !leads_to_decision(flow, step.address(), assumption)
            {
                sites.push(Site { address: step.address(), signature });
                return Some(false);
            }
            if step.returns() {
                // Only `--large-only`, which counts no calls, may pass over a failed one.
                let is_failure = assumption.large_size.is_some() && gives_nothing(step, signature);
                return is_failure.then_some(false);
            }
            let calls = is_call(&step.instruction)
                && self.callee(&step.instruction).linked_name != Some(b"__tls_get_addr");
            (!calls && !step.stores && !step.leaves_for(assumption)).then_some(true)
        })?;
        sites.sort_unstable_by_key(|site| site.address);
        (!sites.is_empty()).then_some(sites)
    }

    /// The function that this one hands its call to without doing anything else, and where that
    /// one finds the arguments.
    pub fn forwarded(&self, entry: u64, signature: Signature) -> Option<(Callee<'a>, Signature)> {
        let function = self.function_around(entry)?;
        let mut info = InstructionInfoFactory::new();
        let (mut address, mut state, mut called) = (entry, State::at_entry(), None);
        for _ in 0..MAX_FORWARDER_INSTRUCTIONS {
            let instruction = self.instruction(address).filter(|_| function.contains(&address))?;
            let passed = || Some((self.callee(&instruction), state.locate(signature)?));
            let (after, stores) = state.after(&instruction, &mut info);
            match instruction.flow_control() {
                FlowControl::Return => return called,
                FlowControl::Next if !stores => {}
                _ if called.is_some() => return None,
                // What a free does after its call cannot change the result: there is none.
                FlowControl::Call if signature.effect == Effect::Free => called = Some(passed()?),
                FlowControl::ConditionalBranch
                    if instruction.mnemonic() == Mnemonic::Je && state.tests_null(signature) => {}
                FlowControl::UnconditionalBranch | FlowControl::IndirectBranch => {
                    let leaves = !function.contains(&instruction.near_branch_target());
                    return passed().filter(|_| leaves && state.is_at_return_address());
                }
                _ => return None,
            }
            (address, state) = (instruction.next_ip(), after);
        }
        None
    }

    /// Whether every call that has an effect goes through a function that `is_seen` accepts.
    pub fn only_wraps(
        &self,
        entry: u64,
        signature: Signature,
        is_seen: impl Fn(Callee) -> bool,
    ) -> bool {
        let assumption = non_null(signature);
        let walk = |flow: Flow| {
            flow.walk(entry, assumption, |step| {
                let callee_is_seen = || is_seen(self.callee(&step.instruction));
                if step.returns() {
                    gives_nothing(step, signature).then_some(false)
                } else if step.leaves_for(assumption) {
                    callee_is_seen().then_some(true)
                } else {
                    Some(!(is_call(&step.instruction) && callee_is_seen()))
                }
            })
        };
        Flow::of(self, entry).and_then(walk).is_some()
    }

    /// Every instruction by which a call that passed one of `sites` can end, following tail jumps
    /// up to the functions that `tail` knows. `None` if some path cannot be followed.
    pub fn returns(
        &self,
        entry: u64,
        sites: &[Site],
        tail: impl Fn(Callee) -> Tail,
    ) -> Option<Vec<Site>> {
        let mut returns = Vec::new();
        let mut followed = FxHashSet::default();
        let mut pending: Vec<_> = sites.iter().map(|site| (entry, site.address)).collect();
        while let Some((function, start)) = pending.pop() {
            Flow::of(self, function)?.walk(start, Assumption::default(), |step| {
                let site = |pointer| Site {
                    address: step.address(),
                    signature: Signature { pointer, ..Signature::bare(Effect::Return) },
                };
                if step.returns() {
                    returns.push(site(NO_ARGUMENT));
                } else if step.leaves {
                    let callee = self.callee(&step.instruction);
                    match tail(callee) {
                        Tail::Probed => {}
                        Tail::ReturnsFirstArgument if !step.instruction.is_jcc_short_or_near() => {
                            returns.push(site(0))
                        }
                        Tail::ReturnsFirstArgument => return None,
                        Tail::Other => {
                            let target =
                                callee.address.filter(|_| followed.len() < MAX_TAIL_CALLS)?;
                            if followed.insert(target) {
                                pending.push((target, target));
                            }
                        }
                    }
                }
                Some(true)
            })?;
        }
        Some(returns)
    }
}

/// What the BPF program needs of a signature: a sized free's size is of no use to it.
pub fn probed(signature: Signature) -> Signature {
    match signature.effect {
        Effect::Free => Signature { size: NO_ARGUMENT, ..signature },
        _ => signature,
    }
}

fn non_null(signature: Signature) -> Assumption {
    let pointer = (signature.effect == Effect::Free).then_some(signature.pointer);
    Assumption { pointer, ..Assumption::default() }
}

fn gives_nothing(ret: &Step, signature: Signature) -> bool {
    matches!(signature.effect, Effect::Allocate | Effect::Reallocate) && ret.state.returns_null()
}

fn leads_to_decision(flow: &Flow, start: u64, assumption: Assumption) -> bool {
    flow.walk(start, assumption, |step| step.decided(assumption).is_none().then_some(true))
        .is_none()
}
