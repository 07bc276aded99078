//! The records in the event ring. They carry names and notices, never bytes.

use crate::{
    plain_struct,
    process::Identity,
    unwind::{Hijack, MAX_HIJACKS, Registers},
};

/// Values of [`Header::tag`].
pub mod tag {
    pub const FORKED: u32 = 1;
    pub const EXECED: u32 = 2;
    pub const ENDED: u32 = 3;
    /// The thread that a process's uprobes are tied to has exited before the others.
    pub const ANCHOR_EXITED: u32 = 4;
    pub const CODE_MAPPED: u32 = 5;
    pub const STACK_PAGE: u32 = 6;
    pub const STACK: u32 = 7;
    pub const PYTHON_CODE: u32 = 8;
    pub const PYTHON_WALK: u32 = 9;
}

plain_struct! {
    #[derive(Clone, Copy, Debug)]
    pub struct Header {
        pub tag: u32,
        pub process: u32,
    }
}

plain_struct! {
    /// A fork or an exec began a program image.
    #[derive(Clone, Copy, Debug)]
    pub struct Started {
        pub header: Header,
        pub identity: Identity,
        pub flags: u64,
        pub space: u64,
        /// At a fork, how many threads the parent had.
        pub threads: u64,
    }
}

plain_struct! {
    #[derive(Clone, Copy, Debug)]
    pub struct Ended {
        pub header: Header,
        pub flags: u64,
    }
}

pub const MAX_PATH_BYTES: usize = 2048;

plain_struct! {
    /// Followed by the file's path: names ending in a zero byte, from the file up to the root.
    #[derive(Clone, Copy, Debug)]
    pub struct CodeMapped {
        pub header: Header,
        pub space: u64,
        pub start: u64,
        pub end: u64,
        pub offset: u64,
        /// 0 if the mapping is anonymous, and [`UNSEEN_FILE`] if it could not be looked up.
        pub inode: u64,
        pub file_size: u64,
    }
}

pub const UNSEEN_FILE: u64 = u64::MAX;

pub const STACK_PAGE_WORDS: usize = 512;

plain_struct! {
    /// A page of a stack whose walk the daemon must finish. It comes before its [`StackHeader`].
    pub struct StackPage {
        pub header: Header,
        pub stack: u64,
        pub address: u64,
        pub words: [u64; STACK_PAGE_WORDS],
    }
}

plain_struct! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct NativeFrame {
        /// Within the instruction being run.
        pub address: u64,
        pub sp: u64,
    }
}

plain_struct! {
    /// Followed by `frames` [`NativeFrame`]s, the innermost first.
    #[derive(Clone, Copy, Debug)]
    pub struct StackHeader {
        pub header: Header,
        pub stack: u64,
        pub space: u64,
        /// The probed function, if it has returned and so is not among the frames.
        pub leaf: u64,
        pub frames: u32,
        /// One of [`crate::unwind::state`]. A walk that is still going has run out of frames.
        pub state: u32,
        /// Those of the last frame.
        pub registers: Registers,
        pub hijacks: [Hijack; MAX_HIJACKS],
    }
}
