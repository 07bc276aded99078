use anyhow::Result;

use super::Scenario;
use crate::bench::Bench;
use crate::bench::table::Limit::AtMost;
use crate::bench::tool::Tool;
use crate::bench::workload::Churn;

pub const SCENARIO: Scenario =
    Scenario { name: "scaling", about: "more threads, live blocks and stacks", run };

fn run(bench: &mut Bench) -> Result<()> {
    let threads = [1, 2].map(|threads| (threads, Churn { threads, ..Churn::TIGHT }));
    let blocks =
        [20_000, 200_000].map(|count| (count, Churn { live_blocks: count, ..Churn::TIGHT }));
    let stacks = [500, 5_000].map(|stacks| (stacks, Churn { stacks, ..Churn::TIGHT }));
    compare(bench, "threads", threads, Tool::DEFAULT)?;
    compare(bench, "threads", threads, Tool::EXACT)?;
    // Sampling would record too few of the blocks and stacks to fill anything.
    compare(bench, "live blocks", blocks, Tool::EXACT)?;
    compare(bench, "stacks", stacks, Tool::EXACT)
}

fn compare(bench: &mut Bench, what: &str, sizes: [(u32, Churn); 2], tool: Tool) -> Result<()> {
    let [(few, small), (many, large)] = sizes.map(|(count, churn)| (count, churn.build(bench)));
    let title = format!("More {what}, under {}", tool.label());
    let contenders = [
        small.under(Tool::Untraced).labelled(&format!("{few}, untraced")),
        small.under(tool).labelled(&few.to_string()),
        large.under(Tool::Untraced).labelled(&format!("{many}, untraced")),
        large.under(tool).labelled(&many.to_string()),
    ];
    let [_, with_few, _, with_many] = bench.measure(&title, Churn::UNIT, contenders)?;
    bench.target(&format!("{title}: {many} ÷ {few}"), with_many.over(&with_few), AtMost(1.3));
    Ok(())
}
