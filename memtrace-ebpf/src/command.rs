//! The program that the daemon runs to change a process's record while others count in it.

use core::ffi::c_void;

use aya_ebpf::programs::RawTracePointContext;
use memtrace_common::{
    books::Kind,
    plain::Plain,
    process::{BEFORE_FIRST_EXEC, Identity, Process, flag, rss},
    settings::command,
};

use crate::{code, ledger, lifecycle, maps::TREE, pages, resident, task};

/// aya's `raw_tracepoint` macro would discard the answer.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
fn run_command(context: *mut c_void) -> u32 {
    let context = RawTracePointContext::new(context);
    let (command, pid, id): (u64, u64, u64) = (context.arg(0), context.arg(1), context.arg(2));
    let [first, second, third, fourth]: [u64; 4] =
        [context.arg(3), context.arg(4), context.arg(5), context.arg(6)];
    if command == command::PREPARE {
        task::learn_namespace();
        return TREE.self_test.self_test().into();
    }
    let process = task::find(pid);
    if command == command::ADOPT && process.is_none() {
        let mut identity = Identity {
            pid: pid as u32,
            ppid: first as u32,
            uid: second as u32,
            start_time: third,
            ..Identity::zeroed()
        };
        if fourth & flag::BORROWS_MEMORY != 0 {
            identity.exec_index = BEFORE_FIRST_EXEC;
        }
        return lifecycle::begin(&mut identity, fourth).map_or(0, |process| process.identity.id);
    }
    // The pid may have passed to another image since the daemon last looked.
    let Some(process) = process.filter(|process| process.id.get() == id) else { return 0 };
    match command {
        command::RELEASE => _ = lifecycle::end(process),
        command::FLAGS => {
            process.flags.or(first);
            process.flags.and(!second);
            resident::renew_peaks(process);
        }
        command::RESTART_HEAP => restart_heap(process, first, second),
        command::RESET_CUDA => {
            reset_ledger(process, Kind::Gpu);
            reset_ledger(process, Kind::Pinned);
        }
        command::ANCHOR => process.anchor.set(first),
        command::MARK_CODE => _ = code::mark(process, first, second),
        command::SET_RSS if process.rss[rss::ANON].get() == context.arg::<u64>(7) => {
            for (bytes, value) in process.rss.iter().zip([first, second, third, fourth]) {
                bytes.set(value);
            }
            // Only shared memory that no fault brought in can exceed what is known of its files.
            let unknown =
                process.rss[rss::SHMEM].get().saturating_sub(TREE.shared_files.get_level());
            TREE.shared_before_attach.set(TREE.shared_before_attach.get().max(unknown));
            resident::follow_counters(process);
        }
        command::ADD_EARLIER_PAGES => {
            pages::settle(
                process,
                first,
                second,
                ledger::open_label(process, Kind::Resident, third),
                true,
            );
            resident::renew_peaks(process);
        }
        command::DROP_PAGES => {
            if let Some(region) = pages::region(process, first) {
                pages::drop_pages(process, pages::granule(region, first), second);
            }
        }
        _ => return 0,
    }
    1
}

#[inline(always)]
fn reset_ledger(process: &Process, kind: Kind) {
    let ledger = &process.ledgers[kind as usize];
    TREE.levels[kind as usize].live.subtract(ledger.level.live.get());
    ledger.reset();
}

/// Booking is off, and the daemon has removed the process's blocks, mappings and tallies.
#[inline(always)]
fn restart_heap(process: &Process, sample_interval: u64, min_block: u64) {
    reset_ledger(process, Kind::Heap);
    reset_ledger(process, Kind::Mapped);
    for allocator in &process.allocators {
        process.other_hits.add(allocator.allocated.blocks.swap(0));
        allocator.allocated.bytes.set(0);
        allocator.live_bytes.set(0);
    }
    process.mapping_shelves.set(0);
    process.sample_interval.set(sample_interval);
    process.min_block.set(min_block);
    process.flags.or(flag::HEAP);
}
