//! Turns the entry points of a file's allocators into probes.

use memtrace_common::probe::Effect;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    catalog::{Entry, OPERATORS, STANDARD},
    discover::{Found, Functions, discover},
    unprobeable::{self, OtherMalloc},
};
use crate::binary::{
    AllocatorProbes, Binary, Probe, ProbeOptions, ProbePlan,
    linkage::Linkage,
    x86::{Callee, Code, Site, Tail, probed},
};

/// The functions that take nearly all of a program's calls.
const BUSIEST: [&str; 3] = ["malloc", "free", "sdallocx"];

impl Binary {
    pub fn probe_plan(&self, options: &ProbeOptions) -> ProbePlan {
        let functions = Functions::of(self);
        let linkage = Linkage::of(self);
        let other_malloc = OtherMalloc::of(&functions, &linkage);
        let prefixes = options.prefixes.iter().map(String::as_str);
        let prefixes: Vec<&str> = prefixes
            .filter(|prefix| !prefix.is_empty() || other_malloc == OtherMalloc::Unknown)
            .collect();
        let found = discover(&functions, &prefixes);
        let mut planner = Planner {
            binary: self,
            code: Code::new(self, &linkage),
            entries: found.iter().flat_map(|found| found.entries.iter().copied()).collect(),
            memset: functions.address("memset"),
            options,
            used_offsets: FxHashSet::default(),
            warnings: unprobeable::warnings(self, &functions, &linkage, &found, other_malloc),
        };
        let allocators = found.iter().filter_map(|found| planner.allocator(found)).collect();
        ProbePlan { allocators, warnings: planner.warnings }
    }
}

struct Planner<'a> {
    binary: &'a Binary,
    code: Code<'a>,
    /// Those of all the file's allocators, by address.
    entries: FxHashMap<u64, Entry>,
    memset: Option<u64>,
    options: &'a ProbeOptions,
    used_offsets: FxHashSet<u64>,
    warnings: Vec<String>,
}

impl Planner<'_> {
    fn allocator(&mut self, found: &Found) -> Option<AllocatorProbes> {
        let name = found.family.name;
        let (mut calls, mut returns) = (Vec::new(), Vec::new());
        let mut slow_paths_only = self.options.large_only;
        for &(address, entry) in &found.entries {
            if self.is_seen_elsewhere(address, entry) {
                continue;
            }
            let slabs = found.family.frees_slabs_fast;
            let slow = self
                .options
                .large_only
                .then(|| self.code.slow_sites(address, entry.signature, slabs));
            let sites = slow.flatten().unwrap_or_else(|| {
                slow_paths_only &= !BUSIEST.contains(&entry.name);
                vec![self.code.site(address, entry.signature)]
            });
            let has_result = entry.signature.effect != Effect::Free;
            let catch_return = has_result && !entry.may_throw && !self.options.no_return_probes;
            if has_result && !catch_return {
                let Some(found) = self.code.returns(address, &sites, |callee| self.tail(callee))
                else {
                    self.warnings.push(format!(
                        "{}: {name}'s {} cannot be probed safely, so its blocks may be missing",
                        self.binary.path().display(),
                        entry.name,
                    ));
                    continue;
                };
                returns.extend(found);
            }
            calls.extend(sites.into_iter().map(|site| (site, catch_return)));
        }
        let sites = calls.into_iter().chain(returns.into_iter().map(|site| (site, false)));
        let probes: Vec<Probe> = sites
            .filter_map(|(Site { address, signature }, catch_return)| {
                let offset = self.binary.offset_of(address)?;
                self.used_offsets.insert(offset).then_some(Probe {
                    offset,
                    signature,
                    catch_return,
                })
            })
            .collect();
        (!probes.is_empty()).then_some(AllocatorProbes { name, probes, slow_paths_only })
    }

    /// The entry point that a branch leads to. An imported one is probed in its own file.
    fn entry_of(&self, callee: Callee) -> Option<Entry> {
        let own = callee.address.and_then(|address| self.entries.get(&address));
        let mut public = STANDARD.iter().chain(OPERATORS);
        own.or_else(|| public.find(|entry| Some(entry.name.as_bytes()) == callee.linked_name))
            .copied()
    }

    fn is_seen(&self, callee: Callee) -> bool {
        self.entry_of(callee).is_some()
    }

    fn tail(&self, callee: Callee) -> Tail {
        let is_own_memset = callee.address.is_some() && callee.address == self.memset;
        if self.is_seen(callee) {
            Tail::Probed
        } else if is_own_memset || callee.linked_name == Some(b"memset") {
            Tail::ReturnsFirstArgument
        } else {
            Tail::Other
        }
    }

    /// A function that only passes its calls to another entry point would cost a second trap.
    fn is_seen_elsewhere(&self, address: u64, entry: Entry) -> bool {
        let forwards = self.code.forwarded(address, probed(entry.signature)).is_some_and(
            |(callee, passed)| {
                self.entry_of(callee).is_some_and(|target| probed(target.signature) == passed)
            },
        );
        forwards
            || entry.may_wrap
                && self.code.only_wraps(address, entry.signature, |callee| self.is_seen(callee))
    }
}
