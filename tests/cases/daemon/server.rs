//! The HTTP routes and their guards.

use std::{
    io::Read,
    net::TcpStream,
    os::unix::{fs::symlink, process::CommandExt},
};

use super::*;

const FORMATS: [&str; 8] = ["text", "json", "folded", "svg", "html", "pprof", "ndjson", "perfetto"];

#[test]
fn reports_come_in_every_format_and_keep_the_targets_secrets() {
    const NAME: &str = "<b>\"x\\\n\x1b[2J";
    let cgroup = Cgroup::create();
    let folder = tempfile::tempdir().unwrap();
    symlink(workload("stepped_leak.c", &[]), folder.path().join(NAME)).unwrap();
    let mut command = Command::new(folder.path().join(NAME));
    command.arg0("leaker").arg("--password=hunter2").env("KEY", "hunter2");
    let mut leaker = Child::spawn_ready(cgroup.enter(&mut command));
    let daemon = Daemon::start(&cgroup, "", &[]);
    daemon.await_level(&leaker, "sampled");
    leak_a_step(&mut leaker);
    eventually("the leak", || daemon.row(&leaker).filter(|row| row["heap_bytes"] == STEP_BYTES));

    let pid = leaker.pid();
    daemon.folded(&format!("pid={pid}")).assert_under(&["main", "leak_block"], STEP_BYTES);
    let sites = daemon.get(&format!("/sites?pid={pid}&memory=heap")).success().text();
    assert_eq!(sites, format!(r#"[{{"site":"leak_block","live_bytes":{STEP_BYTES}}}]"#));
    let comm = [("comm", "<b>\"x\\  [2J")];
    let live = daemon.tracing.metrics().sum("memtrace_heap_live_bytes", &comm);
    assert_eq!(live, Some(STEP_BYTES as f64));
    assert!(daemon.get("/").text().contains("&lt;b&gt;&quot;x"));

    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let program_address = &maps[..8];
    let reports = FORMATS.map(|format| format!("/report?format={format}"));
    for path in reports.iter().map(String::as_str).chain(["/", "/metrics", "/processes"]) {
        let text = daemon.get(path).success().text();
        for secret in ["hunter2", program_address, "keep(malloc(", "\x1b[2J"] {
            assert!(!text.contains(secret), "{path} has {secret:?}");
        }
    }
    for (path, status, word) in [
        ("/report?format=pdf", 400, "folded"),
        ("/report?pdi=1", 400, "pdi"),
        ("/report?pid=1", 404, "1"),
        ("/debug/pprof/heap?pid=1", 404, "1"),
        ("/sites?pid=1", 404, "pid 1"),
        ("/nothing", 404, "no such page"),
    ] {
        let response = daemon.get(path);
        assert_eq!((response.status, response.text().contains(word)), (status, true), "{path}");
    }
}

#[test]
fn allocated_totals_outlive_their_process_and_live_ones_do_not() {
    let cgroup = Cgroup::create();
    let mut leaker = stepped(&cgroup);
    let daemon = Daemon::start(&cgroup, "", &[]);
    daemon.await_level(&leaker, "sampled");
    leak_a_step(&mut leaker);
    leaker.wait();
    eventually("its end", || daemon.overview()["processes"].as_array()?.is_empty().then_some(()));
    daemon.await_snapshots(2);

    daemon.folded("view=allocated").assert_under(&["leak_block"], STEP_BYTES);
    assert_eq!(daemon.folded("view=live").total(), 0);
    for route in ["heap", "allocs"] {
        let profile = daemon.get(&format!("/debug/pprof/{route}")).success().body;
        assert!(profile.starts_with(&[0x1f, 0x8b]), "{route} is not gzipped");
    }
}

#[test]
fn a_token_guards_every_route_but_health() {
    let cgroup = Cgroup::create();
    let token = NamedTempFile::new().unwrap();
    fs::write(&token, "opensesame\r\n").unwrap();
    let daemon = Daemon::start(&cgroup, &format!("http.token_file = {:?}", token.path()), &[]);
    let status = |path: &str, headers: &[&str]| {
        http::request(daemon.tracing.address(), "GET", path, headers).unwrap().status
    };
    for path in ["/", "/metrics", "/processes", "/sites", "/report", "/debug/pprof/allocs", "/x"] {
        assert_eq!(status(path, &[]), 401, "{path}");
        assert_eq!(status(path, &["Authorization: Bearer opensesam"]), 401, "{path}");
    }
    assert_eq!(status("/metrics", &["Authorization: Bearer opensesame"]), 200);
    assert_eq!(status("/healthz", &[]), 200);
}

#[test]
fn it_is_read_only_and_limits_size_time_and_connections() {
    let cgroup = Cgroup::create();
    let daemon = Daemon::start(&cgroup, "", &[]);
    let address = daemon.tracing.address();
    assert_eq!(http::request(address, "POST", "/report", &[]).unwrap().status, 405);
    // The refusal can be lost to the reset that closing an unread connection causes.
    let huge = http::request(address, "GET", "/", &[&format!("X: {}", "x".repeat(64 << 10))]);
    assert!(huge.ok().is_none_or(|response| response.status == 431));

    let silent: Vec<_> = (0..100).map(|_| TcpStream::connect(address).unwrap()).collect();
    daemon.get("/metrics").success();
    let open = fs::read_dir(format!("/proc/{}/fd", daemon.tracing.pid())).unwrap().flatten();
    let is_socket = |path: &std::path::Path| path.to_string_lossy().starts_with("socket:");
    let sockets = open.filter(|entry| fs::read_link(entry.path()).is_ok_and(|to| is_socket(&to)));
    assert!(sockets.count() < 80);
    for mut connection in silent {
        connection.set_read_timeout(Some(TIME_LIMIT)).unwrap();
        connection.read_to_end(&mut Vec::new()).expect("the server closes a silent connection");
    }
}

#[test]
fn attach_serves_the_same_routes() {
    let mut leaker = Child::spawn_ready(&mut Command::new(workload("stepped_leak.c", &[])));
    let tracing = attach(leaker.pid(), &["--listen", "127.0.0.1:0", "--interval", "100ms"]);
    leak_a_step(&mut leaker);
    eventually("the leak's series", || {
        let labels = [("memory", "heap"), ("site", "leak_block")];
        let bytes = tracing.metrics().sum("memtrace_site_live_bytes", &labels);
        bytes.filter(|&bytes| bytes == STEP_BYTES as f64)
    });
    let folded = http::get(tracing.address(), "/report?format=folded").success().text();
    Folded::parse(&folded).assert_under(&["main", "leak_block"], STEP_BYTES);
    assert_eq!(http::get(tracing.address(), "/healthz").success().text(), "ok\n");
    tracing.stop();
}
