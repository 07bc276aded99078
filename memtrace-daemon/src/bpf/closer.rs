//! Closes links side by side. Each close waits for an RCU grace period, and waits can overlap.

use std::{
    collections::VecDeque,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread,
};

use super::Link;

const MAX_THREADS: usize = 64;
/// Every link that is still open slows each hit at its address, and holds a descriptor.
const MAX_WAITING: usize = 512;
const THREAD_STACK_BYTES: usize = 64 << 10;

/// Dropping it waits until all links are closed.
#[derive(Default)]
pub struct Closer(Arc<Work>);

#[derive(Default)]
struct Work {
    queue: Mutex<Queue>,
    progress: Condvar,
}

#[derive(Default)]
struct Queue {
    links: VecDeque<Link>,
    threads: usize,
}

impl Work {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait_while(&self, condition: impl Fn(&mut Queue) -> bool) -> MutexGuard<'_, Queue> {
        self.progress.wait_while(self.queue(), condition).unwrap_or_else(PoisonError::into_inner)
    }

    fn drain(&self) {
        loop {
            let mut queue = self.queue();
            let link = queue.links.pop_front();
            queue.threads -= usize::from(link.is_none());
            drop(queue);
            self.progress.notify_all();
            let Some(link) = link else { return };
            drop(link);
        }
    }
}

impl Closer {
    pub fn close(&self, links: impl IntoIterator<Item = Link>) {
        for link in links {
            let mut queue = self.0.wait_while(|queue| queue.links.len() >= MAX_WAITING);
            queue.links.push_back(link);
            if queue.threads < MAX_THREADS {
                queue.threads += 1;
                drop(queue);
                let work = Arc::clone(&self.0);
                let builder =
                    thread::Builder::new().name("closer".into()).stack_size(THREAD_STACK_BYTES);
                if builder.spawn(move || work.drain()).is_err() {
                    self.0.drain();
                }
            }
        }
    }
}

impl Drop for Closer {
    fn drop(&mut self) {
        drop(self.0.wait_while(|queue| queue.threads > 0));
    }
}
