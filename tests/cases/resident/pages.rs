//! The ways in which pages come and go.

use std::collections::BTreeSet;

use super::*;

fn scene(name: &str) -> Command {
    let mut command = Command::new(workload("pages/touch.c", &[]));
    command.arg(name);
    command
}

#[test]
fn pages_are_booked_however_they_arrive() {
    let capture = run(&[], &scene("arrivals"));
    let huge: u64 = capture.output.stdout.trim().strip_prefix("huge ").unwrap().parse().unwrap();
    for view in ["live", "peak"] {
        let resident = capture.folded("resident", view);
        assert_about(&resident, &["main", "write_small_pages"], 24 * MIB);
        assert_about(&resident, &["main", "write_huge_pages"], huge);
        assert_about(&resident, &["main", "fill_by_read"], 20 * MIB);
        assert_about(&resident, &["main", "populate"], 28 * MIB);
        assert_about(&resident, &["main", "lock"], 6 * MIB);
        assert_about(&resident, &["main", "write_shared"], 12 * MIB);
        assert_about(&resident, &["read_pages"], 0);
        assert_about(&resident, &[], 90 * MIB + huge);
    }
}

#[test]
fn released_pages_go_to_their_next_toucher_and_moved_ones_keep_theirs() {
    let capture = run(&[], &scene("departures"));
    let live = capture.folded("resident", "live");
    assert_about(&live, &["write_and_unmap"], 8 * MIB);
    assert_about(&live, &["write_and_discard"], 12 * MIB);
    assert_about(&live, &["write_again"], 14 * MIB);
    assert_about(&live, &["write_and_move"], 10 * MIB);
    let peak = capture.folded("resident", "peak");
    assert_about(&peak, &["write_and_unmap"], 32 * MIB);
    assert_about(&peak, &["write_and_discard"], 32 * MIB);
}

#[test]
fn a_files_pages_are_not_counted_but_private_copies_are() {
    let folder = tempfile::tempdir_in(setup::cache()).unwrap();
    let live = run(&[], scene("file").arg(folder.path().join("data"))).folded("resident", "live");
    assert_about(&live, &["write_file"], 0);
    assert_about(&live, &["write_again"], 8 * MIB);
}

#[test]
fn a_reservation_is_heap_but_only_its_touched_part_is_resident() {
    let capture = run(&[], &scene("reservation"));
    capture.folded("heap", "peak").assert_under(&["reserve_heap"], 5_000_000_000);
    assert_about(&capture.folded("resident", "peak"), &["main", "write_heap"], 100_000_000);
    assert_near(tree_peak(&capture), 100_000_000, 0.05);
    assert!(capture.output.stderr.contains("requested but never touched"), "{}", capture.output);
}

#[test]
fn a_spike_between_snapshots_is_in_the_peak() {
    let capture = run(&["--interval", "1h"], &scene("spike"));
    assert_near(tree_peak(&capture), 120 * MIB, 0.05);
    assert_about(&capture.folded("resident", "peak"), &["main", "write_spike"], 100 * MIB);
    assert_about(&capture.folded("resident", "live"), &["write_spike"], 0);
}

#[test]
fn a_page_that_forked_workers_share_counts_once() {
    let capture = run(&[], &scene("forks"));
    let peak = capture.folded("resident", "peak");
    assert_near(tree_peak(&capture), (100 + 40 + 3 * 10 + 20) * MIB, 0.05);
    assert_about(&peak, &["write_in_parent"], 100 * MIB);
    assert_near(peak.total(), tree_peak(&capture), 0.01);
    for process in capture.json()["processes"].as_array().unwrap() {
        assert_near(process["resident"]["peak_bytes"].as_u64().unwrap(), 140 * MIB, 0.05);
    }
    assert_about(&capture.folded("resident", "live"), &["write_in_child"], 30 * MIB);
}

fn resident_now(tracing: &Tracing) -> Folded {
    Folded::parse(&http::get(tracing.address(), "/report?format=folded&memory=resident").text())
}

#[test]
fn pages_from_before_the_attach_appear_by_mapping() {
    let mut target = Child::spawn_ready(&mut scene("before-attach"));
    let tracing = attach(target.pid(), &["--listen", "127.0.0.1:0"]);
    let anonymous = ["[before attach]", "[anonymous mappings]"];
    eventually("the earlier pages", || {
        (resident_now(&tracing).under(&anonymous) >= 39 * MIB).then_some(())
    });
    target.send("go");
    let live = tracing.wait().success().folded("resident", "live");
    assert_about(&live, &anonymous, 30 * MIB);
    assert_about(&live, &["[before attach]", "[heap]"], 16 * MIB);
    assert_about(&live, &["main", "write_again"], 12 * MIB);
}

#[test]
fn pages_that_the_kernel_takes_away_leave_their_own_stack() {
    let mut tracing = start_run(&["--listen", "127.0.0.1:0"], &scene("truncated"));
    tracing.expect("ready");
    eventually("the check against the page map", || {
        let live = resident_now(&tracing);
        (live.under(&["write_steady"]) > 19 * MIB && live.under(&["write_cold"]) < 9 * MIB)
            .then_some(())
    });
    let live = tracing.wait().success().folded("resident", "live");
    assert_about(&live, &["write_cold"], 8 * MIB);
    assert_about(&live, &["write_steady"], 20 * MIB);
}

#[test]
fn heap_probes_do_not_change_resident_stacks() {
    let [with_probes, without] = [["--exact"], ["--no-heap"]].map(|options| {
        let live = run(&options, &Command::new(workload("pages/through_malloc.c", &[])))
            .folded("resident", "live");
        assert_about(&live, &["_start", "main", "many_small_blocks", "malloc"], 20_000 * 1008);
        assert_about(&live, &["_start", "main", "one_filled_block"], 30 * MIB);
        let large = live.stacks.iter().filter(|stack| stack.bytes > 4 * MIB);
        large.map(|stack| stack.frames[1..].to_vec()).collect::<BTreeSet<_>>()
    });
    assert_eq!(with_probes, without);
}

/// Only a guest may be given swap. Its kernel also counts pages in the older way.
#[test]
fn swapped_pages_leave_and_come_back_in_a_guest() {
    let mut guest = vm::Machine::new(vm::Kernel::Linux6_1)
        .file(workload("pages/touch.c", &[]), "/touch-pages")
        .boot();
    let script = "cd /tmp; dd if=/dev/zero of=/swap bs=1M count=64 status=none; chmod 600 /swap
        mkswap -q /swap; swapon /swap; mkfifo go
        memtrace run --no-heap --listen 127.0.0.1:9847 -o out -- /touch-pages swapped <go >said &
        exec 3>go
        live() { curl -fs 'localhost:9847/report?format=folded&memory=resident' | sed -n \"s/.*;$1 //p\"; }
        until grep -q ready said; do sleep 0.2; done
        until [ 0$(live write_steady) -gt 20000000 ] && [ 0$(live write_cold) -lt 10000000 ]; do sleep 0.2; done
        echo >&3; wait $!
        memtrace report out --format folded --memory resident --view live";
    let live = Folded::parse(&guest.sh(script).success().stdout);
    assert_about(&live, &["write_cold"], 8 * MIB);
    assert_about(&live, &["read_pages"], 24 * MIB);
    assert_about(&live, &["write_steady"], 20 * MIB);
}
