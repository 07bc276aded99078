//! The sizes of the kernel's tables.

/// Entries take memory only while they exist, but each unit of capacity costs 16 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacities {
    /// Recorded blocks that are live, in all processes.
    pub blocks: u32,
    /// Stacks, counted once for each process and kind of memory.
    pub stacks: u32,
    pub processes: u32,
    pub threads: u32,
    /// 8 MiB stretches of address space with resident pages.
    pub regions: u32,
    /// Anonymous mappings in one process.
    pub mappings: u32,
    pub unwind_rules: u32,
    /// A power of two.
    pub ring_bytes: u32,
}

impl Default for Capacities {
    fn default() -> Self {
        Self {
            blocks: 1 << 20,
            stacks: 1 << 18,
            processes: 1 << 15,
            threads: 1 << 16,
            regions: 1 << 17,
            mappings: 1 << 16,
            unwind_rules: 1 << 18,
            ring_bytes: 16 << 20,
        }
    }
}
