//! Named frames and stacks.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Frames from the root to the leaf, without the process's own frame. The collector hands out
/// one allocation for each distinct frame and stack, so pointers can serve as cache keys.
pub type Stack = Arc<[Arc<Frame>]>;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    /// A demangled native name, a qualified Python name, or a [`marker`].
    pub name: String,
    pub language: Language,
    pub role: Role,
    /// The source file.
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The path of the executable or library.
    pub module: Option<String>,
    /// The compiler merged this function into the frame before it.
    pub inlined: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Language {
    Native,
    Python,
    /// Named by a perf map.
    Jit,
    /// A frame of memtrace's own.
    Marker,
}

/// Whose code a frame is, which decides whether it can be a stack's site.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Role {
    /// Native code outside the roles below, or the user's own Python.
    Application,
    /// Python code in an installed package.
    Package,
    /// The language's standard library, libc included.
    Standard,
    /// The Python interpreter's native code and its import machinery. Reports fold it away.
    Interpreter,
    Allocator,
}

/// The names of memtrace's own frames.
pub mod marker {
    /// Resident pages that were there when tracing began.
    pub const BEFORE_ATTACH: &str = "[before attach]";
    /// Resident pages that a forked process got from its parent.
    pub const INHERITED: &str = "[inherited at fork]";
    /// The part of a total that no stack accounts for.
    pub const UNEXPLAINED: &str = "[unexplained]";
    /// Stands at the root of a walk that did not reach its thread's start.
    pub const INCOMPLETE: &str = "[incomplete stack]";
    /// Stands at the root of a stack that is deeper than memtrace walks.
    pub const TOO_DEEP: &str = "[stack too deep]";
    /// The bytes are right, but the stack's description did not fit in the event ring.
    pub const STACK_LOST: &str = "[stack lost]";
    /// The bytes are right, but the kernel's table of stacks was full.
    pub const STACK_TABLE_FULL: &str = "[stack table full]";
    /// A Python frame whose code object could not be read.
    pub const UNREADABLE_FRAME: &str = "[unreadable Python frame]";
    /// What NVML counts for a process beyond the allocations that were traced.
    pub const GPU_UNTRACKED: &str = "[CUDA context and untracked]";
    /// Joins a native thread's frames to the Python line that is inferred to wait for it.
    pub const WORKER_THREAD: &str = "[worker thread]";
    /// Stands before [`WORKER_THREAD`] when more than one Python thread could be the one waiting.
    pub const SEVERAL_THREADS: &str = "[one of several Python threads]";
    /// Stands for the middle of a very deep Python stack.
    pub const FRAMES_OMITTED: &str = "[frames omitted]";
}

impl Frame {
    pub fn marker(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            language: Language::Marker,
            role: Role::Standard,
            file: None,
            line: None,
            module: None,
            inlined: false,
        }
    }
}
