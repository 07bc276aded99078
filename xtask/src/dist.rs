//! Builds the packages.

use anyhow::Result;
use memtrace_tests::setup::{self, workspace};

use crate::cases::build_memtrace;
use crate::shell::{self, command, run};

pub fn main() -> Result<()> {
    setup::debian(&["binutils", "dpkg-dev"])?;
    let mut package = command(workspace().join("deploy/package.sh"));
    run(package.arg(build_memtrace()?).arg(shell::target().join("dist")))
}
