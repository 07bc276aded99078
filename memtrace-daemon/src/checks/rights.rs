//! What this process is allowed to do.

use std::{env, fs, os::unix::fs::MetadataExt, path::Path, process};

use nix::{errno::Errno, unistd::geteuid};

use super::Finding;
use crate::host::process::{is_in_pid_namespace, status_mask};

#[derive(Clone, Copy)]
struct Capability(u8, &'static str);

const SYS_PTRACE: Capability = Capability(19, "CAP_SYS_PTRACE");
const SYS_ADMIN: Capability = Capability(21, "CAP_SYS_ADMIN");
/// Together they stand in for CAP_SYS_ADMIN, where the kernel has uprobe-multi links.
const PARTS_OF_SYS_ADMIN: [Capability; 3] = [
    Capability(38, "CAP_PERFMON"),
    Capability(39, "CAP_BPF"),
    Capability(40, "CAP_CHECKPOINT_RESTORE"),
];

/// The kernel gives the initial user namespace this inode number.
const INITIAL_USER_NAMESPACE: u64 = 0xefff_fffd;

const PRIVILEGED_CONTAINER: &str = "start the container with `docker run --privileged` (in \
                                    Kubernetes, securityContext.privileged: true), or trace it \
                                    from the host with `sudo memtrace attach PID`";

pub fn requirements() -> Vec<Finding> {
    vec![procfs(), privilege()]
}

pub fn comforts() -> Vec<Finding> {
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let mut findings = vec![if scope.trim() == "3" {
        Finding::note("ptrace", "forbidden until the next boot, so `run` cannot hold its command")
            .with_fix("memtrace run --no-hold -- COMMAND")
    } else {
        Finding::ok("ptrace", "`run` can hold its command")
    }];
    if is_in_pid_namespace() {
        let text = "in a PID namespace, memtrace sees only the processes inside it";
        let fix = "to see the host's, `docker run --pid=host` (in Kubernetes, hostPID: true)";
        findings.push(Finding::note("scope", text).with_fix(fix));
    }
    findings
}

pub fn in_container() -> bool {
    ["/.dockerenv", "/run/.containerenv"].iter().any(|mark| Path::new(mark).exists())
        || ["container", "KUBERNETES_SERVICE_HOST"].iter().any(|name| env::var_os(name).is_some())
}

pub fn root_would_help() -> bool {
    !is_in_user_namespace()
        && !missing_from("CapEff").is_empty()
        && missing_from("CapBnd").is_empty()
}

fn own_pid_in_procfs() -> u32 {
    fs::read_link("/proc/self").ok().and_then(|pid| pid.to_str()?.parse().ok()).unwrap_or(0)
}

fn procfs() -> Finding {
    if own_pid_in_procfs() == process::id() {
        return Finding::ok("procfs", "/proc shows this PID namespace");
    }
    Finding::problem("procfs", "/proc is missing, or belongs to another PID namespace")
        .with_fix("sudo unshare --mount-proc memtrace ...")
}

fn privilege() -> Finding {
    let problem = |text: &str, fix: &str| Finding::problem("privilege", text).with_fix(fix);
    if is_in_user_namespace() {
        return problem(
            "root in a user namespace, as in a rootless container, cannot load BPF programs",
            "trace from the host with `sudo memtrace attach PID`",
        );
    }
    let missing = missing_from("CapEff").join(" and ");
    if !missing.is_empty() {
        let text =
            format!("tracing loads BPF programs, which needs root: memtrace lacks {missing}");
        return if root_would_help() && !geteuid().is_root() {
            problem(&text, &with_sudo())
        } else if in_container() {
            problem(&text, PRIVILEGED_CONTAINER)
        } else {
            problem(&text, "grant them where memtrace is started (systemd: CapabilityBoundingSet=)")
        };
    }
    // SAFETY: there is no such command, so the kernel reads nothing.
    match Errno::result(unsafe { libc::syscall(libc::SYS_bpf, -1, 0usize, 0usize) }) {
        Err(Errno::EPERM | Errno::EACCES | Errno::ENOSYS) => problem(
            "a seccomp filter or security module forbids the bpf system call",
            if in_container() {
                PRIVILEGED_CONTAINER
            } else {
                "allow it (systemd: SystemCallFilter=bpf)"
            },
        ),
        _ => Finding::ok("privilege", "may load BPF programs and read other processes"),
    }
}

/// This very command line under sudo, whose own PATH may not hold memtrace.
fn with_sudo() -> String {
    let program = env::current_exe().unwrap_or_else(|_| "memtrace".into());
    let mut words = vec![program.into_os_string()];
    words.extend(env::args_os().skip(1));
    let quoted = words.iter().map(|word| shell_quoted(&word.to_string_lossy()));
    format!("sudo {}", quoted.collect::<Vec<_>>().join(" "))
}

fn shell_quoted(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:=,+@%".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// The capabilities that tracing needs and that a set in /proc/self/status lacks.
fn missing_from(set: &str) -> Vec<&'static str> {
    let mask = status_mask(own_pid_in_procfs(), set).unwrap_or(0);
    let has = |Capability(bit, _)| mask >> bit & 1 == 1;
    let needed: &[_] = if PARTS_OF_SYS_ADMIN.into_iter().all(has) {
        &[SYS_PTRACE]
    } else {
        &[SYS_ADMIN, SYS_PTRACE]
    };
    needed.iter().filter(|&&capability| !has(capability)).map(|capability| capability.1).collect()
}

fn is_in_user_namespace() -> bool {
    fs::metadata("/proc/self/ns/user").is_ok_and(|link| link.ino() != INITIAL_USER_NAMESPACE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_quoted_words_back() {
        for word in ["plain", "", "two words", "it's", "$HOME;*", "a\\b\"c"] {
            let script = format!("printf '[%s]' {}", shell_quoted(word));
            let output = process::Command::new("sh").args(["-c", &script]).output().unwrap();
            assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("[{word}]"));
        }
    }
}
