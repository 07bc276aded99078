//! The GPUs at one moment, for a snapshot.

use jiff::Timestamp;

use super::{fault::Fault, history::Lifetime, state::Books};
use crate::model::{GpuDevice, GpuUse, Memory, Warning};

#[derive(Default)]
pub struct GpuReading {
    pub(super) books: Vec<Books>,
    pub(super) faults: Vec<Fault>,
    /// Every GPU in accounting mode has been read since then.
    pub(super) accounted_until: Option<Timestamp>,
}

impl GpuReading {
    /// Each GPU, followed by its MIG instances.
    pub fn devices(&self) -> Vec<GpuDevice> {
        self.books.iter().map(|books| books.device.clone()).collect()
    }

    pub fn warnings(&self) -> Vec<Warning> {
        let warning =
            |fault: &Fault| Warning { memory: Some(Memory::Gpu), text: fault.to_string() };
        self.faults.iter().map(warning).collect()
    }

    /// The devices that a process has used. `pid` is of memtrace's own namespace, and the times
    /// are from `clock::at`. An ended process's live bytes are those of the last poll in its life.
    pub fn uses(&self, pid: u32, start: Timestamp, end: Option<Timestamp>) -> Vec<GpuUse> {
        let on_device = |books: &Books| {
            let (live_bytes, peak_bytes) = books.history.figures(Lifetime { pid, start, end })?;
            let live_bytes = live_bytes.filter(|_| books.is_current);
            Some(GpuUse { uuid: books.device.uuid.clone(), live_bytes, peak_bytes })
        };
        self.books.iter().filter_map(on_device).collect()
    }

    /// Whether a later reading may still bring the lifetime peak of a process that ended then.
    /// It never does for long: a GPU that fails or hangs is not waited for.
    pub fn awaits_record(&self, end: Timestamp) -> bool {
        self.accounted_until.is_some_and(|until| until < end)
    }
}
