//! Counter tracks, in the JSON trace format that Perfetto and Chrome's trace viewer read.

use std::{collections::BTreeMap, io::Write};

use anyhow::Result;
use serde_json::json;

use super::{Options, json::write, notes, summary::offset};
use crate::model::{Memory, Profile, printable};

/// No process has this pid, so the tree's tracks get a group of their own.
const TREE_PID: u32 = 1 << 30;

pub fn render(profile: &Profile, options: &Options, out: &mut dyn Write) -> Result<()> {
    let timeline = &profile.timeline;
    let tracks = Memory::ALL.map(|memory| (memory.name(), &timeline.tracks[memory]));
    let mut names = BTreeMap::new();
    let mut events = Vec::new();
    for (kind, track) in tracks.into_iter().chain([("gpu (NVML)", &timeline.nvml)]) {
        if track.points.iter().all(|point| point.bytes == 0) {
            continue;
        }
        let mut levels = BTreeMap::new();
        for point in &track.points {
            // A counter keeps its value until the next event, so one that ends must be set to 0.
            let mut now: BTreeMap<u32, u64> = levels.keys().map(|&pid| (pid, 0)).collect();
            let shares = point.shares.iter();
            for share in shares.filter(|s| options.pid.is_none_or(|pid| pid == s.process.pid)) {
                let bytes = now.entry(share.process.pid).or_default();
                *bytes = bytes.saturating_add(share.bytes);
                names.insert(share.process.pid, printable(&share.process.comm));
            }
            if options.pid.is_none() {
                now.insert(TREE_PID, point.bytes);
                names.insert(TREE_PID, "all processes".into());
            }
            let time = offset(profile, point.time).as_micros() as u64;
            let is_last = track.points.last().is_some_and(|last| last.time == point.time);
            let changes =
                now.iter().filter(|(pid, bytes)| is_last || levels.get(*pid) != Some(*bytes));
            events.extend(changes.map(|(pid, bytes)| {
                json!({"ph": "C", "name": kind, "pid": pid, "ts": time, "args": {"bytes": bytes}})
            }));
            now.retain(|_, bytes| *bytes > 0);
            levels = now;
        }
    }
    events.extend(names.iter().map(|(pid, name)| {
        json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}})
    }));
    let trace = json!({
        "displayTimeUnit": "ms",
        "metadata": {
            "start_time": profile.start,
            "warnings": notes::warnings(profile, None, options.pid),
        },
        "traceEvents": events,
    });
    write(&trace, false, out)
}
