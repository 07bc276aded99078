//! Recognises programs that use ptrace themselves. A thread can have only one tracer.

use std::fs::{self, File};

use memchr::memmem;
use nix::unistd::Pid;

use crate::binary::Binary;

const DEBUGGERS: [&str; 7] = ["gdb", "gdbserver", "lldb-server", "strace", "ltrace", "rr", "dlv"];

/// The runtimes that contain LeakSanitizer, which stops its own process's threads at exit.
const SANITIZER_LIBRARIES: [&str; 4] =
    ["libasan.so", "liblsan.so", "libclang_rt.asan", "libclang_rt.lsan"];

/// Says why a process that has just called exec must not be held.
pub fn needs_ptrace(process: Pid) -> Option<&'static str> {
    let link = format!("/proc/{process}/exe");
    let path = fs::read_link(&link).ok()?;
    if DEBUGGERS.iter().any(|debugger| path.ends_with(debugger)) {
        return Some("is a debugger");
    }
    let program = File::open(link).ok().and_then(|file| Binary::open(file, path).ok());
    (program.is_some_and(|program| is_sanitized(&program)) || preloads_sanitizer(process))
        .then_some("has LeakSanitizer, which needs ptrace for itself")
}

fn is_sanitized(program: &Binary) -> bool {
    let section = |name| program.section(name).map(|(_, bytes)| bytes);
    // A static runtime starts from `.preinit_array`, which spares other programs the search.
    let has_static_runtime = || {
        section(".preinit_array").is_some()
            && section(".rodata").is_some_and(|text| memmem::find(text, b"LSAN_OPTIONS").is_some())
    };
    section(".dynstr").is_some_and(names_sanitizer) || has_static_runtime()
}

fn preloads_sanitizer(process: Pid) -> bool {
    let environment = fs::read(format!("/proc/{process}/environ")).unwrap_or_default();
    let mut variables = environment.split(|&byte| byte == 0);
    variables.any(|variable| variable.strip_prefix(b"LD_PRELOAD=").is_some_and(names_sanitizer))
}

fn names_sanitizer(text: &[u8]) -> bool {
    SANITIZER_LIBRARIES.iter().any(|name| memmem::find(text, name.as_bytes()).is_some())
}
