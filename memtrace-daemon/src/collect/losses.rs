//! What each way of losing data is called, and what it means for the reader.

use memtrace_common::process::Loss;

use crate::model::{Memory, Warning};

pub const RULE_TABLE_FULL: &str = "unwind_table_full";

pub fn reason(loss: Loss) -> &'static str {
    explain(loss).0
}

pub fn warning(loss: Loss) -> Warning {
    let (reason, memory, text) = explain(loss);
    Warning { memory, text: format!("{text} The count is under {reason}.") }
}

fn explain(loss: Loss) -> (&'static str, Option<Memory>, &'static str) {
    match loss {
        Loss::BlockTableFull => (
            "block_table_full",
            Some(Memory::Heap),
            "The table of live blocks was full, so some blocks count as allocated but not as live or at the peak. Raise --max-blocks, or sample.",
        ),
        Loss::StackTableFull => (
            "stack_table_full",
            None,
            "The table of stacks was full, so some memory is under [stack table full]. Raise --max-stacks.",
        ),
        Loss::EventRingFull => (
            "event_ring_full",
            None,
            "The event ring overran. All bytes are counted, but some may be under [stack lost]. Raise --ring-size.",
        ),
        Loss::PageTableFull => (
            "page_table_full",
            Some(Memory::Resident),
            "The table of page owners was full, so some resident memory is under [unexplained]. Raise --max-regions.",
        ),
        Loss::MappingTableFull => (
            "mapping_table_full",
            Some(Memory::Mapped),
            "The table of mappings was full, so some count as allocated but not as live or at the peak. Raise --max-mappings.",
        ),
        Loss::ProcessTableFull => (
            "process_table_full",
            None,
            "The table of processes was full, so some processes are missing. Raise --max-processes.",
        ),
        Loss::ThreadTableFull => (
            "thread_table_full",
            Some(Memory::Heap),
            "The table of threads was full, so some threads' blocks count as allocated but not as live or at the peak. Raise --max-threads.",
        ),
        Loss::CallsTooDeep => (
            "calls_too_deep",
            Some(Memory::Heap),
            "Allocator calls interrupted each other too deeply, so the innermost count as allocated but not as live or at the peak.",
        ),
        Loss::GpuTableFull => (
            "gpu_table_full",
            None,
            "A table of CUDA blocks or threads was full, so some GPU and pinned memory is missing. \
             Raise --max-blocks or --max-threads.",
        ),
        Loss::WalkersBusy => (
            "walkers_busy",
            None,
            "Too many threads were walking their stacks at once, so some memory is under [stack lost].",
        ),
    }
}
