//! The shipped unit on a whole host, in a guest with systemd.

use memtrace_tests::vm::{Guest, Kernel, Machine};

use super::*;

const TUTORIAL: &str = include_str!("../../../docs/leaking-service.md");
const UNIT: &str = include_str!("../../../deploy/systemd/memtrace.service");
/// An emulated CPU on a busy host can be slower than any limit that suits a real one.
const PATIENCE: &str = "[Service]\nTimeoutSec=infinity\nWatchdogSec=1h\n";
const SERVICE: &str = "/usr/local/bin/service";
const SCRAPE: &str = "curl -fs localhost:9847/metrics";

#[test]
fn the_unit_finds_leaking_services_and_keeps_their_profiles_after_oom_kills() {
    let mut guest = Machine::new(Kernel::Linux6_12)
        .systemd()
        .time_limit(4 * TIME_LIMIT)
        .text("/etc/systemd/system/memtrace.service", UNIT)
        .text("/etc/systemd/system/memtrace.service.d/patience.conf", PATIENCE)
        .file(workload("service.c", &[]), SERVICE)
        .boot();
    // As another user, and before the daemon, so that it needs its capabilities to read them.
    let start = "systemd-run -p Type=exec -p DynamicUser=yes -p MemoryMax=1G";
    guest.sh(&format!("{start} --unit idle {SERVICE} crowd 20 1024")).success();
    guest.sh(&format!("{start} --unit native {SERVICE} leak 1000000")).success();

    follow_the_tutorial(&mut guest);
    kill_the_native_leaker(&mut guest);

    let mut fed_at = || guest.sh("systemctl show memtrace -p WatchdogTimestampMonotonic").stdout;
    let before = fed_at();
    eventually("the watchdog's food", || (fed_at() != before).then_some(()));
    guest
        .sh("systemctl reload memtrace
              until journalctl -u memtrace | grep -q 'reloaded the'; do sleep 0.2; done")
        .success();
    let state = guest.sh("systemctl show memtrace -p NRestarts -p ActiveState").success().stdout;
    assert!(state.contains("NRestarts=0") && state.contains("ActiveState=active"), "{state}");
    let log = guest.sh("systemctl stop memtrace; journalctl -u memtrace -o cat").success().stdout;
    assert!(log.contains("Deactivated successfully"), "{log}");
    assert_eq!(log.matches("warning").count(), 2, "only the two kills are worth one:\n{log}");
}

fn follow_the_tutorial(guest: &mut Guest) {
    let blocks = TUTORIAL.split("```sh\n").skip(1).filter_map(|block| block.split("```").next());
    let script = blocks.collect::<Vec<_>>().join("echo ====\n");
    let output = guest.sh(&format!("trap 'journalctl -u memtrace >&2' EXIT\n{script}")).success();
    let [_, _, suspect, report, after_kill, _] =
        output.stdout.split("====\n").collect::<Vec<_>>()[..]
    else {
        panic!("the tutorial has other steps than expected: {output}")
    };
    for text in [suspect, report, after_kill] {
        assert!(text.contains("remember_session (") && text.contains("shop.py:9)"), "{output}");
    }
    assert!(!suspect.contains("render_page"), "{output}");
}

fn kill_the_native_leaker(guest: &mut Guest) {
    let unit = [("unit", "native.service")];
    let metrics = eventually("the native suspect", || {
        let metrics = Metrics::parse(&guest.sh(SCRAPE).success().stdout);
        let labels = [unit[0], ("site", "open_session"), ("evidence", "heap")];
        metrics.sum("memtrace_suspect_growth_bytes_per_second", &labels).and(Some(metrics))
    });
    let accused = metrics.select("memtrace_suspect_growth_bytes_per_second", &[]);
    assert!(accused.iter().all(|series| series.label("unit") != "idle.service"), "{accused:?}");
    assert!(metrics.series.iter().all(|series| series.label("unit") != "memtrace.service"));
    assert_eq!(metrics.sum("memtrace_cgroup_memory_limit_bytes", &unit), Some((1 << 30).into()));
    let used = metrics.sum("memtrace_cgroup_memory_used_bytes", &unit).unwrap();
    let anon = metrics.sum("memtrace_resident_bytes", &[unit[0], ("kind", "anon")]).unwrap();
    assert_near(used as u64, anon as u64, 0.25);

    guest.sh("systemctl set-property --runtime native MemoryMax=5M").success();
    eventually("both kills in the metrics", || {
        let metrics = Metrics::parse(&guest.sh(SCRAPE).success().stdout);
        metrics.sum("memtrace_oom_kills_total", &[]).filter(|&kills| kills == 2.0)
    });
    let report = "until [ -e /var/lib/memtrace/oom/*-leak-*/report.html ]; do sleep 0.2; done
                  memtrace report /var/lib/memtrace/oom/*-leak-* --format folded --view live";
    let heap = Folded::parse(&guest.sh(report).success().stdout);
    assert!(heap.total() >= 2 << 20);
    heap.assert_under(&["main", "open_session"], heap.total());
}

#[test]
fn heap_all_probes_a_whole_host_and_history_outlives_a_full_disk() {
    let machine = Machine::new(Kernel::Linux6_12).systemd().time_limit(4 * TIME_LIMIT);
    let mut guest = machine.file(workload("service.c", &[]), SERVICE).boot();
    let script = format!(
        "trap 'cat /run/daemon.log' EXIT
         mount -t tmpfs -o size=8m none /mnt
         echo 'history.interval = \"500ms\"' > /run/config.toml
         memtrace daemon --heap all --interval 500ms --config /run/config.toml \
             --state-dir /mnt/state > /run/daemon.log 2>&1 &
         daemon=$!
         await() {{ until grep -q \"$1\" /run/daemon.log; do kill -0 $daemon; sleep 0.2; done; }}
         await 'tracing the whole host'
         {SERVICE} crowd 20 2048 > /dev/null 2>&1 < /dev/null &
         cat /dev/zero > /mnt/filler || true
         await 'history is not being saved'
         rm /mnt/filler
         await 'history is being saved again'"
    );
    guest.sh(&script).success();
    // More than the 16 that `auto` would probe, each from its first allocation.
    eventually("the heap of every new process", || {
        let metrics = Metrics::parse(&guest.sh(SCRAPE).success().stdout);
        let heaps = metrics.select("memtrace_heap_live_bytes", &[("unit", "test-agent.service")]);
        (heaps.iter().filter(|series| series.value >= (2 << 20).into()).count() == 20).then_some(())
    });
    guest.sh("memtrace report /mnt/state").success();
}
