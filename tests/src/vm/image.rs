//! The guests' kernels and root file system, made once from Debian 12's packages.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use super::Kernel;
use crate::setup::{self, as_root, output_of, say};

pub const INIT_PATH: &str = "/usr/local/sbin/guest-init";
const INIT: &str = include_str!("init.sh");
const ROOT_BYTES: u64 = 8 << 30;
/// Disks are numbered in the order that they answer, so the kernel is told the partition's id.
pub const ROOT_DEVICE: &str = "PARTUUID=6d656d74-01";
const PARTITION_TABLE: &str = "label-id: 0x6d656d74\nstart=1MiB\n";
/// systemd, and what the workloads load. They are compiled on the host.
const PACKAGES: &str = "systemd-sysv,curl,iproute2,procps,python3,redis-server,sudo,\
                        libjemalloc2,libmimalloc2.0,libstdc++6,libtcmalloc-minimal4,musl";
/// Stops services and timers that would only slow the emulated boot.
const QUIETEN: &str = "cd \"$1\"/etc/systemd/system && rm -rf *.wants redis.service && \
                       ln -s /dev/null getty.target";

/// A kernel image. NVMe and ext4 are built into the cloud kernels, so no modules are needed.
pub fn kernel(kernel: Kernel) -> Result<PathBuf> {
    let folder = setup::cached(&format!("guest/{}", kernel.package()), |folder| {
        say(format_args!("downloading from Debian: {}", kernel.package()));
        let mut apt_get = setup::apt_get();
        let depends = output_of(Command::new("apt-cache").args(["depends", kernel.package()]))?;
        let image = (depends.lines().find_map(|line| line.trim().strip_prefix("Depends: ")))
            .with_context(|| format!("{} names no kernel", kernel.package()))?;
        output_of(apt_get.args(["download", image]).current_dir(folder))?;
        let unpack = "dpkg-deb --fsys-tarfile *.deb | tar -xO --wildcards './boot/vmlinuz-*' \
                      >vmlinuz && rm -f *.deb";
        output_of(Command::new("sh").args(["-c", unpack]).current_dir(folder)).map(drop)
    })?;
    Ok(folder.join("vmlinuz"))
}

/// A disk with a minimal Debian 12.
pub fn root() -> Result<PathBuf> {
    let name = format!("guest/root-{}", setup::digest([PACKAGES, QUIETEN, INIT]));
    let folder = setup::cached(&name, |folder| {
        setup::debian(&["mmdebstrap", "e2fsprogs", "fdisk"])?;
        say("installing Debian 12 into a disk image for the guests");
        let (tree, init, image) = (folder.join("tree"), folder.join("init"), folder.join("root"));
        fs::write(&init, INIT)?;
        fs::set_permissions(&init, fs::Permissions::from_mode(0o755))?;
        output_of(
            as_root("mmdebstrap")
                .args(["--variant=apt", "--aptopt=Acquire::Retries 3", "--include", PACKAGES])
                .arg(format!("--customize-hook=cp '{}' \"$1\"{INIT_PATH}", init.display()))
                .arg(format!("--customize-hook={QUIETEN}"))
                .arg("bookworm")
                .arg(&tree),
        )?;
        File::create(&image)?.set_len(ROOT_BYTES)?;
        let partition = format!("echo '{PARTITION_TABLE}' | /sbin/sfdisk -q \"$0\"");
        output_of(Command::new("sh").args(["-c", &partition]).arg(&image))?;
        let format =
            ["-qFt", "ext4", "-O", "^has_journal,^metadata_csum", "-Eoffset=1048576", "-d"];
        output_of(as_root("/sbin/mke2fs").args(format).arg(&tree).arg(&image).arg("7G"))?;
        output_of(as_root("rm").args(["-rf", "--one-file-system"]).arg(&tree)).map(drop)
    })?;
    Ok(folder.join("root"))
}
