//! Reading a CPython process's frames from outside it.
//!
//! The BPF programs run this code, so whatever changes in a loop lives in [`Scratch`], a map
//! value: the verifier does not track its contents, and so checks each loop's body once.

mod code;
mod frames;
mod layout;
mod reader;
mod threads;

pub use code::{CodeEvent, MAX_PIECE_BYTES, MAX_TABLE_BYTES, Part, Piece};
pub use frames::{Frame, INNER_FRAMES, KEPT_FRAMES, Link, UNKNOWN_ANCHOR, Walk, WalkEvent};
pub use layout::{Interpreter, Layout};
pub use reader::{Reader, Target};

use crate::{plain_struct, unwind::mix};

plain_struct! {
    /// Working space for one stack.
    #[derive(Clone, Copy)]
    pub struct Scratch {
        /// The result of [`Reader::capture`].
        pub event: WalkEvent,
        /// Stands for the walk in the stack's id.
        pub digest: u64,
        fields: reader::Fields,
        code: code::Code,
        chain: frames::Chain,
        search: threads::Search,
    }
}
