//! Targets in other namespaces, and files that change or vanish while they are in use.

use std::fs;
use std::path::Path;
use std::process::Command;

use memtrace_tests::*;
use tempfile::TempDir;

use crate::leftovers::descriptors_of;

/// Runs a leaker as pid 1 of a container whose root is an overlay. Its program and its C library
/// exist nowhere outside the container's mounts.
fn container(scratch: &Path) -> Command {
    let script = r#"
        mount -t tmpfs tmpfs "$1"
        cd "$1"
        mkdir -p lower/lib64 lower/lib/x86_64-linux-gnu upper work root
        cp "$2" lower/contained
        cp /lib64/ld-linux-x86-64.so.2 lower/lib64
        cp /lib/x86_64-linux-gnu/libc.so.6 lower/lib/x86_64-linux-gnu
        mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay root
        exec chroot root /contained"#;
    let mut command = Command::new("unshare");
    command.args(["--mount", "--pid", "--fork", "sh", "-ec", script, "sh"]).arg(scratch);
    command.arg(workload("stepped_leak.c", &[]));
    command
}

fn leak_once(target: &mut Child) {
    target.send("");
    target.expect("leaked");
}

#[track_caller]
fn assert_one_leak(capture: &Capture) {
    capture.folded("heap", "live").assert_under(&["main", "leak_block"], 16 * MIB);
    assert_near(capture.folded("resident", "peak").under(&["main", "leak_block"]), 16 * MIB, 0.15);
}

fn install(program: &Path, at: &Path) {
    finish(Command::new("install").arg(program).arg(at)).success();
}

#[test]
fn run_follows_a_command_into_a_container() {
    let scratch = TempDir::new().unwrap();
    let mut tracing = start_run(&["--exact"], &container(scratch.path()));
    leak_once(&mut tracing);
    let capture = tracing.wait().success();
    assert_one_leak(&capture);
    assert_ne!(capture.process("contained")["pid"], 1);
}

#[test]
fn attach_reaches_into_a_container() {
    let scratch = TempDir::new().unwrap();
    let mut target = Child::spawn_ready(&mut container(scratch.path()));
    let tracing = attach(target.pid(), &["--exact"]);
    leak_once(&mut target);
    target.wait().success();
    assert_one_leak(&tracing.wait().success());
}

#[test]
fn memtrace_works_inside_a_pid_namespace() {
    let scratch = TempDir::new().unwrap();
    let inside = |script: &str| {
        let mut command = Command::new("unshare");
        command.args(["--pid", "--fork", "--mount-proc", "sh", "-ec", script, "sh"]).arg(binary());
        command.arg(workload("stepped_leak.c", &[])).env_remove("SUDO_UID").current_dir(&scratch);
        Child::spawn(&mut command)
    };
    for script in [
        r#"exec "$1" run --force -o out -- sh -c 'sh -c "echo pid \$\$; exec $0"; true' "$2""#,
        r#"exec 3<&0; "$2" <&3 & echo pid $!; until grep -q stepped /proc/$!/comm; do sleep 0.01; done
           exec "$1" attach --force -o out $!"#,
    ] {
        let mut namespace = inside(script);
        let pid = namespace.expect("pid").parse().unwrap();
        // The two lines come in either order.
        eventually("the start", || namespace.stdout().contains("ready").then_some(()));
        namespace.expect_stderr("memtrace: tracing");
        leak_once(&mut namespace);
        namespace.wait().success();
        let report =
            finish(memtrace(&["report", "out", "--format", "folded"]).current_dir(&scratch));
        Folded::parse(&report.success().stdout).of_pid(pid).assert_under(&["leak_block"], 16 * MIB);
    }
}

#[test]
fn a_program_and_library_replaced_before_the_attach_keep_their_names() {
    let scratch = TempDir::new().unwrap();
    let (program, library) = (scratch.path().join("program"), scratch.path().join("libc.so.6"));
    install(&workload("stepped_leak.c", &[]), &program);
    install("/lib/x86_64-linux-gnu/libc.so.6".as_ref(), &library);
    let mut target =
        Child::spawn_ready(Command::new(&program).env("LD_LIBRARY_PATH", scratch.path()));
    fs::remove_file(library).unwrap();
    install(&workload("family.c", &[]), &program);

    let tracing = attach(target.pid(), &["--exact"]);
    leak_once(&mut target);
    assert_one_leak(&tracing.stop());
}

#[test]
fn programs_that_follow_each_other_at_one_path_keep_their_names() {
    let scratch = TempDir::new().unwrap();
    // The second is a new file. The third overwrites it, and so has its inode.
    let mut target = shell(
        r#"cp "$1" program; echo | ./program; rm program
           cp "$2" program; ./program executed
           cat "$1" >program; echo | ./program; rm program"#,
    );
    target.arg(workload("stepped_leak.c", &[])).arg(workload("family.c", &[]));
    let stacks = run(&["--exact"], target.current_dir(&scratch)).folded("heap", "allocated");
    stacks.assert_under(&["main", "leak_block"], 32 * MIB);
    stacks.assert_under(&["main", "after_exec"], 4000);
}

#[test]
fn a_library_loaded_where_another_was_has_its_own_names() {
    let plugin = |name: &str, bytes: u64| {
        let flags = [format!("-DNAME=leak_in_{name}"), format!("-DBYTES={bytes}")];
        Build::new("plugin.c").library(&format!("lib{name}.so")).flags(flags).compile()
    };
    let (one, two) = (plugin("one", 1000), plugin("two", 30_000));
    let mut host = Command::new(workload("plugin_host.c", &[]));
    let capture = run(&["--exact"], host.args([&one, &two, &one]));
    let addresses: Vec<_> = capture.output.stdout.lines().collect();
    assert_eq!(addresses, [addresses[0]; 3]);
    let stacks = capture.folded("heap", "live");
    stacks.assert_under(&["main", "enter_plugin", "leak_in_one"], 2000);
    stacks.assert_under(&["main", "enter_plugin", "leak_in_two"], 30_000);
}

#[test]
fn probes_come_off_a_library_that_is_overwritten() {
    let scratch = TempDir::new().unwrap();
    let library = scratch.path().join("libplugin.so");
    let plugin = || Build::new("rewritten_plugin.c").library("libplugin.so");
    fs::copy(plugin().flags(["-DOWN_ALLOCATOR"]).compile(), &library).unwrap();
    let mut host = Command::new(workload("plugin_host.c", &[]));
    let options = ["--exact", "--allocator-prefix", "own_"];
    let mut tracing = start_run(&options, host.args([&library, &library]));
    tracing.expect("0x");

    let probed = descriptors_of(tracing.pid(), "link_id").len();
    fs::copy(plugin().compile(), &library).unwrap();
    eventually("the probes to come off", || {
        let threads = fs::read_dir(format!("/proc/{}/task", tracing.pid())).unwrap().flatten();
        let mut names = threads.filter_map(|thread| fs::read(thread.path().join("comm")).ok());
        let has_fewer = descriptors_of(tracing.pid(), "link_id").len() < probed;
        (has_fewer && !names.any(|name| name == b"closer\n")).then_some(())
    });
    let capture = tracing.wait().success();
    capture.folded("heap", "allocated").assert_under(&["enter_plugin", "own_malloc"], 100);
    assert!(capture.json()["warnings"].to_string().contains("was overwritten"));
}
