//! Loads the BPF object and attaches its tracepoints.

use std::{sync::Arc, thread};

use anyhow::{Context, Result, anyhow, ensure};
use aya::{
    Ebpf, EbpfLoader, VerifierLogLevel,
    programs::{Program, RawTracePoint},
};
use memtrace_common::{
    plain::Plain,
    settings::{Settings, command},
};

use super::{
    Books, Capacities, Events, Target, Uprobes, btf, multi::MultiLoader, table::Table, uprobes,
};

static OBJECT: &[u8] = aya::include_bytes_aligned!(env!("MEMTRACE_BPF_OBJECT"));

const COMMANDS: &str = "run_command";

/// Each program with its tracepoints. Exits come before forks, so that none is missed.
const TRACEPOINTS: [(&str, &[&str]); 7] = [
    ("sched_process_exit", &["sched_process_exit"]),
    ("task_newtask", &["task_newtask"]),
    ("sys_enter", &["sys_enter"]),
    ("sys_exit", &["sys_exit"]),
    ("rss_stat", &["rss_stat"]),
    ("page_fault", &["page_fault_user", "page_fault_kernel"]),
    ("sched_process_exec", &["sched_process_exec"]),
];

/// Scratch slots, at the least: one for each CPU and for each program preempted in a walk.
const MIN_WALKERS: usize = 128;

/// GPU blocks are large and few, so their table is this much smaller than the heap's.
const BLOCKS_PER_GPU_BLOCK: u32 = 8;

pub struct Setup {
    /// Loading fills in whatever follows from the capacities.
    pub settings: Settings,
    pub capacities: Capacities,
}

pub struct Kernel {
    pub books: Arc<Books>,
    pub events: Events,
    pub uprobes: Uprobes,
}

impl Kernel {
    pub fn load(Setup { mut settings, capacities }: Setup) -> Result<Self> {
        let is_verbose = log::log_enabled!(log::Level::Debug);
        let cpus = aya::util::nr_cpus().map_err(|(_, error)| error)?;
        settings.walkers = (cpus * 2).max(MIN_WALKERS).next_power_of_two() as u32;
        settings.ring_bytes = capacities.ring_bytes.into();
        settings.max_mappings = capacities.mappings;

        let offsets = thread::spawn(btf::kernel_offsets);
        let mut loader = EbpfLoader::new();
        let log_level = if is_verbose { u8::MAX } else { 0 };
        loader
            .btf(None)
            .verifier_log_level(if is_verbose {
                VerifierLogLevel::default()
            } else {
                VerifierLogLevel::DISABLE
            })
            .override_global("SETTINGS", settings.as_bytes(), true)
            .override_global("AYA_LOG_LEVEL", &log_level, true);
        for (name, entries) in [
            ("PROCESSES", capacities.processes),
            ("CODE", capacities.processes),
            ("PYTHONS", capacities.processes),
            ("THREADS", capacities.threads),
            ("CUDA_THREADS", capacities.threads),
            ("CUDA_OBJECTS", capacities.blocks.div_ceil(BLOCKS_PER_GPU_BLOCK)),
            ("TALLIES", capacities.stacks),
            ("BLOCKS", capacities.blocks),
            ("REGIONS", capacities.regions),
            ("MAPPINGS", capacities.processes),
            ("RULES", capacities.unwind_rules),
            ("EVENTS", capacities.ring_bytes),
            ("SCRATCH", settings.walkers),
        ] {
            loader.map_max_entries(name, entries);
        }
        let mut ebpf = loader.load(OBJECT).context("cannot create the kernel's tables")?;
        let multi = MultiLoader::new(OBJECT, &ebpf)?;
        let preloaded = thread::scope(|scope| {
            let loader = multi.as_ref().filter(|_| settings.heap_flag != 0);
            let preloading = loader.map(|loader| scope.spawn(|| uprobes::preload(loader)));
            verify(&mut ebpf)?;
            preloading.map(|thread| joined(thread.join())).transpose()
        })?;

        let offsets = joined(offsets.join())?;
        Table::open(&ebpf, ".data.offsets")?.set(&0u32, &offsets)?;
        let commands = tracepoint(&mut ebpf, COMMANDS)?.fd()?.try_clone()?;
        let books = Arc::new(Books::open(&ebpf, &commands)?);
        let passed = books.command(command::PREPARE, Target { pid: 0, id: 0 }, &[]) == 1;
        ensure!(
            passed,
            "atomic instructions gave wrong results in the kernel; rebuild with `cargo xtask bpf`"
        );
        for (program, names) in TRACEPOINTS {
            for name in names {
                tracepoint(&mut ebpf, program)?
                    .attach(name)
                    .with_context(|| format!("cannot attach to {name}"))?;
            }
        }
        let events = Events::open(&mut ebpf, is_verbose)?;
        Ok(Self {
            books,
            events,
            uprobes: Uprobes::new(ebpf, multi, preloaded.unwrap_or_default()),
        })
    }
}

fn joined<T>(outcome: thread::Result<Result<T>>) -> Result<T> {
    outcome.map_err(|_| anyhow!("a thread panicked while loading"))?
}

fn tracepoint<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut RawTracePoint> {
    Ok(ebpf
        .program_mut(name)
        .with_context(|| format!("the BPF object lacks {name}"))?
        .try_into()?)
}

/// Loads the tracepoint programs side by side.
fn verify(ebpf: &mut Ebpf) -> Result<()> {
    thread::scope(|scope| {
        let loads: Vec<_> = ebpf
            .programs_mut()
            .filter_map(|(name, program)| match program {
                Program::RawTracePoint(program) => Some(scope.spawn(|| verify_one(name, program))),
                _ => None,
            })
            .collect();
        loads.into_iter().try_for_each(|thread| joined(thread.join()))
    })
}

fn verify_one(name: &str, program: &mut RawTracePoint) -> Result<()> {
    program.load().with_context(|| format!("the kernel refused the BPF program {name}"))?;
    log::debug!(
        "{name} took the verifier {} steps",
        program.info()?.verified_instruction_count().unwrap_or(0)
    );
    Ok(())
}
