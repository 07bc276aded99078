//! One `run` or `attach`: a tracer whose snapshots go to a capture, and to HTTP if asked.

use std::{
    io::{self, Write},
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
};

use anyhow::Result;

use super::{
    report::{check_report_names, write_reports},
    tracing::TracingArgs,
};
use crate::{
    capture::Writer,
    checks,
    collect::{Control, Scope, TraceOptions, Tracer},
    http,
    model::{HeapMode, Snapshot, format_size},
    privilege::as_invoker,
};

pub struct Session {
    tracer: Tracer,
    recorder: Arc<Mutex<Option<Recorder>>>,
    folder: PathBuf,
    heap: HeapMode,
    with_source: bool,
}

struct Recorder {
    writer: Writer,
    /// Of the latest snapshot. The capture stays valid, and a later one may fit again.
    outcome: Result<()>,
}

impl Recorder {
    fn record(&mut self, snapshot: &Snapshot) {
        let outcome = as_invoker(|| self.writer.append(snapshot));
        if let (Ok(()), Err(error)) = (&self.outcome, &outcome) {
            log::warn!("{error:#}");
        }
        self.outcome = outcome;
    }
}

impl Session {
    /// `name` and `pid` make the default folder's name.
    pub fn start(args: &TracingArgs, options: TraceOptions, name: &str, pid: u32) -> Result<Self> {
        // Whatever can be refused comes before anything is made or replaced.
        checks::preflight()?;
        let server = args
            .listen
            .map(|address| http::Server::bind(address, http::Settings::default()))
            .transpose()?;
        let plain_name = name.replace(|c: char| !c.is_alphanumeric() && !"._+-".contains(c), "_");
        let folder =
            args.output.clone().unwrap_or_else(|| format!("memtrace-{plain_name}-{pid}").into());
        if !args.force {
            as_invoker(|| check_report_names(&folder))?;
        }
        let writer = as_invoker(|| Writer::create(&folder, args.force))?;

        let recorder = Arc::new(Mutex::new(Some(Recorder { writer, outcome: Ok(()) })));
        let (shared, publisher, heap) =
            (Arc::clone(&recorder), server.map(http::Server::serve).transpose()?, options.heap);
        let tracer = Tracer::start(options, Scope::Adopted, move |snapshot| {
            shared
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .iter_mut()
                .for_each(|recorder| recorder.record(&snapshot));
            publisher.iter().for_each(|publisher| publisher.publish(Arc::clone(&snapshot)));
        })?;
        Ok(Self { tracer, recorder, folder, heap, with_source: !args.no_source })
    }

    pub fn control(&self) -> &Control {
        self.tracer.control()
    }

    /// Call it once the probes are live.
    pub fn announce(&self, what: &str) {
        let how = match self.heap {
            HeapMode::Off => "no heap probes".into(),
            HeapMode::LargeOnly => "blocks of 16 KiB and more".into(),
            HeapMode::Sampled { interval_bytes } => {
                format!("sampling every {}", format_size(interval_bytes))
            }
            HeapMode::Exact => "every block".into(),
        };
        log::info!("tracing {what}, {how}");
    }

    /// Writes the reports, prints the summary, and returns the last snapshot.
    pub fn finish(self) -> Result<Arc<Snapshot>> {
        let finished = self.tracer.finish()?;
        if let Some(Recorder { writer, outcome }) =
            self.recorder.lock().unwrap_or_else(PoisonError::into_inner).take()
        {
            outcome?;
            as_invoker(|| writer.finish())?;
        }
        let summary = as_invoker(|| write_reports(&self.folder, self.with_source))?;
        // The reports are on disk, so a closed standard error loses nothing.
        let _ = io::stderr().write_all(summary.as_bytes());
        Ok(finished.last)
    }
}
