use anyhow::Result;

use super::Scenario;
use crate::bench::Bench;
use crate::bench::tool::Tool::{self, Heaptrack, JemallocProfiler, Memleak, Memray, Untraced};
use crate::bench::workload::Workload;

pub const REDIS: Scenario =
    Scenario { name: "redis", about: "50,000 SETs and GETs from redis-benchmark", run: redis };
pub const SQLITE: Scenario =
    Scenario { name: "sqlite", about: "an in-memory database of 200,000 rows", run: sqlite };
pub const JSON: Scenario =
    Scenario { name: "json", about: "200,000 records through Python's json", run: json };

fn redis(bench: &mut Bench) -> Result<()> {
    let redis = Workload::redis()?;
    let tools = [Untraced, Tool::DEFAULT, Tool::LARGE_ONLY, Memleak, Heaptrack, JemallocProfiler];
    bench.measure("Redis", "s", tools.map(|tool| redis.under(tool))).map(drop)
}

fn sqlite(bench: &mut Bench) -> Result<()> {
    let sqlite = Workload::sqlite();
    let tools = [Untraced, Tool::DEFAULT, Tool::NO_HEAP, Memleak, Heaptrack];
    bench.measure("SQLite", "s", tools.map(|tool| sqlite.under(tool))).map(drop)
}

fn json(bench: &mut Bench) -> Result<()> {
    let job = Workload::python("json_job.py", &[]);
    let tools = [Untraced, Tool::DEFAULT, Tool::NO_HEAP, Memleak, Heaptrack, Memray];
    bench.measure("Python JSON job", "s", tools.map(|tool| job.under(tool))).map(drop)
}
