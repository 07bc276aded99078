//! Where one interpreter keeps what the walk reads.

use crate::plain_struct;

plain_struct! {
    /// The interpreter of one process.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Interpreter {
        /// The address of `_PyRuntime`.
        pub runtime: u64,
        /// The address of `PyCode_Type`.
        pub code_type: u64,
        pub layout: Layout,
    }
}

plain_struct! {
    /// Offsets in bytes. Those that only some builds have are 0 in the others.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Layout {
        /// The 12 of 3.12.
        pub minor: u32,
        pub runtime_interpreters: u32,
        pub interpreter_next: u32,
        pub interpreter_threads: u32,

        pub thread_next: u32,
        pub thread_interpreter: u32,
        /// The `pthread_t`, which is the thread pointer in glibc and musl.
        pub thread_id: u32,
        /// Absent where the C frame holds the current frame.
        pub thread_frame: u32,
        /// 3.10 to 3.12 chain a small record on the C stack for each call of the evaluator.
        pub thread_c_frame: u32,
        pub c_frame_previous: u32,
        pub c_frame_frame: u32,

        pub frame_previous: u32,
        pub frame_code: u32,
        pub frame_instruction: u32,
        /// `is_entry` in 3.11, `owner` since.
        pub frame_entry: u32,
        /// Free-threaded builds from 3.14 give each thread its own copy of the bytecode.
        pub frame_copy: u32,

        pub object_type: u32,
        pub type_name: u32,

        pub code_name: u32,
        pub code_file: u32,
        pub code_line_table: u32,
        pub code_first_line: u32,
        pub code_instructions: u32,
        pub code_copies: u32,

        /// The same in `bytes` and `str`.
        pub length: u32,
        pub bytes_data: u32,
        pub text_state: u32,
        /// The place in the state of three bits of width, which `compact` and `ascii` follow.
        pub text_width_bit: u32,
        pub ascii_data: u32,
        pub text_data: u32,

        /// How much to read of each structure to have all the fields above.
        pub thread_bytes: u32,
        pub frame_bytes: u32,
        pub code_bytes: u32,
        pub text_bytes: u32,
    }
}

impl Layout {
    /// The most that is read of one structure.
    pub const MAX_BYTES: u32 = 256;

    /// Fills in how much to read of each structure. `None` if that is too much.
    pub fn measured(self) -> Option<Self> {
        let span = |offsets: &[u32]| {
            let last = offsets.iter().max()?;
            (*last < Self::MAX_BYTES).then(|| last / 8 * 8 + 8)
        };
        Some(Self {
            thread_bytes: span(&[
                self.thread_next,
                self.thread_interpreter,
                self.thread_id,
                self.thread_frame,
                self.thread_c_frame,
            ])?,
            frame_bytes: span(&[
                self.frame_previous,
                self.frame_code,
                self.frame_instruction,
                self.frame_entry,
                self.frame_copy,
            ])?,
            code_bytes: span(&[
                self.object_type,
                self.code_name,
                self.code_file,
                self.code_line_table,
                self.code_first_line,
            ])?,
            text_bytes: span(&[self.length, self.text_state])?,
            ..self
        })
    }
}
