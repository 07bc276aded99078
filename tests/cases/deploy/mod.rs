//! What `deploy/` ships: packages, dashboards, alerts and container definitions.

mod definitions;
mod fleet;
mod packages;

use std::path::PathBuf;

use memtrace_tests::setup;

fn deploy(path: &str) -> PathBuf {
    setup::workspace().join("deploy").join(path)
}
