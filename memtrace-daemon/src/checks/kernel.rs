//! What the kernel offers.

use std::{fs, path::Path};

use memchr::memmem;
use nix::sys::utsname::uname;

use super::{Finding, return_probes_are_safe, rights::in_container};

const BTF: &str = "/sys/kernel/btf/vmlinux";
const OLDEST: (u32, u32) = (6, 1);
/// Came with Linux 6.1, so it marks an older kernel to which that BPF was backported.
const MARK_OF_OLDEST: &str = "BPF_MAP_TYPE_USER_RINGBUF";

pub fn requirements() -> Vec<Finding> {
    if !Path::new("/sys/kernel").exists() {
        let finding =
            Finding::problem("kernel", "/sys, which describes the kernel, is not mounted");
        return vec![finding.with_fix("sudo mount -t sysfs sysfs /sys")];
    }
    vec![version(), btf(), uprobes(), lockdown()]
}

pub fn comforts() -> Vec<Finding> {
    let detach = if has_name("BPF_TRACE_UPROBE_MULTI") {
        Finding::ok("detach", "probes come off together (uprobe-multi)")
    } else {
        Finding::note("detach", "before Linux 6.6 probes come off one by one, so ending is slower")
    };
    let seccomp = if return_probes_are_safe() {
        Finding::ok("seccomp", "return probes are safe in filtered processes")
    } else {
        let text = "this kernel's return probes kill processes that have a seccomp filter \
                    (CVE-2025-21834), so memtrace uses none";
        Finding::note("seccomp", text).with_fix(upgrade("6.12.14 or 6.14"))
    };
    vec![detach, seccomp]
}

/// Whether the kernel has a type, constant or function whose name ends so.
pub fn has_name(name: &str) -> bool {
    fs::read(BTF).is_ok_and(|btf| memmem::find(&btf, format!("{name}\0").as_bytes()).is_some())
}

fn version() -> Finding {
    let release = uname().map(|names| names.release().to_string_lossy().into_owned());
    let release = release.unwrap_or_default();
    if parse_release(&release) >= Some(OLDEST) || has_name(MARK_OF_OLDEST) {
        return Finding::ok("kernel", format!("Linux {release}"));
    }
    let oldest = format!("{}.{}", OLDEST.0, OLDEST.1);
    Finding::problem("kernel", format!("Linux {release} is too old: memtrace needs {oldest}"))
        .with_fix(upgrade(&oldest))
}

fn parse_release(release: &str) -> Option<(u32, u32)> {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

fn btf() -> Finding {
    if Path::new(BTF).exists() {
        return Finding::ok("BTF", BTF);
    }
    Finding::problem("BTF", format!("the kernel does not describe its types in {BTF}"))
        .with_fix(boot("a kernel built with CONFIG_DEBUG_INFO_BTF=y"))
}

fn uprobes() -> Finding {
    if Path::new("/sys/bus/event_source/devices/uprobe").exists() {
        return Finding::ok("uprobes", "available");
    }
    Finding::problem("uprobes", "the kernel has no uprobes")
        .with_fix(boot("a kernel built with CONFIG_UPROBE_EVENTS=y"))
}

fn lockdown() -> Finding {
    let modes = fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default();
    if !modes.contains("[confidentiality]") {
        return Finding::ok("lockdown", "does not restrict tracing");
    }
    Finding::problem("lockdown", "kernel lockdown forbids BPF programs to read kernel memory")
        .with_fix(boot("with lockdown=integrity on the kernel's command line"))
}

fn boot(what: &str) -> String {
    if in_container() {
        format!("a container uses its host's kernel, so on the host boot {what}")
    } else {
        format!("boot {what}")
    }
}

fn upgrade(version: &str) -> String {
    let distribution = fs::read_to_string("/etc/os-release").unwrap_or_default();
    let field = |name| {
        let value = distribution.lines().find_map(|line| line.strip_prefix(name));
        value.unwrap_or_default().trim_matches('"')
    };
    let command = match field("ID=") {
        _ if in_container() => String::new(),
        "ubuntu" => format!(": sudo apt install linux-generic-hwe-{}", field("VERSION_ID=")),
        "debian" => format!(
            ": sudo apt install -t {}-backports linux-image-amd64",
            field("VERSION_CODENAME=")
        ),
        "fedora" | "rhel" | "centos" | "rocky" | "almalinux" => ": sudo dnf upgrade kernel".into(),
        _ => String::new(),
    };
    boot(&format!("Linux {version} or later{command}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_compare_by_number() {
        assert_eq!(parse_release("6.12.9+bpo-cloud-amd64"), Some((6, 12)));
        assert_eq!(parse_release("6.1-rc3"), Some(OLDEST));
        assert!(parse_release("5.15.0-91-generic") < Some(OLDEST));
        assert!(parse_release("10.0.1") > Some(OLDEST));
        assert_eq!(parse_release("custom"), None);
    }
}
