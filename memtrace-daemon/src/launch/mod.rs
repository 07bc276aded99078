//! Starting a command, holding it while probes are placed, and standing in for it meanwhile.
//!
//! The command's parent and its tracer are one process when memtrace has privilege. Otherwise the
//! parent stays with the user and the tracer runs under sudo.

mod child;
mod hold;
mod inherited;
mod relay;
mod restart;
mod self_tracing;
mod signals;
mod supervise;
mod wait;
mod witness;

pub use child::{NotStarted, Waiting};
pub use relay::Relay;
pub use supervise::{hold_for_launcher, run_held, run_unheld};
