//! The kernel half, as the rest of memtrace sees it. Only this module uses aya.

mod books;
mod btf;
mod capacity;
mod closer;
mod events;
mod load;
mod multi;
mod syscall;
mod table;
mod uprobes;

pub use books::{Books, Target};
pub use capacity::Capacities;
pub use closer::Closer;
pub use events::{Event, Events};
pub use load::{Kernel, Setup};
pub use uprobes::{
    ENTRY_PROGRAM, EXIT_PROGRAM, Link, Point, RETURN_PROGRAM, Reach, SESSION_PROGRAM, Uprobes,
};
