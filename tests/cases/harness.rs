//! The harness keeps its promise to leave nothing running.

use std::fs;
use std::path::Path;
use std::process::Command;

use memtrace_tests::{Cgroup, Child, workload};

#[test]
fn a_child_and_its_cgroup_end_with_their_test() {
    let cgroup = Cgroup::create();
    let folder = cgroup.path().to_owned();
    let mut child =
        Child::spawn_ready(cgroup.enter(&mut Command::new(workload("stepped_leak.c", &[]))));
    child.send("");
    child.expect("leaked");
    let pid = child.pid();
    assert_eq!(fs::read_to_string(folder.join("cgroup.procs")).unwrap(), format!("{pid}\n"));

    drop(child);
    assert!(!Path::new(&format!("/proc/{pid}")).exists());
    drop(cgroup);
    assert!(!folder.exists());
}
