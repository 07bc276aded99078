//! Whose Python frames a stack gets: its own thread's, or those of the thread that waits for it.

use super::{Link, Part, Reader, Target, code::Ending, frames::Step, mix};
use crate::plain_struct;

/// Thread states and interpreters looked at for one stack.
const MAX_THREADS: u32 = 4096;
/// Asking the kernel about a thread means a search of the process's threads.
const MAX_CANDIDATES: u32 = 64;
/// Threads whose innermost frames agree this far are taken to be at the same line.
const COMPARED_FRAMES: u32 = 256;

/// A thread whose innermost frame is in one of these waits for a lock, a task or a socket…
const WAITING_MODULES: [Ending; 4] = [
    Ending::new("/threading.py"),
    Ending::new("utures/thread.py"),
    Ending::new("/selectors.py"),
    Ending::new("/socket.py"),
];
/// …unless it is in the method that calls the thread's target, which may be native.
const CALLS_TARGET: [Ending; 1] = [Ending::new("run")];

plain_struct! {
    #[derive(Clone, Copy)]
    pub struct Search {
        interpreter: u64,
        /// The thread state to read next, or 0 at the end of an interpreter's list.
        next: u64,
        /// The thread state read last, and its thread pointer.
        state: u64,
        thread_pointer: u64,
        chosen: u64,
        /// Digests of where the chosen thread stands, and the one read last.
        chosen_place: u64,
        place: u64,
        candidates: u32,
        link: u32,
    }
}

impl<T: Target> Reader<'_, T> {
    /// Fills the scratch's walk and digest for an event on the thread with this thread pointer.
    /// A process's first thread works for no other.
    #[inline(always)]
    pub fn capture(&mut self, thread_pointer: u64, is_first_thread: bool) {
        self.find_own(thread_pointer);
        let search = &mut self.scratch.search;
        if is_first_thread && search.link != Link::Own as u32 {
            search.link = Link::None as u32;
        }
        if search.link == Link::Ambiguous as u32 {
            self.find_waiting();
        }
        let scratch = &mut *self.scratch;
        let link = scratch.search.link;
        (scratch.event.walk.link, scratch.event.walk.depth, scratch.event.walk.is_cut) =
            (link, 0, 0);
        scratch.digest = link.into();
        let has_frames = link == Link::Own as u32 || link == Link::Worker as u32;
        if has_frames && self.load(self.scratch.search.chosen, self.layout().thread_bytes) {
            self.start_chain();
            self.record_chain();
        }
    }

    /// Calls `visit`, until it returns false, at the innermost frame of each thread that has one.
    /// False if the list was too long or changed on the way.
    #[inline(always)]
    fn each_thread(&mut self, mut visit: impl FnMut(&mut Self) -> bool) -> bool {
        let interpreter = self.follow(self.interpreter.runtime, self.layout().runtime_interpreters);
        self.enter(interpreter);
        T::repeat(MAX_THREADS, |_| {
            let layout = self.layout();
            let Search { interpreter, next: state, .. } = self.scratch.search;
            if state == 0 {
                let next = self.follow(interpreter, layout.interpreter_next);
                self.enter(next);
                return next != 0;
            }
            if !self.load(state, layout.thread_bytes)
                || self.scratch.fields.word(layout.thread_interpreter) != interpreter
            {
                return false;
            }
            let (fields, search) = (&self.scratch.fields, &mut self.scratch.search);
            search.state = state;
            search.next = fields.word(layout.thread_next);
            search.thread_pointer = fields.word(layout.thread_id);
            self.start_chain();
            self.scratch.chain.next == 0 || visit(self)
        });
        self.scratch.search.interpreter == 0
    }

    #[inline(always)]
    fn enter(&mut self, interpreter: u64) {
        self.scratch.search.interpreter = interpreter;
        self.scratch.search.next = match interpreter {
            0 => 0,
            _ => self.follow(interpreter, self.layout().interpreter_threads),
        };
    }

    /// Chooses this thread if it has frames, or else the only thread that has.
    #[inline(always)]
    fn find_own(&mut self, thread_pointer: u64) {
        self.scratch.search.link = Link::None as u32;
        let saw_all = self.each_thread(|reader| {
            let search = &mut reader.scratch.search;
            let is_own = search.thread_pointer == thread_pointer;
            search.chosen = search.state;
            search.link = match (is_own, search.link == Link::None as u32) {
                (true, _) => Link::Own,
                (false, true) => Link::Worker,
                (false, false) => Link::Ambiguous,
            } as u32;
            !is_own
        });
        if !saw_all && self.scratch.search.link == Link::Worker as u32 {
            self.scratch.search.link = Link::Ambiguous as u32;
        }
    }

    /// Leaves out the idle threads, and chooses among the rest if they all stand at one place.
    #[inline(always)]
    fn find_waiting(&mut self) {
        let search = &mut self.scratch.search;
        (search.chosen, search.candidates) = (0, 0);
        let saw_all = self.each_thread(Self::consider);
        if saw_all && self.scratch.search.chosen != 0 {
            self.scratch.search.link = Link::Worker as u32;
        }
    }

    /// False once it is clear that no one thread can be named.
    #[inline(always)]
    fn consider(&mut self) -> bool {
        self.scratch.search.place = 0;
        T::repeat(COMPARED_FRAMES, |_| match self.step() {
            Step::Frame => {
                let (frame, search) = (&self.scratch.chain.frame, &mut self.scratch.search);
                let (code, is_innermost) = (frame.code, search.place == 0);
                search.place = mix(mix(search.place, code), frame.instruction as u64) | 1;
                if is_innermost && self.is_waiting_code(code) {
                    self.scratch.search.place = 0;
                    return false;
                }
                true
            }
            Step::Entry => true,
            Step::End => false,
        });
        let search = &mut self.scratch.search;
        if search.place == 0 || (search.chosen != 0 && search.place == search.chosen_place) {
            return true;
        }
        search.candidates += 1;
        if search.candidates > MAX_CANDIDATES {
            return false;
        }
        if self.target.waits_for_outside(search.thread_pointer) {
            return true;
        }
        let is_first = search.chosen == 0;
        (search.chosen, search.chosen_place) = (search.state, search.place);
        is_first
    }

    #[inline(always)]
    fn is_waiting_code(&mut self, code: u64) -> bool {
        self.open_code(code)
            && self.ends_with(Part::File, WAITING_MODULES)
            && !self.ends_with(Part::Name, CALLS_TARGET)
    }
}
