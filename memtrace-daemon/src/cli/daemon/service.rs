//! What the daemon does with each snapshot, and with a new config.

use std::{sync::Arc, time::Duration};

use rustc_hash::FxHashSet;

use super::{Args, cuda_watch::CudaWatch, gauges::Gauges, probing::Probing, trap_cost};
use crate::{
    collect::Control,
    config::{Config, HeapPolicy},
    http::Publisher,
    model::{
        DaemonStatus, Detective, OomKill, Process, ProcessInfo, ProcessStatus, Snapshot,
        SuspectRow, SuspectRules, Warning,
    },
    state::State,
    targets::BudgetRules,
};

const RECENT_OOM_KILLS: usize = 16;

pub struct Service {
    args: Args,
    config: Config,
    control: Control,
    publisher: Publisher,
    state: State,
    gauges: Gauges,
    detective: Detective,
    /// `None` until heap probes are first wanted.
    probing: Option<Probing>,
    cuda: CudaWatch,
    /// As last published.
    status: DaemonStatus,
    hits_of_ended: u64,
    logged: FxHashSet<Warning>,
}

impl Service {
    pub fn new(
        args: Args,
        config: Config,
        control: Control,
        publisher: Publisher,
        state: State,
    ) -> Self {
        let stalled_after = config.interval * 3 + Duration::from_secs(30);
        let mut service = Self {
            args,
            config,
            control,
            publisher,
            state,
            gauges: Gauges::new(),
            detective: Detective::default(),
            probing: None,
            cuda: CudaWatch::default(),
            status: DaemonStatus { stalled_after, ..DaemonStatus::default() },
            hits_of_ended: 0,
            logged: FxHashSet::default(),
        };
        service.prepare_probing();
        service
    }

    pub fn stalled_after(&self) -> Duration {
        self.status.stalled_after
    }

    fn prepare_probing(&mut self) {
        if self.probing.is_none() && self.config.heap.mode != HeapPolicy::Off {
            self.probing = Some(Probing::new(&self.control, self.config.heap.mode));
        }
    }

    fn budget_rules(&self) -> BudgetRules {
        BudgetRules {
            max_processes: self.config.heap.max_processes,
            share: self.config.heap.budget,
            mode: self.args.heap_mode(&self.config),
            min_bytes_per_hour: self.config.suspects.min_growth_per_hour,
        }
    }

    /// Returns how soon to call it again.
    pub fn watch_probes(&mut self) -> Duration {
        let rules = self.budget_rules();
        let trap = self.probing.as_ref().map_or(trap_cost::FALLBACK, |probing| probing.trap_cost);
        let cuda = self.cuda.watch(&self.control, trap, rules.share);
        let heaps = self.probing.as_mut().and_then(|probing| probing.watch(&rules));
        heaps.map_or(cuda, |heaps| heaps.min(cuda))
    }

    pub fn take(&mut self, snapshot: Arc<Snapshot>) {
        let snapshot = self.without_excluded(snapshot);
        for process in snapshot.processes.iter().filter(|process| process.ended.is_some()) {
            self.note_end(process);
        }
        for warning in snapshot.warnings.iter().filter(|warning| !self.logged.contains(warning)) {
            log::warn!("{}", warning.text);
        }
        self.logged = snapshot.warnings.iter().cloned().collect();

        let suspects = &self.config.suspects;
        let rules = SuspectRules {
            min_bytes_per_hour: suspects.min_growth_per_hour,
            window: suspects.window,
        };
        self.status.suspects = self.detective.observe(&snapshot, rules);
        self.update_status(&snapshot);
        self.publisher.publish_with(snapshot.clone(), Some(self.status.clone()));
        self.state.record(snapshot.clone());
        let rules = self.budget_rules();
        if let Some(probing) = &mut self.probing {
            probing.plan(&snapshot, &self.detective, &self.config, &rules);
        }
    }

    /// Also tells the tracer to let go of them.
    fn without_excluded(&self, mut snapshot: Arc<Snapshot>) -> Arc<Snapshot> {
        let (Config { include, exclude, .. }, own_pid) = (&self.config, std::process::id());
        let is_wanted = |info: &ProcessInfo| {
            info.ppid != own_pid
                && (include.is_empty() || include.matches(info))
                && !exclude.matches(info)
        };
        if snapshot.processes.iter().any(|process| !is_wanted(&process.info)) {
            for process in snapshot.running().filter(|process| !is_wanted(&process.info)) {
                self.control.ignore(process.info.id);
            }
            Arc::make_mut(&mut snapshot).processes.retain(|process| is_wanted(&process.info));
        }
        snapshot
    }

    /// Call it while the status still has the suspects of the snapshot before.
    fn note_end(&mut self, process: &Arc<Process>) {
        self.hits_of_ended += process.heap.probe_hits;
        let Some(time) = process.ended.filter(|_| process.oom_killed) else { return };
        let mut suspects = SuspectRow::all(&self.status);
        suspects.retain(|suspect| suspect.pid == process.info.pid);
        self.state.keep_oom_profile(process.clone(), suspects);
        self.status.oom_kills += 1;
        let recent = &mut self.status.recent_oom_kills;
        // Two kills under one pid would make the same series twice.
        recent.retain(|kill| kill.process.pid != process.info.pid);
        recent.push(OomKill { process: process.info.clone(), time });
        recent.drain(..recent.len().saturating_sub(RECENT_OOM_KILLS));
    }

    fn update_status(&mut self, snapshot: &Snapshot) {
        let status_of = |process: &Process| {
            let id = process.info.id;
            let in_bursts = self.probing.as_ref().is_some_and(|probing| probing.is_in_bursts(id));
            (id, ProcessStatus { growth_bytes_per_hour: self.detective.pace(id).recent, in_bursts })
        };
        let hits = self.hits_of_ended
            + snapshot.running().map(|process| process.heap.probe_hits).sum::<u64>();
        let status = &mut self.status;
        status.processes = snapshot.running().map(status_of).collect();
        status.trap_cost = self.probing.as_ref().map(|probing| probing.trap_cost);
        // A process that a reload excludes takes its traps along, but a counter must not fall.
        status.heap_cost =
            status.heap_cost.max(status.trap_cost.unwrap_or_default().mul_f64(hits as f64));
        status.cgroups = self.gauges.cgroups(snapshot);
        status.own = self.gauges.own_cost();
        status.state_bytes = self.state.bytes();
        status.state_write_failures = self.state.write_failures();
    }

    pub fn reload(&mut self) {
        let loaded = self.args.load_config();
        self.status.config_is_stale = loaded.is_err();
        let mut config = match loaded {
            Ok(config) => config,
            Err(error) => return log::error!("keeping the old settings: {error:#}"),
        };
        for key in config.keep_fixed_settings(&self.config) {
            log::warn!("the change to {key} needs a restart");
        }
        if (&config.include, &config.exclude) != (&self.config.include, &self.config.exclude) {
            self.control.reconsider_ignored();
        }
        self.control.gpus().set_enabled(config.nvml);
        self.publisher.configure(config.http_settings());
        self.state.configure(config.history.clone());
        self.config = config;
        self.prepare_probing();
        log::info!("reloaded the settings");
    }

    pub fn close(self) {
        self.state.close();
    }
}
