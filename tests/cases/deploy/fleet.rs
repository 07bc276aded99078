//! One real Prometheus over three real daemons answers every query of the dashboards and alerts.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::process::Command;
use std::{fs, thread};

use memtrace_tests::vm::{Kernel, Machine};
use memtrace_tests::*;
use serde_json::Value;
use tempfile::TempDir;

use super::deploy;

#[test]
fn every_panel_and_alert_has_data_from_a_fleet() {
    let (plain_host, gpu_host) = (Cgroup::create(), Cgroup::create());
    let (leaker, gpu_user) = (start_leaker(&plain_host), start_leaker(&gpu_host));
    let options = ["--interval", "200ms", "--heap", "all"];
    let plain = daemon(&plain_host, &options);

    let gpu = TempDir::new().unwrap();
    let (total, used, pid) = (1000 * MIB, 600 * MIB, gpu_user.pid());
    let script = format!("gpu GPU-a {total} {used} 0 off\nprocess GPU-a compute {pid} {MIB}\n");
    fs::write(gpu.path().join("script"), script).unwrap();
    let nvml = Build::new("gpu/nvml.c").library("libnvidia-ml.so.1").compile();
    let with_gpu = daemon_with(&gpu_host, |command| {
        command.args(options).env("STAND_IN_GPU", gpu.path());
        command.env("LD_LIBRARY_PATH", nvml.parent().unwrap())
    });

    let hosts = [plain.address(), with_gpu.address(), serve(metrics_after_an_oom_kill())];
    let prometheus = Prometheus::scraping(&hosts);
    let one_process = [("$host", hosts[0].to_string()), ("$pid", leaker.pid().to_string())];
    for file in fs::read_dir(deploy("grafana/dashboards")).unwrap() {
        let dashboard: Value =
            serde_json::from_slice(&fs::read(file.unwrap().path()).unwrap()).unwrap();
        let all_hosts = [("$host", ".*".to_owned())];
        let variables =
            if dashboard["uid"] == "memtrace-process" { &one_process[..] } else { &all_hosts };
        for query in queries_of(&dashboard) {
            let query = query.replace("$__rate_interval", "1m");
            let query =
                variables.iter().fold(query, |query, (name, value)| query.replace(name, value));
            prometheus.await_data(&query);
        }
    }

    let alerts = fs::read_to_string(deploy("prometheus/alerts.yml")).unwrap();
    let words = alerts.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    for metric in words.filter(|word| word.starts_with("memtrace_")) {
        prometheus.await_data(metric);
    }
    prometheus.await_data(r#"ALERTS{alertname="MemtraceOomKill", comm="photo_server"}"#);
    // Each daemon sees its own leaker and no other.
    let leakers = r#"count by (instance) (memtrace_heap_level{comm="photo_server"})"#;
    prometheus.await_data(&format!("count({leakers} == 1) == 3"));
}

fn start_leaker(cgroup: &Cgroup) -> Child {
    let mut server = Command::new(workload("photo_server.c", &[]));
    Child::spawn_ready(cgroup.enter(server.arg("--forever")))
}

/// Memory limits and OOM kills need a whole host, so this daemon runs in a guest.
fn metrics_after_an_oom_kill() -> String {
    let mut guest = Machine::new(Kernel::Linux6_12)
        .file(workload("photo_server.c", &[]), "/usr/local/bin/photo_server")
        .boot();
    let start_daemon = "memtrace daemon --heap off --interval 1s 2>/root/log &
                        until grep -q 'memtrace: tracing' /root/log; do
                            kill -0 $! || { cat /root/log; false; }
                            sleep 1
                        done";
    guest.sh(start_daemon).success();
    let start_leakers = "cd /sys/fs/cgroup
                         echo +memory >cgroup.subtree_control
                         for limit in 40M 1G; do
                             mkdir $limit && echo $limit >$limit/memory.max
                             (echo 0 >$limit/cgroup.procs && exec photo_server --forever) &
                         done";
    guest.sh(start_leakers).success();
    eventually("the OOM kill", || {
        let metrics = Metrics::parse(&guest.sh("curl -sf 127.0.0.1:9847/metrics").stdout);
        let is_killed = metrics.sum("memtrace_oom_kills_total", &[]) == Some(1.0);
        let survivors = metrics.select("memtrace_heap_level", &[("comm", "photo_server")]).len();
        let has_limit = metrics.sum("memtrace_cgroup_memory_limit_bytes", &[("cgroup", "/1G")]);
        (is_killed && survivors == 1 && has_limit.is_some()).then_some(metrics.text)
    })
}

/// The guest has no network card, so its scrape is replayed on loopback.
fn serve(metrics: String) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            let _ = write!(stream, "HTTP/1.0 200 OK\r\nContent-Type: text/plain\r\n\r\n{metrics}");
        }
    });
    address
}

/// The queries of a dashboard's panels and variables.
fn queries_of(dashboard: &Value) -> Vec<&str> {
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.flat_map(|panel| panel["targets"].as_array().unwrap());
    let variables = dashboard["templating"]["list"].as_array().unwrap().iter();
    let pickers = variables.filter(|variable| variable["type"] == "query").map(|variable| {
        let (function, arguments) = variable["query"].as_str().unwrap().split_once('(').unwrap();
        arguments.rsplit_once(if function == "label_values" { ',' } else { ')' }).unwrap().0
    });
    targets.map(|target| target["expr"].as_str().unwrap()).chain(pickers).collect()
}
