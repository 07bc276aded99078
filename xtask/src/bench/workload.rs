//! The programs that get measured. `tests/workloads/bench/timed.h` describes how they are stepped.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use anyhow::Result;
use memtrace_tests::setup::output_of;
use memtrace_tests::{Child, debian, python, source, workload};
use tempfile::TempDir;

use super::Bench;
use super::table::Contender;
use super::tool::Tool;

const MEMRAY: &str = "memray==1.20.0";

#[derive(Clone, Copy, PartialEq)]
pub enum Allocator {
    Glibc,
    SharedJemalloc,
    StaticJemalloc,
    Mimalloc,
}

/// The settings of `churn.c`.
#[derive(Clone, Copy)]
pub struct Churn {
    pub allocator: Allocator,
    pub threads: u32,
    pub live_blocks: u32,
    pub stacks: u32,
    pub mixed_sizes: bool,
}

impl Churn {
    /// `malloc(64)` and `free` on one thread, from one stack.
    pub const TIGHT: Self = Self {
        allocator: Allocator::Glibc,
        threads: 1,
        live_blocks: 32 << 10,
        stacks: 1,
        mixed_sizes: false,
    };
    pub const UNIT: &str = "ns a pair";

    pub fn build(self, bench: &Bench) -> Workload {
        let (packages, flags): (&[&str], &[&str]) = match self.allocator {
            Allocator::Glibc => (&[], &[]),
            Allocator::SharedJemalloc => (&["libjemalloc-dev"], &["-ljemalloc"]),
            Allocator::StaticJemalloc => (&["libjemalloc-dev"], &["-l:libjemalloc_pic.a", "-lm"]),
            Allocator::Mimalloc => (&["libmimalloc-dev"], &["-lmimalloc"]),
        };
        debian(packages);
        let arguments = [
            if bench.quick { "0.1" } else { "0.4" }.to_owned(),
            self.threads.to_string(),
            self.live_blocks.to_string(),
            self.stacks.to_string(),
            if self.mixed_sizes { "mixed" } else { "tight" }.to_owned(),
        ];
        let arguments = arguments.map(OsString::from).into();
        Workload {
            allocator: self.allocator,
            ..Workload::new(workload("bench/churn.c", flags), arguments)
        }
    }
}

pub struct Workload {
    pub program: PathBuf,
    pub arguments: Vec<OsString>,
    pub allocator: Allocator,
    /// For Redis, which is stepped by its clients: the folder of its socket.
    redis_folder: Option<TempDir>,
}

impl Workload {
    fn new(program: PathBuf, arguments: Vec<OsString>) -> Self {
        Self { program, arguments, allocator: Allocator::Glibc, redis_folder: None }
    }

    pub fn sqlite() -> Self {
        debian(&["libsqlite3-dev"]);
        Self::new(workload("bench/sqlite_job.c", &["-lsqlite3"]), Vec::new())
    }

    pub fn python(script: &str, packages: &[&str]) -> Self {
        let interpreter = python(&[packages, &[MEMRAY]].concat());
        Self::new(interpreter, vec![source("bench").join(script).into()])
    }

    pub fn redis() -> Result<Self> {
        debian(&["redis-server", "redis-tools"]);
        let folder = TempDir::new()?;
        let mut arguments =
            ["--port", "0", "--save", "", "--unixsocket"].map(OsString::from).to_vec();
        arguments.push(folder.path().join("socket").into());
        let server = Self::new("redis-server".into(), arguments);
        Ok(Self { allocator: Allocator::SharedJemalloc, redis_folder: Some(folder), ..server })
    }

    /// This workload under a tool, as a row of a table.
    pub fn under(&self, tool: Tool) -> Contender<'_> {
        Contender {
            is_peer: tool.is_peer(),
            ..Contender::new(&tool.label(), move || tool.trace(self))
        }
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments);
        command
    }

    /// Has the workload, which has said that it is ready, do its work. Returns its timing.
    pub fn work(&self, child: &mut Child) -> Result<f64> {
        warm_free_memory();
        let Some(mut client) = self.redis_client("redis-benchmark") else {
            child.send("");
            return Ok(child.expect("result").parse()?);
        };
        let start = Instant::now();
        output_of(
            client.args(["-q", "-t", "set,get", "-n", "50000", "-r", "1000000", "-d", "1000"]),
        )?;
        Ok(start.elapsed().as_secs_f64())
    }

    /// Lets the workload exit.
    pub fn release(&self, child: &mut Child) -> Result<()> {
        child.close_stdin();
        if let Some(mut client) = self.redis_client("redis-cli") {
            output_of(client.args(["shutdown", "nosave"]))?;
        }
        Ok(())
    }

    pub fn redis_client(&self, program: &str) -> Option<Command> {
        let mut client = Command::new(program);
        client.arg("-s").arg(self.redis_folder.as_ref()?.path().join("socket"));
        Some(client)
    }
}

/// A hypervisor may take back memory that has been free for a second or two, and a fault on that
/// costs several times more. Without this, a tool would be charged for its start-up's delay.
fn warm_free_memory() {
    drop(std::hint::black_box(vec![1u8; 1 << 30]));
}
