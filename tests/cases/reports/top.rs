//! `memtrace top`, in a real terminal of 80 columns.

use std::fs;
use std::os::unix::net::UnixStream;
use std::process::Command;

use memtrace_tests::*;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

/// A tmux server of the test's own, whose one pane runs `top` and then says how that left it.
struct Terminal {
    folder: TempDir,
    _server: Child,
}

impl Terminal {
    fn run_top(arguments: &str) -> Self {
        debian(&["tmux"]);
        let folder = TempDir::new().unwrap();
        let socket = folder.path().join("socket");
        let mut server = Command::new("tmux");
        server.args(["-u", "-D", "-f", "/dev/null", "-S"]).arg(&socket).env("SHELL", "/bin/sh");
        let server = Child::spawn(without_sudo(server.env_remove("NO_COLOR")));
        eventually("tmux to listen", || UnixStream::connect(&socket).ok());
        let terminal = Self { folder, _server: server };
        let script = format!(
            "before=$(stty -g); sh -c 'echo $$ > pid; exec {} top {arguments}'; status=$?; \
             [ \"$(stty -g)\" = \"$before\" ] && echo \"restored, status $status\"; read line",
            binary().display()
        );
        let folder = terminal.folder.path().to_str().unwrap();
        terminal.tmux(&["new-session", "-d", "-x", "80", "-y", "24", "-c", folder, &script]);
        terminal
    }

    fn tmux(&self, arguments: &[&str]) -> String {
        let mut tmux = Command::new("tmux");
        tmux.args(["-u", "-N", "-S"]).arg(self.folder.path().join("socket")).args(arguments);
        finish(&mut tmux).success().stdout
    }

    fn press(&self, keys: &[&str]) {
        self.tmux(&[&["send-keys"], keys].concat());
    }

    fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p"])
    }

    /// Waits for a line with all these words, and returns the screen.
    fn await_line(&self, words: &[&str]) -> String {
        eventually(&format!("a line with {words:?}"), || {
            let screen = self.screen();
            let has_line = screen.lines().any(|line| words.iter().all(|word| line.contains(word)));
            assert!(has_line || !screen.contains("restored"), "top has ended:\n{screen}");
            has_line.then_some(screen)
        })
    }

    fn assert_restored(&self) {
        self.await_line(&["restored, status 0"]);
        assert_eq!(self.tmux(&["display", "-p", "#{alternate_on} #{cursor_flag}"]).trim(), "0 1");
    }
}

fn leak(leaker: &mut Child) {
    leaker.send("");
    leaker.expect("leaked");
}

#[test]
fn top_lists_sorts_filters_and_pauses_a_daemons_processes() {
    let cgroup = Cgroup::create();
    let [mut large, mut small] = ["large", "a-small"].map(|name| {
        let program = Build::new("stepped_leak.c").named(name).compile();
        Child::spawn_ready(cgroup.enter(&mut Command::new(program)))
    });
    let daemon = daemon(&cgroup, &["--heap", "all", "--interval", "200ms"]);
    eventually("heap probes on both", || {
        (daemon.metrics().select("memtrace_heap_since_timestamp_seconds", &[]).len() == 2)
            .then_some(())
    });
    (0..3).for_each(|_| leak(&mut large));
    leak(&mut small);

    let top = Terminal::run_top(&daemon.address().to_string());
    top.await_line(&["PID", "NAME", "RESIDENT", "HEAP", "GPU", "GROWTH/MIN", "TRACING"]);
    top.await_line(&[&large.pid().to_string(), "large", "48.0 MiB", "sampled"]);
    let screen = top.await_line(&["a-small", "16.0 MiB"]);
    assert!(screen.find("large") < screen.find("a-small"), "{screen}");
    top.press(&["r"]);
    let screen = top.await_line(&["▲RESIDENT"]);
    assert!(screen.find("large") > screen.find("a-small"), "{screen}");
    top.press(&["r", "s", "s", "s", "s", "s"]);
    let screen = top.await_line(&["NAME▲"]);
    assert!(screen.find("large") > screen.find("a-small"), "{screen}");

    top.press(&["/", "l", "a", "r", "g", "Enter", "p"]);
    assert!(!top.await_line(&["PAUSED"]).contains("a-small"));
    leak(&mut large);
    eventually("the daemon to see it", || {
        (daemon.metrics().sum("memtrace_heap_live_bytes", &[])? >= (80 * MIB) as f64).then_some(())
    });
    std::thread::sleep(std::time::Duration::from_millis(1200));
    assert!(!top.screen().contains("64.0 MiB"));
    top.press(&["p", "Enter"]);
    top.await_line(&["64.0 MiB", "100%", "leak_block"]);

    daemon.stop();
    top.await_line(&["no daemon answers"]);
    top.press(&["q"]);
    top.assert_restored();
}

#[test]
fn top_traces_one_process_and_restores_the_terminal_when_ended_by_a_signal() {
    let mut leaker = Child::spawn_ready(&mut Command::new(workload("stepped_leak.c", &[])));
    let top = Terminal::run_top(&format!("--pid {} --exact", leaker.pid()));
    top.await_line(&["stepped_leak", "exact"]);
    leak(&mut leaker);
    top.await_line(&["stepped_leak", "16.0 MiB", "+"]);
    top.press(&["Enter"]);
    top.await_line(&["16.0 MiB", "leak_block"]);
    leak(&mut leaker);
    top.await_line(&["32.0 MiB", "+16.0 MiB", "leak_block"]);
    top.press(&["m", "m"]);
    top.await_line(&["FIRST TOUCHED BY"]);

    let pid = fs::read_to_string(top.folder.path().join("pid")).unwrap();
    kill(Pid::from_raw(pid.trim().parse().unwrap()), Signal::SIGTERM).unwrap();
    top.assert_restored();
    leak(&mut leaker);
}

#[test]
fn top_says_why_it_cannot_start() {
    assert_one_line(&finish(&mut memtrace(&["top"])), &["needs a terminal"]);
    let on_a_terminal = finish(&mut on_terminal(&format!("{} top 4242", binary().display())));
    assert!(on_a_terminal.stdout.contains("write --pid 4242"), "{on_a_terminal}");
}
