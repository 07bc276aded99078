//! A real Prometheus server, with the shipped alerts.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Child, debian, eventually, http, or_fail, setup};

pub struct Prometheus {
    address: SocketAddr,
    _server: Child,
    _folder: TempDir,
}

impl Prometheus {
    /// Starts one on loopback that scrapes each target every second.
    #[track_caller]
    pub fn scraping(targets: &[SocketAddr]) -> Self {
        debian(&["prometheus"]);
        let folder = or_fail(TempDir::new());
        let targets: Vec<_> = targets.iter().map(SocketAddr::to_string).collect();
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [setup::workspace().join("deploy/prometheus/alerts.yml")],
            "scrape_configs": [{"job_name": "memtrace", "static_configs": [{"targets": targets}]}],
        });
        or_fail(fs::write(folder.path().join("config"), config.to_string()));
        let mut command = Command::new("prometheus");
        command.args(["--config.file=config", "--storage.tsdb.path=data"]);
        command.arg("--web.listen-address=127.0.0.1:0").current_dir(folder.path());
        let server = Child::spawn(&mut command);
        let address = or_fail(server.find_in_stderr("msg=\"Listening on\" address=").parse());
        server.find_in_stderr("Server is ready to receive web requests");
        Self { address, _server: server, _folder: folder }
    }

    /// Waits until a PromQL query has a result, and returns the value of its first series.
    #[track_caller]
    pub fn await_data(&self, query: &str) -> f64 {
        let path = format!("/api/v1/query?query={}", http::encode(query));
        eventually(&format!("data for {query}"), || {
            let reply = http::get(self.address, &path).success();
            let reply: Value = or_fail(serde_json::from_slice(&reply.body));
            reply["data"]["result"][0]["value"][1].as_str()?.parse().ok()
        })
    }
}
