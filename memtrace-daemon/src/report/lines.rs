//! Memory by source line, and the listing of the user's source with its bytes.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    Options, View,
    selection::{Amounts, Selection},
    sites::{abbreviate, has_marker, is_inferred, short_file, site_of},
    summary::noun,
    table::{Table, plural},
};
use crate::model::{Frame, Language, Memory, PerMemory, format_size, marker, printable};

/// A file up to this long is listed whole; of a longer one, the lines around those with memory.
const WHOLE_FILE_LINES: usize = 80;
const CONTEXT_LINES: u32 = 2;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place<'a> {
    Line(&'a str, u32),
    /// The reason why there is no line.
    Nowhere(&'a str),
}

#[derive(Default)]
pub struct Line<'a> {
    pub function: Option<&'a str>,
    pub amounts: PerMemory<Amounts>,
    /// Some of it was taken on worker threads.
    pub is_inferred: bool,
}

pub fn by_line<'a>(kinds: &[&Selection<'a>]) -> BTreeMap<Place<'a>, Line<'a>> {
    let mut lines: BTreeMap<Place, Line> = BTreeMap::new();
    for kind in kinds {
        for row in &kind.rows {
            let site: &Frame = site_of(row.stack);
            let place = match (&site.file, site.line) {
                _ if has_marker(row.stack, marker::SEVERAL_THREADS) => {
                    Place::Nowhere(marker::SEVERAL_THREADS)
                }
                (Some(file), Some(line)) => Place::Line(file, line),
                _ if site.language == Language::Marker => Place::Nowhere(&site.name),
                _ => Place::Nowhere("[no source line]"),
            };
            let line = lines.entry(place).or_default();
            line.amounts[kind.memory] += row.amounts;
            line.is_inferred |= is_inferred(row.stack, site);
            if matches!(place, Place::Line(..)) {
                line.function.get_or_insert(&site.name);
            }
        }
    }
    lines
}

/// A section for each of the user's files, and one for the rest. The first kind gets a column
/// for each view, and the others one for the chosen view.
pub fn render(kinds: &[&Selection], options: &Options) -> Vec<String> {
    let (profile, memory, style) = (kinds[0].profile, kinds[0].memory, options.style);
    let mut columns: Vec<(Memory, View)> = View::ALL.map(|view| (memory, view)).into();
    columns.extend(kinds[1..].iter().map(|kind| (kind.memory, options.view)));
    let mut headings: Vec<_> = View::ALL.map(|view| view.name().to_owned()).into();
    headings
        .extend(columns[3..].iter().map(|(kind, view)| format!("{} {}", kind.name(), view.name())));
    let figures = |line: Option<&Line>| -> Vec<String> {
        let bytes =
            columns.iter().map(|&(kind, view)| line.map_or(0, |l| l.amounts[kind][view].bytes));
        bytes.map(|bytes| if bytes == 0 { String::new() } else { format_size(bytes) }).collect()
    };
    let mark =
        |line: Option<&Line>| if line.is_some_and(|line| line.is_inferred) { "~" } else { "" };
    let size = |line: &Line| {
        let most = |view| kinds.iter().map(|kind| line.amounts[kind.memory][view].bytes).max();
        (most(options.view), most(View::Allocated))
    };
    let touched = if memory == Memory::Resident { ", first touched" } else { "" };
    let title =
        |what: &str| style.bold(&format!("{}{touched} by line: {}", noun(memory), printable(what)));

    let mut files: BTreeMap<&str, BTreeMap<u32, Line>> = BTreeMap::new();
    let mut elsewhere = Vec::new();
    for (place, line) in by_line(kinds) {
        match place {
            Place::Line(file, number)
                if options.with_source && profile.sources.contains_key(file) =>
            {
                files.entry(file).or_default().insert(number, line);
            }
            _ => elsewhere.push((place, line)),
        }
    }
    let mut files: Vec<_> = files.into_iter().collect();
    files.sort_by_key(|(_, lines)| Reverse(lines.values().map(size).max()));

    let mut sections = Vec::new();
    for (file, lines) in &files {
        let text: Vec<_> = profile.sources[*file].text.lines().collect();
        let mut table = Table::new(&[&headings[..], &["line".into()]].concat(), "");
        let mut numbers: Vec<u32> = lines.keys().copied().collect();
        if text.len() <= WHOLE_FILE_LINES {
            numbers.extend(1..=text.len() as u32);
        }
        for number in lines.keys() {
            let last = number.saturating_add(CONTEXT_LINES).min(text.len() as u32);
            numbers.extend(number.saturating_sub(CONTEXT_LINES).max(1)..=last);
        }
        numbers.sort_unstable();
        numbers.dedup();
        for (index, &number) in numbers.iter().enumerate() {
            if index > 0 && numbers[index - 1] + 1 != number {
                table.row([figures(None), vec!["…".into()]].concat(), "", "");
            }
            let line = lines.get(&number);
            let source = number.checked_sub(1).and_then(|at| text.get(at as usize)).unwrap_or(&"");
            let figures = [figures(line), vec![format!("{}{number}", mark(line))]].concat();
            table.row(figures, &source.replace('\t', "    "), "");
        }
        sections.push(format!("{}\n{}", title(file), table.render(style)));
    }

    elsewhere.sort_by_key(|(_, line)| Reverse(size(line)));
    let rest = elsewhere.split_off(options.top.min(elsewhere.len()));
    let mut table = Table::new(&headings, "line");
    for (place, line) in &elsewhere {
        let name = match place {
            Place::Line(file, number) => {
                format!("{}:{number} {}", short_file(file), mark(Some(line)))
            }
            Place::Nowhere(why) => (*why).into(),
        };
        table.row(figures(Some(line)), name.trim_end(), &abbreviate(line.function.unwrap_or("")));
    }
    if !rest.is_empty() {
        let mut sum = Line::default();
        for ((_, line), kind) in rest.iter().flat_map(|entry| Memory::ALL.map(|kind| (entry, kind)))
        {
            sum.amounts[kind] += line.amounts[kind];
        }
        table.row(
            figures(Some(&sum)),
            &format!("[{}]", plural(rest.len() as u64, "other line")),
            "",
        );
    }
    if !elsewhere.is_empty() {
        let what = if files.is_empty() { "all files" } else { "elsewhere" };
        sections.push(format!("{}\n{}", title(what), table.render(style)));
    }
    sections
}
