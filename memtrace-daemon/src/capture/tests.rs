use std::{collections::HashMap, fs, ops::ControlFlow, path::Path, sync::Arc};

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use tempfile::tempdir;

use super::{
    FILE_NAME, Recording, Writer, compact::MAX_ENDED, encode::Encoder, file, record::Record,
};
use crate::{
    model::{
        AllocatorUsage, Amount, Frame, GpuDevice, GpuUse, HeapMode, Memory, Profile, Role, Rss,
        Snapshot, Source, Timeline, Warning, Window,
        sample::{Sample, stack, time},
    },
    report::{self, Format, Grouping, Options},
};

fn write(dir: &Path, snapshots: &[Snapshot]) -> Vec<u64> {
    let mut writer = Writer::create(dir, true).unwrap();
    let append = |snapshot| writer.append(snapshot).map(|()| writer.size()).unwrap();
    snapshots.iter().map(append).collect()
}

fn read(dir: &Path) -> anyhow::Result<(Vec<Snapshot>, Vec<String>)> {
    let mut recording = Recording::open(dir)?;
    let mut snapshots = Vec::new();
    let _ = recording.replay(|snapshot, _| {
        snapshots.push(snapshot.clone());
        ControlFlow::Continue(())
    })?;
    Ok((snapshots, recording.damage))
}

/// The order of stacks means nothing.
fn sorted(snapshots: &[Snapshot]) -> Vec<Snapshot> {
    let mut snapshots = snapshots.to_vec();
    for process in snapshots.iter_mut().flat_map(|snapshot| &mut snapshot.processes) {
        for usage in Arc::make_mut(process).usage.0.iter_mut().flatten() {
            usage.stacks.sort_by_key(|usage| format!("{:?}", usage.stack));
        }
    }
    snapshots
}

/// Processes that take and free memory of every kind, and end.
fn traces() -> impl Strategy<Value = Vec<Snapshot>> {
    vec((0..8u8, 0..3u32, 0..5usize, 0..4usize, 1..1i64 << 40), 1..40).prop_map(|steps| {
        let mut sample = Sample::default();
        let mut pids = [10, 11, 12];
        let mut held = HashMap::new();
        for (second, (action, slot, kind, site, bytes)) in steps.into_iter().enumerate() {
            let (pid, memory) = (pids[slot as usize], Memory::ALL[kind]);
            let frames = stack(["main;a", "main;a;b", "f@job.py:1", "[before attach]"][site]);
            let held = held.entry((pid, kind, site)).or_insert(0);
            sample.at(second as i64);
            match action {
                0 => _ = sample.end(std::mem::replace(&mut pids[slot as usize], pid + 3)),
                1 | 2 => _ = sample.snapshot(),
                3 | 4 if *held > 0 => _ = sample.change(pid, memory, frames, -std::mem::take(held)),
                _ => {
                    *held += bytes;
                    sample.change(pid, memory, frames, bytes).process(pid).rss.anon += 1;
                }
            }
        }
        sample.snapshot().snapshots[0]
            .sources
            .push(Arc::new(Source { file: "job.py".into(), text: "f()\n".into() }));
        sample.snapshots
    })
}

fn render_everything(snapshots: &[Snapshot]) {
    let mut whole = Profile::new(Timeline::new(Format::Html.resolution(), None));
    let mut window = Window::new(time(3), time(20), whole.clone());
    for snapshot in snapshots {
        whole.add(snapshot);
        let _ = window.add(snapshot);
    }
    let window = window.finish();
    for &format in <Format as clap::ValueEnum>::value_variants() {
        let options =
            Options { format, by: Grouping::Line, with_source: true, ..Options::default() };
        for profile in [&whole, &window] {
            report::render(profile, &options, &mut Vec::new()).unwrap();
        }
        let _ = report::render_diff(&window, &whole, &options, &mut Vec::new());
    }
    report::summary(&whole, &Options::default());
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default()
    })]

    #[test]
    fn snapshots_read_back_as_written(snapshots in traces()) {
        let dir = tempdir().unwrap();
        write(dir.path(), &snapshots);
        let (read, damage) = read(dir.path()).unwrap();
        prop_assert_eq!(sorted(&read), sorted(&snapshots));
        prop_assert!(damage.is_empty());
    }

    #[test]
    fn a_damaged_capture_opens_up_to_the_damage(
        snapshots in traces(), place: prop::sample::Index, flipped_bit in prop::option::of(0..8),
    ) {
        let dir = tempdir().unwrap();
        let ends = write(dir.path(), &snapshots);
        let path = dir.path().join(FILE_NAME);
        let mut bytes = fs::read(&path).unwrap();
        let header = file::header(time(0)).len();
        let place = header + place.index(bytes.len() - header);
        match flipped_bit {
            Some(bit) => bytes[place] ^= 1u8 << bit,
            None => bytes.truncate(place),
        }
        fs::write(&path, &bytes).unwrap();
        match ends.partition_point(|&end| end <= place as u64) {
            0 => prop_assert!(read(dir.path()).is_err()),
            whole => {
                let (read, damage) = read(dir.path()).unwrap();
                prop_assert_eq!(sorted(&read), sorted(&snapshots[..whole]));
                prop_assert_eq!(damage.is_empty(), ends[whole - 1] == bytes.len() as u64);
            }
        }
    }

    /// Checksums stop accidents, not a file that was made to be wrong.
    #[test]
    fn nonsense_behind_sound_checksums_breaks_no_report(
        snapshots in traces(),
        edits in vec(any::<(prop::sample::Index, prop::sample::Index, u8)>(), 1..6),
    ) {
        let mut encoder = Encoder::default();
        let encode = |snapshot| postcard::to_stdvec(&encoder.encode(snapshot)).unwrap();
        let mut records: Vec<_> = snapshots.iter().map(encode).collect();
        for (record, place, byte) in edits {
            *place.get_mut(record.get_mut(&mut records).as_mut_slice()) = byte;
        }
        let mut bytes = file::header(time(0));
        for (snapshot, record) in snapshots.iter().zip(records) {
            if let Ok(record) = postcard::from_bytes::<Record>(&record) {
                bytes.extend(file::pack(snapshot.time, &record).unwrap());
            }
        }
        let dir = tempdir().unwrap();
        fs::write(dir.path().join(FILE_NAME), bytes).unwrap();
        if let Ok((read, _)) = read(dir.path()) {
            prop_assert!(read.len() <= snapshots.len());
            render_everything(&read);
        }
    }
}

#[test]
fn only_what_changed_is_written() {
    let mut sample = Sample::default();
    for site in 0..300 {
        sample.heap(1 + site % 30, &format!("main;site{site}"), 1000);
    }
    sample.snapshot().at(1).heap(1, "main;site0", -1).snapshot();
    let dir = tempdir().unwrap();
    let ends = write(dir.path(), &sample.snapshots);
    assert!(ends[1] - ends[0] < 150, "{ends:?}");
}

#[test]
fn a_week_is_thinned_out_and_keeps_its_highs() {
    const MINUTES: i64 = 7 * 24 * 60;
    let mut sample = Sample::default();
    // The highest comes first, so that the later ones are no peaks of the kernel's.
    let spikes = [(500, 9_000_000), (4_321, 7_000_000), (9_999, 8_000_000)];
    for minute in 0..MINUTES {
        let spike = spikes.iter().find(|spike| spike.0 == minute).map_or(0, |spike| spike.1);
        let bytes = 1 + minute % 7 * 1000;
        sample.at(minute * 60).heap(1, "main;tick", bytes).heap(1, "main;spike", spike);
        if minute % 1000 == 1 {
            sample.heap(2 + minute as u32, "main;task", 5).end(2 + minute as u32);
        }
        sample.snapshot().heap(1, "main;tick", -bytes).heap(1, "main;spike", -spike);
    }
    let dir = tempdir().unwrap();
    let mut writer = Writer::create(dir.path(), false).unwrap();
    writer.thin_out_at = 150_000;
    sample.snapshots.iter().for_each(|snapshot| writer.append(snapshot).unwrap());

    let (snapshots, damage) = read(dir.path()).unwrap();
    assert!(damage.is_empty() && writer.size() < 250_000, "{} bytes", writer.size());
    sample.snapshots = snapshots;
    let profile = sample.profile();
    assert_eq!(profile.processes.len(), 12);
    let points = &profile.timeline.tracks[Memory::Heap].points;
    for (minute, bytes) in spikes {
        let point = points.iter().find(|point| point.time == time(minute * 60)).unwrap();
        assert!(point.bytes > bytes as u64);
    }
    let mut page = Vec::new();
    report::render(&profile, &Options { format: Format::Html, ..Options::default() }, &mut page)
        .unwrap();
    assert!(page.len() < 100_000, "{} bytes", page.len());
}

#[test]
fn ended_processes_beyond_the_limit_are_merged_with_their_bytes_kept() {
    let mut sample = Sample::default();
    let count = MAX_ENDED as u32 + 50;
    for pid in 1..=count {
        sample.heap(pid, "task", if pid == 9 { 1000 } else { 10 }).end(pid);
        if pid % 25 == 0 {
            sample.at(pid.into()).snapshot();
        }
    }
    let dir = tempdir().unwrap();
    let mut writer = Writer::create(dir.path(), false).unwrap();
    sample.snapshots.iter().for_each(|snapshot| writer.append(snapshot).unwrap());
    writer.thin_out_at = 0;
    writer.append(sample.snapshot().snapshots.last().unwrap()).unwrap();

    sample.snapshots = read(dir.path()).unwrap().0;
    let profile = sample.profile();
    let usages = profile.processes.values().filter_map(|p| p.usage[Memory::Heap].as_ref());
    let allocated: u64 =
        usages.map(|usage| usage.stacks.iter().map(|s| s.allocated.bytes).sum::<u64>()).sum();
    assert_eq!((profile.processes.len(), allocated), (MAX_ENDED + 1, u64::from(count) * 10 + 990));
    assert!(profile.images(9).len() == 1 && profile.warnings[0].text.contains("merged"));
}

#[test]
fn after_a_full_disk_nothing_but_the_time_between_is_missing() {
    let mut sample = Sample::default();
    sample.heap(1, "main;a", 1).snapshot().at(1).heap(2, "main;b", 2).end(2).snapshot();
    sample.at(2).heap(1, "main;b", 4).snapshot();
    let dir = tempdir().unwrap();
    let mut writer = Writer::create(dir.path(), false).unwrap();
    writer.append(&sample.snapshots[0]).unwrap();
    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    let file = std::mem::replace(&mut writer.file, full);
    assert!(writer.append(&sample.snapshots[1]).is_err());
    writer.file = file;
    writer.append(&sample.snapshots[2]).unwrap();

    let expected = sample.profile().processes;
    sample.snapshots = read(dir.path()).unwrap().0;
    assert_eq!(sample.profile().processes, expected);
}

#[test]
fn a_history_joins_a_process_across_segments_whatever_its_id() {
    let mut sample = Sample::default();
    sample.heap(7, "main;leak", 100).snapshot().at(10).heap(7, "main;leak", 50).snapshot();
    let after_restart = &mut sample.snapshots[1].processes[0];
    Arc::make_mut(&mut Arc::make_mut(after_restart).info).id.0 = 99;
    let state = tempdir().unwrap();
    write(&state.path().join("history/b"), &sample.snapshots[..1]);
    write(&state.path().join("history/a"), &sample.snapshots[1..]);

    sample.snapshots = read(state.path()).unwrap().0;
    let window = sample.window(0, 10);
    let [process] = window.processes.values().collect::<Vec<_>>()[..] else { panic!("{window:?}") };
    let heap = process.usage[Memory::Heap].as_ref().unwrap();
    assert_eq!((heap.stacks[0].live.bytes, heap.stacks[0].allocated.bytes), (150, 50));
}

/// What tests/fixtures/format-1 holds: something in every field. That file is never rewritten.
fn format_1_snapshots() -> Vec<Snapshot> {
    const MIB: i64 = 1 << 20;
    let native = Frame {
        role: Role::Allocator,
        file: Some("malloc.c".into()),
        line: Some(7),
        module: Some("/lib/libc.so.6".into()),
        inlined: true,
        ..(*stack("malloc")[0]).clone()
    };
    let load = [&*stack("main;load@/srv/job.py:2"), &[Arc::new(native)]].concat();
    let mut sample = Sample::default();
    sample.change(100, Memory::Heap, load.into(), 200 * MIB);
    sample.change(100, Memory::Resident, stack("[before attach]"), 250 * MIB);
    let process = sample.change(100, Memory::Gpu, stack("main;upload"), 5 * MIB).process(100);
    Arc::make_mut(&mut process.info).cgroup = Some("/system.slice/job.service".into());
    process.heap.mode = HeapMode::Sampled { interval_bytes: 65_536 };
    process.heap.probe_hits = 9;
    process.heap.probe_cost = Some(std::time::Duration::from_micros(11));
    let allocated = Amount { bytes: 200 << 20, blocks: 1 };
    process.heap.allocators.push(AllocatorUsage {
        name: "glibc".into(),
        live_bytes: 200 << 20,
        has_slow_paths: false,
        allocated,
    });
    process.rss = Rss { anon: 1, file: 2, shmem: 3, swap: 4 };
    process.gpu.push(GpuUse {
        uuid: "GPU-1".into(),
        live_bytes: Some(6 << 20),
        peak_bytes: Some(7 << 20),
    });
    process.lost.insert("blocks".into(), 1);
    process.warnings.push(Warning { memory: Some(Memory::Gpu), text: "of one process".into() });
    sample.snapshot().at(5).heap(101, "main;task", 100 * MIB).process(101).oom_killed = true;
    sample.process(101).heap.until = Some(time(5));
    sample.end(101).at(6).snapshot();

    let first = &mut sample.snapshots[0];
    first.sources.push(Arc::new(Source {
        file: "/srv/job.py".into(),
        text: "def load():\n    return read()\n".into(),
    }));
    first.lost.insert("blocks".into(), 1);
    first.warnings.push(Warning { memory: None, text: "of all".into() });
    first.gpus.push(GpuDevice {
        uuid: "GPU-1".into(),
        name: "a GPU".into(),
        parent: Some("GPU-0".into()),
        total_bytes: Some(1),
        used_bytes: Some(2),
        reserved_bytes: Some(3),
        unexplained_bytes: Some(4),
    });
    sample.snapshots
}

#[test]
fn format_1_still_reads_the_same() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/format-1");
    assert_eq!(read(&fixture).unwrap(), (format_1_snapshots(), Vec::new()));
}
