//! Whether this machine, this user and a given process can be traced, and what to do if not.

mod finding;
mod kernel;
mod return_probes;
mod rights;
mod target;

use anyhow::{Result, bail};

pub use finding::{Finding, Verdict};
pub use return_probes::return_probes_are_safe;
pub use target::check_target;

/// Fails with the first thing that rules tracing out, and its fix.
pub fn preflight() -> Result<()> {
    let findings = kernel::requirements().into_iter().chain(rights::requirements());
    match findings.into_iter().find(Finding::is_problem) {
        Some(Finding { text, fix: Some(fix), .. }) => bail!("{text}. Fix: {fix}"),
        Some(Finding { text, .. }) => bail!("{text}"),
        None => Ok(()),
    }
}

/// Whether becoming root is all that tracing needs.
pub fn lacks_only_privilege() -> bool {
    rights::root_would_help() && !kernel::requirements().iter().any(Finding::is_problem)
}

/// Everything about the kernel and privilege, for `doctor`.
pub fn examine() -> Vec<Finding> {
    [kernel::requirements(), kernel::comforts(), rights::requirements(), rights::comforts()]
        .concat()
}
