//! Under `run`, a command starts, is signalled, stops and ends as it would alone.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use memtrace_tests::*;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use tempfile::TempDir;

fn pid(number: u32) -> Pid {
    Pid::from_raw(number.cast_signed())
}

fn is_stopped(pid: u32) -> bool {
    status_field(pid, "State").starts_with(['T', 't'])
}

/// Starts signal_echo, and returns its pid too.
fn start_echo(options: &[&str]) -> (Tracing, u32) {
    let mut tracing = start_run(options, &Command::new(workload("signal_echo.c", &[])));
    let target = tracing.expect("ready").parse().unwrap();
    (tracing, target)
}

#[test]
fn exit_statuses_and_streams_pass_through() {
    let mut tracing = start_run(&[], &shell("read line; echo \"out $line\"; echo err >&2; exit 3"));
    tracing.send("in");
    let output = tracing.wait().output;
    assert_eq!((output.status.code(), output.stdout.as_str()), (Some(3), "out in\n"), "{output}");
    assert!(output.stderr.lines().any(|line| line == "err"), "{output}");

    let output = start_run(&[], &shell("kill -KILL $$")).wait().output;
    assert_eq!(output.status.code(), Some(128 + 9), "{output}");
}

#[test]
fn a_command_that_cannot_start_gets_a_shells_status_and_no_capture() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("data"), "").unwrap();
    for (program, status, reason) in [
        ("no-such-program", 127, "command not found"),
        ("./missing", 127, "No such file"),
        ("./data", 126, "Permission denied"),
        ("/", 126, "Is a directory"),
    ] {
        let output = finish(memtrace(&["run", "--", program]).current_dir(&folder));
        assert_eq!(output.status.code(), Some(status), "{output}");
        assert_one_line(&output, &[program, reason]);
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);

    let script = folder.path().join("script");
    fs::write(&script, "#!/no/such/interpreter\n").unwrap();
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    let output = start_run(&[], &Command::new(script)).wait().output;
    assert_eq!(output.status.code(), Some(127), "{output}");
    assert!(output.stderr.contains("its interpreter does not exist"), "{output}");
}

#[test]
fn the_command_does_not_run_if_tracing_cannot_start() {
    let busy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = busy.local_addr().unwrap().to_string();
    let folder = TempDir::new().unwrap();
    for (option, value) in [("-o", "/proc/unwritable"), ("--listen", &address)] {
        let mut command = memtrace(&["run", option, value, "--", "echo", "ran"]);
        let output = finish(command.current_dir(&folder));
        assert_eq!((output.status.code(), output.stdout.as_str()), (Some(125), ""), "{output}");
        assert_one_line(&output, &[value]);
    }
    let misused = finish(&mut memtrace(&["run", "--fail-above", "lots", "--", "true"]));
    assert_eq!(misused.status.code(), Some(125), "{misused}");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn the_command_inherits_what_memtrace_inherited() {
    let folder = TempDir::new().unwrap();
    let describe = r#"
        import os, sys
        print([line for line in open("/proc/self/status") if line.startswith(("SigBlk", "Umask"))])
        print(open("/proc/self/limits").read(), sorted(os.environ.items()), sys.argv)
        print([number for number in range(1100) if os.path.exists(f"/proc/self/fd/{number}")])"#
        .replace("\n        ", "\n");
    debian(&["python3"]);
    let odd = "ulimit -Sn 200; ulimit -Sl 64; umask 027; exec 7</dev/null <&-; \
               exec env --ignore-signal=PIPE,CHLD,HUP --block-signal=USR1 \"$@\"";
    let memtrace = binary();
    let traced = [memtrace.to_str().unwrap(), "run", "--force", "-o", "out", "--"];
    // Python changes its dispositions at once, so a plainer program shows those.
    for target in [
        &["/usr/bin/python3", "-c", &describe, "--force"][..],
        &["grep", "SigIgn", "/proc/self/status"],
    ] {
        for setting in [odd, "exec \"$@\""] {
            let [alone, under_memtrace] = [&[][..], &traced].map(|prefix| {
                let mut command = shell(setting);
                command.env_clear().env("PATH", "/usr/bin:/bin").current_dir(&folder);
                finish(command.args(prefix).args(target)).success().stdout
            });
            assert_eq!(alone, under_memtrace);
        }
    }
}

#[test]
fn each_signal_arrives_once_whether_sent_to_memtrace_or_its_group() {
    use Signal::*;
    for options in [&[][..], &["--no-hold"]] {
        let (mut tracing, _) = start_echo(options);
        let memtrace = pid(tracing.pid());
        let queued = libc::SIGRTMIN() + 3;
        for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGALRM, SIGWINCH, SIGURG] {
            for send in [kill::<Signal>, killpg::<Signal>] {
                send(memtrace, signal).unwrap();
                assert_eq!(tracing.expect("signal"), format!("{} value 0", signal as i32));
                // Lower numbers are delivered first, so a duplicate would come before this one.
                let value = libc::sigval { sival_ptr: 99 as _ };
                // SAFETY: the value is never dereferenced.
                unsafe { libc::sigqueue(memtrace.as_raw(), queued, value) };
                assert_eq!(tracing.expect("signal"), format!("{queued} value 99"));
            }
        }
        assert_eq!(tracing.wait().output.status.code(), Some(7));
    }
}

#[test]
fn a_command_stopped_alone_can_be_continued_alone() {
    let (mut tracing, target) = start_echo(&[]);
    kill(pid(target), Signal::SIGSTOP).unwrap();
    eventually("the stop", || is_stopped(target).then_some(()));
    tracing.send("");
    std::thread::sleep(std::time::Duration::from_millis(300));
    assert!(!tracing.stdout().contains("line") && !is_stopped(tracing.pid()));
    kill(pid(target), Signal::SIGCONT).unwrap();
    tracing.expect("line");
    assert_eq!(tracing.wait().output.status.code(), Some(7));
}

#[test]
fn job_control_works_on_a_terminal() {
    let folder = TempDir::new().unwrap();
    let mut terminal = Child::spawn(on_terminal(INTERACTIVE_SHELL).current_dir(&folder));
    let (memtrace, echo) = (binary(), workload("signal_echo.c", &[]));
    terminal.send(&format!("{memtrace:?} run -- {echo:?}"));
    check_job_control(&mut terminal);

    // As a program does that reads Ctrl-Z as a key.
    terminal.send(&format!("{memtrace:?} run -- sh -c 'kill -TSTP $$; test -t 0 -a -t 1 -a -t 2'"));
    terminal.expect("Stopped");
    terminal.send("fg; echo status=$?");
    assert_eq!(terminal.expect("status="), "0");
}

/// bash, with no echo of what is typed.
pub const INTERACTIVE_SHELL: &str = "stty -echo; HISTFILE= PS1= exec bash --norc --noediting -i";

/// Drives a traced signal_echo, which a shell is starting on `terminal`, to its end.
pub fn check_job_control(terminal: &mut Child) {
    let (ctrl_c, ctrl_d, ctrl_z) = ("\x03", "\x04", "\x1a");
    let target = terminal.expect("ready").parse().unwrap();
    terminal.type_keys(ctrl_c);
    assert_eq!(terminal.expect("signal"), "2 value 0");
    terminal.type_keys(ctrl_z);
    terminal.expect("Stopped");
    assert!(is_stopped(target));

    // In the background, reading from the terminal stops it again.
    terminal.send("bg; wait %+; echo waited=$?");
    assert_eq!(terminal.expect("waited="), (128 + libc::SIGTTIN).to_string());
    terminal.send("fg; echo status=$?");
    eventually("the job to continue", || (!is_stopped(target)).then_some(()));
    terminal.send("");
    terminal.expect("line");
    terminal.type_keys(ctrl_d);
    assert_eq!(terminal.expect("status="), "7");
    assert_eq!(terminal.stdout().matches("signal 2 ").count(), 1, "{}", terminal.stdout());
}

#[test]
fn ignored_signals_disturb_no_wait() {
    let mut target = Command::new(workload("undisturbed_waits.c", &[]));
    let expected =
        "epoll_wait timed out\nsigtimedwait timed out\nwith a handler, epoll_wait interrupted\n";
    assert_eq!(finish(&mut target).success().stdout, expected);
    assert_eq!(run(&[], &target).output.stdout, expected);
}

#[test]
fn a_descendant_that_outlives_the_command_is_let_go() {
    let mut target = shell("exec 3<&0; \"$1\" <&3 &");
    let mut tracing = start_run(&[], target.arg(workload("self_checking.c", &[])));
    let orphan = tracing.expect("ready").parse().unwrap();
    assert!(tracing.wait_for_exit().success());
    assert_eq!(status_field(orphan, "TracerPid"), "0");
    tracing.send("");
    tracing.expect("intact");
}

#[test]
fn no_hold_leaves_ptrace_to_others() {
    for (options, is_held) in [(&[][..], true), (&["--no-hold"], false)] {
        let (_tracing, target) = start_echo(options);
        assert_eq!(status_field(target, "TracerPid") != "0", is_held);
    }
}

#[test]
fn a_debugger_can_be_the_command() {
    debian(&["strace"]);
    let output = run(&[], Command::new("strace").args(["-e", "trace=exit_group", "true"])).output;
    assert!(output.stderr.contains("exit_group(0)"), "{output}");
}

#[test]
fn fail_above_judges_the_peak_of_a_command_that_succeeded() {
    // 16 MiB for each line.
    let leaker = workload("stepped_leak.c", &[]);
    for (limit, ending, status) in
        [("40MiB", "true", 0), ("30MiB", "true", 123), ("30MiB", "exit 4", 4)]
    {
        let mut target = shell(&format!("printf '\\n\\n' | \"$1\"; {ending}"));
        let output = start_run(&["--fail-above", limit], target.arg(&leaker)).wait().output;
        assert_eq!(output.status.code(), Some(status), "{output}");
        assert_eq!(output.stderr.contains("over the limit"), status != 0, "{output}");
    }
}

#[test]
fn a_report_that_is_not_a_captures_is_replaced_only_by_force() {
    let folder = tempfile::tempdir().unwrap();
    let (page, output) = (folder.path().join("report.html"), folder.path().to_str().unwrap());
    std::fs::write(&page, "mine").unwrap();
    let refused = finish(&mut memtrace(&["run", "-o", output, "--", "true"]));
    assert_one_line(&refused, &["report.html", "--force"]);
    assert_eq!(std::fs::read_to_string(&page).unwrap(), "mine");
    finish(&mut memtrace(&["run", "--force", "-o", output, "--", "true"])).success();
    assert_ne!(std::fs::read_to_string(&page).unwrap(), "mine");
}
