//! `/metrics`.

use std::io::Write;

use super::*;

#[test]
fn a_real_prometheus_scrapes_it_and_promtool_finds_no_fault() {
    debian(&["prometheus"]);
    let cgroup = Cgroup::create();
    let mut leaker = stepped(&cgroup);
    let _suspect = service(&cgroup, &["leak", "4000000"]);
    let daemon = Daemon::start(&cgroup, "", &[]);
    daemon.await_level(&leaker, "sampled");
    leak_a_step(&mut leaker);
    eventually("a suspect", || daemon.suspects().pop());

    let mut scraped = NamedTempFile::new().unwrap();
    scraped.write_all(daemon.tracing.metrics().text.as_bytes()).unwrap();
    let check = finish(&mut shell(&format!("promtool check metrics < {:?}", scraped.path())));
    assert_eq!(check.success().stderr, "");

    let prometheus = Prometheus::scraping(&[daemon.tracing.address()]);
    for query in [
        "memtrace_site_live_bytes{memory='heap', site='leak_block'}",
        "memtrace_heap_live_bytes{comm='stepped_leak', allocator='glibc'}",
        "memtrace_heap_allocated_bytes_total{comm='stepped_leak'}",
    ] {
        let value = prometheus.await_data(&format!("{query} >= {STEP_BYTES}"));
        assert_eq!(value, STEP_BYTES as f64, "{query}");
    }
}

#[test]
fn series_carry_their_unit_and_container_and_vanish_with_their_process() {
    let (id, pod) = ("ab".repeat(32), "6f1d2c3b-4a59-4e68-8777-0a1b2c3d4e5f");
    let cgroup = Cgroup::create();
    let container = cgroup.child(&format!("kubelet.service/pod{pod}/{id}"));
    let daemon = Daemon::start(&cgroup, "", &[]);
    let outsider = Child::spawn_ready(&mut Command::new(workload("stepped_leak.c", &[])));
    let mut process = stepped(&container);
    leak_a_step(&mut process);

    let pid = process.pid().to_string();
    let place = [("unit", "kubelet.service"), ("container_id", &id), ("pod_uid", pod)];
    let labels =
        [&place[..], &[("pid", &pid), ("comm", "stepped_leak"), ("kind", "anon")]].concat();
    let anon = eventually("its series", || {
        let anon = daemon.tracing.metrics().sum("memtrace_resident_bytes", &labels);
        anon.filter(|&bytes| bytes >= STEP_BYTES as f64)
    });
    let kernels = status_field(process.pid(), "RssAnon").trim_end_matches(" kB").parse::<u64>();
    assert_near(anon as u64, kernels.unwrap() << 10, 0.05);
    assert_eq!(daemon.row(&outsider), None);

    process.wait();
    eventually("the series' end", || {
        let metrics = daemon.tracing.metrics();
        metrics.series.iter().all(|series| series.label("pid").is_empty()).then_some(())
    });
}

#[test]
fn capped_series_leave_a_remainder_that_keeps_the_totals() {
    let cgroup = Cgroup::create();
    let config = "[metrics]\nmax_processes = 3\nmax_sites = 1";
    let daemon = Daemon::start(&cgroup, config, &["--heap", "off"]);
    let mut crowd = service(&cgroup, &["crowd", "20", "8192"]);
    crowd.expect("gathered");
    daemon.await_snapshots(2);

    let metrics = daemon.tracing.metrics();
    let anon = [("kind", "anon")];
    assert_eq!(metrics.select("memtrace_resident_bytes", &anon).len(), 3 + 1);
    assert_near(metrics.sum("memtrace_resident_bytes", &anon).unwrap() as u64, 160 << 20, 0.05);
    let sites = |labels: &[(&str, &str)]| metrics.sum("memtrace_site_live_bytes", labels).unwrap();
    assert_near(sites(&[("memory", "resident")]) as u64, 160 << 20, 0.05);
    assert_near(sites(&[("site", "hold")]) as u64, 3 * (8 << 20), 0.05);
    assert_eq!(metrics.select("memtrace_site_live_bytes", &[]).len(), 3 * 2 + 1);
    for own in ["cpu_seconds_total", "resident_bytes", "bpf_map_bytes", "open_files"] {
        assert!(metrics.sum(&format!("memtrace_self_{own}"), &[]) > Some(0.0), "{own}");
    }
}
