//! memtrace's own messages: one line each on standard error, starting `memtrace: `.

use std::io::Write;

use log::{Level, LevelFilter, Log, Metadata, Record};

use crate::model::printable;

struct Logger;

pub fn install(verbose: bool) {
    // Fails only if a logger is installed already, and then that one serves.
    let _ = log::set_logger(&Logger);
    log::set_max_level(if verbose { LevelFilter::Debug } else { LevelFilter::Info });
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("memtrace")
    }

    fn log(&self, record: &Record) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let label = match record.level() {
            Level::Error => "error: ",
            Level::Warn => "warning: ",
            Level::Info => "",
            Level::Debug | Level::Trace => "debug: ",
        };
        // Messages quote names and paths from targets, which must not reach a terminal raw.
        let line = format!("memtrace: {label}{}\n", printable(&record.args().to_string()));
        // A closed standard error must not end the tracing.
        let _ = std::io::stderr().write_all(line.as_bytes());
    }

    fn flush(&self) {}
}
