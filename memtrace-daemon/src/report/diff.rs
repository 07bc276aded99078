//! Compares two profiles, or the two ends of a window, by name.

use std::{cmp::Reverse, io::Write};

use anyhow::{Result, bail};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::{
    Format, Grouping, Options, View,
    call_tree::CallTree,
    check_pid,
    flame::{Flame, Side},
    html, json, notes, pprof,
    selection::{Amounts, Row, Selection},
    sites::{self, abbreviate, location, short_file},
    summary::{describe, noun, subject},
    table::{Table, plural},
};
use crate::model::{
    Frame, Language, Profile, foldable, format_size, format_size_change, saturating_sum,
};

/// Names frames so that they match across builds.
#[derive(Clone, Copy)]
pub struct Naming {
    python_lines: bool,
    native_lines: bool,
}

impl Naming {
    pub fn new(old: &Profile, new: &Profile, by: Grouping) -> Self {
        // An edit moves lines, so they are compared by default only where the source is the same.
        let is_edited = old.sources.values().any(|old| {
            let mut namesakes =
                new.sources.values().filter(|new| short_file(&new.file) == short_file(&old.file));
            namesakes.clone().next().is_some() && namesakes.all(|new| new.text != old.text)
        });
        let native_lines = by == Grouping::Line;
        Self { python_lines: native_lines || by == Grouping::Site && !is_edited, native_lines }
    }

    pub fn name(self, frame: &Frame) -> String {
        let (name, place) = match frame.language {
            Language::Python => (&*frame.name, location(frame, self.python_lines)),
            _ if self.native_lines && frame.file.is_some() => {
                (without_build_suffix(&frame.name), location(frame, true))
            }
            _ => (without_build_suffix(&frame.name), None),
        };
        foldable(&place.map_or(name.into(), |place| format!("{name} ({place})"))).into_owned()
    }
}

/// Drops what compilers append to a name: a clone's kind and number, or Rust's hash.
fn without_build_suffix(name: &str) -> &str {
    let suffixes = [" [clone ", ".llvm.", ".constprop.", ".isra.", ".part.", ".lto_priv."];
    let end = suffixes.iter().filter_map(|suffix| name.find(suffix)).min();
    let name = &name[..end.unwrap_or(name.len())];
    let name = name.strip_suffix(".cold").unwrap_or(name);
    match name.rsplit_once("::h") {
        Some((path, hash)) if hash.len() == 16 && hash.bytes().all(|b| b.is_ascii_hexdigit()) => {
            path
        }
        _ => name,
    }
}

struct Change {
    site: String,
    /// Old and new.
    bytes: [u64; 2],
    is_inferred: bool,
}

fn difference(old: u64, new: u64) -> i64 {
    (i128::from(new) - i128::from(old)).clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

/// The sites that changed, largest change first, then one row for all the others.
fn changes(sides: [&[Row]; 2], view: View, naming: Naming, limit: usize) -> Vec<Change> {
    let mut changes: FxHashMap<String, Change> = FxHashMap::default();
    for (side, rows) in sides.into_iter().enumerate() {
        for site in sites::group(rows, Grouping::Line, view) {
            let new =
                |site: &String| Change { site: site.clone(), bytes: [0; 2], is_inferred: false };
            let change = changes.entry(naming.name(site.frame)).or_insert_with_key(new);
            change.bytes[side] = change.bytes[side].saturating_add(site.amounts[view].bytes);
            change.is_inferred |= site.inferred[view].bytes > 0;
        }
    }
    let mut changes: Vec<_> = changes.into_values().filter(|c| c.bytes != [0; 2]).collect();
    let size = |change: &Change| Reverse(change.bytes[0].abs_diff(change.bytes[1]));
    changes.sort_unstable_by(|a, b| (size(a), &a.site).cmp(&(size(b), &b.site)));
    let changed = changes.partition_point(|change| change.bytes[0] != change.bytes[1]);
    let rest = changes.split_off(changed.min(limit));
    if !rest.is_empty() {
        let noun = if changed <= limit { "unchanged site" } else { "other site" };
        changes.push(Change {
            site: format!("[{}]", plural(rest.len() as u64, noun)),
            bytes: [0, 1].map(|side| saturating_sum(rest.iter().map(|change| change.bytes[side]))),
            is_inferred: false,
        });
    }
    changes
}

fn table(changes: &[Change], [old, new]: [&str; 2]) -> Table {
    let mut table = Table::new(&["change", old, new], "site");
    for &Change { ref site, bytes: [old, new], is_inferred } in changes {
        let change = format_size_change(difference(old, new));
        let name = abbreviate(site) + if is_inferred { " ~" } else { "" };
        table.row(vec![change, format_size(old), format_size(new)], &name, "");
    }
    table
}

fn to_json(changes: &[Change]) -> Vec<Value> {
    let entry = |&Change { ref site, bytes: [old, new], .. }| {
        let change = difference(old, new);
        json!({"site": site, "old_bytes": old, "new_bytes": new, "change_bytes": change})
    };
    changes.iter().map(entry).collect()
}

/// What each site held at the start of a window and at its end.
fn window_changes(selection: &Selection, options: &Options, limit: usize) -> Option<Vec<Change>> {
    let profile = selection.profile;
    let part = profile.part.as_ref().filter(|part| part.from != part.to)?;
    let before = part.before.iter().filter(|p| selection.pid.is_none_or(|pid| pid == p.info.pid));
    let before: Vec<_> = before
        .filter_map(|process| process.usage[selection.memory].as_ref())
        .flat_map(|usage| &usage.stacks)
        .map(|usage| {
            let mut amounts = Amounts::default();
            amounts[View::Live] = usage.live;
            Row { process: None, stack: &usage.stack, amounts }
        })
        .collect();
    let naming = Naming::new(profile, profile, options.by);
    Some(changes([&before, &selection.rows], View::Live, naming, limit))
}

pub fn growth(selection: &Selection, options: &Options) -> Option<String> {
    let changes =
        window_changes(selection, options, options.top).filter(|rows| !rows.is_empty())?;
    let title = format!("{}: what grew in this window", noun(selection.memory));
    let table = table(&changes, ["start", "end"]).render(options.style);
    Some(format!("{}\n{table}", options.style.bold(&title)))
}

pub fn growth_json(selection: &Selection, options: &Options) -> Option<Vec<Value>> {
    window_changes(selection, options, options.top.max(1000)).map(|changes| to_json(&changes))
}

pub fn headline(old: &Selection, new: &Selection, view: View) -> String {
    let [before, after] = [old, new].map(|side| side.total[view].bytes);
    let is_moment = new.profile.part.as_ref().is_some_and(|part| part.from == part.to);
    let what = match view {
        View::Peak | View::Live if is_moment => noun(new.memory).into(),
        _ => describe(new.memory, view),
    };
    let (change, [before, after]) = (difference(before, after), [before, after].map(format_size));
    match change {
        0 => format!("{what} stayed at {after}."),
        _ => format!("{what} went from {before} to {after} ({}).", format_size_change(change)),
    }
}

/// The warnings of both sides, each marked with its side.
pub fn warnings(old: &Selection, new: &Selection) -> Vec<String> {
    let of = |name, side: &Selection| {
        let warnings = notes::warnings(side.profile, Some(side.memory), side.pid);
        warnings.into_iter().map(move |warning| format!("{name}: {warning}"))
    };
    of("old", old).chain(of("new", new)).collect()
}

pub fn render_diff(
    old: &Profile,
    new: &Profile,
    options: &Options,
    out: &mut dyn Write,
) -> Result<()> {
    check_pid(old, options.pid)?;
    check_pid(new, options.pid)?;
    let (view, style) = (options.view, options.style);
    let naming = Naming::new(old, new, options.by);
    let [old, new] = [old, new].map(|profile| Selection::new(profile, options.memory, options.pid));
    let changes = |limit| changes([&old.rows, &new.rows], view, naming, limit);
    let flame = || {
        let mut flame =
            Flame::new(CallTree::new(move |f| naming.name(f), options.show_interpreter));
        flame.add(Side::Old, &old.rows, view, |info| foldable(&info.comm).into());
        flame.add(Side::New, &new.rows, view, |info| foldable(&info.comm).into());
        flame
    };
    let warnings = warnings(&old, &new);
    let labelled = warnings.iter().map(|warning| format!("Warning: {warning}"));
    match options.format {
        Format::Text => {
            writeln!(out, "{}", style.bold(&style.wrap(&headline(&old, &new, view))))?;
            for (name, side) in [("Old", &old), ("New", &new)] {
                let subject = format!("{name}: {}", subject(side.profile, side.pid));
                writeln!(out, "{}", style.dim(&style.wrap(&subject)))?;
            }
            write!(out, "\n{}", table(&changes(options.top), ["old", "new"]).render(style))?;
            let notes = notes::notes(&new).into_iter().map(|note| style.dim(&style.wrap(&note)));
            for (index, text) in
                notes.chain(labelled.map(|t| style.yellow(&style.wrap(&t)))).enumerate()
            {
                writeln!(out, "{}{text}", if index == 0 { "\n" } else { "" })?;
            }
        }
        Format::Json => {
            let [old, new] = [&old, &new].map(|s| s.is_measured.then_some(s.total[view].bytes));
            let report = json!({
                "format": 1,
                "memory": options.memory.name(),
                "view": view.name(),
                "old_bytes": old,
                "new_bytes": new,
                "change_bytes": old.zip(new).map(|(old, new)| difference(old, new)),
                "sites": to_json(&changes(options.top.max(1000))),
                "warnings": warnings,
            });
            json::write(&report, true, out)?;
        }
        Format::Folded => flame().write_folded(out)?,
        Format::Svg => {
            let legend = "Widths are the new bytes. Red grew and blue shrank.".into();
            flame().write_svg(
                headline(&old, &new, view),
                labelled.chain([legend]).collect(),
                out,
            )?;
        }
        Format::Html => html::render(new.profile, Some(old.profile), options, out)?,
        Format::Pprof => pprof::render(&new, Some(&old), options, out)?,
        Format::Ndjson | Format::Perfetto => {
            bail!("a comparison has no timeline: choose text, json, folded, svg, html or pprof")
        }
    }
    Ok(())
}
