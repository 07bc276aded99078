//! The report as one page that needs nothing else.

mod data;

use std::io::Write;

use anyhow::Result;

use super::{Options, json::write_escaped};
use crate::model::Profile;

const BODY: &str = include_str!("page.html");
const STYLE: &str = concat!(include_str!("charts.css"), include_str!("page.css"));
/// Modules, each after those it imports. The page has them as one, so no two may share a name.
const MODULES: [&str; 10] = [
    include_str!("data.js"),
    include_str!("dom.js"),
    include_str!("state.js"),
    include_str!("selection.js"),
    include_str!("flame.js"),
    include_str!("series.js"),
    include_str!("timeline.js"),
    include_str!("tables.js"),
    include_str!("source.js"),
    include_str!("main.js"),
];

/// With `old`, the page compares it with `profile`.
pub fn render(
    profile: &Profile,
    old: Option<&Profile>,
    options: &Options,
    out: &mut dyn Write,
) -> Result<()> {
    let json = serde_json::to_string(&data::Page::new(profile, old, options))?;
    let body = BODY.replace("/* style */", STYLE);
    let (before, after) = body.split_once("</body>").expect("the page has a body");
    write!(out, "{before}<script type=\"application/json\" id=\"data\">")?;
    // With no "<" in it, no name can end the element.
    write_escaped(&json, |c| c == '<', out)?;
    writeln!(out, "</script>\n<script type=\"module\">")?;
    for module in MODULES {
        let mut is_in_import = false;
        for line in module.lines() {
            is_in_import |= line.starts_with("import ");
            if !is_in_import {
                writeln!(out, "{line}")?;
            }
            is_in_import &= !line.ends_with(';');
        }
    }
    Ok(write!(out, "</script>\n</body>{after}")?)
}
