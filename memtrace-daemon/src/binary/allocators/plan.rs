//! Turns the entry points of a file's allocators into probes.

use memtrace_common::probe::{Effect, Signature};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    catalog::{Entry, OPERATORS, STANDARD},
    discover::{Found, Functions, discover},
    unprobeable::{self, OtherMalloc},
};
use crate::binary::{
    AllocatorProbes, Binary, Probe, ProbeOptions, ProbePlan,
    linkage::Linkage,
    x86::{CallGraph, Callee, Code, Site, Tail, probed},
};

/// The functions that take nearly all of a program's calls.
const BUSIEST: [&str; 3] = ["malloc", "free", "sdallocx"];

/// How many calls deep an entry point is searched for another that it passes its request to.
const DELEGATION_DEPTH: usize = 3;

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
            functions: &functions,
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
    functions: &'a Functions<'a>,
    options: &'a ProbeOptions,
    used_offsets: FxHashSet<u64>,
    warnings: Vec<String>,
}

impl<'a> Planner<'a> {
    fn allocator(&mut self, found: &Found) -> Option<AllocatorProbes> {
        let family = found.family;
        let graph = self.call_graph(found);
        let mmap_calls = graph.calls_to(|callee| self.is_named(callee, &["mmap", "mmap64"]));
        // Without a return probe, only these marks tell the allocator's mappings from others.
        let may_go_unwatched = self.options.optional_returns && !mmap_calls.is_empty();
        let mark = |address| Site { address, signature: Signature::bare(Effect::Map) };
        let mut others: Vec<Site> = mmap_calls.into_iter().map(mark).collect();
        let mut calls = Vec::new();
        let mut slow_paths_only = self.options.large_only;
        for &(address, entry) in &found.entries {
            if self.is_seen_elsewhere(address, entry) {
                continue;
            }
            let slow_sites =
                || self.code.slow_sites(address, entry.signature, family.frees_slabs_fast);
            let mut sites =
                self.options.large_only.then(slow_sites).flatten().unwrap_or_else(|| {
                    slow_paths_only &= !BUSIEST.contains(&entry.name);
                    vec![self.code.site(address, entry.signature)]
                });
            let effect = entry.signature.effect;
            let catch_return =
                effect != Effect::Free && !entry.may_throw && !self.options.no_return_probes;
            if effect != Effect::Free && !catch_return {
                let Some(returns) = self.code.returns(address, &sites, |callee| self.tail(callee))
                else {
                    self.warnings.push(format!(
                        "{}: {}'s {} cannot be probed safely, so its blocks may be missing",
                        self.binary.path().display(),
                        family.name,
                        entry.name,
                    ));
                    continue;
                };
                others.extend(returns);
            } else if effect == Effect::Allocate
                && may_go_unwatched
                && !self.delegates(&graph, address)
            {
                sites.iter_mut().for_each(|site| site.signature.effect = Effect::AllocateAlone);
            }
            calls.extend(sites.into_iter().map(|site| (site, catch_return)));
        }
        let sites = calls.into_iter().chain(others.into_iter().map(|site| (site, false)));
        let probes: Vec<Probe> =
            sites.filter_map(|(site, catch_return)| self.probe(site, catch_return)).collect();
        (!probes.is_empty()).then_some(AllocatorProbes {
            name: family.name,
            probes,
            slow_paths_only,
        })
    }

    /// `None` if the instruction has a probe already.
    fn probe(&mut self, Site { address, signature }: Site, catch_return: bool) -> Option<Probe> {
        let offset = self.binary.offset_of(address)?;
        self.used_offsets.insert(offset).then_some(Probe { offset, signature, catch_return })
    }

    /// Empty where every mapping is made within a call that is watched anyway.
    fn call_graph(&self, Found { family, entries, .. }: &Found) -> CallGraph<'a> {
        if family.mmap_depth == 0 || !(family.maps_outside_calls || self.options.optional_returns) {
            return CallGraph::default();
        }
        CallGraph::of(&self.code, entries.iter().map(|(address, _)| *address), family.mmap_depth)
    }

    fn delegates(&self, graph: &CallGraph, address: u64) -> bool {
        graph.reaches(address, DELEGATION_DEPTH, |callee| {
            self.entry_of(callee).is_some_and(|entry| entry.signature.effect != Effect::Free)
        })
    }

    fn is_named(&self, callee: Callee, names: &[&str]) -> bool {
        names.iter().any(|name| match callee.linked_name {
            Some(linked) => linked == name.as_bytes(),
            None => callee.address.is_some() && callee.address == self.functions.address(name),
        })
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
        if self.is_seen(callee) {
            Tail::Probed
        } else if self.is_named(callee, &["memset"]) {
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
