//! `memtrace diff`.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Result, anyhow, bail};

use super::{
    output::write_output,
    report::{ReportArgs, Span, load, log_warnings},
    when::When,
};
use crate::report::render_diff;

/// Compare two captures, or two moments of one
///
/// Example: memtrace diff before/ after/ -o diff.html
///
/// Example: memtrace diff server/@1m server/@1h
#[derive(clap::Args)]
pub struct Args {
    /// A capture or a state folder, or one moment of it as DIR@TIME
    old: PathBuf,
    /// The same. Without it, OLD at --from is compared with OLD at --to
    new: Option<PathBuf>,
    #[command(flatten)]
    report: ReportArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let options = args.report.options()?;
    let span = args.report.span();
    let sides = match (args.new.as_ref().filter(|new| **new != args.old), span) {
        (None, Span::Between(from, to)) => [
            (&*args.old, Span::At(from.unwrap_or(When::START))),
            (&*args.old, Span::At(to.unwrap_or(When::END))),
        ],
        _ => {
            let Some(new) = &args.new else {
                bail!("name a second capture, or two moments of this one with --from and --to");
            };
            [side(&args.old, span)?, side(new, span)?]
        }
    };
    let [old, new] = sides.map(|(path, span)| load(path, span, &options));
    let (old, new) = (old?, new?);
    log_warnings(&old, &options);
    log_warnings(&new, &options);
    write_output(args.report.output.as_deref(), |out| render_diff(&old, &new, &options, out))?;
    Ok(ExitCode::SUCCESS)
}

fn side(argument: &Path, span: Span) -> Result<(&Path, Span)> {
    match argument.to_str().and_then(|text| text.rsplit_once('@')) {
        Some((path, time)) if !argument.exists() && Path::new(path).exists() => {
            Ok((Path::new(path), Span::At(time.parse().map_err(|why: String| anyhow!(why))?)))
        }
        _ => Ok((argument, span)),
    }
}
