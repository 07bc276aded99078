//! The options that say how to trace.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use memtrace_common::sampling::MAX_INTERVAL;

use crate::{
    collect::{Capacities, TraceOptions},
    model::{HeapMode, format_size, parse_duration, parse_size},
};

const DEFAULT_SAMPLE_INTERVAL: u64 = 64 << 10;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);
const RING_SIZES: std::ops::RangeInclusive<u64> = 64 << 10..=1 << 30;
const MAX_ENTRIES: i64 = 1 << 27;
/// `--exact` has room for this many times the usual blocks and stacks.
const EXACT_ROOM: u32 = 4;

/// Those of `run` and `attach`.
#[derive(clap::Args)]
pub struct TracingArgs {
    /// The folder for the capture, flamegraph.svg and report.html [default: memtrace-COMM-PID]
    #[arg(short, long, value_name = "DIR")]
    pub output: Option<PathBuf>,
    /// Replace a capture that is in the folder already
    #[arg(long)]
    pub force: bool,
    /// Leave the text of Python source files out of the capture and the reports
    #[arg(long)]
    pub no_source: bool,
    /// Serve metrics and reports over HTTP, such as on 127.0.0.1:9847. Port 0 picks a free one
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<SocketAddr>,
    #[command(flatten)]
    pub collection: CollectionArgs,
}

/// Those that the daemon takes too.
#[derive(Clone, Default, clap::Args)]
pub struct CollectionArgs {
    /// Mean bytes between recorded blocks. Larger blocks are always recorded [default: 64KiB, in
    /// the daemon 512KiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_sample_interval, group = "heap_mode")]
    sample_interval: Option<u64>,
    /// Record every block
    #[arg(long, group = "heap_mode")]
    exact: bool,
    /// Record only blocks of 16 KiB or more, at far lower cost where the allocator allows
    #[arg(long, group = "heap_mode")]
    large_only: bool,
    /// Place no allocator probes: resident and GPU memory only
    #[arg(long, group = "heap_mode")]
    no_heap: bool,
    /// Time between snapshots [default: short at first and lengthening, in the daemon 10s]
    #[arg(long, value_name = "DURATION", value_parser = parse_interval)]
    pub interval: Option<Duration>,
    /// Also look for an allocator whose symbols begin with this, as in PREFIXmalloc. Can be repeated
    #[arg(long, value_name = "PREFIX")]
    allocator_prefix: Vec<String>,
    /// Do not ask NVIDIA's driver for its account of GPU memory
    #[arg(long)]
    no_nvml: bool,
    #[command(flatten)]
    capacities: CapacityArgs,
}

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Capacities")]
struct CapacityArgs {
    /// Recorded blocks that can be live at once [default: 1048576, with --exact 4194304]
    #[arg(long, value_name = "N", value_parser = entries())]
    max_blocks: Option<u32>,
    /// Distinct stacks in all running processes [default: 262144, with --exact 1048576]
    #[arg(long, value_name = "N", value_parser = entries())]
    max_stacks: Option<u32>,
    /// Processes [default: 32768]
    #[arg(long, value_name = "N", value_parser = entries())]
    max_processes: Option<u32>,
    /// Threads [default: 65536]
    #[arg(long, value_name = "N", value_parser = entries())]
    max_threads: Option<u32>,
    /// 8 MiB stretches of address space with resident pages [default: 131072]
    #[arg(long, value_name = "N", value_parser = entries())]
    max_regions: Option<u32>,
    /// Anonymous mappings in one process, rounded up to a multiple of 128 [default: 65536]
    #[arg(long, value_name = "N", value_parser = entries())]
    max_mappings: Option<u32>,
    /// The ring that carries stacks' descriptions, rounded up to a power of two [default: 16MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_ring_size)]
    ring_size: Option<u32>,
}

fn entries() -> impl clap::builder::TypedValueParser<Value = u32> {
    clap::value_parser!(u32).range(1..=MAX_ENTRIES)
}

fn parse_size_within(text: &str, sizes: std::ops::RangeInclusive<u64>) -> Result<u64, String> {
    let outside = || {
        format!("give a size from {} to {}", format_size(*sizes.start()), format_size(*sizes.end()))
    };
    Some(parse_size(text)?).filter(|size| sizes.contains(size)).ok_or_else(outside)
}

fn parse_sample_interval(text: &str) -> Result<u64, String> {
    parse_size_within(text, 1..=MAX_INTERVAL)
}

fn parse_ring_size(text: &str) -> Result<u32, String> {
    Ok(parse_size_within(text, RING_SIZES)?.next_power_of_two() as u32)
}

fn parse_interval(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?)
        .filter(|interval| *interval >= SHORTEST_INTERVAL)
        .ok_or_else(|| "give 10ms or more".into())
}

impl CollectionArgs {
    /// The mode that the options ask for, if they do.
    pub fn heap_mode(&self) -> Option<HeapMode> {
        let flags = [
            (self.exact, HeapMode::Exact),
            (self.large_only, HeapMode::LargeOnly),
            (self.no_heap, HeapMode::Off),
        ];
        let flagged = flags.into_iter().find_map(|(is_set, mode)| is_set.then_some(mode));
        flagged.or(self.sample_interval.map(|interval_bytes| HeapMode::Sampled { interval_bytes }))
    }

    pub fn options(&self) -> TraceOptions {
        let (given, usual) = (&self.capacities, Capacities::default());
        let room = if self.exact { EXACT_ROOM } else { 1 };
        TraceOptions {
            heap: self
                .heap_mode()
                .unwrap_or(HeapMode::Sampled { interval_bytes: DEFAULT_SAMPLE_INTERVAL }),
            interval: self.interval,
            follow_children: true,
            allocator_prefixes: self.allocator_prefix.clone(),
            nvml: !self.no_nvml,
            capacities: Capacities {
                blocks: given.max_blocks.unwrap_or(usual.blocks * room),
                stacks: given.max_stacks.unwrap_or(usual.stacks * room),
                processes: given.max_processes.unwrap_or(usual.processes),
                threads: given.max_threads.unwrap_or(usual.threads),
                regions: given.max_regions.unwrap_or(usual.regions),
                mappings: given.max_mappings.unwrap_or(usual.mappings),
                ring_bytes: given.ring_size.unwrap_or(usual.ring_bytes),
                ..usual
            },
        }
    }
}
