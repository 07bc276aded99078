//! Getting privilege for the tracer, and keeping it from the command and the output.

mod invoker;
mod sudo;

pub use invoker::{Invoker, as_invoker};
pub use sudo::{Launcher, SudoTracer, Ticket, obtain, should_ask_sudo};
