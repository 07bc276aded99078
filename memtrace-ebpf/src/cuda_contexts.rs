//! CUDA contexts, whose end frees their memory with no call for each block.

use memtrace_common::{
    plain_struct,
    process::{Process, flag},
};

use crate::cuda_objects::{self, CUDA_OBJECTS, Space, key};

/// Stands for a context that became current before the probes were on.
const UNSEEN: u64 = 0;

plain_struct! {
    /// The top of a thread's stack of contexts, the current one first.
    pub struct ContextStack {
        contexts: [u64; 8],
    }
}

impl ContextStack {
    #[inline(always)]
    pub fn current(&self) -> u64 {
        self.contexts[0]
    }

    #[inline(always)]
    pub fn push(&mut self, context: u64) {
        let [a, b, c, d, e, f, g, _] = self.contexts;
        self.contexts = [context, a, b, c, d, e, f, g];
    }

    #[inline(always)]
    pub fn pop(&mut self) {
        let [_, a, b, c, d, e, f, g] = self.contexts;
        self.contexts = [a, b, c, d, e, f, g, UNSEEN];
    }

    /// Setting no context pops the current one.
    #[inline(always)]
    pub fn set(&mut self, context: u64) {
        if context == 0 { self.pop() } else { self.contexts[0] = context }
    }
}

#[inline(always)]
fn note_birth(process: &Process, context: u64) {
    cuda_objects::note(process, &key(process, Space::Context, context), 0, 0);
}

#[inline(always)]
pub fn create(process: &Process, stack: &mut ContextStack, context: u64) {
    note_birth(process, context);
    stack.push(context);
}

#[inline(always)]
pub fn destroy(process: &Process, stack: &mut ContextStack, context: u64) {
    // A thread that never switched, and ends a context older than the probes, ends its own.
    let is_old = !CUDA_OBJECTS.remove(&key(process, Space::Context, context));
    let alias = if is_old && stack.current() == UNSEEN { UNSEEN } else { context };
    cuda_objects::release_contexts(process, context, alias);
    if stack.current() == context {
        stack.pop();
    }
}

#[inline(always)]
pub fn retain_primary(process: &Process, device: u32, context: u64) {
    if let Some(primary) = CUDA_OBJECTS.open(&key(process, Space::Primary, device.into())) {
        primary.references.add(1);
        primary.owner.set(context);
    }
    note_birth(process, context);
}

#[inline(always)]
pub fn release_primary(process: &Process, device: u32) {
    let Some(primary) = CUDA_OBJECTS.get(&key(process, Space::Primary, device.into())) else {
        return;
    };
    // Only in a process that waited for its probes has every reference been counted.
    if primary.references.subtract(1) == 1 && process.has(flag::HOLD) {
        cuda_objects::release_contexts(process, primary.owner.get(), primary.owner.get());
    }
}

#[inline(always)]
pub fn reset_primary(process: &Process, stack: &ContextStack, device: u32) {
    // The runtime resets the current device, which stands in for one that was never seen.
    let current = stack.current();
    let is_current_old = CUDA_OBJECTS.get(&key(process, Space::Context, current)).is_none();
    let context = match CUDA_OBJECTS.get(&key(process, Space::Primary, device.into())) {
        Some(primary) => primary.owner.get(),
        None if is_current_old => current,
        None => return,
    };
    cuda_objects::release_contexts(
        process,
        context,
        if current == UNSEEN { UNSEEN } else { context },
    );
}
