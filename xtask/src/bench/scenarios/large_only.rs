use anyhow::Result;

use super::Scenario;
use crate::bench::Bench;
use crate::bench::table::Limit::{AtLeast, AtMost};
use crate::bench::tool::Tool;
use crate::bench::workload::{Allocator, Churn};

pub const SCENARIO: Scenario =
    Scenario { name: "large-only", about: "a mix of sizes, on each allocator", run };

fn run(bench: &mut Bench) -> Result<()> {
    let mixed = |allocator| Churn { allocator, mixed_sizes: true, ..Churn::TIGHT };
    let mut heaptrack_on_jemalloc = f64::NAN;
    for (name, allocator) in [
        ("shared jemalloc", Allocator::SharedJemalloc),
        ("static jemalloc", Allocator::StaticJemalloc),
        ("mimalloc", Allocator::Mimalloc),
        ("glibc", Allocator::Glibc),
    ] {
        let workload = mixed(allocator).build(bench);
        let title = format!("Mixed sizes on {name}");
        let [untraced, large_only, sampled, heaptrack] =
            [Tool::Untraced, Tool::LARGE_ONLY, Tool::DEFAULT, Tool::Heaptrack]
                .map(|tool| workload.under(tool));
        // heaptrack waits for ever on a static allocator, so its time on the shared one stands in.
        let [untraced, large_only] = if matches!(allocator, Allocator::StaticJemalloc) {
            let [untraced, large_only, _] =
                bench.measure(&title, Churn::UNIT, [untraced, large_only, sampled])?;
            [untraced, large_only]
        } else {
            let [untraced, large_only, _, heaptrack] =
                bench.measure(&title, Churn::UNIT, [untraced, large_only, sampled, heaptrack])?;
            if !matches!(allocator, Allocator::SharedJemalloc) {
                continue;
            }
            heaptrack_on_jemalloc = heaptrack.median();
            [untraced, large_only]
        };
        let (cost, lead) =
            (large_only.over(&untraced), heaptrack_on_jemalloc / large_only.median());
        bench.target(&format!("{title}: `--large-only` ÷ untraced"), cost, AtMost(3.0));
        bench.target(&format!("{title}: heaptrack ÷ `--large-only`"), lead, AtLeast(5.0));
    }
    Ok(())
}
