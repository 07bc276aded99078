//! The text report, section by section.

use super::{
    Grouping, Options, View, diff, lines, notes,
    reconcile::Reconciliation,
    selection::{Amounts, Selection, nvml_peak_bytes, peak_bytes},
    sites::{self, abbreviate, location, short_label, source_line},
    summary::{self, describe, largest_processes, leading_memory},
    table::{Table, percent, plural, size_or_dash},
};
use crate::model::{HeapMode, Language, Memory, Process, Profile, format_size, saturating_sum};

pub fn render(profile: &Profile, options: &Options) -> String {
    let mut selection = Selection::new(profile, options.memory, options.pid);
    if !selection.is_measured && options.memory == Memory::Heap {
        selection = Selection::new(profile, leading_memory(profile, options.pid), options.pid);
    }
    let kinds = Selection::all_kinds(profile, options.pid);
    let mut page = Page::new(profile, options);
    page.headline(&selection);
    page.totals(&kinds);
    let mut shown = vec![&selection];
    if options.by == Grouping::Line {
        let is_device = |kind: &&Selection| matches!(kind.memory, Memory::Gpu | Memory::Pinned);
        shown.extend(kinds.iter().filter(is_device).filter(|kind| kind.memory != selection.memory));
        page.sections.extend(lines::render(&shown, options));
        page.sites(&selection, Grouping::Function, &View::ALL, 0.0);
    } else {
        page.sites(&selection, options.by, &View::ALL, 0.0);
    }
    page.sections.extend(diff::growth(&selection, options));
    if options.by != Grouping::Line {
        page.reconciliation();
        page.processes();
    }
    page.notes(&shown, Some(options.memory));
    page.finish()
}

pub struct Page<'a> {
    profile: &'a Profile,
    options: &'a Options,
    /// Each ends in a newline.
    sections: Vec<String>,
}

impl<'a> Page<'a> {
    pub fn new(profile: &'a Profile, options: &'a Options) -> Self {
        Self { profile, options, sections: Vec::new() }
    }

    pub fn finish(self) -> String {
        self.sections.join("\n")
    }

    fn table(&mut self, title: &str, table: &Table, after: impl IntoIterator<Item = String>) {
        let style = self.options.style;
        let mut text = match title {
            "" => table.render(style),
            _ => format!("{}\n{}", style.bold(&style.wrap(title)), table.render(style)),
        };
        text.extend(after.into_iter().map(|sentence| style.wrap(&sentence) + "\n"));
        self.sections.push(text);
    }

    pub fn headline(&mut self, selection: &Selection) {
        let style = self.options.style;
        self.sections.push(format!(
            "{}\n{}\n",
            style.bold(&style.wrap(&summary::headline(selection))),
            style.dim(&style.wrap(&summary::subject(self.profile, self.options.pid)))
        ));
    }

    pub fn totals(&mut self, kinds: &[Selection]) {
        let mut table = Table::new(&View::ALL.map(View::name), "memory");
        for kind in kinds {
            let mut bytes = View::ALL.map(|view| Some(kind.total[view].bytes));
            // The kernel counts this at every call, and the stacks only where it samples.
            let usages = kind.processes.iter().filter_map(|p| p.usage[kind.memory].as_ref());
            let allocated = saturating_sum(usages.map(|usage| usage.allocated.bytes));
            bytes[View::Allocated as usize] = (allocated > 0).then_some(allocated);
            let detail = match kind.memory {
                Memory::Heap => heap_detail(&kind.processes),
                Memory::Mapped => "anonymous mappings outside an allocator".into(),
                Memory::Resident => "anonymous and shared pages in RAM".into(),
                Memory::Gpu => "device memory".into(),
                Memory::Pinned => "page-locked host memory".into(),
            };
            table.row(
                bytes.map(size_or_dash).into(),
                &format!("{:8}", kind.memory.name()),
                &detail,
            );
        }
        let nvml = summary::nvml_sentence(self.profile, self.options.pid);
        if !kinds.is_empty() {
            self.table("", &table, nvml);
        }
    }

    /// Sites with less than `least_share` of the total go to the remainder.
    pub fn sites(&mut self, selection: &Selection, by: Grouping, views: &[View], least_share: f64) {
        let view = self.options.view;
        let mut sites = sites::group(&selection.rows, by, view);
        sites.retain(|site| views.iter().any(|&view| site.amounts[view].bytes > 0));
        let least = (selection.total[view].bytes as f64 * least_share) as u64;
        let notable = sites.partition_point(|site| site.amounts[view].bytes >= least).max(1);
        let remainder = sites::split_off_remainder(&mut sites, self.options.top.min(notable));
        let figures = |amounts: Amounts| {
            let share = percent(amounts[view].bytes, selection.total[view].bytes);
            let sizes = views.iter().map(|&view| format_size(amounts[view].bytes));
            [share].into_iter().chain(sizes).collect()
        };
        let headings: Vec<_> =
            ["share"].into_iter().chain(views.iter().map(|v| v.name())).collect();
        let (noun, grouped) = match by {
            Grouping::Function => ("function", ", by function"),
            _ => ("site", ""),
        };
        let is_resident = selection.memory == Memory::Resident;
        let mut table = Table::new(&headings, if is_resident { "first touched by" } else { noun });
        for site in &sites {
            let (frame, has_line) = (site.frame, by != Grouping::Function);
            let source = source_line(self.profile, frame).filter(|_| self.options.with_source);
            let mut name = abbreviate(&short_label(frame, has_line)).into_owned();
            let detail = match frame.language {
                Language::Python => source.filter(|_| has_line).map(|text| text.trim().into()),
                _ => location(frame, has_line),
            };
            if !site.inferred.is_empty() {
                name += " ~";
            }
            table.row(figures(site.amounts), &name, &detail.unwrap_or_default());
        }
        if let Some((count, amounts)) = remainder {
            let name = format!("[{}]", plural(count as u64, &format!("other {noun}")));
            table.row(figures(amounts), &name, "");
        }
        if !sites.is_empty() {
            self.table(&format!("{}{grouped}", describe(selection.memory, view)), &table, None);
        }
    }

    pub fn reconciliation(&mut self) {
        let Some(account) = Reconciliation::of_largest(self.profile, self.options.pid) else {
            return;
        };
        let (peak, end) = (account.at_peak, account.at_end);
        let mut table = Table::new(&["at peak", "at end"], "estimated split");
        let mut row =
            |name, peak, end| table.row(vec![format_size(peak), format_size(end)], name, "");
        for ((name, at_peak), (_, at_end)) in peak.parts().into_iter().zip(end.parts()) {
            if at_peak > 0 || at_end > 0 {
                row(name, at_peak, at_end);
            }
        }
        row("= resident, as top counts it", peak.resident_bytes, end.resident_bytes);
        if peak.never_touched_bytes > 0 || end.never_touched_bytes > 0 {
            row("(requested but never touched)", peak.never_touched_bytes, end.never_touched_bytes);
        }
        let title = format!("Where the resident memory of {} is", account.process.info.label());
        self.table(&title, &table, account.advice());
    }

    pub fn processes(&mut self) {
        let processes = largest_processes(self.profile, self.options.pid);
        if processes.len() < 2 {
            return;
        }
        let has_gpu = processes.iter().any(|process| gpu_peak(process).is_some());
        let headings = &["resident", "heap", "gpu"][..2 + usize::from(has_gpu)];
        let peaks = |process: &Process| {
            let [resident, heap] = [Memory::Resident, Memory::Heap].map(|m| peak_bytes(process, m));
            [resident, heap, gpu_peak(process)]
        };
        let sizes =
            |peaks: [_; 3]| peaks.into_iter().take(headings.len()).map(size_or_dash).collect();
        let mut table = Table::new(headings, "process");
        let (shown, rest) = processes.split_at(self.options.top.min(processes.len()));
        for process in shown {
            let mut detail = heap_detail(&[process]);
            if process.info.exec_index > 0 {
                detail += &format!(", after exec {}", process.info.exec_index);
            }
            table.row(sizes(peaks(process)), &process.info.label(), &detail);
        }
        if !rest.is_empty() {
            let most =
                [0, 1, 2].map(|at| rest.iter().filter_map(|process| peaks(process)[at]).max());
            let name = format!("[the most in {}]", plural(rest.len() as u64, "other row"));
            table.row(sizes(most), &name, "");
        }
        if self.options.pid.is_none() {
            let tree = |memory| self.profile.tree[memory].map(|total| total.peak_bytes);
            let gpu = nvml_peak_bytes(self.profile, None).max(tree(Memory::Gpu));
            let peaks = [tree(Memory::Resident), tree(Memory::Heap), gpu];
            table.row(sizes(peaks), "all at one moment", "not a sum of peaks");
        }
        self.table("Peak of each process", &table, None);
    }

    /// Ends the page with the notes on what it shows, and the warnings about `memory` or all kinds.
    pub fn notes(&mut self, shown: &[&Selection], memory: Option<Memory>) {
        let (style, pid) = (self.options.style, self.options.pid);
        let mut notes = Vec::new();
        for note in shown.iter().flat_map(|selection| notes::notes(selection)) {
            if !notes.contains(&note) {
                notes.push(note);
            }
        }
        let mut warnings = notes::warnings(self.profile, memory, pid);
        for selection in shown.iter().filter(|kind| memory.is_some_and(|m| m != kind.memory)) {
            let more = notes::warnings(self.profile, Some(selection.memory), pid);
            let more: Vec<_> = more.into_iter().filter(|text| !warnings.contains(text)).collect();
            warnings.extend(more);
        }
        let notes = notes.iter().map(|note| style.dim(&style.wrap(note)));
        let warnings =
            warnings.iter().map(|text| style.yellow(&style.wrap(&format!("Warning: {text}"))));
        let text: String = notes.chain(warnings).map(|paragraph| paragraph + "\n").collect();
        if !text.is_empty() {
            self.sections.push(text);
        }
    }
}

fn gpu_peak(process: &Process) -> Option<u64> {
    process.nvml_peak_bytes().max(peak_bytes(process, Memory::Gpu))
}

/// How the heap was traced: `sampled, glibc + jemalloc, 1,234 allocations`.
pub fn heap_detail(processes: &[&Process]) -> String {
    let traced = || processes.iter().filter(|process| process.usage[Memory::Heap].is_some());
    let joined = |mut names: Vec<&str>| {
        names.sort_unstable();
        names.dedup();
        names.join(" + ")
    };
    let mode = |p: &Process| if p.heap.until.is_some() { "burst" } else { p.heap.mode.name() };
    let allocators = traced().flat_map(|process| &process.heap.allocators);
    let mut parts = vec![
        joined(traced().map(|process| mode(process)).collect()),
        joined(allocators.map(|allocator| &*allocator.name).collect()),
    ];
    if traced().next().is_none() {
        return "heap not traced".into();
    }
    if traced().all(|process| process.heap.mode != HeapMode::LargeOnly) {
        let usages = traced().filter_map(|process| process.usage[Memory::Heap].as_ref());
        parts
            .push(plural(saturating_sum(usages.map(|usage| usage.allocated.blocks)), "allocation"));
    }
    parts.retain(|part| !part.is_empty());
    parts.join(", ")
}
