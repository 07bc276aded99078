//! Renders a profile for people and for other tools. Nothing here does I/O of its own.

mod call_tree;
mod diff;
mod flame;
mod html;
mod json;
mod lines;
mod notes;
mod perfetto;
mod pprof;
mod reconcile;
mod selection;
mod sites;
mod summary;
mod table;
#[cfg(test)]
mod tests;
mod text;

use std::{fmt, io::Write};

use anyhow::Result;
use serde::Deserialize;

pub use diff::render_diff;
pub use notes::warnings;
pub use sites::abbreviate;
pub use summary::{leading_memory, summary};
pub use table::{Style, percent, plural, shorten, size_or_dash};

use crate::model::{Memory, Profile, Resolution};
use selection::Selection;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// A summary and a table of sites
    #[default]
    Text,
    /// Totals, processes and sites
    Json,
    /// One line a stack, for flame graph tools
    Folded,
    /// A flame graph
    Svg,
    /// One page with timeline, flame graph, sites and source
    Html,
    /// For `go tool pprof` and Pyroscope
    Pprof,
    /// One line of JSON a snapshot
    Ndjson,
    /// Counter tracks for ui.perfetto.dev
    Perfetto,
}

impl Format {
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Text | Self::Folded => "text/plain; charset=utf-8",
            Self::Json | Self::Perfetto => "application/json",
            Self::Svg => "image/svg+xml",
            Self::Html => "text/html; charset=utf-8",
            Self::Pprof => "application/octet-stream",
            Self::Ndjson => "application/x-ndjson",
        }
    }

    /// How much of a timeline this format shows.
    pub fn resolution(self) -> Resolution {
        match self {
            Self::Html => Resolution { points: 320, stacks: 600 },
            Self::Perfetto => Resolution { points: 10_000, stacks: 0 },
            _ => Resolution { points: 2_000, stacks: 0 },
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum View {
    /// Held at the high-water mark of this kind of memory
    #[default]
    Peak,
    /// Held at the end, or just before the process exited
    Live,
    /// All ever allocated
    Allocated,
}

impl View {
    pub const ALL: [Self; 3] = [Self::Peak, Self::Live, Self::Allocated];

    pub fn name(self) -> &'static str {
        ["peak", "live", "allocated"][self as usize]
    }
}

/// What one row of a table stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Grouping {
    /// Python by line, native code by function
    #[default]
    Site,
    /// One row a function
    Function,
    /// One row a line, beside your source
    Line,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub format: Format,
    pub memory: Memory,
    pub view: View,
    pub pid: Option<u32>,
    pub by: Grouping,
    /// The rows of a text table, before its remainder.
    pub top: usize,
    pub with_source: bool,
    pub show_interpreter: bool,
    /// Keep pprof within what Pyroscope accepts by default.
    pub bounded: bool,
    pub style: Style,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            format: Format::default(),
            memory: Memory::Heap,
            view: View::default(),
            pid: None,
            by: Grouping::default(),
            top: 25,
            with_source: false,
            show_interpreter: false,
            bounded: false,
            style: Style::default(),
        }
    }
}

/// The report asks for a process that the profile does not have.
#[derive(Debug)]
pub struct NotInProfile(String);

impl fmt::Display for NotInProfile {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for NotInProfile {}

pub fn check_pid(profile: &Profile, pid: Option<u32>) -> Result<(), NotInProfile> {
    let Some(pid) = pid.filter(|&pid| profile.images(pid).is_empty()) else { return Ok(()) };
    let known = summary::largest_processes(profile, None);
    let known: Vec<_> = known.iter().take(5).map(|process| process.info.label()).collect();
    let when = if profile.part.is_some() { " at that time" } else { "" };
    Err(NotInProfile(match known.is_empty() {
        true => format!("no process {pid} was traced{when}"),
        false => format!("no process {pid} was traced{when}; the largest are {}", known.join(", ")),
    }))
}

/// As NDJSON, a profile is one line: that of its latest snapshot.
pub fn render(profile: &Profile, options: &Options, out: &mut dyn Write) -> Result<()> {
    check_pid(profile, options.pid)?;
    let selection = || Selection::new(profile, options.memory, options.pid);
    match options.format {
        Format::Text => out.write_all(text::render(profile, options).as_bytes())?,
        Format::Json => json::render(&selection(), options, out)?,
        Format::Ndjson => json::render_line(&selection(), options, out)?,
        Format::Folded => flame::render_folded(&selection(), options, out)?,
        Format::Svg => flame::render_svg(&selection(), options, out)?,
        Format::Html => html::render(profile, None, options, out)?,
        Format::Pprof => pprof::render(&selection(), None, options, out)?,
        Format::Perfetto => perfetto::render(profile, options, out)?,
    }
    Ok(())
}
