//! The threads that call NVML. None of them holds the lock while it does.

use std::{
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use nvml_wrapper::error::NvmlError;

use super::{
    device::Reader,
    fault::{self, Fault},
    library::Library,
    reading::GpuReading,
    state::{PATIENCE, Slot, State, Status, hangs},
};

/// Polls are frequent at first, so that a short job is seen too.
const FASTEST_POLL: Duration = Duration::from_millis(100);
const SLOWEST_POLL: Duration = Duration::from_secs(1);
/// Between attempts to open the library, doubling while they do not help.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const SLOWEST_RETRY: Duration = Duration::from_secs(60);
/// Bounds the threads, whatever count the driver gives.
const MAX_GPUS: u32 = 256;

/// Dropping it releases the library, without waiting for that.
pub struct Gpus(Arc<Shared>);

struct Shared {
    started: Instant,
    inner: Mutex<Inner>,
    changed: Condvar,
}

#[derive(Default)]
struct Inner {
    state: State,
    library: Option<Arc<Library>>,
    /// The library is to be released, and opened again unless it is switched off.
    reload: bool,
    stop: bool,
    /// Someone waits for polls that begin after this.
    wanted: Option<Instant>,
    announce_absence: bool,
}

type Guard<'a> = MutexGuard<'a, Inner>;

impl Gpus {
    /// Returns at once: the library is loaded in the background.
    pub fn start(enabled: bool) -> Self {
        Self::spawn(enabled, true)
    }

    pub(super) fn spawn(enabled: bool, announce_absence: bool) -> Self {
        let mut inner = Inner { announce_absence, ..Inner::default() };
        inner.state.status = if enabled { Status::Starting } else { Status::Off };
        let inner = Mutex::new(inner);
        let shared = Arc::new(Shared { started: Instant::now(), inner, changed: Condvar::new() });
        shared.spawn("nvml".into(), Shared::keep_library);
        Self(shared)
    }

    /// Releases the library in either case, so that a GPU can be reset or its driver replaced.
    pub fn set_enabled(&self, enabled: bool) {
        self.0.change(|inner| {
            inner.reload = true;
            if !enabled {
                inner.state.switch_off();
            } else if matches!(inner.state.status, Status::Off) {
                inner.state.status = Status::Starting;
            }
        });
    }

    /// The latest figures. Waits for no call.
    pub fn reading(&self) -> GpuReading {
        self.0.lock().state.reading(None)
    }

    /// Polls now and waits for the result, at most 3 s.
    pub fn fresh_reading(&self) -> GpuReading {
        self.read_afresh(|state, asked| state.reading(Some(asked)))
    }

    pub(super) fn read_afresh<T>(&self, read: impl FnOnce(&State, Instant) -> T) -> T {
        let asked = Instant::now();
        self.0.change(|inner| inner.wanted = Some(asked));
        let inner = self.0.wait(self.0.lock(), PATIENCE, |inner| inner.state.is_read_since(asked));
        read(&inner.state, asked)
    }
}

impl Drop for Gpus {
    fn drop(&mut self) {
        self.0.change(|inner| inner.stop = true);
    }
}

impl Shared {
    fn lock(&self) -> Guard<'_> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change(&self, change: impl FnOnce(&mut Inner)) {
        change(&mut self.lock());
        self.changed.notify_all();
    }

    fn wait<'a>(
        &self,
        inner: Guard<'a>,
        limit: Duration,
        until: impl Fn(&Inner) -> bool,
    ) -> Guard<'a> {
        let waited = self.changed.wait_timeout_while(inner, limit, |inner| !until(inner));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    fn spawn(self: &Arc<Self>, name: String, work: impl FnOnce(&Arc<Self>) + Send + 'static) {
        let shared = Arc::clone(self);
        if let Err(error) = thread::Builder::new().name(name).spawn(move || work(&shared)) {
            log::warn!("GPU figures will be missing: cannot start a thread: {error}");
        }
    }

    /// Opens the library, and does so anew after a reload or a fault.
    fn keep_library(self: &Arc<Self>) {
        let is_interrupted = |inner: &Inner| inner.stop || inner.reload;
        let mut retry = FIRST_RETRY;
        loop {
            let is_on = |inner: &Inner| !matches!(inner.state.status, Status::Off);
            let mut inner =
                self.wait(self.lock(), Duration::MAX, |inner| inner.stop || is_on(inner));
            if inner.stop {
                return;
            }
            inner.reload = false;
            inner.state.busy_since.get_or_insert_with(Instant::now);
            drop(inner);
            self.publish(Library::open());

            let mut inner = self.wait(self.lock(), retry, is_interrupted);
            retry = (retry * 2).min(SLOWEST_RETRY);
            let is_sound =
                |inner: &Inner| inner.library.is_some() && !inner.state.needs_reopening();
            if is_sound(&inner) {
                retry = FIRST_RETRY;
                inner = self.wait(inner, Duration::MAX, |i| is_interrupted(i) || !is_sound(i));
            }
            self.release(inner);
        }
    }

    fn publish(self: &Arc<Self>, opened: Result<Library, NvmlError>) {
        let (status, library) = match opened {
            Ok(library) if library.driver.gpu_count == 0 => {
                (Status::Absent("the NVIDIA driver lists none"), None)
            }
            Ok(library) => (Status::Open(library.driver.clone()), Some(Arc::new(library))),
            Err(error) => {
                log::debug!("NVML: {error}");
                let failed = || Status::Failed(Fault::failed("NVML", &error));
                (fault::absence(&error).map_or_else(failed, Status::Absent), None)
            }
        };
        // Said before the status is out, so that a short run cannot end in between.
        if let Status::Absent(reason) = status
            && std::mem::take(&mut self.lock().announce_absence)
        {
            log::info!("no NVIDIA GPU ({reason}); going on without GPU totals");
        }
        let gpu_count = library.as_ref().map_or(0, |open| open.driver.gpu_count.min(MAX_GPUS));
        let mut first_new = 0;
        self.change(|inner| {
            inner.state.busy_since = None;
            inner.library = library;
            if !matches!(inner.state.status, Status::Off) {
                inner.state.status = status;
            }
            first_new = inner.state.slots.len() as u32;
            inner.state.slots.resize_with(first_new.max(gpu_count) as usize, Slot::default);
        });
        for index in first_new..gpu_count {
            self.spawn(format!("nvml-gpu{index}"), move |shared| shared.poll_gpu(index));
        }
    }

    /// NVML counts its initialisations, so it starts afresh only if the polls under way let go
    /// first. One that hangs keeps the library until it returns.
    fn release(&self, mut inner: Guard<'_>) {
        let library = inner.library.take();
        let is_idle = |slot: &Slot| slot.busy_since.is_none() || hangs(slot.busy_since);
        let mut inner = self.wait(inner, PATIENCE, |inner| inner.state.slots.iter().all(is_idle));
        inner.state.busy_since = Some(Instant::now());
        drop(inner);
        drop(library);
        self.change(|inner| inner.state.busy_since = None);
    }

    fn poll_gpu(&self, index: u32) {
        let slot = index as usize;
        let mut reader = Reader::new(index);
        let is_listed = |inner: &Inner| {
            !matches!(inner.state.status, Status::Off)
                && inner.library.as_ref().is_some_and(|open| index < open.driver.gpu_count)
        };
        loop {
            let mut inner = self.wait(self.lock(), Duration::MAX, |i| i.stop || is_listed(i));
            let Some(library) = inner.library.clone().filter(|_| !inner.stop) else { return };
            let began = Instant::now();
            inner.state.slots[slot].busy_since = Some(began);
            drop(inner);

            let poll = reader.poll(&library);
            drop(library);
            self.change(|inner| {
                inner.state.slots[slot].busy_since = None;
                if !matches!(inner.state.status, Status::Off) {
                    inner.state.record(slot, began, poll);
                }
            });

            let pause = (self.started.elapsed() / 20).clamp(FASTEST_POLL, SLOWEST_POLL);
            drop(self.wait(self.lock(), pause, |inner| inner.stop || inner.wanted > Some(began)));
        }
    }
}
