//! The .deb and the tarball, used as an operator would.

use std::path::{Path, PathBuf};
use std::process::Command;

use memtrace_tests::vm::{Guest, Kernel, Machine};
use memtrace_tests::*;
use tempfile::TempDir;

use super::deploy;

/// Returns the .deb and the tarball.
fn package(folder: &Path, revision: &str) -> [PathBuf; 2] {
    debian(&["binutils", "dpkg-dev"]);
    let mut pack = Command::new(deploy("package.sh"));
    let files = finish(pack.arg(binary()).arg(folder).arg(revision)).success().stdout;
    files.lines().map(PathBuf::from).collect::<Vec<_>>().try_into().unwrap()
}

#[test]
fn the_tarball_traces_outside_the_checkout_and_brings_its_manuals() {
    let folder = TempDir::new().unwrap();
    let [_, tarball] = package(folder.path(), "1");
    let script = r#"
        mkdir prefix && tar -xf "$1" -C prefix --strip-components=1
        prefix/bin/memtrace run --exact -o capture -- "$2" >&2
        grep -q remember_thumbnail capture/flamegraph.svg
        grep -q '^ExecStart=/usr/local/bin/memtrace' prefix/lib/systemd/system/memtrace.service
        zgrep -q 'fail\\-above' prefix/share/man/man1/memtrace-run.1.gz
        . prefix/share/bash-completion/completions/memtrace
        COMP_WORDS=(memtrace att) COMP_CWORD=1 && _memtrace memtrace att memtrace
        echo "${COMPREPLY[@]}"
    "#;
    let mut bash = Command::new("bash");
    bash.args(["-ec", script, "bash"]).arg(tarball).arg(workload("photo_server.c", &[]));
    let outcome = finish(without_sudo(&mut bash).current_dir(folder.path())).success();
    assert_eq!(outcome.stdout, "attach\n");
}

#[test]
fn the_deb_serves_a_leak_and_keeps_config_and_captures_through_upgrade_and_removal() {
    let folder = TempDir::new().unwrap();
    let [[first, _], [second, _]] = ["1", "2"].map(|revision| package(folder.path(), revision));
    let mut guest = Machine::without_memtrace(Kernel::Linux6_1)
        .systemd()
        .file(first, "/root/first.deb")
        .file(second, "/root/second.deb")
        .file(workload("photo_server.c", &[]), "/usr/local/bin/photo_server")
        .boot();

    guest.sh("dpkg -i /root/first.deb && systemctl is-enabled memtrace").success();
    let first_pid = running_service(&mut guest);
    assert!(!guest.sh("systemctl is-enabled memtrace-gpu-accounting").status.success());
    guest.sh("systemd-run --unit photos photo_server --forever").success();
    let find_leak = "curl -sf '127.0.0.1:9847/report?format=svg&memory=resident' >/root/graph.svg
                     grep -q remember_thumbnail /root/graph.svg";
    eventually("the leak's flame graph", || guest.sh(find_leak).status.success().then_some(()));

    guest.sh("systemctl stop photos; sed -i '1i # edited' /etc/memtrace/memtrace.toml").success();
    let capture = guest.sh("ls -d /var/lib/memtrace/history/* | head -n1").success().stdout;
    guest.sh("dpkg -i /root/second.deb").success();
    assert_ne!(running_service(&mut guest), first_pid);
    let history = guest.sh(&format!("memtrace report --memory resident {capture}")).success();
    assert!(history.stdout.contains("systemd (1)"), "{history}");

    guest.sh("dpkg -r memtrace").success();
    assert_eq!(guest.sh("systemctl is-active memtrace").stdout, "inactive\n");
    assert_eq!(guest.sh("head -n1 /etc/memtrace/memtrace.toml").stdout, "# edited\n");
    guest.sh("dpkg -P memtrace; test ! -e /etc/memtrace; ls /var/lib/memtrace/history/*").success();
}

/// The main pid of the service, which must be active.
fn running_service(guest: &mut Guest) -> String {
    let script = "systemctl is-active --quiet memtrace || { journalctl -u memtrace; false; }
                  systemctl show --value -p MainPID memtrace";
    guest.sh(script).success().stdout
}
