//! Which processes carry heap probes.

use super::*;

#[test]
fn probes_come_off_a_process_that_turns_hot() {
    let cgroup = Cgroup::create();
    let mut hot = Child::spawn_ready(cgroup.enter(&mut Command::new(workload("hot_loop.c", &[]))));
    let daemon = Daemon::start(&cgroup, "", &[]);
    hot.expect("probed");
    daemon.await_level(&hot, "sampled");
    hot.send("");
    hot.expect("unprobed");
    let pairs: f64 = hot.expect("result").split(' ').nth(1).unwrap().parse().unwrap();
    daemon.await_level(&hot, "off");

    let metrics = daemon.tracing.metrics();
    let figure = |name: &str| metrics.sum(name, &[]).unwrap_or_else(|| panic!("no {name}"));
    let hits = figure("memtrace_heap_probe_hits_total");
    assert!(hits > 0.0 && hits <= 3.0 * pairs, "{hits} hits in {pairs} pairs");
    let cost = figure("memtrace_heap_cost_seconds_total");
    assert!((cost / hits / figure("memtrace_trap_cost_seconds") - 1.0).abs() < 1e-3);
    let report: Value = serde_json::from_slice(&daemon.get("/report?format=json").body).unwrap();
    let heap = &report["processes"][0]["heap"];
    assert!(
        heap["cost_seconds"].as_f64() >= Some(cost * 0.999) && heap["until"].is_string(),
        "{heap}"
    );
    assert!(daemon.get("/report").text().contains("Probes have cost about"));
    // Frees have been missed since, so its old books must not pass for the present.
    assert_eq!(metrics.sum("memtrace_heap_live_bytes", &[]), None);
}

#[test]
fn the_places_go_to_the_named_and_never_to_the_barred() {
    let cgroup = Cgroup::create();
    let (named_group, barred_group) = (cgroup.child("named.service"), cgroup.child("barred"));
    let (named, mut barred) = (stepped(&named_group), stepped(&barred_group));
    let (small, mut large) = (stepped(&cgroup), stepped(&cgroup));
    leak_a_step(&mut large);
    leak_a_step(&mut barred);
    leak_a_step(&mut barred);
    let config = "[heap]\nmax_processes = 2\nprefer.units = 'named'\nnever.cgroups = '*/barred'";
    let daemon = Daemon::start(&cgroup, config, &[]);

    daemon.await_level(&named, "sampled");
    daemon.await_level(&large, "sampled");
    for unprobed in [&small, &barred] {
        assert_eq!(daemon.row(unprobed).unwrap()["heap_since"], Value::Null);
    }
    leak_a_step(&mut large);
    eventually("the new blocks, and not the old", || {
        daemon.row(&large).filter(|row| row["heap_bytes"] == STEP_BYTES)
    });
}

#[test]
fn heap_all_probes_every_process_and_heap_off_none() {
    for (policy, level) in [("all", "sampled"), ("off", "off")] {
        let cgroup = Cgroup::create();
        let mut earlier = stepped(&cgroup);
        let daemon = Daemon::start(&cgroup, "[heap]\nmax_processes = 1", &["--heap", policy]);
        let mut later = stepped(&cgroup);
        for process in [&mut earlier, &mut later] {
            daemon.await_level(process, level);
            daemon.await_snapshots(2);
            leak_a_step(process);
            let query = format!("memory=resident&pid={}", process.pid());
            eventually("the leak's pages", || {
                let pages = daemon.folded(&query).under(&["leak_block"]);
                (pages >= STEP_BYTES * 9 / 10).then_some(())
            });
            daemon.await_snapshots(2);
            let expected = if policy == "all" { STEP_BYTES.into() } else { Value::Null };
            assert_eq!(daemon.row(process).unwrap()["heap_bytes"], expected);
        }
    }
}
