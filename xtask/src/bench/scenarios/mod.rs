//! One file for each thing measured.

mod budget;
mod daemon;
mod large_only;
mod no_heap;
mod polars;
mod programs;
mod reports;
mod scaling;
mod startup;
mod tight_loop;

use anyhow::Result;

use super::Bench;

pub struct Scenario {
    /// Selects it on the command line.
    pub name: &'static str,
    pub about: &'static str,
    pub run: fn(&mut Bench) -> Result<()>,
}

pub const SCENARIOS: &[Scenario] = &[
    tight_loop::SCENARIO,
    large_only::SCENARIO,
    scaling::SCENARIO,
    no_heap::SCENARIO,
    startup::SCENARIO,
    programs::REDIS,
    programs::SQLITE,
    programs::JSON,
    polars::SCENARIO,
    reports::SCENARIO,
    daemon::SCENARIO,
    budget::SCENARIO,
];
