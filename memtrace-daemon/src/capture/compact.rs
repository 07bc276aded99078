//! Keeps the capture of a long trace small, by dropping the snapshots that show no high or low.

use std::{borrow::Cow, cmp::Reverse, collections::BTreeMap, path::Path, sync::Arc};

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::file::Reader;
use crate::model::{
    Memory, PerMemory, Process, ProcessId, Snapshot, Source, Warning, extremes,
    merge_into_remainder, saturating_sum,
};

/// Each of this many equal spans of time keeps, for each kind, its highest and lowest snapshot.
const SPANS: usize = 250;
/// The largest ended processes stay by themselves, and the others are merged by name.
pub const MAX_ENDED: usize = 20_000;

/// What a snapshot holds only once, kept for a later one when that snapshot is not written.
#[derive(Default)]
pub struct Backlog {
    ended: Vec<Arc<Process>>,
    sources: Vec<Arc<Source>>,
}

impl Backlog {
    pub fn keep_from(&mut self, snapshot: &Snapshot) {
        let ended = snapshot.processes.iter().filter(|process| process.ended.is_some());
        self.ended.extend(ended.take(MAX_ENDED.saturating_sub(self.ended.len())).cloned());
        self.sources.extend(snapshot.sources.iter().cloned());
    }

    pub fn add_to(self, snapshot: &Snapshot) -> Cow<'_, Snapshot> {
        let mut snapshot = Cow::Borrowed(snapshot);
        if !self.ended.is_empty() || !self.sources.is_empty() {
            snapshot.to_mut().processes.extend(self.ended);
            snapshot.to_mut().sources.splice(..0, self.sources);
        }
        snapshot
    }
}

/// Passes on the snapshots that stay, with the ended processes and sources of those that go.
pub fn thin_out(path: &Path, mut write: impl FnMut(&Snapshot) -> Result<()>) -> Result<()> {
    let (keep, merged) = plan(path)?;
    let mut reader = Reader::open(path)?;
    let mut backlog = Backlog::default();
    let mut remainders = BTreeMap::new();
    for (index, &is_kept) in keep.iter().enumerate() {
        let Some(mut snapshot) = reader.next_snapshot()? else { break };
        snapshot.processes.retain(|process| {
            let is_remainder = process.info.is_remainder();
            let is_merged =
                is_remainder || process.ended.is_some() && merged.contains(&process.info.id);
            if is_merged {
                merge_into_remainder(&mut remainders, process, &Memory::ALL, &snapshot.tree);
            }
            !is_merged
        });
        if index + 1 == keep.len() && !remainders.is_empty() {
            add_remainders(&mut snapshot, std::mem::take(&mut remainders));
        }
        if is_kept {
            write(&std::mem::take(&mut backlog).add_to(&snapshot))?;
        } else {
            backlog.keep_from(&snapshot);
        }
    }
    Ok(())
}

fn add_remainders(snapshot: &mut Snapshot, remainders: BTreeMap<ProcessId, Arc<Process>>) {
    snapshot.processes.extend(remainders.into_values());
    snapshot.warnings.push(Warning {
        memory: None,
        text: format!(
            "ended processes beyond the largest {MAX_ENDED} are merged by name under pid 0, \
             which keeps their allocated bytes and their part in the peak"
        ),
    });
}

/// Which snapshots stay, and which ended processes are merged.
fn plan(path: &Path) -> Result<(Vec<bool>, FxHashSet<ProcessId>)> {
    let mut reader = Reader::open(path)?;
    let mut levels = PerMemory::<Vec<_>>::default();
    let mut highs = PerMemory::<Vec<_>>::default();
    let mut nvml = Vec::new();
    let mut ended = Vec::new();
    let mut peaks = PerMemory::default();
    while let Some(snapshot) = reader.next_snapshot()? {
        for memory in Memory::ALL {
            let total = snapshot.tree[memory].unwrap_or_default();
            let is_new_peak =
                std::mem::replace(&mut peaks[memory], total.peak_bytes) != total.peak_bytes;
            levels[memory].push((snapshot.time, total.live_bytes));
            // The snapshot after a spike is the one that has the spike's stacks.
            highs[memory].push((snapshot.time, if is_new_peak { total.peak_bytes } else { 0 }));
        }
        let processes = snapshot.processes.iter();
        let bytes = processes.clone().filter_map(|process| process.nvml_live_bytes());
        nvml.push((snapshot.time, saturating_sum(bytes)));
        ended.extend(processes.filter(|process| process.ended.is_some()).map(|process| {
            let peaks = process.usage.0.iter().flatten().map(|usage| usage.total.peak_bytes);
            (Reverse((process.oom_killed, peaks.max())), process.info.id)
        }));
    }
    let mut keep = vec![false; nvml.len()];
    for series in levels.0.iter().chain(&highs.0).chain([&nvml]) {
        keep.iter_mut()
            .zip(extremes(series, SPANS))
            .for_each(|(keep, is_extreme)| *keep |= is_extreme);
    }
    ended.sort_unstable();
    Ok((keep, ended.into_iter().skip(MAX_ENDED).map(|(_, id)| id).collect()))
}
