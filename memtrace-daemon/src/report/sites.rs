//! A selection's stacks, grouped by the frame that answers for them.

use std::{
    borrow::Cow,
    cmp::Reverse,
    sync::{Arc, LazyLock},
};

use rustc_hash::FxHashMap;

use super::{
    Grouping, View,
    selection::{Amounts, Row},
};
use crate::model::{Frame, Language, Profile, foldable, marker, printable, site};

pub static NO_STACK: LazyLock<Arc<Frame>> = LazyLock::new(|| Arc::new(Frame::marker("[no stack]")));

pub struct Site<'a> {
    /// Where a site has several lines, that with the most bytes.
    pub frame: &'a Frame,
    pub amounts: Amounts,
    /// The part that worker threads took, whose link to this Python line is inferred.
    pub inferred: Amounts,
}

pub fn site_of(stack: &[Arc<Frame>]) -> &Arc<Frame> {
    site(stack).unwrap_or(&NO_STACK)
}

pub fn has_marker(stack: &[Arc<Frame>], name: &str) -> bool {
    stack.iter().any(|frame| frame.language == Language::Marker && frame.name == name)
}

pub fn is_inferred(stack: &[Arc<Frame>], site: &Frame) -> bool {
    site.language == Language::Python && has_marker(stack, marker::WORKER_THREAD)
}

/// The sites, largest in `view` first.
pub fn group<'a>(rows: &[Row<'a>], by: Grouping, view: View) -> Vec<Site<'a>> {
    let mut by_address = FxHashMap::default();
    for row in rows {
        let frame = site_of(row.stack);
        let (amounts, inferred) = Default::default();
        let site =
            by_address.entry(Arc::as_ptr(frame)).or_insert(Site { frame, amounts, inferred });
        site.amounts += row.amounts;
        if is_inferred(row.stack, frame) {
            site.inferred += row.amounts;
        }
    }
    let order = |site: &Site<'a>| {
        let bytes = [view, View::Peak, View::Allocated].map(|view| site.amounts[view].bytes);
        (Reverse(bytes), &site.frame.name, &site.frame.file, site.frame.line)
    };
    let mut frames: Vec<_> = by_address.into_values().collect();
    frames.sort_unstable_by_key(order);

    let mut positions = FxHashMap::default();
    let mut sites: Vec<Site> = Vec::new();
    for site in frames {
        let frame = site.frame;
        let has_file = by == Grouping::Line || frame.language == Language::Python;
        let has_line = has_file && by != Grouping::Function;
        let key = (&frame.name, has_file.then_some(&frame.file), has_line.then_some(frame.line));
        let position = *positions.entry(key).or_insert(sites.len());
        match sites.get_mut(position) {
            Some(merged) => {
                merged.amounts += site.amounts;
                merged.inferred += site.inferred;
            }
            None => sites.push(site),
        }
    }
    sites.sort_unstable_by_key(order);
    sites
}

/// Cuts the list to `limit`, and returns the number and sum of those that it cut.
pub fn split_off_remainder(sites: &mut Vec<Site>, limit: usize) -> Option<(usize, Amounts)> {
    let rest = sites.split_off(limit.min(sites.len()));
    let mut sum = Amounts::default();
    rest.iter().for_each(|site| sum += site.amounts);
    (!rest.is_empty()).then_some((rest.len(), sum))
}

/// A file's name, with its folder where the name alone says nothing.
pub fn short_file(path: &str) -> &str {
    let mut slashes = path.rmatch_indices('/').map(|(at, _)| at + 1);
    let name = &path[slashes.next().unwrap_or(0)..];
    match name {
        "__init__.py" | "__main__.py" | "mod.rs" | "lib.rs" => &path[slashes.next().unwrap_or(0)..],
        _ => name,
    }
}

/// `job.py:12`, or else the library's name.
pub fn location(frame: &Frame, with_line: bool) -> Option<String> {
    let file = printable(short_file(frame.file.as_ref().or(frame.module.as_ref())?));
    Some(match frame.line.filter(|_| with_line && frame.file.is_some()) {
        Some(line) => format!("{file}:{line}"),
        None => file.into_owned(),
    })
}

/// A frame's label with a short file name.
pub fn short_label(frame: &Frame, with_line: bool) -> String {
    match location(frame, with_line).filter(|_| frame.language == Language::Python) {
        Some(location) => foldable(&format!("{} ({location})", frame.name)).into_owned(),
        None => foldable(&frame.name).into_owned(),
    }
}

/// Drops the generic arguments that make a C++ or Rust name fill several lines.
pub fn abbreviate(name: &str) -> Cow<'_, str> {
    const LONG_NAME: usize = 60;
    if name.len() <= LONG_NAME || !name.contains("::") {
        return name.into();
    }
    // Rust's `<Type as Trait>::method` becomes `Type::method`.
    let (mut depth, mut is_in_trait) = (0, false);
    let mut short = String::new();
    let mut is_in_prefix = name.starts_with('<');
    for (at, c) in name.char_indices() {
        let kept_depth = usize::from(is_in_prefix);
        match c {
            '<' => {
                depth += 1;
                short.truncate(short.trim_end_matches("::").len());
            }
            '>' if !name[..at].ends_with('-') => {
                let Some(shallower) = usize::checked_sub(depth, 1) else { return name.into() };
                depth = shallower;
                (is_in_prefix, is_in_trait) = (is_in_prefix && depth > 0, is_in_trait && depth > 0);
            }
            _ if depth > kept_depth || is_in_trait => {}
            ' ' if is_in_prefix && name[at..].starts_with(" as ") => is_in_trait = true,
            _ => short.push(c),
        }
    }
    // Brackets that do not pair up belong to an operator.
    if depth == 0 { short.into() } else { name.into() }
}

/// The text of a frame's line, if the capture has it.
pub fn source_line<'a>(profile: &'a Profile, frame: &Frame) -> Option<&'a str> {
    let source = profile.sources.get(frame.file.as_ref()?)?;
    source.text.lines().nth(frame.line?.checked_sub(1)? as usize)
}
