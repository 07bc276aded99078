//! The probes on the CUDA driver, which come and go apart from those on allocators.

use anyhow::{Result, anyhow};
use memtrace_common::{process::flag, settings::command};

use super::{CodeFile, Journal, Note, Probes, Tracee};
use crate::{
    binary::CudaProbe,
    bpf::{Books, Point, Reach},
    checks,
    model::{Memory, Warning},
};

const ENTRY_PROGRAM: &str = "cuda_entry";
const RETURN_PROGRAM: &str = "cuda_return";

impl Probes {
    pub(super) fn attach_cuda(
        &mut self,
        tracee: &Tracee,
        file: &CodeFile,
        books: &Books,
        journal: &mut Journal,
    ) {
        let id = tracee.identity.id;
        let still_runs =
            || books.running(tracee.identity.pid).is_some_and(|now| now.identity.id == id);
        if !tracee.wants_cuda || !file.binary.is_cuda_driver() || !still_runs() {
            return;
        }
        let mut warn = |memory, text: &str| {
            journal.note(id, Note::Warning(Warning { memory, text: text.into() }));
        };
        if let Err(error) = self.place_cuda(tracee, file) {
            if still_runs() {
                let path = file.binary.path().display();
                warn(None, &format!("GPU and pinned memory have no stacks: {path}: {error:#}"));
            }
            return;
        }
        if !tracee.is_held {
            let text = "Memory that was pinned before the CUDA probes were placed is missing.";
            warn(Some(Memory::Pinned), text);
            let text = "GPU memory from before the CUDA probes were placed has no stack.";
            warn(Some(Memory::Gpu), text);
        }
        // The books open after all probes are on, so that every recorded block's free is seen.
        books.change_flags(tracee.target(), flag::CUDA, 0);
        journal.note(id, Note::Cuda { is_booked: true });
    }

    fn place_cuda(&mut self, tracee: &Tracee, file: &CodeFile) -> Result<()> {
        let (pid, thread) = (tracee.identity.pid, tracee.thread);
        if self.cuda_links.get(&pid).is_some_and(|files| files.contains_key(&file.id)) {
            return Ok(());
        }
        let plan = (file.cuda_plan)
            .get_or_init(|| file.binary.cuda_probes(!checks::return_probes_are_safe()))
            .as_ref()
            .ok_or_else(|| anyhow!("it cannot be probed safely on this kernel"))?;
        let point = |probe: &CudaProbe| Point { offset: probe.offset, cookie: probe.cookie.0 };
        let entries: Vec<_> = plan.iter().map(point).collect();
        let returns: Vec<_> = plan.iter().filter(|probe| probe.catch_return).map(point).collect();
        let reach =
            if thread == pid { Reach::Process(pid) } else { Reach::ProcessOfThread(thread) };

        let (path, mut links) = (file.binary.open_path(), Vec::new());
        let placed = [(ENTRY_PROGRAM, entries), (RETURN_PROGRAM, returns)].iter().try_for_each(
            |(program, points)| self.uprobes.attach(program, &path, points, reach, &mut links),
        );
        match placed {
            Ok(()) => drop(self.cuda_links.entry(pid).or_default().insert(file.id, links)),
            Err(_) => self.closer.close(links),
        }
        placed
    }

    /// The pids of the processes that have these probes.
    pub fn cuda_pids(&self) -> impl Iterator<Item = u32> {
        self.cuda_links.keys().copied()
    }

    /// Taking the probes off discards the books, since frees would go unseen.
    pub fn set_cuda(
        &mut self,
        tracee: &mut Tracee,
        on: bool,
        books: &Books,
        journal: &mut Journal,
    ) {
        let (id, pid) = (tracee.identity.id, tracee.identity.pid);
        tracee.wants_cuda = on;
        if on {
            for (file, _) in tracee.space.files() {
                self.attach_cuda(tracee, file, books, journal);
            }
            return;
        }
        books.change_flags(tracee.target(), 0, flag::CUDA);
        self.closer.close(self.cuda_links.remove(&pid).into_iter().flatten().flat_map(|(_, l)| l));
        if let Err(error) = books.empty_cuda(id) {
            log::warn!("cannot empty the GPU books of {pid}: {error}");
        }
        books.command(command::RESET_CUDA, tracee.target(), &[]);
        journal.note(id, Note::Cuda { is_booked: false });
        let text = "This process called the CUDA driver too often for the probe budget, so its GPU \
                    and pinned stacks were discarded. They begin afresh when it is probed again.";
        journal.note(id, Note::Warning(Warning { memory: None, text: text.into() }));
    }
}
