//! Reads and adjusts what the kernel has counted.

use std::{
    io,
    os::fd::{AsFd, AsRawFd, OwnedFd},
};

use anyhow::{Context, Result};
use aya::programs::ProgramFd;
use aya_obj::generated::bpf_cmd;
use memtrace_common::{
    books::{Kind, OwnedKey, Tally, TallyKey},
    pages::Region,
    plain::Plain,
    process::{ENDED, Process, Tree},
    python::Interpreter,
    settings::command,
    unwind::{Rule, RuleKey},
};

use super::{syscall, table::Table};

/// The tables whose keys begin with a process id: those that a restart of the heap or GPU
/// books empties, and the rest.
const HEAP_TABLES: [&str; 2] = ["BLOCKS", "MAPPINGS"];
const CUDA_TABLES: [&str; 2] = ["CUDA_OBJECTS", "CUDA_THREADS"];
const OTHER_OWNED_TABLES: [&str; 4] = ["TALLIES", "REGIONS", "CODE", "PYTHONS"];

/// One program image, as commands name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub pid: u32,
    pub id: u32,
}

pub struct Books {
    commands: OwnedFd,
    processes: Table,
    tallies: Table,
    regions: Table,
    rules: Table,
    pythons: Table,
    tree: Table,
    heap_tables: Vec<Table>,
    cuda_tables: Vec<Table>,
    other_owned_tables: Vec<Table>,
}

impl Books {
    pub(super) fn open(ebpf: &aya::Ebpf, commands: &ProgramFd) -> Result<Self> {
        let open = |name: &&str| Table::open(ebpf, name);
        Ok(Self {
            commands: commands.as_fd().try_clone_to_owned()?,
            processes: open(&"PROCESSES")?,
            tallies: open(&"TALLIES")?,
            regions: open(&"REGIONS")?,
            rules: open(&"RULES")?,
            pythons: open(&"PYTHONS")?,
            tree: open(&".data.tree")?,
            heap_tables: HEAP_TABLES.iter().map(open).collect::<Result<_>>()?,
            cuda_tables: CUDA_TABLES.iter().map(open).collect::<Result<_>>()?,
            other_owned_tables: OTHER_OWNED_TABLES.iter().map(open).collect::<Result<_>>()?,
        })
    }

    /// Runs one of [`command`], and returns its answer: 0 if the target has ended.
    pub fn command(&self, command: u64, target: Target, arguments: &[u64]) -> u32 {
        let mut context = [command, target.pid.into(), target.id.into(), 0, 0, 0, 0, 0];
        context[3..3 + arguments.len()].copy_from_slice(arguments);
        let mut attributes = syscall::attributes();
        attributes.test.prog_fd = self.commands.as_raw_fd() as u32;
        attributes.test.ctx_in = context.as_ptr() as u64;
        attributes.test.ctx_size_in = size_of_val(&context) as u32;
        // SAFETY: the context outlives the call, and `test` is the member that it fills in.
        unsafe {
            syscall::call(bpf_cmd::BPF_PROG_TEST_RUN, &mut attributes)
                .map_or(0, |_| attributes.test.retval)
        }
    }

    pub fn change_flags(&self, target: Target, set: u64, clear: u64) {
        self.command(command::FLAGS, target, &[set, clear]);
    }

    pub fn set_python(&self, id: u32, interpreter: &Interpreter) -> io::Result<()> {
        self.pythons.set(&u64::from(id), interpreter)
    }

    /// The record of the image that runs under this pid now.
    pub fn running(&self, pid: u32) -> Option<Process> {
        self.processes.get::<Process>(&u64::from(pid)).filter(|process| process.id.get() != 0)
    }

    /// Running and ended ones. One that is just ending can come twice, or not at all.
    pub fn processes(&self, mut visit: impl FnMut(Process, bool)) -> io::Result<()> {
        self.processes.each(|key: u64, process: Process| {
            if process.id.get() != 0 {
                visit(process, key & ENDED != 0);
            }
        })
    }

    pub fn tallies(&self, visit: impl FnMut(TallyKey, Tally)) -> io::Result<()> {
        self.tallies.each(visit)
    }

    pub fn regions(&self, visit: impl FnMut(OwnedKey, Region)) -> io::Result<()> {
        self.regions.each(visit)
    }

    pub fn tree(&self) -> Result<Tree> {
        self.tree.get(&0u32).context("cannot read the kernel's totals")
    }

    /// Fails if the table is full.
    pub fn install_rule(&self, key: RuleKey, rule: &Rule) -> bool {
        self.rules.set(&key, rule).is_ok()
    }

    pub fn remove_rule(&self, key: RuleKey) {
        self.rules.remove(key.as_bytes());
    }

    /// Removes every trace of ended processes. `ids` is sorted.
    pub fn forget(&self, ids: &[u32]) -> io::Result<()> {
        for table in
            [&self.heap_tables, &self.cuda_tables, &self.other_owned_tables].into_iter().flatten()
        {
            purge(table, |key| {
                u32::read_from(key).is_some_and(|id| ids.binary_search(&id).is_ok())
            })?;
        }
        for id in ids {
            self.processes.remove((ENDED | u64::from(*id)).as_bytes());
        }
        Ok(())
    }

    /// Removes a process's blocks and mappings, with their tallies. Booking must be off.
    pub fn empty_heap(&self, id: u32) -> io::Result<()> {
        self.empty(id, &self.heap_tables, [Kind::Heap, Kind::Mapped])
    }

    /// The same for its GPU and pinned memory.
    pub fn empty_cuda(&self, id: u32) -> io::Result<()> {
        self.empty(id, &self.cuda_tables, [Kind::Gpu, Kind::Pinned])
    }

    fn empty(&self, id: u32, tables: &[Table], kinds: [Kind; 2]) -> io::Result<()> {
        for table in tables {
            purge(table, |key| u32::read_from(key) == Some(id))?;
        }
        let kinds = kinds.map(|kind| kind as u32);
        purge(&self.tallies, |key| {
            TallyKey::read_from(key)
                .is_some_and(|key| key.process == id && kinds.contains(&key.kind))
        })
    }
}

fn purge(table: &Table, is_stale: impl Fn(&[u8]) -> bool) -> io::Result<()> {
    table.scan(|key, _| {
        if is_stale(key) {
            table.remove(key);
        }
    })
}
