//! Folded stacks, and the flame graph that inferno draws from them.

use std::{cmp::Reverse, io::Write};

use anyhow::Result;
use inferno::flamegraph::{
    self, Direction, TextTruncateDirection,
    color::{BackgroundColor, Color, PaletteMap},
};

use super::{
    Options, View,
    call_tree::{CallTree, Name, ROOT},
    notes,
    selection::{Row, Selection},
    sites::short_label,
    summary::describe,
    table::shorten,
};
use crate::model::{Language, ProcessInfo, Role, format_size};

/// More boxes than this make a browser crawl.
const MAX_BOXES: usize = 10_000;
const SUBTITLE_WIDTH: usize = 130;
const SMALL_STACKS: &str = "[small stacks]";

/// The bytes at each node of a call tree: in an old profile, if there is one, and in the new.
pub struct Flame<'a> {
    tree: CallTree<'a>,
    own_bytes: Vec<[u64; 2]>,
    is_diff: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Old,
    New,
}

pub fn render_folded(selection: &Selection, options: &Options, out: &mut dyn Write) -> Result<()> {
    let mut flame =
        Flame::new(CallTree::new(|frame| frame.label().into(), options.show_interpreter));
    flame.add(Side::New, &selection.rows, options.view, ProcessInfo::label);
    flame.write_folded(out)
}

pub fn render_svg(selection: &Selection, options: &Options, out: &mut dyn Write) -> Result<()> {
    let naming = |frame: &_| short_label(frame, true);
    let mut flame = Flame::new(CallTree::new(naming, options.show_interpreter));
    flame.add(Side::New, &selection.rows, options.view, ProcessInfo::label);
    let total = format_size(selection.total[options.view].bytes);
    let title = format!("{}: {total}", describe(selection.memory, options.view));
    flame.write_svg(title, notes::warnings_and_notes(selection), out)
}

impl<'a> Flame<'a> {
    pub fn new(tree: CallTree<'a>) -> Self {
        Self { tree, own_bytes: vec![[0; 2]], is_diff: false }
    }

    pub fn add(
        &mut self,
        side: Side,
        rows: &[Row<'a>],
        view: View,
        label: impl Fn(&ProcessInfo) -> String,
    ) {
        self.is_diff |= side == Side::Old;
        let id = |row: &Row| row.process.map(|process| process.info.id);
        for rows in rows.chunk_by(|a, b| id(a) == id(b)) {
            let process = rows[0].process.map_or("[other processes]".into(), |p| label(&p.info));
            let root = self.tree.add_process(process);
            for row in rows.iter().filter(|row| row.amounts[view].bytes > 0) {
                let node = self.tree.add(root, row.stack) as usize;
                self.own_bytes.resize(self.tree.nodes.len(), [0; 2]);
                let bytes = &mut self.own_bytes[node][side as usize];
                *bytes = bytes.saturating_add(row.amounts[view].bytes);
            }
        }
        self.own_bytes.resize(self.tree.nodes.len(), [0; 2]);
    }

    pub fn write_folded(&self, out: &mut dyn Write) -> Result<()> {
        self.for_each_line(false, |path, [old, new]| match self.is_diff {
            true => writeln!(out, "{path} {old} {new}"),
            false => writeln!(out, "{path} {new}"),
        })
    }

    pub fn write_svg(&self, title: String, notes: Vec<String>, out: &mut dyn Write) -> Result<()> {
        let mut lines = Vec::new();
        let mut width = 0u64;
        self.for_each_line(true, |path, [old, new]| {
            let path = for_inferno(path);
            // inferno adds and subtracts these without a check.
            let [old, new] = [old, new].map(|bytes| bytes.min(1 << 48));
            width += new;
            lines.push(match self.is_diff {
                true => format!("{path} {old} {new}"),
                false => format!("{path} {new}"),
            });
            Ok(())
        })?;
        // The subtitle is one line, so the file has them all as a comment too.
        let notes: Vec<_> = notes.iter().map(|note| xml_text(note)).collect();
        let subtitle = notes.first().map(|first| match notes.len() - 1 {
            0 => shorten(first, SUBTITLE_WIDTH).into_owned(),
            more => format!("{} (+{more} more in the text report)", shorten(first, SUBTITLE_WIDTH)),
        });
        let mut settings = flamegraph::Options::default();
        if width == 0 {
            // inferno refuses an empty graph.
            lines = vec!["[nothing to show] 1".into()];
            settings.factor = 0.0;
        }
        let mut palette = PaletteMap::default();
        for name in &self.tree.names {
            palette.insert(for_inferno(&name.text), colour(name));
        }
        palette.insert("", Color { r: 214, g: 217, b: 222 });
        palette.insert(SMALL_STACKS, Color { r: 226, g: 228, b: 232 });
        settings.palette_map = Some(&mut palette);
        settings.bgcolors = Some(BackgroundColor::Flat(Color { r: 255, g: 255, b: 255 }));
        settings.direction = Direction::Inverted;
        settings.text_truncate_direction = TextTruncateDirection::Right;
        settings.title = title;
        settings.subtitle = subtitle;
        settings.notes = notes.join("\n").replace("--", "\u{2010}\u{2010}") + "\n";
        settings.count_name = "bytes".into();
        settings.min_width = 0.0;
        settings.deterministic = true;
        let mut svg = Vec::new();
        flamegraph::from_lines(&mut settings, lines.iter().map(String::as_str), &mut svg)?;
        Ok(out.write_all(&svg)?)
    }

    /// Visits each path that has bytes of its own, in order of names. With `prune`, subtrees too
    /// narrow to see are merged into one box under their parent.
    fn for_each_line(
        &self,
        prune: bool,
        mut visit: impl FnMut(&str, [u64; 2]) -> std::io::Result<()>,
    ) -> Result<()> {
        let nodes = &self.tree.nodes;
        let mut totals = self.own_bytes.clone();
        for node in (1..nodes.len()).rev() {
            let parent = nodes[node].parent as usize;
            totals[parent] = sum(totals[parent], totals[node]);
        }
        let width = |node: usize| totals[node][0].max(totals[node][1]);
        let mut narrowest = 1;
        if prune && nodes.len() > MAX_BOXES {
            let mut widths: Vec<_> = (0..nodes.len()).map(|node| Reverse(width(node))).collect();
            narrowest = widths.select_nth_unstable(MAX_BOXES).1.0.saturating_add(1);
        }

        let mut small = vec![[0; 2]; if prune { nodes.len() } else { 0 }];
        let mut shown = Vec::new();
        for (node, parent) in nodes.iter().map(|node| node.parent as usize).enumerate().skip(1) {
            if width(node) >= narrowest {
                shown.push(node as u32);
            } else if prune {
                small[parent] = sum(small[parent], totals[node]);
            }
        }
        let parent = |node: &u32| nodes[*node as usize].parent;
        shown.sort_unstable_by_key(|node| (parent(node), self.tree.text(*node)));
        let mut first_child = vec![shown.len(); nodes.len()];
        for (position, node) in shown.iter().enumerate().rev() {
            first_child[parent(node) as usize] = position;
        }

        let mut path = String::new();
        let mut pending = vec![(ROOT, 0)];
        while let Some((node, length)) = pending.pop() {
            path.truncate(length);
            if node != ROOT {
                path.push_str(self.tree.text(node));
                if self.own_bytes[node as usize] != [0; 2] {
                    visit(&path, self.own_bytes[node as usize])?;
                }
                path.push(';');
            }
            if let Some(&bytes) = small.get(node as usize).filter(|bytes| **bytes != [0; 2]) {
                visit(&format!("{path}{SMALL_STACKS}"), bytes)?;
            }
            let children = &shown[first_child[node as usize]..];
            let count = children.iter().take_while(|child| parent(child) == node).count();
            pending.extend(children[..count].iter().rev().map(|&child| (child, path.len())));
        }
        Ok(())
    }
}

fn sum(a: [u64; 2], b: [u64; 2]) -> [u64; 2] {
    [a[0].saturating_add(b[0]), a[1].saturating_add(b[1])]
}

/// XML cannot hold these two at all, not even escaped.
fn xml_text(text: &str) -> String {
    text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

/// inferno takes a line that starts "# " for a comment, and a name that ends in a space and a
/// number for a second count. A no-break space looks the same.
fn for_inferno(path: &str) -> String {
    let mut path = xml_text(path.trim());
    if path.starts_with("# ") {
        path.replace_range(1..2, "\u{a0}");
    }
    let stem = path.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    if stem.ends_with(' ') {
        path.replace_range(stem.len() - 1..stem.len(), "\u{a0}");
    }
    path
}

/// The same colours as the page's light theme.
fn colour(name: &Name) -> Color {
    let kind = name.frame.as_ref().map(|frame| (frame.language, frame.role));
    let (r, g, b) = match kind {
        None | Some((Language::Marker, _)) => (208, 212, 218),
        Some((Language::Python, Role::Application)) => (116, 180, 236),
        Some((Language::Python, _)) => (178, 210, 238),
        Some((Language::Jit, _)) => (150, 210, 150),
        Some((Language::Native, Role::Application | Role::Package)) => (240, 172, 104),
        Some((Language::Native, _)) => (236, 212, 172),
    };
    // Neighbours differ a little, so that the eye can tell them apart.
    let shade = (crc32fast::hash(name.text.as_bytes()) % 15) as u8;
    Color { r: r + shade, g: g + shade, b: b + shade }
}
