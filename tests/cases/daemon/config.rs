//! The config file, at the start and on SIGHUP.

use super::*;

#[test]
fn a_reload_applies_a_good_file_and_outlives_a_bad_one() {
    let cgroup = Cgroup::create();
    let (kept, hidden) = (stepped(&cgroup), service(&cgroup, &["crowd", "0", "0"]));
    let mut daemon = Daemon::start(&cgroup, "\u{feff}[exclude]\r\nnames = ['cro*']\r\n", &[]);
    daemon.await_level(&kept, "sampled");
    assert_eq!(daemon.row(&hidden), None);

    let problem = daemon.reload("\n[heap]\nsample_interval = '3 bananas'\n", "old settings");
    assert!(problem.contains("line 3") && problem.contains("3 bananas"), "{problem}");
    eventually("the refusal's metric", || {
        let metrics = daemon.tracing.metrics();
        metrics.sum("memtrace_config_last_reload_successful", &[]).filter(|&value| value == 0.0)
    });
    assert_eq!(daemon.row(&hidden), None);

    daemon.reload("include.names = 'crowd'\nheap.sample_interval = '1mb'", "reloaded");
    daemon.await_level(&hidden, "sampled");
    assert_eq!(daemon.row(&kept), None);

    daemon.reload("heap.mode = 'off'\n", "reloaded");
    daemon.reload("heap.mode = 'all'", "heap.mode needs a restart");
    daemon.await_level(&hidden, "off");
    daemon.await_level(&kept, "off");
}

#[test]
fn what_stops_it_from_starting_gets_one_line() {
    let cgroup = Cgroup::create();
    let first = Daemon::start(&cgroup, "", &[]);
    let scratch = tempfile::tempdir().unwrap();
    let path = |name: &str| scratch.path().join(name).display().to_string();
    fs::write(path("bad.toml"), "\n[history]\nmax_sise = '1G'\n").unwrap();
    let defaults = [
        ("--cgroup", cgroup.path().display().to_string()),
        ("--listen", "127.0.0.1:0".into()),
        ("--state-dir", path("state")),
        ("--config", "/dev/null".into()),
    ];
    for (option, value, words) in [
        ("--config", path("bad.toml"), &["bad.toml", "line 3", "max_sise"][..]),
        ("--config", path("missing.toml"), &["missing.toml", "No such file"]),
        ("--cgroup", path(""), &["cgroup v2"]),
        ("--listen", first.tracing.address().to_string(), &["busy", "--listen"]),
        ("--state-dir", path("bad.toml/state"), &["cannot write", "--state-dir"]),
        ("--state-dir", first.tracing.folder().display().to_string(), &["another daemon"]),
    ] {
        let mut command = memtrace(&["daemon"]);
        for (name, default) in &defaults {
            command.arg(name).arg(if *name == option { &value } else { default });
        }
        let output = finish(&mut command);
        assert!(!output.status.success());
        assert_one_line(&output, words);
    }
}
