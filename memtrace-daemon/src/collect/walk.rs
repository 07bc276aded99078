//! Finishes the walks that the kernel had no rules for, and teaches it those rules.

use memtrace_common::{
    event::{NativeFrame, StackHeader, StackPage},
    pages::PAGE_BYTES,
    unwind::{self, MAX_FRAMES, ReadMemory, Rule, RuleKey, kind, state},
};
use rustc_hash::FxHashMap;

use super::{
    code::AddressSpace,
    notes::{Code, RawFrame, RawStack},
};
use crate::{bpf::Books, model::marker};

/// The rules that the kernel has, by space and address.
#[derive(Default)]
pub struct Rules {
    installed: FxHashMap<u64, FxHashMap<u64, Rule>>,
    /// Those that did not fit. Their stacks are still right, but slow to take.
    pub refused: u64,
}

impl Rules {
    fn get(
        &mut self,
        books: &Books,
        space: &AddressSpace,
        key: RuleKey,
        may_install: bool,
    ) -> Rule {
        let installed = self.installed.entry(key.space).or_default();
        if let Some(rule) = installed.get(&key.address) {
            return *rule;
        }
        let rule = match space.code_at(key.address) {
            Some(Code::File(file, address)) if file.binary.is_intact() => {
                file.unwinder.rule(&file.binary, address)
            }
            Some(_) => Rule::frame_pointer(kind::GUESS_BP),
            None => Rule::of_kind(kind::UNKNOWN),
        };
        if may_install {
            if books.install_rule(key, &rule) {
                installed.insert(key.address, rule);
            } else {
                self.refused += 1;
            }
        }
        rule
    }

    /// Takes back the rules that give up, when more of a space's code has become known.
    pub fn reconsider(&mut self, books: &Books, space: u64) {
        let Some(rules) = self.installed.get_mut(&space) else { return };
        for (address, _) in rules.extract_if(|_, rule| rule.kind == kind::UNKNOWN) {
            books.remove_rule(RuleKey { space, address });
        }
    }

    pub fn remove_unused(&mut self, books: &Books, is_used: impl Fn(u64) -> bool) {
        for (space, rules) in self.installed.extract_if(|space, _| !is_used(*space)) {
            rules.into_keys().for_each(|address| books.remove_rule(RuleKey { space, address }));
        }
    }
}

struct StackCopy<'a>(&'a [Box<StackPage>]);

impl ReadMemory for StackCopy<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        let page = self.0.iter().rfind(|page| page.address == address & !(PAGE_BYTES - 1))?;
        address.is_multiple_of(8).then(|| page.words[(address % PAGE_BYTES / 8) as usize])
    }
}

pub struct Walk<'a> {
    pub head: &'a StackHeader,
    pub frames: &'a [NativeFrame],
    pub pages: &'a [Box<StackPage>],
}

impl Walk<'_> {
    /// Also says whether it ended at an address outside all known code. Rules are installed only
    /// if `is_current` says that `space` is the layout that the stack was taken in.
    pub fn finish(
        &self,
        space: &AddressSpace,
        is_current: bool,
        rules: &mut Rules,
        books: &Books,
    ) -> (RawStack, bool) {
        let head = self.head;
        let leaf = (head.leaf != 0).then_some(NativeFrame { address: head.leaf, sp: 0 });
        let mut frames: Vec<_> = leaf.into_iter().chain(self.frames.iter().copied()).collect();
        let (mut registers, mut state) = (head.registers, head.state);
        while state == state::NO_RULE {
            let key = RuleKey { space: head.space, address: registers.address };
            state = unwind::step(
                &mut registers,
                &rules.get(books, space, key, is_current),
                &StackCopy(self.pages),
            );
            if state == state::WALKING && frames.len() < MAX_FRAMES + leaf.iter().len() {
                if unwind::may_be_trampoline(registers.address.wrapping_add(1)) {
                    registers.undo_hijack(&head.hijacks);
                }
                frames.push(NativeFrame { address: registers.address, sp: registers.sp });
                state = state::NO_RULE;
            }
        }
        let located = |frame: &NativeFrame| {
            Some(RawFrame { code: space.code_at(frame.address)?, sp: frame.sp })
        };
        let known: Vec<_> = frames.iter().map_while(located).collect();
        let has_strayed = known.len() < frames.len();
        let marker = match state {
            _ if has_strayed => Some(marker::INCOMPLETE),
            state::COMPLETE => None,
            state::WALKING => Some(marker::TOO_DEEP),
            _ => Some(marker::INCOMPLETE),
        };
        (RawStack { frames: known, marker, python: None }, has_strayed)
    }
}
