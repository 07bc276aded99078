use std::{io::Read, sync::Arc};

use serde_json::{Value, json};

use super::*;
use crate::model::{
    Frame, GpuUse, Role, Source, Warning,
    sample::{Sample, stack},
};

const MIB: i64 = 1 << 20;

fn bytes(profile: &Profile, options: Options) -> Vec<u8> {
    let mut out = Vec::new();
    render(profile, &options, &mut out).unwrap();
    out
}

fn text(profile: &Profile, options: Options) -> String {
    String::from_utf8(bytes(profile, options)).unwrap()
}

fn folded(profile: &Profile, view: View, pid: Option<u32>) -> String {
    text(profile, Options { format: Format::Folded, view, pid, ..Options::default() })
}

fn json(profile: &Profile, options: Options) -> Value {
    serde_json::from_slice(&bytes(profile, Options { format: Format::Json, ..options })).unwrap()
}

#[test]
fn the_peak_of_all_leaves_out_a_process_that_had_ended() {
    let mut sample = Sample::default();
    sample.heap(1, "main;early", 100).end(1).snapshot();
    sample.at(1).heap(2, "main;late", 90).heap(3, "main;brief", 60).heap(3, "main;brief", -60);
    let profile = sample.heap(2, "main;more", 30).snapshot().profile();
    assert_eq!(folded(&profile, View::Peak, None), "job (2);main;late 90\njob (3);main;brief 60\n");
    assert_eq!(
        folded(&profile, View::Peak, Some(2)),
        "job (2);main;late 90\njob (2);main;more 30\n"
    );
    assert_eq!(folded(&profile, View::Live, Some(1)), "job (1);main;early 100\n");
    assert_eq!(json(&profile, Options::default())["peak"]["heap_bytes"], 150);
    let missing =
        render(&profile, &Options { pid: Some(9), ..Options::default() }, &mut Vec::new());
    assert!(missing.unwrap_err().is::<NotInProfile>());
}

#[test]
fn a_window_has_its_own_peak_allocations_and_growth() {
    let mut sample = Sample::default();
    sample.heap(1, "load", 500).snapshot().at(10).heap(1, "load", -450).snapshot();
    sample.at(20).heap(1, "join", 200).snapshot().at(30).heap(1, "join", -150).snapshot();
    // Between two snapshots, but dated by the kernel.
    sample.at(42).heap(1, "spike", 900).heap(1, "spike", -900).at(50).snapshot();

    let window = sample.window(12, 35);
    assert_eq!(folded(&window, View::Peak, None), "job (1);join 200\njob (1);load 50\n");
    assert_eq!(folded(&window, View::Allocated, None), "job (1);join 200\n");
    let growth = &json(&window, Options::default())["growth"][0];
    assert_eq!(
        *growth,
        json!({"site": "join", "old_bytes": 0, "new_bytes": 50, "change_bytes": 50})
    );
    assert!(folded(&sample.window(40, 45), View::Peak, Some(1)).contains("spike 900"));
    assert!(!folded(&sample.window(43, 50), View::Peak, None).contains("spike"));
    assert_eq!(
        folded(&sample.window(25, 25), View::Allocated, None),
        "job (1);join 200\njob (1);load 500\n"
    );
}

#[test]
fn a_server_keeps_totals_of_ended_processes_in_bounded_space() {
    let mut sample = Sample::default();
    let mut profile = Profile::bounded();
    for pid in 2..2002 {
        sample.at(pid.into()).heap(pid, "main;task", 10).end(pid).heap(1, "main;serve", 1);
        profile.add(&sample.snapshot().snapshots.pop().unwrap());
    }
    let total =
        |view| json(&profile, Options { view, ..Options::default() })["total_bytes"].clone();
    assert_eq!((total(View::Allocated), total(View::Live)), (json!(22_000), json!(2000)));
    assert!(profile.processes.len() < 300);
}

#[test]
fn the_interpreter_is_folded_away_with_its_bytes_kept() {
    let interpreted = |frames: &str| -> crate::model::Stack {
        let role = |f: &Frame| if f.name.starts_with("Py") { Role::Interpreter } else { f.role };
        stack(frames).iter().map(|f| Arc::new(Frame { role: role(f), ..(**f).clone() })).collect()
    };
    let mut sample = Sample::default();
    sample.change(1, Memory::Heap, interpreted("main;PyEval;f@a.py:1;PyList"), 5);
    sample.change(1, Memory::Heap, interpreted("main;PyEval;f@a.py:1;PyDict"), 6);
    let profile =
        sample.change(1, Memory::Heap, interpreted("main;PyInit;PyDict"), 7).snapshot().profile();
    assert_eq!(
        folded(&profile, View::Peak, None),
        "job (1);main;[python interpreter] 7\njob (1);main;f (a.py:1) 11\n"
    );
    let unfolded = Options { format: Format::Folded, show_interpreter: true, ..Options::default() };
    assert!(text(&profile, unfolded).contains("main;PyEval;f (a.py:1);PyList 5"));
}

#[test]
fn the_line_table_has_heap_gpu_and_pinned_bytes_beside_the_source() {
    let mut sample = Sample::default();
    sample.heap(1, "f@a.py:1;[worker thread];sort", MIB);
    sample.change(1, Memory::Gpu, stack("f@a.py:2"), 2 * MIB);
    sample.change(1, Memory::Pinned, stack("f@a.py:3"), 3 * MIB);
    let nvml = Some(10 << 20);
    sample.process(1).gpu.push(GpuUse { uuid: "GPU-0".into(), live_bytes: nvml, peak_bytes: nvml });
    let source = Source { file: "a.py".into(), text: "host()\ndevice()\npin()\n".into() };
    sample.snapshot().snapshots[0].sources.push(Arc::new(source));
    let options = Options { by: Grouping::Line, with_source: true, ..Options::default() };
    let report = text(&sample.profile(), options);
    let words = |code| {
        report
            .lines()
            .find(|line| line.contains(code))
            .unwrap()
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(words("host()"), "1.0 MiB 1.0 MiB 1.0 MiB ~1 host()");
    assert_eq!(words("device()"), "2.0 MiB 2 device()");
    assert_eq!(words("pin()"), "3.0 MiB 3 pin()");
    assert_eq!(words("[CUDA"), "8.0 MiB [CUDA context and untracked]");
    assert!(
        report.contains("NVML reports a GPU peak of 10.0 MiB") && report.contains("caching pool")
    );
    for format in [Format::Text, Format::Json, Format::Html] {
        let without = text(&sample.profile(), Options { format, with_source: false, ..options });
        assert!(!without.contains("device()"), "{format:?}");
    }
}

#[test]
fn the_summary_says_which_part_of_resident_memory_dominates() {
    let summary_of = |heap: i64, freed: i64, mapped: i64, resident: i64| {
        let mut sample = Sample::default();
        sample.heap(1, "ask", (heap + freed) * MIB).heap(1, "ask", -freed * MIB).snapshot();
        sample.at(1).change(1, Memory::Mapped, stack("map"), mapped * MIB).snapshot();
        sample.at(2).change(1, Memory::Resident, stack("touch"), resident * MIB).snapshot();
        let profile = sample.profile();
        let split = json(&profile, Options::default())["reconciliation"]["at_peak"].clone();
        let parts = ["heap_in_use", "allocator_retained", "other_mappings", "unexplained"];
        let sum: i64 =
            parts.iter().map(|part| split[format!("{part}_bytes")].as_i64().unwrap()).sum();
        assert_eq!(sum, resident * MIB);
        summary(&profile, &Options::default())
    };
    for (summary, lead, advice) in [
        (summary_of(90, 0, 0, 100), "Heap peaked", "Heap in use dominates"),
        (summary_of(10, 80, 0, 100), "Heap peaked", "retained memory dominate"),
        (summary_of(10, 0, 500, 100), "Resident memory peaked", "outside a known allocator"),
        (summary_of(1, 0, 0, 100), "Resident memory peaked", "no probed call asked for"),
        (summary_of(5000, 0, 0, 100), "Heap peaked", "4.79 GiB was requested but never touched"),
    ] {
        assert!(summary.starts_with(lead) && summary.contains(advice), "{advice}: {summary}");
    }
}

fn unzipped(pprof: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    flate2::read::GzDecoder::new(pprof).read_to_end(&mut plain).unwrap();
    plain
}

#[test]
fn warnings_and_losses_are_in_the_reports_that_they_affect() {
    let mut sample = Sample::default();
    let process =
        sample.heap(1, "main", 1).change(1, Memory::Resident, stack("main"), 1).process(1);
    process.warnings.push(Warning { memory: Some(Memory::Heap), text: "stripped".into() });
    process.lost.insert("blocks".into(), 3);
    let profile = sample.snapshot().profile();
    for format in
        [Format::Text, Format::Json, Format::Svg, Format::Html, Format::Ndjson, Format::Perfetto]
    {
        let report = text(&profile, Options { format, ..Options::default() });
        assert!(report.contains("stripped") && report.contains("blocks 3"), "{format:?}");
    }
    let pprof = unzipped(&bytes(&profile, Options { format: Format::Pprof, ..Options::default() }));
    assert!(String::from_utf8_lossy(&pprof).contains("job (1): stripped"));
    let resident = text(&profile, Options { memory: Memory::Resident, ..Options::default() });
    assert!(!resident.contains("stripped") && resident.contains("blocks 3"));
}

#[test]
fn pprof_stays_within_pyroscopes_limits() {
    let mut sample = Sample::default();
    let usage = sample.heap(1, "main", 1).process(1).usage[Memory::Heap].as_mut().unwrap();
    let row = usage.stacks.pop().unwrap();
    let named = |site| crate::model::StackUsage {
        stack: stack(&format!("main;{site:0>300}")),
        ..row.clone()
    };
    usage.stacks.extend((0..20_000).map(named));
    let profile = sample.snapshot().profile();
    let size = |bounded| {
        unzipped(&bytes(&profile, Options { format: Format::Pprof, bounded, ..Options::default() }))
    };
    assert!(size(false).len() > 4 << 20 && size(true).len() < 4 << 20);
    assert!(String::from_utf8_lossy(&size(true)).contains("[other stacks]"));
}

#[test]
fn a_comparison_survives_a_rebuild_and_an_edit() {
    let build = |pid, frames: [&str; 2], bytes, text: &str| {
        let mut sample = Sample::default();
        sample.heap(pid, frames[0], bytes).heap(pid, frames[1], 7).snapshot();
        let file = format!("/v{pid}/a.py");
        sample.snapshots[0].sources.push(Arc::new(Source { file, text: text.into() }));
        sample.profile()
    };
    let old = build(1, ["main;grow.constprop.0", "f@/v1/a.py:1"], 10, "f()");
    let new = build(2, ["main;grow.isra.1", "f@/v2/a.py:2"], 25, "\nf()");
    let mut out = Vec::new();
    render_diff(&old, &new, &Options { format: Format::Folded, ..Options::default() }, &mut out)
        .unwrap();
    assert_eq!(String::from_utf8(out).unwrap(), "job;f (a.py) 7 7\njob;main;grow 10 25\n");
}

#[test]
fn a_name_that_looks_like_a_count_or_a_comment_is_drawn() {
    let mut sample = Sample::default();
    let process = sample.heap(1, "main;stage 12", 4096).process(1);
    Arc::make_mut(&mut process.info).comm = "# x".into();
    let svg =
        text(&sample.snapshot().profile(), Options { format: Format::Svg, ..Options::default() });
    assert!(svg.contains("stage\u{a0}12 (4,096 bytes, 100.00%)"), "{svg}");
}

#[test]
fn long_names_lose_their_generic_arguments() {
    let long = "Padding".repeat(9);
    for (name, short) in [
        ("<a::B<T> as c::D<fn() -> LONG>>::run::<U>::{closure#0}", "a::B::run::{closure#0}"),
        ("std::vector<LONG, std::allocator<int> >::reserve", "std::vector::reserve"),
        ("a::operator<<(LONG)", "a::operator<<(LONG)"),
        ("<module> (LONG.py:1)", "<module> (LONG.py:1)"),
    ] {
        assert_eq!(abbreviate(&name.replace("LONG", &long)), short.replace("LONG", &long));
    }
}
