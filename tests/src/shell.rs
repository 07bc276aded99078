//! Shell commands, terminals, and looking at a process from outside.

use std::fs;
use std::process::Command;

use crate::{Finished, or_fail, without_sudo};

/// A command that runs `script` in `sh`. Its arguments become `$1` and so on.
pub fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script, "sh"]);
    command
}

/// A command that runs `script` on a terminal of its own, joined to its standard streams.
pub fn on_terminal(script: &str) -> Command {
    let mut command = Command::new("script");
    command.args(["--quiet", "--return", "--command", script, "/dev/null"]);
    without_sudo(&mut command).env("SHELL", "/bin/sh");
    command
}

/// A field of `/proc/PID/status`, such as `State`.
#[track_caller]
pub fn status_field(pid: u32, name: &str) -> String {
    let status = or_fail(fs::read_to_string(format!("/proc/{pid}/status")));
    match status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')) {
        Some(value) => value.trim().to_owned(),
        None => panic!("no {name} in\n{status}"),
    }
}

/// Checks that memtrace printed one error, on one line, with all these words in it.
#[track_caller]
pub fn assert_one_line(output: &Finished, words: &[&str]) {
    let lines = output.stderr.lines().skip_while(|line| !line.starts_with("memtrace: error: "));
    let [line] = lines.collect::<Vec<_>>()[..] else { panic!("not one error line: {output}") };
    assert!(words.iter().all(|word| line.contains(word)), "expected {words:?}: {output}");
}
