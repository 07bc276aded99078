//! Carries out the CUDA budget's decisions.

use std::time::{Duration, Instant};

use super::probing::WATCH_INTERVAL;
use crate::{collect::Control, targets::CudaBudget};

/// How often it looks while no process has CUDA probes.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct CudaWatch {
    budget: CudaBudget,
    due: Option<Instant>,
}

impl CudaWatch {
    /// Returns how soon to call it again.
    pub fn watch(&mut self, control: &Control, trap_cost: Duration, share: f64) -> Duration {
        if let Some(rest) = self.due.and_then(|due| due.checked_duration_since(Instant::now())) {
            return rest;
        }
        let (hits, now) = (control.cuda_hits(), Instant::now());
        for (id, on) in self.budget.review(&hits, now, trap_cost, share) {
            control.set_cuda(id, on);
        }
        let interval = if hits.is_empty() { IDLE_INTERVAL } else { WATCH_INTERVAL };
        self.due = Some(now + interval);
        interval
    }
}
