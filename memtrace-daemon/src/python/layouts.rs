//! The offsets of each supported CPython.

use anyhow::{Context, Result, bail, ensure};
use memtrace_common::python::Layout;

/// What 3.9 to 3.12 have in common.
fn before_3_13() -> Layout {
    Layout {
        thread_next: 8,
        thread_interpreter: 16,
        object_type: 8,
        type_name: 24,
        length: 16,
        bytes_data: 32,
        text_state: 32,
        text_width_bit: 2,
        ascii_data: 48,
        text_data: 72,
        ..Layout::default()
    }
}

/// For the versions that do not describe themselves. Their offsets hold for every patch release.
pub fn fixed(minor: u32) -> Option<Layout> {
    let v3_9 = Layout {
        minor,
        runtime_interpreters: 32,
        interpreter_threads: 8,
        thread_id: 176,
        thread_frame: 24,
        frame_previous: 24,
        frame_code: 32,
        frame_instruction: 104,
        code_name: 112,
        code_file: 104,
        code_line_table: 120,
        code_first_line: 40,
        ..before_3_13()
    };
    let v3_11 = Layout {
        minor,
        runtime_interpreters: 40,
        interpreter_threads: 16,
        thread_id: 152,
        thread_c_frame: 56,
        c_frame_previous: 16,
        c_frame_frame: 8,
        frame_previous: 48,
        frame_code: 32,
        frame_instruction: 56,
        frame_entry: 68,
        code_name: 128,
        code_file: 112,
        code_line_table: 136,
        code_first_line: 72,
        code_instructions: 184,
        ..before_3_13()
    };
    match minor {
        9 => v3_9,
        10 => Layout { thread_c_frame: 48, c_frame_previous: 8, frame_instruction: 96, ..v3_9 },
        11 => v3_11,
        12 => Layout {
            interpreter_threads: 72,
            thread_id: 136,
            c_frame_previous: 8,
            c_frame_frame: 0,
            frame_previous: 8,
            frame_code: 0,
            frame_entry: 70,
            code_first_line: 68,
            code_instructions: 192,
            ascii_data: 40,
            text_data: 56,
            ..v3_11
        },
        _ => return None,
    }
    .measured()
}

/// Reads `_Py_DebugOffsets`, with which `_PyRuntime` begins from 3.13.
pub fn described(minor: u32, runtime: &[u8]) -> Result<Layout> {
    let table = runtime.strip_prefix(b"xdebugpy").context("it has no table of offsets")?;
    // The table is a row of structs of 64-bit numbers, which each version lengthens.
    let (interpreter_fields, frame_fields, code_fields, unused_fields) = match minor {
        13 => (13, 6, 10, 14),
        14 => (16, 8, 11, 18),
        _ => bail!("its table of offsets has an unknown form"),
    };
    let mut words = table.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
    let mut take = |count: usize| {
        let offsets: Result<Vec<u32>, _> = words.by_ref().take(count).map(u32::try_from).collect();
        offsets.ok().filter(|all| all.len() == count).context("its table of offsets is damaged")
    };
    let header = take(2)?;
    ensure!(header[0] >> 16 == 0x300 | minor, "its table of offsets is another version's");
    let has_copies = header[1] != 0 && minor >= 14;
    let runtime = take(3)?;
    let interpreter = take(interpreter_fields)?;
    let thread = take(9)?;
    let frame = take(frame_fields)?;
    let code = take(code_fields)?;
    let object = take(2)?;
    let kind = take(4)?;
    take(unused_fields)?;
    let bytes = take(3)?;
    let text = take(4)?;
    ensure!(bytes[1] == text[2], "its strings have an unknown form");
    Layout {
        minor,
        runtime_interpreters: runtime[2],
        interpreter_next: interpreter[2],
        interpreter_threads: interpreter[3],
        thread_next: thread[2],
        thread_interpreter: thread[3],
        thread_frame: thread[4],
        thread_id: thread[5],
        frame_previous: frame[1],
        frame_code: frame[2],
        frame_instruction: frame[3],
        frame_entry: frame[5],
        frame_copy: if has_copies { frame[7] } else { 0 },
        object_type: object[1],
        type_name: kind[1],
        code_file: code[1],
        code_name: code[3],
        code_line_table: code[4],
        code_first_line: code[5],
        code_instructions: code[9],
        code_copies: if has_copies { code[10] } else { 0 },
        length: bytes[1],
        bytes_data: bytes[2],
        text_state: text[1],
        // The same builds give a string's `interned` a whole byte, to change it atomically.
        text_width_bit: if has_copies { 8 } else { 2 },
        ascii_data: text[3],
        text_data: text[3].saturating_add(16),
        ..Layout::default()
    }
    .measured()
    .context("its structures are larger than any known build's")
}
