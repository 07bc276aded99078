//! The report as one page that needs nothing else.

mod data;

use std::io::Write;

use anyhow::Result;

use super::{Options, json::write_escaped};
use crate::model::Profile;

const BODY: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
/// Plain scripts that share one scope, in the order in which they depend on each other.
const SCRIPTS: [&str; 0] = [];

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
    write!(out, "</script>\n<script>\n{}</script>\n</body>{after}", SCRIPTS.concat())?;
    Ok(())
}
