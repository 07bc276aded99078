use anyhow::Result;

use super::Scenario;
use crate::bench::Bench;
use crate::bench::table::Limit::{AtLeast, AtMost};
use crate::bench::table::Row;
use crate::bench::tool::Tool;
use crate::bench::workload::{Allocator, Churn};

pub const SCENARIO: Scenario =
    Scenario { name: "loop", about: "malloc(64) and free, 20 frames deep: the worst case", run };

fn run(bench: &mut Bench) -> Result<()> {
    use Tool::{Floor, Heaptrack, JemallocProfiler, Memleak, Untraced};

    let glibc = Churn::TIGHT.build(bench);
    let tools = [Untraced, Floor, Tool::DEFAULT, Tool::EXACT, Memleak, Heaptrack];
    let [_, rows @ .., _] =
        bench.measure("Tight loop on glibc", Churn::UNIT, tools.map(|tool| glibc.under(tool)))?;
    add_targets(bench, "glibc", rows, 3.0);

    let jemalloc = Churn { allocator: Allocator::SharedJemalloc, ..Churn::TIGHT }.build(bench);
    let tools = [Untraced, Floor, Tool::DEFAULT, Tool::EXACT, Memleak, Heaptrack, JemallocProfiler];
    let contenders = tools.map(|tool| jemalloc.under(tool));
    let [_, rows @ .., _, _] = bench.measure("Tight loop on jemalloc", Churn::UNIT, contenders)?;
    add_targets(bench, "jemalloc", rows, 4.0);
    Ok(())
}

fn add_targets(bench: &mut Bench, allocator: &str, rows: [Row; 4], lead_over_memleak: f64) {
    let [floor, sampled, exact, memleak] = rows;
    let lost: u64 = exact.samples.iter().map(|sample| sample.lost).sum();
    for (measure, value, limit) in [
        ("default ÷ empty probes", sampled.over(&floor), AtMost(1.15)),
        ("memleak ÷ default", memleak.over(&sampled), AtLeast(lead_over_memleak)),
        ("memleak ÷ `--exact`", memleak.over(&exact), AtLeast(1.5)),
        ("events lost by `--exact`", lost as f64, AtMost(0.0)),
    ] {
        bench.target(&format!("Tight loop on {allocator}: {measure}"), value, limit);
    }
}
