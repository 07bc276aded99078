//! Where reports go, and what a terminal is shown meanwhile.

use std::{
    fs::File,
    io::{self, BufWriter, ErrorKind, IsTerminal, Write},
    path::Path,
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread::{self, JoinHandle},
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
    let _progress = Progress::new("writing the report");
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

/// A line on the terminal that appears if work is slow, and is wiped when this is dropped.
pub struct Progress {
    /// `None` without a terminal.
    painter: Option<(Sender<f64>, JoinHandle<()>)>,
}

impl Progress {
    pub fn new(task: &'static str) -> Self {
        let painter = io::stderr().is_terminal().then(|| {
            let (sender, reports) = mpsc::channel();
            (sender, thread::spawn(move || paint_progress(task, &reports)))
        });
        Self { painter }
    }

    /// `done` runs from 0 to 1. Without it, the line shows only the time.
    pub fn show(&self, done: f64) {
        if let Some((sender, _)) = &self.painter {
            let _ = sender.send(done);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((sender, painter)) = self.painter.take() {
            drop(sender);
            let _ = painter.join();
        }
    }
}

fn paint_progress(task: &str, reports: &Receiver<f64>) {
    const FIRST_PAINT: Duration = Duration::from_millis(500);
    const REPAINT: Duration = Duration::from_millis(100);
    let start = Instant::now();
    let (mut due, mut percent) = (FIRST_PAINT, String::new());
    loop {
        match reports.recv_timeout(due.saturating_sub(start.elapsed())) {
            Ok(done) => percent = format!("{:.0}%, ", done * 100.0),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
        if start.elapsed() >= due {
            due = start.elapsed() + REPAINT;
            let _ = write!(
                io::stderr(),
                "\rmemtrace: {task} ({percent}{}s)",
                start.elapsed().as_secs()
            );
        }
    }
    if due > FIRST_PAINT {
        let _ = write!(io::stderr(), "\r\x1b[K");
    }
}
