//! Files for programs that cannot run here, checked with those programs' own tools or schemas.

use std::fs;
use std::process::Command;

use memtrace_tests::*;
use serde_json::Value;
use tempfile::TempDir;

use super::deploy;

#[test]
fn the_dashboards_are_what_grafanas_sdk_builds() {
    let sdk = fs::read_to_string(deploy("grafana/requirements.txt")).unwrap();
    let built = TempDir::new().unwrap();
    let mut generate = Command::new(python(&[sdk.trim()]));
    finish(generate.arg(deploy("grafana/dashboards.py")).arg(built.path())).success();
    finish(Command::new("diff").arg("-ru").arg(deploy("grafana/dashboards")).arg(built.path()))
        .success();
}

#[test]
fn promtool_accepts_the_config_and_the_alerts_pass_their_cases() {
    debian(&["prometheus"]);
    for arguments in [["check", "config", "prometheus.yml"], ["test", "rules", "alerts_test.yml"]] {
        finish(Command::new("promtool").args(arguments).current_dir(deploy("prometheus")))
            .success();
    }
}

#[test]
fn the_daemon_set_fits_the_kubernetes_schema() {
    let validate = python(&["kubernetes-validate==1.37.0"]).with_file_name("kubernetes-validate");
    let manifest = deploy("kubernetes/memtrace.yml");
    let outcome = finish(Command::new(validate).arg("--strict").arg(manifest)).success();
    assert!(outcome.stdout.contains("daemonset/memtrace"), "{outcome}");
}

#[test]
fn compose_accepts_the_stack_and_its_files_exist() {
    let compose = conda(&["docker-compose=5.5.1"]).join("docker-compose");
    let mut config = Command::new(compose);
    config.arg("-f").arg(deploy("docker/compose.yml")).args(["config", "--format=json"]);
    let stack: Value = serde_json::from_str(&finish(&mut config).success().stdout).unwrap();

    let services = stack["services"].as_object().unwrap();
    let volumes = services.values().filter_map(|service| service["volumes"].as_array()).flatten();
    let binds: Vec<_> = volumes.filter(|volume| volume["type"] == "bind").collect();
    assert_eq!(binds.len(), 4);
    for bind in binds {
        assert!(fs::exists(bind["source"].as_str().unwrap()).unwrap(), "{bind}");
    }
}

#[test]
fn the_dockerfile_passes_its_linter() {
    let tools = setup::npm(&["dockerfile-utils@0.16.3"]).unwrap();
    let mut lint = Command::new(tools.join("node_modules/.bin/dockerfile-utils"));
    let outcome = finish(lint.arg("lint").arg(deploy("docker/Dockerfile"))).success();
    assert_eq!(outcome.stdout, "");
}
