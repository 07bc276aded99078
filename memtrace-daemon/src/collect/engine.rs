//! The thread that acts on the kernel's events.

use std::{
    path::Path,
    sync::{Arc, mpsc::Receiver},
    thread,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use memtrace_common::{
    event::{CodeMapped, Ended, NativeFrame, StackHeader, Started, UNSEEN_FILE},
    process::flag,
    settings::command,
};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Scope, TraceOptions,
    code::{Files, MappedFile},
    control::{Control, Request},
    notes::{Journal, Note, Origin, RawStack},
    probes::{self, Probes},
    python,
    scope::Census,
    tracee::Tracee,
    walk::{Rules, Walk},
};
use crate::{
    bpf::{Books, Closer, Event, Events, Kernel},
    host,
    model::{HeapMode, Memory, Warning},
};

/// Ended processes hold table entries and open files until a snapshot collects them.
const MAX_UNCOLLECTED: usize = 1000;
/// How often a stack that leaves all known code may have the process's mappings read again.
const MAPS_REREAD_TIME: Duration = Duration::from_secs(1);
/// How long to wait for an event that a preempted program is still writing.
const UNFINISHED_EVENT_TIME: Duration = Duration::from_millis(500);

pub struct Engine {
    pub(super) books: Arc<Books>,
    /// By id.
    pub(super) tracees: FxHashMap<u32, Tracee>,
    pub(super) census: Census,
    pub(super) journal: Journal,
    pub(super) default_heap: HeapMode,
    pub(super) probes: Probes,
    events: Events,
    ring_bytes: usize,
    control: Control,
    files: Files,
    rules: Rules,
    /// The image that an exec has just ended, by pid: the new one goes on from it.
    replaced: FxHashMap<u32, Tracee>,
    uncollected: usize,
    is_stopped: bool,
}

impl Engine {
    pub fn new(kernel: Kernel, options: &TraceOptions, scope: Scope, control: Control) -> Self {
        let everyone =
            (scope == Scope::Host && options.heap != HeapMode::Off).then_some(options.heap);
        Self {
            books: kernel.books,
            tracees: FxHashMap::default(),
            census: Census::new(scope, options.follow_children),
            journal: Journal::default(),
            default_heap: options.heap,
            probes: Probes::new(kernel.uprobes, options.allocator_prefixes.clone(), everyone),
            events: kernel.events,
            ring_bytes: options.capacities.ring_bytes as usize,
            control,
            files: Files::default(),
            rules: Rules::default(),
            replaced: FxHashMap::default(),
            uncollected: 0,
            is_stopped: false,
        }
    }

    pub fn run(mut self, requests: &Receiver<Request>) -> Closer {
        while !self.is_stopped {
            let sources = [self.events.fd(), self.control.bell()]
                .into_iter()
                .chain(self.probes.rewrites.fd());
            let mut waited: Vec<_> = sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
            let timeout =
                self.census.time_to_rescan().and_then(|time| PollTimeout::try_from(time).ok());
            // An interrupted wait only brings the next round forward.
            let _ = poll(&mut waited, timeout);
            self.on_rewrites();
            self.control.silence_bell();
            let waiting: Vec<_> = requests.try_iter().collect();
            self.handle_events();
            waiting.into_iter().for_each(|request| request(&mut self));
            if self.census.time_to_rescan().is_some_and(|time| time.is_zero()) {
                self.rescan();
            }
        }
        self.probes.into_closer()
    }

    /// Handles at least the events that are in the ring now, and at most a ring's worth.
    fn handle_events(&mut self) {
        let (mut handled_bytes, mut stalled) = (0, None);
        while handled_bytes < self.ring_bytes {
            if let Some((event, bytes)) = self.events.take() {
                (handled_bytes, stalled) = (handled_bytes + bytes, None);
                self.handle(event);
                continue;
            }
            let has_more =
                poll(&mut [PollFd::new(self.events.fd(), PollFlags::POLLIN)], PollTimeout::ZERO)
                    == Ok(1);
            if !has_more
                || stalled.is_some_and(|since: Instant| since.elapsed() > UNFINISHED_EVENT_TIME)
            {
                return;
            }
            match stalled {
                None => stalled = Some(Instant::now()),
                Some(_) => thread::sleep(Duration::from_micros(50)),
            }
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Forked(started) => self.on_fork(&started),
            Event::Execed(started) => self.on_exec(&started),
            Event::Ended(Ended { header, flags }) => self.on_end(header.process, flags),
            Event::AnchorExited(header) => self.on_anchor_exit(header.process),
            Event::CodeMapped(mapped, path) => self.on_code(&mapped, &path),
            Event::StackPage(page) => {
                if let Some(tracee) = self.tracees.get_mut(&page.header.process) {
                    tracee.stack_pages.entry(page.stack).or_default().push(page);
                }
            }
            Event::PythonCode(code) => self.on_python_code(&code),
            Event::PythonWalk(mut walk) => self.on_python_walk(&mut walk),
            Event::Stack(head, frames) => self.on_stack(&head, &frames),
        }
    }

    fn started(&self, started: &Started) -> Tracee {
        Tracee {
            is_held: started.flags & flag::HOLD != 0,
            is_forked: started.flags & flag::FORKED != 0,
            ..Tracee::new(started.identity, started.space, self.default_heap)
        }
    }

    pub(super) fn begin(&mut self, mut tracee: Tracee, origin: Origin) {
        let id = tracee.identity.id;
        if host::process::is_32_bit(tracee.identity.pid) {
            tracee.heap = HeapMode::Off;
            let text =
                "This is a 32-bit program, whose allocations and stacks memtrace cannot follow.";
            self.warn(id, None, text.into());
        }
        self.journal.note(
            id,
            Note::Began { origin, cgroup: host::cgroup::of_process(tracee.identity.pid) },
        );
        if tracee.heap != HeapMode::Off {
            self.journal.note(id, Note::HeapOpened(tracee.heap, Timestamp::now()));
            if origin != Origin::Adoption && !tracee.is_held {
                let text = "This process was not held while its probes were placed, so its first allocations may be missing.";
                self.warn(id, Some(Memory::Heap), text.into());
            }
        }
        self.tracees.insert(id, tracee);
    }

    fn warn(&mut self, id: u32, memory: Option<Memory>, text: String) {
        self.journal.note(id, Note::Warning(Warning { memory, text }));
    }

    fn on_rewrites(&mut self) {
        for id in self.probes.detach_rewritten() {
            for tracee in self.tracees.values() {
                if let Some((file, _)) = tracee.space.files().find(|(file, _)| file.id == id) {
                    let path = file.binary.path().display();
                    let text =
                        format!("{path} was overwritten, so its allocator's probes came off.");
                    let warning = Warning { memory: Some(Memory::Heap), text };
                    self.journal.note(tracee.identity.id, Note::Warning(warning));
                }
            }
        }
    }

    fn on_fork(&mut self, started: &Started) {
        let parent = self.tracees.get(&started.identity.origin);
        let child = Tracee {
            space: parent.map(|parent| Arc::clone(&parent.space)).unwrap_or_default(),
            ..self.started(started)
        };
        // Links under this pid are those of an earlier process whose end went unheard.
        self.probes.detach(started.identity.pid);
        // A vfork child runs in its parent's memory, and only until its exec.
        if child.is_forked {
            self.probes.attach_all(&child, &self.books, &mut self.journal);
        }
        self.begin(child, Origin::Fork { parent_threads: started.threads });
        self.inherit_python(&started.identity);
    }

    fn on_exec(&mut self, started: &Started) {
        let pid = started.identity.pid;
        let old = self.replaced.remove(&pid);
        if old.is_none_or(|old| {
            old.thread != pid || old.lost_main_thread || old.heap != self.default_heap
        }) {
            self.probes.detach(pid);
        }
        self.begin(self.started(started), Origin::Exec);
    }

    pub(super) fn on_end(&mut self, id: u32, flags: u64) {
        let Some(tracee) = self.tracees.remove(&id) else { return };
        self.uncollected += 1;
        if flags & flag::OOM_KILLED != 0 || self.uncollected == MAX_UNCOLLECTED {
            self.control.snapshot_now();
        }
        // The pages that the tree counted as the parent's live on in its forks.
        if !tracee.is_forked
            && let Some(heir) = self
                .tracees
                .values_mut()
                .find(|child| child.is_forked && child.identity.origin == id)
        {
            heir.is_forked = false;
            self.books.change_flags(heir.target(), 0, flag::FORKED);
        }
        if flags & flag::REPLACED == 0 {
            self.probes.detach(tracee.identity.pid);
        } else {
            self.replaced.insert(tracee.identity.pid, tracee);
        }
    }

    fn on_anchor_exit(&mut self, id: u32) {
        if let Some(tracee) = self.tracees.get_mut(&id) {
            tracee.lost_main_thread = true;
        }
        self.move_to_running_thread(id);
    }

    /// Uprobes find their process through one thread, and lose it when that thread exits.
    pub(super) fn move_to_running_thread(&mut self, id: u32) {
        let Some(tracee) = self.tracees.get_mut(&id) else { return };
        let pid = tracee.identity.pid;
        while let Some(thread) =
            host::process::running_thread(pid).filter(|thread| *thread != tracee.thread)
        {
            tracee.thread = thread;
            self.books.command(command::ANCHOR, tracee.target(), &[thread.into()]);
            self.journal.note(id, Note::Thread(thread));
            // The old links go last: while both are on, each call is still counted once.
            let old = self.probes.set_aside(pid);
            self.probes.attach_all(tracee, &self.books, &mut self.journal);
            self.probes.close(old);
        }
    }

    fn on_code(&mut self, mapped: &CodeMapped, path: &Path) {
        let Some(tracee) = self.tracees.get_mut(&mapped.header.process) else { return };
        tracee.space_id = mapped.space;
        let range = mapped.start..mapped.end;
        match mapped.inode {
            0 => tracee.map_anonymous(range),
            UNSEEN_FILE => self.read_maps(mapped.header.process),
            inode => {
                let file = MappedFile {
                    range,
                    offset: mapped.offset,
                    inode,
                    size: Some(mapped.file_size),
                    path,
                };
                if let Some((file, bias)) = tracee.map_file(&mut self.files, &file) {
                    python::look_in(tracee, &file, bias, &self.books, &mut self.journal);
                    self.probes.attach(tracee, &file, &self.books, &mut self.journal);
                }
            }
        }
    }

    /// Catches up on code that no event has reported.
    pub(super) fn read_maps(&mut self, id: u32) {
        let Some(tracee) = self.tracees.get_mut(&id) else { return };
        let mut mappings = host::maps::read(tracee.thread);
        mappings.retain(|mapping| mapping.is_executable);
        // After an exec, procfs shows another image's code, and the command fails.
        let target = tracee.target();
        mappings.retain(|mapping| {
            self.books.command(
                command::MARK_CODE,
                target,
                &[mapping.range.start, mapping.range.end],
            ) != 0
        });
        tracee.map_all(&mut self.files, &mappings);
        for (file, bias) in Arc::clone(&tracee.space).files() {
            python::look_in(tracee, file, bias, &self.books, &mut self.journal);
        }
        self.rules.reconsider(&self.books, tracee.space_id);
        self.probes.attach_all(tracee, &self.books, &mut self.journal);
    }

    fn on_stack(&mut self, head: &StackHeader, frames: &[NativeFrame]) {
        let id = head.header.process;
        let Some(tracee) = self.tracees.get_mut(&id) else { return };
        let pages = tracee.stack_pages.remove(&head.stack).unwrap_or_default();
        let python = tracee.python_stacks.remove(&head.stack);
        let walk = Walk { head, frames, pages: &pages };
        let (mut stack, has_strayed) =
            walk.finish(&tracee.space, head.space == tracee.space_id, &mut self.rules, &self.books);
        if has_strayed && tracee.maps_read.is_none_or(|time| time.elapsed() > MAPS_REREAD_TIME) {
            self.read_maps(id);
            let tracee = &self.tracees[&id];
            (stack, _) = walk.finish(
                &tracee.space,
                head.space == tracee.space_id,
                &mut self.rules,
                &self.books,
            );
        }
        self.journal.note(id, Note::Stack(head.stack, RawStack { python, ..stack }));
    }

    pub(super) fn set_heap(&mut self, id: u32, mode: HeapMode) {
        let Some(tracee) = self.tracees.get_mut(&id).filter(|tracee| tracee.heap != mode) else {
            return;
        };
        // The books close before the probes go and open after they are on, so that every
        // recorded block's free is seen.
        self.books.change_flags(tracee.target(), 0, flag::HEAP);
        self.probes.detach_allocators(tracee.identity.pid);
        tracee.heap = mode;
        if mode == HeapMode::Off {
            self.journal.note(id, Note::HeapFrozen(Timestamp::now()));
            return;
        }
        // Emptying walks whole tables, however little is in them.
        if std::mem::replace(&mut tracee.has_heap_books, true)
            && let Err(error) = self.books.empty_heap(id)
        {
            log::warn!("cannot empty the heap books of {}: {error}", tracee.identity.pid);
        }
        self.probes.attach_all(tracee, &self.books, &mut self.journal);
        self.books.command(command::RESTART_HEAP, tracee.target(), &probes::kernel_limits(mode));
        self.journal.note(id, Note::HeapOpened(mode, Timestamp::now()));
    }

    pub(super) fn set_cuda(&mut self, id: u32, on: bool) {
        if let Some(tracee) = self.tracees.get_mut(&id) {
            self.probes.set_cuda(tracee, on, &self.books, &mut self.journal);
        }
    }

    /// Hands over the journal, and lets go of what no running process needs.
    pub(super) fn report(&mut self) -> Journal {
        let spaces: FxHashSet<u64> = self.tracees.values().map(|tracee| tracee.space_id).collect();
        self.rules.remove_unused(&self.books, |space| spaces.contains(&space));
        self.probes.detach_files(&self.files.close_idle());
        self.uncollected = 0;
        self.journal.rules_refused = self.rules.refused;
        self.journal.take()
    }

    /// Holds the heap books still for the last snapshot, while the probes come off.
    pub(super) fn wind_down(&mut self) {
        self.default_heap = HeapMode::Off;
        for tracee in self.tracees.values_mut() {
            self.books.change_flags(tracee.target(), 0, flag::HEAP | flag::CUDA | flag::HOLD);
            tracee.wants_cuda = false;
            tracee.heap = HeapMode::Off;
        }
        self.probes.detach_all();
    }

    pub(super) fn stop(&mut self) {
        self.is_stopped = true;
    }
}
