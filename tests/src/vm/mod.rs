//! QEMU guests, for older kernels and for whatever needs a whole host: systemd, OOM kills.
//!
//! A guest is emulated in software and has no network card. Its disk forgets every change.

mod image;

use std::fs;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::Duration;
use std::{fmt, thread};

use anyhow::Result;
use nix::sys::prctl;
use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::setup::{self, output_of};
use crate::{Child, Finished, TIME_LIMIT, binary, or_fail};

/// Where a guest has the binary under test.
pub const BINARY: &str = "/usr/bin/memtrace";
const AGENT_UNIT: &str = "test-agent.service";

/// Debian 12's cloud kernels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kernel {
    /// Has no multi-attach for uprobes.
    Linux6_1,
    Linux6_12,
}

impl Kernel {
    pub const ALL: [Self; 2] = [Self::Linux6_1, Self::Linux6_12];

    fn package(self) -> &'static str {
        match self {
            Self::Linux6_1 => "linux-image-cloud-amd64",
            Self::Linux6_12 => "linux-image-6.12-cloud-amd64",
        }
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Linux6_1 => "6.1",
            Self::Linux6_12 => "6.12",
        })
    }
}

/// A guest before its boot: Debian 12 with curl and python3, one CPU and 2 GiB.
pub struct Machine {
    kernel: Kernel,
    systemd: bool,
    time_limit: Duration,
    scratch: TempDir,
}

impl Machine {
    /// A guest with the binary under test at [`BINARY`].
    #[track_caller]
    pub fn new(kernel: Kernel) -> Self {
        Self::without_memtrace(kernel).file(binary(), BINARY)
    }

    #[track_caller]
    pub fn without_memtrace(kernel: Kernel) -> Self {
        let scratch = or_fail(TempDir::with_prefix("memtrace-guest-"));
        or_fail(fs::create_dir(scratch.path().join("files")));
        Self { kernel, systemd: false, time_limit: TIME_LIMIT, scratch }
    }

    /// Boots with systemd. Commands then run in `test-agent.service`.
    #[track_caller]
    pub fn systemd(mut self) -> Self {
        self.systemd = true;
        let unit = format!("[Service]\nExecStart={} serve\nOOMPolicy=continue\n", image::INIT_PATH);
        self.text(&format!("/etc/systemd/system/{AGENT_UNIT}"), &unit)
    }

    /// Replaces [`TIME_LIMIT`] for the boot and for each command.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.time_limit = limit;
        self
    }

    /// Copies a file or folder of the host to a path in the guest.
    #[track_caller]
    pub fn file(self, host: impl AsRef<Path>, guest: impl AsRef<Path>) -> Self {
        let (host, staged) = (host.as_ref(), self.stage(guest.as_ref()));
        or_fail(output_of(Command::new("cp").arg("-RHT").arg(host).arg(staged)));
        self
    }

    /// Writes a file in the guest.
    #[track_caller]
    pub fn text(self, guest: &str, content: &str) -> Self {
        or_fail(fs::write(self.stage(guest.as_ref()), content));
        self
    }

    /// Returns once the guest takes commands.
    #[track_caller]
    pub fn boot(self) -> Guest {
        let qemu = Child::spawn(&mut or_fail(self.qemu())).with_time_limit(self.time_limit);
        let mut guest = Guest { qemu, scratch: self.scratch };
        guest.qemu.expect("ready");
        guest
    }

    #[track_caller]
    fn stage(&self, guest: &Path) -> PathBuf {
        let staged = self.scratch.path().join("files").join(or_fail(guest.strip_prefix("/")));
        or_fail(fs::create_dir_all(staged.parent().expect("it lies in the scratch folder")));
        staged
    }

    fn qemu(&self) -> Result<Command> {
        setup::debian(&["qemu-system-x86"])?;
        let scratch = self.scratch.path();
        // The second disk is a bare archive. Naming no folders leaves the guest's own as they are.
        let pack = "find files ! -type d -printf '%P\\0' | tar -cf files.tar -C files --null -T -";
        output_of(Command::new("sh").args(["-c", pack]).current_dir(scratch))?;

        let mut qemu = Command::new("qemu-system-x86_64");
        qemu.args(["-accel", "tcg", "-nic", "none", "-nodefaults", "-display", "none"]);
        // One CPU, because emulated CPUs can miss each other's changes to kernel code.
        qemu.args(["-cpu", "max,la57=off", "-smp", "1", "-m", "2G", "-no-reboot"]);
        qemu.args(["-device", "nvme,serial=guest"]);
        for (number, disk) in [(1, image::root()?), (2, scratch.join("files.tar"))] {
            let disk = disk.display().to_string().replace(',', ",,");
            qemu.arg("-drive");
            qemu.arg(format!("id=disk{number},if=none,format=raw,snapshot=on,file={disk}"));
            qemu.args(["-device", &format!("nvme-ns,drive=disk{number},nsid={number}")]);
        }
        qemu.args(["-serial", "file:console", "-serial", "stdio"]).current_dir(scratch);
        qemu.arg("-kernel").arg(image::kernel(self.kernel)?).arg("-append").arg(format!(
            "root={} rootwait rw console=ttyS0 quiet panic=-1 mitigations=off \
             no_timer_check cryptomgr.notests nvme_core.io_timeout=600 \
             systemd.wants={AGENT_UNIT} init={} -- {}",
            image::ROOT_DEVICE,
            image::INIT_PATH,
            if self.systemd { "systemd" } else { "bare" }
        ));
        // SAFETY: the closure makes one prctl(2), which is async-signal-safe.
        unsafe { qemu.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)) };
        Ok(qemu)
    }
}

/// A running guest. It ends when dropped, or with the thread that booted it.
pub struct Guest {
    qemu: Child,
    scratch: TempDir,
}

impl Guest {
    /// Runs a script as root with `sh -e`. What it starts in the background keeps running.
    #[track_caller]
    pub fn sh(&mut self, script: &str) -> Finished {
        self.qemu.send(&script.bytes().map(|byte| format!("{byte:02X}")).collect::<String>());
        let reply = self.qemu.expect("done ");
        let [code, stdout, stderr] = reply.split(',').collect::<Vec<_>>()[..] else {
            panic!("the guest's reply is damaged: {reply}");
        };
        let status = ExitStatus::from_raw(or_fail(code.parse::<i32>()) << 8);
        Finished { status, stdout: from_hex(stdout), stderr: from_hex(stderr) }
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        if thread::panicking() {
            let console = fs::read(self.scratch.path().join("console")).unwrap_or_default();
            eprintln!("--- the guest's console\n{}", String::from_utf8_lossy(&console));
        }
    }
}

fn from_hex(hex: &str) -> String {
    let byte_at = |index| or_fail(u8::from_str_radix(&hex[index..index + 2], 16));
    let bytes: Vec<u8> = (0..hex.len()).step_by(2).map(byte_at).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}
