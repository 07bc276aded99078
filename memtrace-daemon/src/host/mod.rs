//! What procfs and the cgroup tree say about this machine's processes.

pub mod cgroup;
pub mod clock;
pub mod maps;
pub mod pagemap;
pub mod process;
