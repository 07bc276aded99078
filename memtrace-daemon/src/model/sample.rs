//! Made-up traces for unit tests, with books kept the slow and obvious way.

use std::{collections::BTreeMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use super::*;

/// Frames joined by `;`. One written `name@file:line` is the user's Python.
pub fn stack(text: &str) -> Stack {
    let frame = |text: &str| match text
        .split_once('@')
        .and_then(|(f, at)| Some((f, at.split_once(':')?)))
    {
        Some((name, (file, line))) => Frame {
            language: Language::Python,
            role: Role::Application,
            file: Some(file.into()),
            line: line.parse().ok(),
            ..Frame::marker(name)
        },
        None if text.starts_with('[') => Frame::marker(text),
        None => {
            Frame { language: Language::Native, role: Role::Application, ..Frame::marker(text) }
        }
    };
    text.split(';').map(|text| Arc::new(frame(text))).collect()
}

/// This many seconds after the start of every sample.
pub fn time(seconds: i64) -> Timestamp {
    "2026-03-01T12:00:00Z".parse::<Timestamp>().unwrap() + SignedDuration::from_secs(seconds)
}

#[derive(Default)]
pub struct Sample {
    pub seconds: i64,
    pub snapshots: Vec<Snapshot>,
    processes: BTreeMap<u32, Arc<Process>>,
    tree: PerMemory<Option<Total>>,
}

impl Sample {
    /// Starts the process if it is not running.
    pub fn process(&mut self, pid: u32) -> &mut Process {
        let info = ProcessInfo {
            id: ProcessId(pid),
            pid,
            ppid: 1,
            start_time: time(self.seconds),
            exec_index: 0,
            comm: "job".into(),
            uid: 0,
            cgroup: None,
        };
        let since = Some(info.start_time);
        Arc::make_mut(self.processes.entry(pid).or_insert_with(|| {
            Arc::new(Process {
                info: Arc::new(info),
                ended: None,
                oom_killed: false,
                heap: Heap {
                    mode: HeapMode::Exact,
                    since,
                    until: None,
                    allocators: Vec::new(),
                    probe_hits: 0,
                    probe_cost: None,
                },
                rss: Rss::default(),
                usage: PerMemory::default(),
                gpu: Vec::new(),
                lost: BTreeMap::new(),
                warnings: Vec::new(),
            })
        }))
    }

    /// Takes heap bytes, or with a negative number gives them back.
    pub fn heap(&mut self, pid: u32, frames: &str, bytes: i64) -> &mut Self {
        self.change(pid, Memory::Heap, stack(frames), bytes)
    }

    pub fn change(&mut self, pid: u32, memory: Memory, stack: Stack, bytes: i64) -> &mut Self {
        let now = time(self.seconds);
        let moves_peak = |total: &mut Total| {
            total.live_bytes = total.live_bytes.strict_add_signed(bytes);
            let is_peak = total.live_bytes > total.peak_bytes;
            if is_peak {
                (total.peak_bytes, total.peak_time) = (total.live_bytes, Some(now));
            }
            is_peak
        };
        let usage = self.process(pid).usage[memory].get_or_insert_default();
        if usage.stacks.iter().all(|usage| usage.stack != stack) {
            usage.stacks.push(StackUsage::empty(stack.clone()));
        }
        let row = usage.stacks.iter_mut().find(|usage| usage.stack == stack).unwrap();
        row.live.bytes = row.live.bytes.strict_add_signed(bytes);
        if bytes > 0 {
            row.allocated += Amount { bytes: bytes as u64, blocks: 1 };
            usage.allocated += Amount { bytes: bytes as u64, blocks: 1 };
        }
        if moves_peak(&mut usage.total) {
            usage.stacks.iter_mut().for_each(|usage| usage.at_peak = usage.live);
        }
        let tree = self.tree[memory].get_or_insert_default();
        if moves_peak(tree) {
            let running = self.processes.values_mut().filter(|process| process.ended.is_none());
            for usage in running.filter_map(|process| Arc::make_mut(process).usage[memory].as_mut())
            {
                usage.tree_peak_bytes = tree.peak_bytes;
                usage.stacks.iter_mut().for_each(|usage| usage.at_tree_peak = usage.live);
            }
        }
        let peak_bytes = tree.peak_bytes;
        self.process(pid).usage[memory].as_mut().unwrap().tree_peak_bytes = peak_bytes;
        self
    }

    pub fn end(&mut self, pid: u32) -> &mut Self {
        self.process(pid).ended = Some(time(self.seconds));
        for memory in Memory::ALL {
            if let (Some(tree), Some(usage)) =
                (&mut self.tree[memory], &self.processes[&pid].usage[memory])
            {
                tree.live_bytes -= usage.total.live_bytes;
            }
        }
        self
    }

    pub fn at(&mut self, seconds: i64) -> &mut Self {
        self.seconds = seconds;
        self
    }

    pub fn snapshot(&mut self) -> &mut Self {
        let processes = self.processes.values().cloned().collect();
        let time = time(self.seconds);
        self.snapshots.push(Snapshot { time, processes, tree: self.tree, ..Snapshot::default() });
        self.processes.retain(|_, process| process.ended.is_none());
        self
    }

    pub fn profile(&self) -> Profile {
        let mut profile = empty_profile();
        self.snapshots.iter().for_each(|snapshot| profile.add(snapshot));
        profile
    }

    pub fn window(&self, from: i64, to: i64) -> Profile {
        let mut window = Window::new(time(from), time(to), empty_profile());
        let _ = self.snapshots.iter().try_for_each(|snapshot| window.add(snapshot));
        window.finish()
    }
}

fn empty_profile() -> Profile {
    let mut profile = Profile::new(Timeline::new(crate::report::Format::Html.resolution(), None));
    profile.start = Some(time(0));
    profile
}
