//! Names for code addresses. Only this module uses blazesym.

mod native;
mod perf_map;
mod role;

pub use native::{Detail, FileSymbols};
pub use perf_map::PerfMap;
