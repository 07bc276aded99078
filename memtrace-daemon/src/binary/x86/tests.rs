//! Placement in small functions, which are assembled into the test program and read back from it.

use std::{arch::global_asm, fs::File, sync::LazyLock};

use memtrace_common::probe::{Argument, Effect, NO_ARGUMENT, Signature};
use rustc_hash::FxHashMap;

use super::{Code, Site, Tail};
use crate::binary::{Binary, linkage::Linkage};

const MALLOC: Signature = allocate(0);
const FREE: Signature =
    Signature { effect: Effect::Free, size: NO_ARGUMENT, count: NO_ARGUMENT, pointer: 0 };

const fn allocate(size: Argument) -> Signature {
    Signature { effect: Effect::Allocate, size, count: NO_ARGUMENT, pointer: NO_ARGUMENT }
}

macro_rules! functions {
    ($($name:ident: $body:literal)+) => {
        global_asm!(
            // "R" keeps the linker from dropping what nothing calls.
            ".pushsection .text.shapes, \"axR\"",
            $(concat!("shape_", stringify!($name), ": .cfi_startproc;", $body, "; .cfi_endproc"),)+
            ".popsection",
        );
    };
}

functions! {
    slow: "push rbx; pop rbx; shape_slow_ret: ret"
    moves_size: "endbr64; mov rsi, rdi; xor edi, edi; test rdx, rdx; shape_moved: je 2f; 2: ret"
    rounds_size: "add rdi, 15; test rdx, rdx; je 2f; 2: ret"
    truncates_size: "mov edi, edi; test rdx, rdx; je 2f; 2: ret"
    makes_frame: "sub rsp, 8; test rdx, rdx; je 2f; 2: add rsp, 8; ret"
    loops_back: "xor eax, eax; 2: test rdx, rdx; je 3f; inc rdi; jmp 2b; 3: ret"
    skips_null: "test rdi, rdi; je 2f; shape_not_null: push rbx; pop rbx; 2: ret"
    links_block: "mov [rdi], rax; test rdx, rdx; je 2f; 2: ret"
    caches_small: "push rbx; mov rbx, rdi; cmp rdi, 4096; ja 2f; mov rax, [rsi]; test rax, rax;
        je 2f; pop rbx; ret; 2: mov rdi, rbx; pop rbx; shape_cache_miss: jmp shape_slow"
    caches_large: "cmp rdi, 16384; ja 2f; ret; 2: jmp shape_slow"
    caches_by_variable: "cmp rdi, [rsi]; ja 2f; ret; 2: jmp shape_slow"
    bypasses_test: "test rsi, rsi; je 2f; cmp rdi, 4096; ja 3f; 2: ret; 3: jmp shape_slow"
    small_page_free: "mov rax, rdi; shr rax, 12; mov rax, [rax]; test al, 1; je 2f; ret;
        2: shape_not_slab: jmp shape_slow"
    big_page_free: "mov rax, rdi; shr rax, 16; mov rax, [rax]; test al, 1; je 2f; ret;
        2: jmp shape_slow"
    throws: "test rdi, rdi; js 2f; jne shape_slow; shape_own_ret: ret; 2: push rax; call shape_slow"
    unrelated: "ret"
    jumps_anywhere: "jmp rsi"
    wraps: "push rbx; 2: call shape_slow; test rax, rax; je 2b; pop rbx; ret"
}

static PROGRAM: LazyLock<Binary> = LazyLock::new(|| {
    Binary::open(File::open("/proc/self/exe").unwrap(), "the test program".into()).unwrap()
});

static LABELS: LazyLock<FxHashMap<&[u8], u64>> = LazyLock::new(|| {
    let symbols = PROGRAM.symbols();
    symbols
        .filter_map(|symbol| Some((symbol.name.strip_prefix(b"shape_")?, symbol.address)))
        .collect()
});

fn at(label: &str) -> u64 {
    LABELS[label.as_bytes()]
}

fn site(label: &str, signature: Signature) -> Site {
    Site { address: at(label), signature }
}

fn with_code(test: impl FnOnce(Code)) {
    test(Code::new(&PROGRAM, &Linkage::of(&PROGRAM)));
}

#[test]
fn a_probe_follows_its_argument_to_an_emulated_instruction() {
    with_code(|code| assert_eq!(code.site(at("moves_size"), MALLOC), site("moved", allocate(1))));
}

#[test]
fn a_probe_stays_at_the_entry_without_proof() {
    with_code(|code| {
        for function in ["rounds_size", "truncates_size", "makes_frame", "loops_back"] {
            assert_eq!(code.site(at(function), MALLOC), site(function, MALLOC), "{function}");
        }
        assert_eq!(code.site(at("links_block"), FREE), site("links_block", FREE));
    });
}

#[test]
fn a_free_of_null_takes_no_trap() {
    with_code(|code| assert_eq!(code.site(at("skips_null"), FREE), site("not_null", FREE)));
}

#[test]
fn slow_paths_need_proof_that_every_large_block_takes_them() {
    with_code(|code| {
        let slow = |function, signature| code.slow_sites(at(function), signature, true);
        assert_eq!(slow("caches_small", MALLOC), Some(vec![site("cache_miss", MALLOC)]));
        assert_eq!(slow("small_page_free", FREE), Some(vec![site("not_slab", FREE)]));
        for function in ["caches_large", "caches_by_variable", "bypasses_test"] {
            assert_eq!(slow(function, MALLOC), None, "{function}");
        }
        assert_eq!(slow("big_page_free", FREE), None);
        assert_eq!(code.slow_sites(at("small_page_free"), FREE, false), None);
    });
}

#[test]
fn returns_follow_tail_jumps_and_stop_at_the_end_of_the_function() {
    with_code(|code| {
        let returns =
            |function| code.returns(at(function), &[site(function, MALLOC)], |_| Tail::Other);
        let mut found: Vec<_> =
            returns("throws").unwrap().iter().map(|site| site.address).collect();
        found.sort_unstable();
        assert_eq!(found, [at("slow_ret"), at("own_ret")]);
        assert_eq!(returns("jumps_anywhere"), None);
    });
}

#[test]
fn a_wrapper_has_no_way_around_the_function_it_wraps() {
    with_code(|code| {
        let wraps = |function| {
            code.only_wraps(at(function), MALLOC, |callee| callee.address == Some(at("slow")))
        };
        assert!(wraps("wraps"));
        assert!(!wraps("caches_small"));
    });
}
