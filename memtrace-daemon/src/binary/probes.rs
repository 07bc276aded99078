//! Where a file's allocators are probed.

use memtrace_common::probe::Signature;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProbeOptions {
    /// Symbol prefixes from `--allocator-prefix`.
    pub prefixes: Vec<String>,
    /// Small blocks may go unseen, so slow paths can stand in for the entry points.
    pub large_only: bool,
    /// The kernel's return probes are unsafe, so every call is finished at a `ret` instruction.
    pub no_return_probes: bool,
    /// The kernel can leave out a return probe call by call.
    pub optional_returns: bool,
}

#[derive(Clone, Debug, Default)]
pub struct ProbePlan {
    pub allocators: Vec<AllocatorProbes>,
    /// Each names the file and an allocator in it that cannot be probed.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct AllocatorProbes {
    pub name: &'static str,
    /// No offset occurs twice in a plan.
    pub probes: Vec<Probe>,
    /// Small blocks take no trap.
    pub slow_paths_only: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Probe {
    /// In the file.
    pub offset: u64,
    pub signature: Signature,
    /// A return probe goes on the same instruction.
    pub catch_return: bool,
}
