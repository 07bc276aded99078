use anyhow::Result;

use super::Scenario;
use crate::bench::Bench;
use crate::bench::table::Limit::AtMost;
use crate::bench::tool::Tool;
use crate::bench::workload::{Churn, Workload};

pub const SCENARIO: Scenario = Scenario { name: "no-heap", about: "resident memory alone", run };

fn run(bench: &mut Bench) -> Result<()> {
    // The jemalloc of this polars has no symbols, so only resident memory can explain it.
    let join = Workload::python("polars_job.py", &["polars==0.16.16"]);
    let tight_loop = Churn::TIGHT.build(bench);
    for (title, unit, workload, limit) in [
        ("Resident memory of the polars 0.16.16 join", "s", &join, 1.1),
        ("Resident memory of the tight loop", Churn::UNIT, &tight_loop, 1.01),
    ] {
        let contenders = [Tool::Untraced, Tool::NO_HEAP].map(|tool| workload.under(tool));
        let [untraced, traced] = bench.with_more_rounds(3).measure(title, unit, contenders)?;
        bench.target(&format!("{title}: traced ÷ untraced"), traced.over(&untraced), AtMost(limit));
    }
    Ok(())
}
