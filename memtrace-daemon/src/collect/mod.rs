//! The one pipeline behind `run`, `attach` and `daemon`.
//!
//! The engine thread reads the event ring: it follows processes and their code, places probes and
//! finishes stack walks. It must never fall behind, so all slow work is the snapshot thread's,
//! which reads the kernel's books, names the stacks and builds the [`Snapshot`]s.

mod account;
mod code;
mod control;
mod engine;
mod losses;
mod naming;
mod notes;
mod page_checks;
mod probes;
mod python;
mod rewrites;
mod scope;
mod shares;
mod snapshots;
mod tracee;
mod walk;

use std::{
    path::PathBuf,
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Result, anyhow};
use memtrace_common::{
    plain::Plain,
    process::flag,
    settings::{self, Settings},
};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

pub use self::control::Control;
use self::{engine::Engine, snapshots::Snapshots};
pub use crate::bpf::Capacities;
use crate::{
    bpf::{Closer, Kernel, Setup},
    checks,
    gpu::Gpus,
    host,
    model::{HeapMode, Snapshot},
};

#[derive(Clone, Debug)]
pub struct TraceOptions {
    /// For every process as it appears. [`Control::set_heap`] changes it for one.
    pub heap: HeapMode,
    /// Time between snapshots. Without it they are frequent at first, then ever rarer.
    pub interval: Option<Duration>,
    pub follow_children: bool,
    pub allocator_prefixes: Vec<String>,
    pub capacities: Capacities,
    pub nvml: bool,
}

/// Which processes are traced, besides the adopted ones and their descendants.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    Adopted,
    /// A cgroup v2 folder, with those below it.
    Cgroup(PathBuf),
    Host,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Adoption {
    Running,
    /// A fork of memtrace that is about to call exec. Its books begin then.
    Launched {
        /// A ptracer holds it and its descendants, and calls [`Control::sync`] at each stop.
        hold: bool,
    },
}

pub struct Tracer {
    control: Control,
    engine: JoinHandle<Closer>,
    snapshots: JoinHandle<Result<Arc<Snapshot>>>,
}

/// What is left when tracing has ended. Dropping it waits until the last probe is off.
pub struct Finished {
    pub last: Arc<Snapshot>,
    _detaching: Closer,
}

impl Tracer {
    /// `sink` gets every snapshot, on a thread of the tracer's.
    pub fn start(
        options: TraceOptions,
        scope: Scope,
        sink: impl FnMut(Arc<Snapshot>) + Send + 'static,
    ) -> Result<Self> {
        checks::preflight()?;
        let settings = kernel_settings(&options, &scope)?;
        // Each traced process needs descriptors for its probes, and each mapped file one.
        let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;

        let gpus = Gpus::start(options.nvml);
        let kernel = Kernel::load(Setup { settings, capacities: options.capacities })?;
        let (control, requests, triggers) = Control::new(Arc::clone(&kernel.books), gpus)?;
        let engine = Engine::new(kernel, &options, scope.clone(), control.clone());
        let engine =
            thread::Builder::new().name("engine".into()).spawn(move || engine.run(&requests))?;
        control.ask(Engine::rescan);

        let for_snapshots = control.clone();
        let take_snapshots =
            move || Snapshots::new(for_snapshots, &options, &scope).run(&triggers, sink);
        let snapshots = thread::Builder::new().name("snapshots".into()).spawn(take_snapshots)?;
        Ok(Self { control, engine, snapshots })
    }

    pub fn control(&self) -> &Control {
        &self.control
    }

    /// Takes the last snapshot, and begins to detach.
    pub fn finish(self) -> Result<Finished> {
        self.control.ask(Engine::wind_down);
        self.control.take_last_snapshot();
        let last = self.snapshots.join().map_err(|_| anyhow!("the snapshot thread panicked"));
        self.control.ask(Engine::stop);
        let detaching = self.engine.join().map_err(|_| anyhow!("the engine thread panicked"))?;
        Ok(Finished { last: last??, _detaching: detaching })
    }
}

fn kernel_settings(options: &TraceOptions, scope: &Scope) -> Result<Settings> {
    let (scope, cgroup_id) = match scope {
        Scope::Adopted => (settings::scope::ADOPTED, 0),
        Scope::Cgroup(folder) => (settings::scope::CGROUP, host::cgroup::id(folder)?),
        Scope::Host => (settings::scope::HOST, 0),
    };
    let [sample_interval, min_block] = probes::kernel_limits(options.heap);
    Ok(Settings {
        scope,
        cgroup_id,
        heap_flag: if options.heap == HeapMode::Off { 0 } else { flag::HEAP },
        sample_interval,
        min_block,
        follow_children: options.follow_children.into(),
        own_pid: std::process::id(),
        in_pid_namespace: host::process::is_in_pid_namespace().into(),
        ..Settings::zeroed()
    })
}
