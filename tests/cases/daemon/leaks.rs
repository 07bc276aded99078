//! Who is accused of leaking, and who is not.

use super::*;

#[test]
fn a_leaker_among_many_larger_idlers_gets_heap_stacks_and_heads_the_suspects() {
    let cgroup = Cgroup::create();
    let mut crowd = service(&cgroup, &["crowd", "300", "512"]);
    crowd.expect("gathered");
    let daemon = Daemon::start(&cgroup, "", &["--sample-interval", "16KiB"]);
    let leaker = service(&cgroup, &["leak", "1000000"]);

    let first = eventually("a suspect with heap stacks", || {
        daemon.suspects().into_iter().next().filter(|first| first["evidence"] == "heap")
    });
    assert_eq!((&first["pid"], &first["site"]), (&leaker.pid().into(), &"open_session".into()));
    let heap = daemon.folded(&format!("pid={}", leaker.pid()));
    assert!(heap.under(&["main", "open_session"]) >= 1 << 20);

    let metrics = daemon.tracing.metrics();
    assert_eq!(metrics.sum("memtrace_processes", &[]), Some(302.0));
    assert!(metrics.sum("memtrace_heap_level", &[("level", "sampled")]) <= Some(16.0));
    let labels = [("comm", "leak"), ("site", "open_session"), ("evidence", "heap")];
    assert!(metrics.sum("memtrace_suspect_growth_bytes_per_second", &labels) > Some(0.0));
    let link = format!("memory=heap&amp;pid={}\">open_session</a>", leaker.pid());
    assert!(daemon.get("/").success().text().contains(&link));
}

#[test]
fn bursts_name_the_leak_of_a_hot_loop_where_first_touch_blames_its_scratch_buffer() {
    let cgroup = Cgroup::create();
    let daemon = Daemon::start(&cgroup, "[heap]\nbudget = '0.5%'", &[]);
    let hot = service(&cgroup, &["scratch"]);

    let suspects = eventually("a suspect from bursts", || {
        Some(daemon.suspects()).filter(|all| all.iter().any(|one| one["evidence"] == "bursts"))
    });
    let sites: Vec<_> = suspects.iter().map(|suspect| &suspect["site"]).collect();
    assert_eq!(sites, ["remember_client"]);
    daemon.await_level(&hot, "bursts");

    let resident = daemon.folded(&format!("memory=resident&pid={}", hot.pid()));
    assert!(resident.under(&["format_reply"]) > 10 * resident.under(&["remember_client"]));
}

#[test]
fn a_sawtooth_and_a_full_cache_are_not_accused() {
    let cgroup = Cgroup::create();
    let daemon = Daemon::start(&cgroup, "", &["--sample-interval", "16KiB"]);
    let _sawtooth = service(&cgroup, &["sawtooth"]);
    let mut cache = service(&cgroup, &["cache"]);
    let leaker = service(&cgroup, &["leak", "2000000"]);
    cache.expect("full");
    daemon.await_snapshots(20);

    let only_the_leaker = || {
        let suspects = daemon.suspects();
        suspects.iter().all(|suspect| suspect["pid"] == leaker.pid()).then_some(suspects.len())
    };
    eventually("the cache's acquittal", || only_the_leaker().filter(|&count| count > 0));
    for _ in 0..10 {
        daemon.await_snapshots(1);
        assert!(only_the_leaker().is_some(), "{:#?}", daemon.suspects());
    }
}
