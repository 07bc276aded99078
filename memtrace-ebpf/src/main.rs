//! memtrace's BPF programs.
//!
//! Two habits keep the verifier quick and right. Whatever a loop changes lives in a map value,
//! never on the stack: older verifiers assume that a loop body runs once, and newer ones unroll
//! it. And uprobe programs can be preempted, so nothing is kept per CPU.
#![no_std]
#![no_main]

mod calls;
mod code;
mod command;
mod cuda;
mod cuda_contexts;
mod cuda_objects;
mod heap;
mod hold;
mod kernel;
mod ledger;
mod lifecycle;
mod mapped;
mod maps;
mod pages;
mod python;
mod resident;
mod scratch;
mod stack;
mod syscalls;
mod task;
mod vma;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
