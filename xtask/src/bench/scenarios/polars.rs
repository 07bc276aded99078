use anyhow::Result;

use super::Scenario;
use crate::bench::Bench;
use crate::bench::table::Limit::AtMost;
use crate::bench::tool::Tool::{self, Heaptrack, Memleak, Memray, Untraced};
use crate::bench::workload::Workload;

pub const SCENARIO: Scenario =
    Scenario { name: "polars", about: "a left join of two frames of 10 million rows", run };

fn run(bench: &mut Bench) -> Result<()> {
    let join = Workload::python("polars_job.py", &["polars==2.2.0"]);
    let tools = [Untraced, Tool::DEFAULT, Tool::LARGE_ONLY, Memleak, Heaptrack, Memray];
    let [untraced, traced, ..] =
        bench.measure("polars join", "s", tools.map(|tool| join.under(tool)))?;
    bench.target("polars join: default ÷ untraced", traced.over(&untraced), AtMost(1.25));
    let seconds = traced.median_of(|sample| sample.seconds_to_finish);
    bench.target("polars join: from its exit to the written report, s", seconds, AtMost(2.0));
    Ok(())
}
