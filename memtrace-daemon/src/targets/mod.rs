//! The daemon's policy: which processes it traces, and which carry heap probes. No I/O.

mod budget;
mod cuda_budget;
mod selector;

pub use budget::{Budget, BudgetRules, Candidate};
pub use cuda_budget::CudaBudget;
pub use selector::Selector;
