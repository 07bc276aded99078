//! The code that an allocator's entry points lead to.

use std::collections::VecDeque;

use iced_x86::FlowControl;
use rustc_hash::{FxHashMap, FxHashSet};

use super::code::{Callee, Code};

/// More than any known allocator has.
const MAX_FUNCTIONS: usize = 2000;

/// Each function's calls and jumps to others, by the instruction's address.
#[derive(Default)]
pub struct CallGraph<'a>(FxHashMap<u64, Vec<(u64, Callee<'a>)>>);

impl<'a> CallGraph<'a> {
    /// Goes `max_depth` steps from `roots`. A step is a direct call, or taking a function's address.
    pub fn of(code: &Code<'a>, roots: impl Iterator<Item = u64>, max_depth: usize) -> Self {
        let mut graph = FxHashMap::default();
        let mut pending: VecDeque<_> = roots.map(|root| (root, 0)).collect();
        let mut queued: FxHashSet<_> = pending.iter().map(|(root, _)| *root).collect();
        while let Some((address, depth)) = pending.pop_front() {
            let Some(function) = code.function_around(address) else { continue };
            let mut calls = Vec::new();
            for instruction in code.instructions(&function) {
                let target = match instruction.flow_control() {
                    FlowControl::Next => code.function_pointer(&instruction),
                    FlowControl::Return | FlowControl::Exception => None,
                    _ if function.contains(&instruction.near_branch_target()) => None,
                    _ => {
                        let callee = code.callee(&instruction);
                        calls.push((instruction.ip(), callee));
                        callee.address
                    }
                };
                let has_room = depth < max_depth && queued.len() < MAX_FUNCTIONS;
                if let Some(target) = target.filter(|target| has_room && queued.insert(*target)) {
                    pending.push_back((target, depth + 1));
                }
            }
            graph.insert(address, calls);
        }
        Self(graph)
    }

    /// The instructions that call a function which `is_wanted` accepts, in order.
    pub fn calls_to(&self, is_wanted: impl Fn(Callee) -> bool) -> Vec<u64> {
        let calls = self.0.values().flatten().filter(|(_, callee)| is_wanted(*callee));
        let mut addresses: Vec<u64> = calls.map(|(address, _)| *address).collect();
        addresses.sort_unstable();
        addresses.dedup();
        addresses
    }

    /// Whether `depth` direct calls, or fewer, lead from `function` to one that `is_wanted` accepts.
    pub fn reaches(&self, function: u64, depth: usize, is_wanted: impl Fn(Callee) -> bool) -> bool {
        let mut level = FxHashSet::from_iter([function]);
        (0..depth).any(|_| {
            let calls = level.iter().filter_map(|function| self.0.get(function)).flatten();
            let callees: Vec<Callee> = calls.map(|(_, callee)| *callee).collect();
            level = callees.iter().filter_map(|callee| callee.address).collect();
            callees.into_iter().any(&is_wanted)
        })
    }
}
