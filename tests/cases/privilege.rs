//! Who the command runs as, who owns the output, and what memtrace says when it cannot trace.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use memtrace_tests::*;
use tempfile::TempDir;

use crate::transparency::{INTERACTIVE_SHELL, check_job_control};

/// The account that as_user.sh makes.
const TESTER: u32 = 54321;

/// The home of a user who may use sudo, with memtrace and two workloads on their own PATH.
struct Home(TempDir);

impl Home {
    fn new() -> Self {
        debian(&["sudo"]);
        let home = Self(TempDir::new().unwrap());
        fs::create_dir(home.path("bin")).unwrap();
        fs::set_permissions(home.path("bin"), fs::Permissions::from_mode(0o755)).unwrap();
        for (name, program) in [
            ("bin/memtrace", binary()),
            ("bin/signal_echo", workload("signal_echo.c", &[])),
            ("bin/stepped_leak", workload("stepped_leak.c", &[])),
        ] {
            // Written by another process, so that no fork of this one can hold it open.
            finish(Command::new("install").arg(program).arg(home.path(name))).success();
        }
        home
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn as_user(&self, command: &Command) -> Command {
        let mut wrapped = Command::new("unshare");
        wrapped.args(["--mount", "sh"]).arg(source("as_user.sh")).current_dir(&self.0);
        wrapped.arg(command.get_program()).args(command.get_args());
        wrapped
    }

    fn sh(&self, script: &str) -> Finished {
        finish(&mut self.as_user(&shell(script)))
    }

    fn assert_owns_capture(&self, name: &str) {
        let folder = self.path(name);
        assert!(folder.join("report.html").exists() && folder.join("flamegraph.svg").exists());
        let files = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
        for path in files.chain([folder.clone()]) {
            let owner = fs::metadata(&path).unwrap();
            assert_eq!((owner.uid(), owner.gid()), (TESTER, TESTER), "{path:?}");
        }
    }
}

fn leaked_bytes(capture: &Path) -> u64 {
    let report = finish(memtrace(&["report", "--format", "folded"]).arg(capture)).success();
    Folded::parse(&report.stdout).under(&["leak_block"])
}

#[test]
fn under_sudo_the_command_and_the_output_are_the_users() {
    let home = Home::new();
    let who =
        "sh -c 'id; echo $HOME $USER $SUDO_USER; grep -E \"^(Uid|Gid|Cap[PE])\" /proc/$$/status'";
    let traced = home.sh(&format!("sudo bin/memtrace run -o out -- {who}")).success();
    assert_eq!(traced.stdout, home.sh(who).success().stdout);
    assert!(traced.stdout.contains("54322(extra)"), "{traced}");
    home.assert_owns_capture("out");

    let as_root = home.sh("sudo bin/memtrace run --as-root -o root -- id -u").success();
    assert_eq!(as_root.stdout, "0\n");
    home.assert_owns_capture("root");

    let off_path = home.sh("sudo bin/memtrace run -- stepped_leak");
    assert_eq!(off_path.status.code(), Some(127), "{off_path}");
    assert_one_line(&off_path, &["sudo replaces PATH"]);
}

#[test]
fn under_sudo_no_output_goes_where_the_user_could_not_write() {
    let home = Home::new();
    fs::create_dir(home.path("roots")).unwrap();
    fs::write(home.path("roots/precious"), "intact").unwrap();
    symlink("roots", home.path("link")).unwrap();
    for folder in ["roots/new", "link"] {
        let refused = home.sh(&format!("sudo bin/memtrace run --force -o {folder} -- true"));
        assert_eq!(refused.status.code(), Some(125), "{refused}");
        assert_one_line(&refused, &[folder, "Permission denied"]);
    }
    home.sh("sudo bin/memtrace run -o out -- ln -s ../roots/precious out/report.html");
    assert!(home.path("out").exists());
    assert_eq!(fs::read_to_string(home.path("roots/precious")).unwrap(), "intact");
    assert_eq!(fs::read_dir(home.path("roots")).unwrap().count(), 1);
}

#[test]
fn on_a_terminal_sudo_is_asked_for_the_tracer_alone() {
    let home = Home::new();
    let mut command = home.as_user(&on_terminal(INTERACTIVE_SHELL));
    let mut terminal = Child::spawn(command.env("SUDO_TAG", "PASSWD"));
    terminal.send(
        "VIRTUAL_ENV=mine memtrace run --exact --fail-above 10MB -o out -- \
         sh -c 'echo \"I am $(id -un) in $VIRTUAL_ENV\"; echo | stepped_leak'; echo status=$?",
    );
    assert!(terminal.expect("asking sudo for the tracer alone").contains("BPF"));
    eventually("the prompt", || terminal.stdout().contains("password?").then_some(()));
    terminal.send("secret");
    assert_eq!(terminal.expect("I am"), "tester in mine");
    assert_eq!(terminal.expect("status="), "123");
    home.assert_owns_capture("out");
    assert_eq!(leaked_bytes(&home.path("out")), 16 * MIB);

    terminal.send("memtrace run -o jobs -- signal_echo");
    check_job_control(&mut terminal);

    terminal.send("memtrace run -o out -- echo ran; echo status=$?");
    assert!(terminal.expect("error:").contains("--force"));
    assert_eq!(terminal.expect("status="), "125");

    terminal
        .send("sleep 600 & memtrace attach $! --duration 1s -o attached; echo status=$?; kill $!");
    terminal.expect("asking sudo");
    assert_eq!(terminal.expect("status="), "0");
    home.assert_owns_capture("attached");
}

#[test]
fn without_a_terminal_the_fix_is_printed_and_works() {
    let home = Home::new();
    let refused = home.sh("memtrace run -o out -- echo 'two  words'");
    assert_eq!((refused.status.code(), refused.stdout.as_str()), (Some(125), ""), "{refused}");
    assert_one_line(&refused, &["needs root"]);
    let (_, fix) = refused.stderr.split_once("Fix: ").unwrap();
    assert_eq!(home.sh(fix).success().stdout, "two  words\n");

    let doctor = home.sh("memtrace doctor");
    assert_eq!(doctor.status.code(), Some(1), "{doctor}");
    let fix = doctor.stdout.lines().find_map(|line| line.split_once("fix: sudo ")).unwrap().1;
    assert!(home.sh(&format!("sudo {fix}")).success().stdout.contains("Ready to trace"));
}

/// Runs `script`, in which `$1` is memtrace, with mounts of its own.
fn with_private_mounts(script: &str) -> Finished {
    let folder = TempDir::new().unwrap();
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-ec", script, "sh"]).arg(binary());
    finish(command.env_remove("SUDO_UID").current_dir(&folder))
}

#[test]
fn doctor_and_run_name_what_the_machine_lacks() {
    let hide = |folder| format!("mount -t tmpfs tmpfs {folder};");
    let lockdown = "echo 'none integrity [confidentiality]' >/sys/kernel/security/lockdown;";
    let in_container = "container=docker setpriv --bounding-set=-sys_admin,-bpf";
    for (setting, problem, fix) in [
        (hide("/sys/kernel/btf") + "setarch --uname-2.6", "is too old", "Linux 6.1 or later"),
        (hide("/sys/kernel/btf"), "does not describe its types", "CONFIG_DEBUG_INFO_BTF"),
        (hide("/sys/bus/event_source/devices"), "no uprobes", "CONFIG_UPROBE_EVENTS"),
        (hide("/sys/kernel/security") + lockdown, "lockdown", "lockdown=integrity"),
        (in_container.into(), "CAP_SYS_ADMIN", "--privileged"),
        ("unshare --map-root-user".into(), "user namespace", "from the host"),
        ("unshare --pid --fork".into(), "another PID namespace", "--mount-proc"),
    ] {
        let doctor = with_private_mounts(&format!("{setting} \"$1\" doctor"));
        assert_eq!(doctor.status.code(), Some(1), "{doctor}");
        assert!(doctor.stdout.contains(problem) && doctor.stdout.contains(fix), "{doctor}");
        let run = with_private_mounts(&format!("{setting} \"$1\" run -- echo ran"));
        assert_eq!((run.status.code(), run.stdout.as_str()), (Some(125), ""), "{run}");
        assert_one_line(&run, &[problem, fix]);
    }
}

#[test]
fn attach_names_what_is_wrong_with_a_pid() {
    let flags = ["-m32", "-static", "-nostdlib", "-fno-pie", "-no-pie", "-fno-stack-protector"];
    let mut narrow_program = Command::new(workload("idle_32_bit.c", &flags));
    let narrow = Child::spawn_ready(&mut narrow_program);
    let zombie = Child::spawn(&mut Command::new("true"));
    zombie.wait_for_exit();
    let (_keep_thread, parked) = std::sync::mpsc::channel::<()>();
    let (tell, told) = std::sync::mpsc::channel();
    std::thread::spawn(move || tell.send(nix::unistd::gettid()).map(|()| parked.recv()));
    let thread = told.recv().unwrap().as_raw().unsigned_abs();

    let mut cases = vec![
        (999_999_999, "no such process"),
        (thread, "is a thread of process"),
        (narrow.pid(), "32-bit"),
        (zombie.pid(), "has exited"),
    ];
    if fs::read_to_string("/proc/2/comm").is_ok_and(|name| name == "kthreadd\n") {
        cases.push((2, "kernel thread"));
    }
    let folder = TempDir::new().unwrap();
    for (pid, reason) in cases {
        let pid = pid.to_string();
        let refused = finish(memtrace(&["attach", &pid, "--duration", "1s"]).current_dir(&folder));
        assert!(!refused.status.success(), "{refused}");
        assert_one_line(&refused, &[&pid, reason]);
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);

    let output = start_run(&[], &narrow_program).wait().output;
    assert_eq!(output.status.code(), Some(5), "{output}");
    assert!(output.stderr.contains("32-bit"), "{output}");
}
