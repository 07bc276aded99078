//! `memtrace report`, and the reports that end a trace.

use std::{
    fs::{self, File},
    io::{BufWriter, ErrorKind, IsTerminal, Write},
    ops::ControlFlow,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Result, ensure};
use jiff::Timestamp;

use super::{
    output::{Progress, style_for, write_output},
    when::When,
};
use crate::{
    capture::{self, Recording},
    model::{Memory, Profile, Timeline, Warning, Window, format_duration, printable},
    report::{self, Format, Grouping, Options, View},
};

const REPORT_FILES: [(&str, &str, Format); 2] = [
    ("Report:     ", "report.html", Format::Html),
    ("Flame graph:", "flamegraph.svg", Format::Svg),
];

/// Render a capture. Needs no privilege and none of the traced binaries
///
/// Example: memtrace report memtrace-python3-4242 --by line
#[derive(clap::Args)]
pub struct Args {
    /// The folder that run or attach wrote, or the daemon's state folder
    dir: PathBuf,
    #[command(flatten)]
    report: ReportArgs,
}

#[derive(clap::Args)]
pub struct ReportArgs {
    /// [default: by the ending of -o, or else text]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// The kind of memory
    #[arg(long, value_enum, default_value = "heap")]
    memory: Memory,
    #[arg(long, value_enum, default_value = "peak")]
    view: View,
    /// One process, with its own peak, instead of all
    #[arg(long)]
    pid: Option<u32>,
    /// One moment: an offset (90s), one from the end (-5m), or a date and time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    #[arg(conflicts_with_all = ["from", "to"])]
    pub at: Option<When>,
    /// The start of a window
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub from: Option<When>,
    /// The end of a window
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub to: Option<When>,
    /// What a row of a table stands for
    #[arg(long, value_enum, default_value = "site")]
    by: Grouping,
    /// Rows in each text table, before its remainder
    #[arg(long, value_name = "N", default_value_t = 25)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    top: u32,
    /// Leave the text of source files out
    #[arg(long)]
    no_source: bool,
    /// Keep the frames of the Python interpreter and its import machinery
    #[arg(long)]
    show_interpreter: bool,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

/// The part of a recording to read.
#[derive(Clone, Copy)]
pub enum Span {
    All,
    At(When),
    Between(Option<When>, Option<When>),
}

impl ReportArgs {
    pub fn options(&self) -> Result<Options> {
        let ending = self.output.as_ref().and_then(|path| path.extension()?.to_str());
        let format = self.format.unwrap_or(match ending {
            Some("gz" | "pb") => Format::Pprof,
            _ => ending
                .and_then(|ending| clap::ValueEnum::from_str(ending, true).ok())
                .unwrap_or_default(),
        });
        let is_terminal = self.output.is_none() && std::io::stdout().is_terminal();
        ensure!(
            !is_terminal || format != Format::Pprof,
            "pprof is binary: write it to a file with -o"
        );
        ensure!(
            self.output.as_ref().is_none_or(|path| !path.ends_with(capture::FILE_NAME)),
            "-o would replace a capture: choose another name"
        );
        Ok(Options {
            format,
            memory: self.memory,
            view: self.view,
            pid: self.pid,
            by: self.by,
            top: self.top as usize,
            with_source: !self.no_source,
            show_interpreter: self.show_interpreter,
            bounded: false,
            style: if is_terminal { style_for(&std::io::stdout()) } else { Default::default() },
        })
    }

    pub fn span(&self) -> Span {
        match (self.at, self.from, self.to) {
            (Some(at), ..) => Span::At(at),
            (_, None, None) => Span::All,
            (_, from, to) => Span::Between(from, to),
        }
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let options = args.report.options()?;
    let (span, output) = (args.report.span(), args.report.output.as_deref());
    let profile = load(&args.dir, span, &options)?;
    report::check_pid(&profile, options.pid)?;
    log_warnings(&profile, &options);
    write_output(output, |out| match options.format {
        Format::Ndjson => write_snapshots(&args.dir, span, &options, out),
        _ => report::render(&profile, &options, out),
    })?;
    Ok(ExitCode::SUCCESS)
}

/// For the formats that have no place to show them all.
pub fn log_warnings(profile: &Profile, options: &Options) {
    if !matches!(options.format, Format::Text | Format::Json | Format::Html) {
        let is_one_kind = !matches!(options.format, Format::Ndjson | Format::Perfetto);
        for warning in report::warnings(profile, is_one_kind.then_some(options.memory), options.pid)
        {
            log::warn!("{warning}");
        }
    }
}

struct Opened {
    recording: Recording,
    /// The origin of offsets.
    start: Timestamp,
    window: Option<(Timestamp, Timestamp)>,
}

fn open(path: &Path, span: Span, pid: Option<u32>) -> Result<Opened> {
    let mut recording = Recording::open(path)?;
    let (start, end) = (recording.start(), recording.end());
    let resolve =
        |when: Option<When>, default| when.map_or(Ok(default), |when| when.resolve(start, end));
    let (from, to) = match span {
        Span::All => {
            recording.narrow_to_newest(pid)?;
            return Ok(Opened { start: recording.start(), recording, window: None });
        }
        Span::At(at) => resolve(Some(at), end).map(|at| (at, at))?,
        Span::Between(from, to) => (resolve(from, start)?, resolve(to, end)?),
    };
    ensure!(
        from <= end && to >= start,
        "{} has nothing at that time: it covers {}, from {start:.0} to {end:.0}",
        path.display(),
        format_duration(end.duration_since(start).unsigned_abs())
    );
    ensure!(from <= to, "--from is later than --to");
    recording.narrow_to_span(from, to);
    Ok(Opened { recording, start, window: Some((from.max(start), to.min(end))) })
}

pub fn load(path: &Path, span: Span, options: &Options) -> Result<Profile> {
    let Opened { mut recording, start, window } = open(path, span, options.pid)?;
    let mut profile = Profile::new(Timeline::new(options.format.resolution(), options.pid));
    profile.start = Some(start);
    let mut window = window.map(|(from, to)| Window::new(from, to, profile.clone()));
    let progress = Progress::new("reading the capture");
    let _ = recording.replay(|snapshot, done| {
        progress.show(done);
        match &mut window {
            Some(window) => window.add(snapshot),
            None => {
                profile.add(snapshot);
                ControlFlow::Continue(())
            }
        }
    })?;
    let mut profile = window.map_or(profile, Window::finish);
    let damage = recording.damage.into_iter().map(|text| Warning { memory: None, text });
    profile.warnings.splice(..0, damage);
    Ok(profile)
}

fn write_snapshots(path: &Path, span: Span, options: &Options, out: &mut dyn Write) -> Result<()> {
    let Opened { mut recording, start, window } = open(path, span, options.pid)?;
    let (from, to) = window.unwrap_or((Timestamp::MIN, Timestamp::MAX));
    let mut write = |profile: Option<Profile>| {
        let profile = profile.filter(|profile| report::check_pid(profile, options.pid).is_ok());
        profile.map_or(Ok(()), |profile| report::render(&profile, options, out))
    };
    // Each is held back until the next shows whether it is the state that the window opens with.
    let mut held = None;
    let mut outcome = Ok(());
    let _ = recording.replay(|snapshot, _| {
        if snapshot.time > to && held.is_some() {
            return ControlFlow::Break(());
        }
        let mut profile = Profile::new(Timeline::new(options.format.resolution(), None));
        profile.start = Some(start);
        profile.add(snapshot);
        outcome = write(held.replace(profile).filter(|_| snapshot.time > from));
        if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    outcome.and_then(|()| write(held))
}

/// Writes the flame graph and the page beside the capture in `dir`, and returns the summary.
pub fn write_reports(dir: &Path, with_source: bool) -> Result<String> {
    let style = style_for(&std::io::stderr());
    let mut options = Options { format: Format::Html, with_source, style, ..Options::default() };
    let profile = load(dir, Span::All, &options)?;
    options.memory = report::leading_memory(&profile, None);
    let mut summary = report::summary(&profile, &options) + "\n";
    for (title, name, format) in REPORT_FILES {
        let path = dir.join(name);
        let options = Options { format, ..options };
        match replace_file(&path, |out| report::render(&profile, &options, out)) {
            Ok(()) => summary += &format!("{title} {}\n", printable(&path.to_string_lossy())),
            // The summary and the capture are still worth having.
            Err(error) => log::warn!("cannot write {}: {error:#}", path.display()),
        }
    }
    let by_line = if profile.sources.is_empty() { "" } else { " --by line" };
    summary +=
        &format!("More:        memtrace report {}{by_line}\n", printable(&dir.to_string_lossy()));
    Ok(summary)
}

/// Refuses a folder in which [`write_reports`] would replace files that are not a capture's.
pub fn check_report_names(dir: &Path) -> Result<()> {
    let exists = |name| dir.join(name).symlink_metadata().is_ok();
    for (_, name, _) in REPORT_FILES {
        ensure!(
            !exists(name) || exists(capture::FILE_NAME),
            "{} exists already: choose another folder, or pass --force to replace it",
            dir.join(name).display()
        );
    }
    Ok(())
}

/// Never writes through a link that someone left in the folder.
fn replace_file(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
        _ => {}
    }
    let _progress = Progress::new("writing the reports");
    let mut out = BufWriter::new(File::create_new(path)?);
    write(&mut out)?;
    Ok(out.flush()?)
}
