//! Where reports go, and what a terminal is shown meanwhile.

use std::{
    fs::File,
    io::{self, BufWriter, ErrorKind, IsTerminal, Write},
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

use crate::report::Style;

pub fn wants_colour() -> bool {
    let is_refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    !is_refused && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

pub fn style_for(stream: &impl IsTerminal) -> Style {
    if !stream.is_terminal() {
        return Style::default();
    }
    let columns = ratatui::crossterm::terminal::window_size().map(|size| usize::from(size.columns));
    Style { colour: wants_colour(), width: columns.ok().filter(|&columns| columns > 0) }
}

/// Writes to a file, or to standard output, where a reader that has gone away is no error.
pub fn write_output(
    path: Option<&Path>,
    write: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let write_to = |sink: &mut dyn Write| {
        let mut out = BufWriter::with_capacity(1 << 16, sink);
        write(&mut out)?;
        anyhow::Ok(out.flush()?)
    };
    let Some(path) = path else {
        return match write_to(&mut io::stdout().lock()) {
            Err(error)
                if error.downcast_ref().map(io::Error::kind) == Some(ErrorKind::BrokenPipe) =>
            {
                Ok(())
            }
            outcome => outcome,
        };
    };
    let mut file = LazyFile { path, file: None };
    write_to(&mut file)?;
    // An empty report still gets its file.
    file.open().map(drop)
}

/// Opens at the first write, so that a report that fails early leaves an old file as it was.
struct LazyFile<'a> {
    path: &'a Path,
    file: Option<File>,
}

impl LazyFile<'_> {
    fn open(&mut self) -> Result<&mut File> {
        let file = self.file.take().map_or_else(|| File::create(self.path), Ok);
        Ok(self.file.insert(file.with_context(|| format!("cannot write {}", self.path.display()))?))
    }
}

impl Write for LazyFile<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.open().map_err(|error| io::Error::other(format!("{error:#}")))?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A line on the terminal that shows how far slow work has come, and is wiped when it is done.
pub struct Progress {
    task: &'static str,
    /// `None` without a terminal.
    next_update: Option<Instant>,
    is_shown: bool,
}

impl Progress {
    pub fn new(task: &'static str) -> Self {
        let next_update =
            io::stderr().is_terminal().then(|| Instant::now() + Duration::from_millis(400));
        Self { task, next_update, is_shown: false }
    }

    /// `done` runs from 0 to 1.
    pub fn show(&mut self, done: f64) {
        if self.next_update.is_some_and(|due| Instant::now() >= due) {
            self.next_update = Some(Instant::now() + Duration::from_millis(100));
            self.is_shown = true;
            let _ = write!(io::stderr(), "\rmemtrace: {}: {:.0}%", self.task, done * 100.0);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_shown {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}
