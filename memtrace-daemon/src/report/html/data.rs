//! What the page's script is given. data.js describes the same shapes for its type checker.
//!
//! Long lists are flat columns of numbers, which a browser parses many times faster than objects.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::{
    model::{
        Frame, Language, Memory, Point, Process, ProcessId, ProcessInfo, Profile, Role, Track,
        printable, saturating_sum,
    },
    report::{
        Options, View,
        call_tree::{CallTree, ROOT},
        diff::{self, Naming},
        notes,
        reconcile::Reconciliation,
        selection::{Row, Selection, chosen_processes, peak_bytes},
        sites::{is_inferred, short_label, site_of, source_line},
        summary::{self, offset},
        text::heap_detail,
    },
};

/// Processes beyond these share one entry, and cannot be chosen by themselves.
const MAX_PROCESSES: usize = 200;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Page<'a> {
    subject: Vec<String>,
    is_diff: bool,
    memory: &'static str,
    view: &'static str,
    warnings: Vec<String>,
    nvml_sentence: Option<String>,
    split: Option<Split>,
    kinds: Vec<Kind>,
    nvml: Series,
    processes: Vec<ProcessEntry>,
    /// Text, colour class, and the code of a line of the user's Python.
    names: Vec<(String, &'static str, &'a str)>,
    /// For each node of the call tree, how far back its parent is, and its name.
    node_parents: Vec<u32>,
    node_names: Vec<u32>,
    stacks: Stacks,
    sites: Vec<SiteEntry<'a>>,
    sources: BTreeMap<&'a str, &'a str>,
}

#[derive(Serialize)]
struct Split {
    process: String,
    /// Name, bytes at the peak, bytes at the end.
    parts: Vec<(&'static str, u64, u64)>,
    untouched: u64,
    advice: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Kind {
    memory: &'static str,
    /// One for each view.
    headlines: [String; 3],
    peak: u64,
    notes: Vec<String>,
    rows: Rows,
    /// In a comparison, the other side.
    old_rows: Rows,
    /// Each process at its own peak, in the `peak` column.
    own_peaks: Rows,
    timeline: Series,
}

#[derive(Default, Serialize)]
struct Rows {
    process: Vec<u32>,
    stack: Vec<u32>,
    peak: Vec<u64>,
    live: Vec<u64>,
    allocated: Vec<u64>,
}

#[derive(Default, Serialize)]
struct Series {
    seconds: Vec<f64>,
    bytes: Vec<u64>,
    /// For each point, triples of process, stack and bytes that differ from the point before.
    changes: Vec<Vec<u64>>,
}

#[derive(Serialize)]
struct ProcessEntry {
    /// What the address calls it: its pid, and after an exec its number too.
    key: String,
    label: String,
    detail: String,
    /// In the order of `kinds`.
    peaks: Vec<Option<u64>>,
}

#[derive(Default, Serialize)]
struct Stacks {
    node: Vec<u32>,
    site: Vec<u32>,
    inferred: Vec<u8>,
}

#[derive(Serialize)]
struct SiteEntry<'a> {
    name: u32,
    file: Option<&'a str>,
    line: Option<u32>,
    module: Option<&'a str>,
}

struct Tables<'a> {
    tree: CallTree<'a>,
    stacks: Stacks,
    sites: Vec<SiteEntry<'a>>,
    processes: Vec<ProcessEntry>,
    stack_numbers: FxHashMap<usize, u32>,
    site_numbers: FxHashMap<&'a Frame, u32>,
    site_addresses: FxHashMap<*const Frame, u32>,
    process_numbers: FxHashMap<ProcessId, u32>,
    /// In a comparison, processes are matched by name instead.
    comm_numbers: Option<FxHashMap<&'a str, u32>>,
}

static SMALL_STACKS: LazyLock<[Arc<Frame>; 1]> =
    LazyLock::new(|| [Arc::new(Frame::marker("[small stacks]"))]);

impl<'a> Page<'a> {
    pub fn new(profile: &'a Profile, old: Option<&'a Profile>, options: &Options) -> Self {
        let pid = options.pid;
        let select = |profile, memory| Selection::new(profile, memory, pid);
        let mut sides: Vec<_> = Memory::ALL
            .into_iter()
            .map(|memory| (select(profile, memory), old.map(|old| select(old, memory))))
            .collect();
        sides.retain(|(new, old)| {
            new.memory == options.memory && new.is_measured
                || [new].into_iter().chain(old).any(|side| !side.rows.is_empty())
        });
        let memories: Vec<_> = sides.iter().map(|(new, _)| new.memory).collect();
        let mut tables = Tables::new(profile, old, &memories, options);
        let kinds = sides.iter().map(|(new, old)| tables.kind(new, old.as_ref())).collect();
        let nvml = tables.series(profile, &profile.timeline.nvml, pid);

        let mut subject = vec![summary::subject(profile, pid)];
        let mut warnings = notes::warnings(profile, None, pid);
        if let Some(old) = old {
            subject = vec![
                format!("Old: {}", summary::subject(old, pid)),
                format!("New: {}", subject[0]),
            ];
            warnings
                .extend(notes::warnings(old, None, pid).iter().map(|text| format!("old: {text}")));
        }
        let with_source = options.with_source && old.is_none();
        let sources = profile.sources.values().filter(|_| with_source);
        let code = |frame: Option<&Frame>| {
            let frame = frame.filter(|frame| with_source && frame.is_users_python());
            frame.and_then(|frame| source_line(profile, frame)).map_or("", str::trim)
        };
        let nodes = tables.tree.nodes.iter().enumerate();
        Self {
            subject,
            is_diff: old.is_some(),
            memory: options.memory.name(),
            view: options.view.name(),
            warnings,
            nvml_sentence: summary::nvml_sentence(profile, pid),
            split: Reconciliation::of_largest(profile, pid)
                .filter(|_| old.is_none())
                .map(Split::new),
            kinds,
            nvml,
            processes: tables.processes,
            node_parents: nodes.map(|(number, node)| number as u32 - node.parent).collect(),
            node_names: tables.tree.nodes.iter().map(|node| node.name).collect(),
            names: tables
                .tree
                .names
                .into_iter()
                .map(|name| (name.text, class(name.frame.as_deref()), code(name.frame.as_deref())))
                .collect(),
            stacks: tables.stacks,
            sites: tables.sites,
            sources: sources.map(|source| (&*source.file, &*source.text)).collect(),
        }
    }
}

/// What decides a frame's colour.
fn class(frame: Option<&Frame>) -> &'static str {
    match frame.map(|frame| (frame.language, frame.role)) {
        None | Some((Language::Marker, _)) => "marker",
        Some((Language::Python, Role::Application)) => "python",
        Some((Language::Python, _)) => "package",
        Some((Language::Jit, _)) => "jit",
        Some((Language::Native, Role::Application | Role::Package)) => "native",
        Some((Language::Native, _)) => "runtime",
    }
}

impl Split {
    fn new(account: Reconciliation) -> Self {
        let parts = account.at_peak.parts().into_iter().zip(account.at_end.parts());
        Self {
            process: account.process.info.label(),
            parts: parts.map(|((name, peak), (_, end))| (name, peak, end)).collect(),
            untouched: account.at_peak.never_touched_bytes,
            advice: account.advice(),
        }
    }
}

impl Rows {
    fn push(&mut self, process: u32, stack: u32, [peak, live, allocated]: [u64; 3]) {
        self.process.push(process);
        self.stack.push(stack);
        self.peak.push(peak);
        self.live.push(live);
        self.allocated.push(allocated);
    }
}

impl<'a> Tables<'a> {
    /// Entry 0 of `processes` stands for all that have none of their own.
    fn new(
        profile: &'a Profile,
        old: Option<&'a Profile>,
        kinds: &[Memory],
        options: &Options,
    ) -> Self {
        let naming = old.map(|old| Naming::new(old, profile, options.by));
        let name =
            move |frame: &_| naming.map_or_else(|| short_label(frame, true), |n| n.name(frame));
        let entry = |key: &str, label: String, detail, peaks| ProcessEntry {
            key: key.into(),
            label,
            detail,
            peaks,
        };
        let mut tables = Self {
            tree: CallTree::new(name, options.show_interpreter),
            stacks: Stacks::default(),
            sites: Vec::new(),
            processes: vec![entry("", "[other processes]".into(), String::new(), Vec::new())],
            stack_numbers: FxHashMap::default(),
            site_numbers: FxHashMap::default(),
            site_addresses: FxHashMap::default(),
            process_numbers: FxHashMap::default(),
            comm_numbers: old.map(|_| FxHashMap::default()),
        };
        let sides = [profile].into_iter().chain(old);
        let largest = sides.flat_map(|side| {
            summary::largest_processes(side, options.pid).into_iter().take(MAX_PROCESSES)
        });
        for process in largest {
            let (info, next) = (&process.info, tables.processes.len() as u32);
            if let Some(numbers) = &mut tables.comm_numbers {
                if *numbers.entry(&info.comm).or_insert(next) == next {
                    let label = printable(&info.comm).into();
                    tables.processes.push(entry(&info.comm, label, String::new(), Vec::new()));
                }
                continue;
            }
            let mut key = info.pid.to_string();
            if tables.processes.iter().any(|other| other.key == key) {
                key += &format!(".{}", info.id.0);
            }
            let peaks = kinds.iter().map(|&memory| peak_bytes(process, memory)).collect();
            tables.processes.push(entry(&key, info.label(), heap_detail(&[process]), peaks));
            tables.process_numbers.insert(info.id, next);
        }
        tables
    }

    fn kind(&mut self, new: &Selection<'a>, old: Option<&Selection<'a>>) -> Kind {
        let (profile, memory) = (new.profile, new.memory);
        let mut own_peaks = Rows::default();
        let processes = chosen_processes(profile, new.pid);
        for process in processes.iter().filter(|_| old.is_none() && processes.len() > 1) {
            let number = self.process(Some(&process.info));
            let stacks = process.usage[memory].iter().flat_map(|usage| &usage.stacks);
            for usage in stacks.filter(|usage| number > 0 && usage.at_peak.bytes > 0) {
                own_peaks.push(number, self.stack(&usage.stack), [usage.at_peak.bytes, 0, 0]);
            }
        }
        Kind {
            memory: memory.name(),
            headlines: match old {
                Some(old) => View::ALL.map(|view| diff::headline(old, new, view)),
                None => std::array::repeat(summary::headline(new)),
            },
            peak: new.total[View::Peak].bytes,
            notes: notes::notes(new),
            rows: self.rows(&new.rows),
            old_rows: old.map_or_else(Rows::default, |old| self.rows(&old.rows)),
            own_peaks,
            timeline: self.series(profile, &profile.timeline.tracks[memory], new.pid),
        }
    }

    fn rows(&mut self, rows: &[Row<'a>]) -> Rows {
        let mut sums: BTreeMap<(u32, u32), [u64; 3]> = BTreeMap::new();
        for row in rows {
            let process = self.process(row.process.map(|process: &Process| &*process.info));
            let sums = sums.entry((process, self.stack(row.stack))).or_default();
            for (sum, view) in sums.iter_mut().zip(View::ALL) {
                *sum = sum.saturating_add(row.amounts[view].bytes);
            }
        }
        let mut columns = Rows::default();
        sums.into_iter().for_each(|((process, stack), bytes)| columns.push(process, stack, bytes));
        columns
    }

    fn series(&mut self, profile: &Profile, track: &'a Track, pid: Option<u32>) -> Series {
        let mut series = Series::default();
        let mut earlier = BTreeMap::new();
        let is_diff = self.comm_numbers.is_some();
        for point in track.points.iter().filter(|_| !is_diff) {
            let levels = self.levels(point, pid);
            let ended = earlier.keys().filter(|key| !levels.contains_key(key)).map(|key| (key, &0));
            let changed = levels.iter().filter(|(key, bytes)| earlier.get(*key) != Some(*bytes));
            let triples =
                ended.chain(changed).flat_map(|(&(process, stack), &bytes): (&(u32, u32), _)| {
                    [process.into(), stack.into(), bytes]
                });
            series.changes.push(triples.collect());
            series.seconds.push(offset(profile, point.time).as_micros() as f64 / 1e6);
            series.bytes.push(match pid {
                Some(_) => saturating_sum(levels.values().copied()),
                None => point.bytes,
            });
            earlier = levels;
        }
        series
    }

    fn levels(&mut self, point: &'a Point, pid: Option<u32>) -> BTreeMap<(u32, u32), u64> {
        let mut levels = BTreeMap::new();
        for share in point.shares.iter().filter(|s| pid.is_none_or(|pid| pid == s.process.pid)) {
            let process = self.process(Some(&share.process));
            let stacks = share.stacks.iter().map(|(stack, bytes)| (&**stack, *bytes));
            let sites =
                share.sites.iter().map(|(site, bytes)| (std::slice::from_ref(site), *bytes));
            let mut left = share.bytes;
            let mut add = |stack, bytes: u64| {
                let level: &mut u64 = levels.entry((process, stack)).or_default();
                *level = level.saturating_add(bytes);
            };
            for (stack, bytes) in stacks {
                add(self.stack(stack), bytes);
                left = left.saturating_sub(bytes);
            }
            for (site, bytes) in sites {
                add(self.small_stacks_of(site), bytes);
                left = left.saturating_sub(bytes);
            }
            if left > 0 {
                add(self.stack(&*SMALL_STACKS), left);
            }
        }
        levels
    }

    fn process(&self, info: Option<&ProcessInfo>) -> u32 {
        let number = info.and_then(|info| match &self.comm_numbers {
            Some(numbers) => numbers.get(&*info.comm),
            None => self.process_numbers.get(&info.id),
        });
        number.copied().unwrap_or(0)
    }

    fn stack(&mut self, stack: &'a [Arc<Frame>]) -> u32 {
        self.stack_by_key(stack.as_ptr().addr(), ROOT, stack)
    }

    /// Stands for the stacks of one site that a point of the timeline does not keep.
    fn small_stacks_of(&mut self, site: &'a [Arc<Frame>]) -> u32 {
        let root = self.tree.add(ROOT, &*SMALL_STACKS);
        // Each point has its own pointer to the frame, so the frame's address is the key.
        self.stack_by_key(Arc::as_ptr(&site[0]).addr(), root, site)
    }

    fn stack_by_key(&mut self, key: usize, root: u32, stack: &'a [Arc<Frame>]) -> u32 {
        if let Some(number) = self.stack_numbers.get(&key) {
            return *number;
        }
        let frame = site_of(stack);
        let site = *self.site_addresses.entry(Arc::as_ptr(frame)).or_insert_with(|| {
            *self.site_numbers.entry(frame).or_insert_with(|| {
                self.sites.push(SiteEntry {
                    name: self.tree.name_of(frame),
                    file: frame.file.as_deref(),
                    line: frame.line,
                    module: frame.module.as_deref(),
                });
                self.sites.len() as u32 - 1
            })
        });
        let number = self.stacks.node.len() as u32;
        self.stacks.node.push(self.tree.add(root, stack));
        self.stacks.site.push(site);
        self.stacks.inferred.push(is_inferred(stack, frame).into());
        self.stack_numbers.insert(key, number);
        number
    }
}
