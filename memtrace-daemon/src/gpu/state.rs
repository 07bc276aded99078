//! What the polling threads have found so far, and what they are doing.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use nvml_wrapper::error::NvmlError;

use super::{
    device::{Poll, Sample},
    fault::Fault,
    history::History,
    library::{Driver, Pids},
    reading::GpuReading,
};
use crate::model::GpuDevice;

/// A call that takes longer counts as hanging.
pub const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub enum Status {
    #[default]
    Off,
    /// Not opened yet.
    Starting,
    Absent(&'static str),
    Failed(Fault),
    Open(Driver),
}

#[derive(Default)]
pub struct State {
    pub status: Status,
    /// Since when the library is being opened or closed.
    pub busy_since: Option<Instant>,
    /// By the driver's index. Each has a thread.
    pub slots: Vec<Slot>,
    /// By UUID, because indexes shift when a GPU drops out.
    cards: BTreeMap<String, Card>,
}

#[derive(Default)]
pub struct Slot {
    /// When the poll under way began.
    pub busy_since: Option<Instant>,
    /// When the last finished poll began.
    pub polled: Option<Instant>,
    uuid: Option<String>,
    /// The last poll gave nothing.
    failed: bool,
    fault: Option<Fault>,
}

/// A physical GPU.
struct Card {
    /// The GPU, then its MIG instances.
    parts: Vec<Books>,
    accounting: Option<bool>,
    polled: Timestamp,
}

#[derive(Clone)]
pub struct Books {
    pub device: GpuDevice,
    pub history: Arc<History>,
    /// The history ends with the list of processes as it is now.
    pub is_current: bool,
}

impl State {
    pub fn switch_off(&mut self) {
        self.status = Status::Off;
        self.cards.clear();
        self.slots.iter_mut().for_each(|slot| slot.polled = None);
    }

    pub fn record(&mut self, index: usize, began: Instant, poll: Result<Poll, NvmlError>) {
        let uuid = poll.as_ref().ok().map(|poll| poll.gpu.device.uuid.clone());
        if uuid.is_some() {
            let previous = self.slots.iter_mut().filter(|slot| slot.uuid == uuid);
            previous.for_each(|slot| slot.uuid = None);
            self.slots[index].uuid = uuid;
        }
        let slot = &mut self.slots[index];
        let subject = slot.subject(index);
        let error = poll.as_ref().map_or_else(Some, |poll| poll.errors.first());
        slot.fault = error.map(|error| Fault::failed(&subject, error));
        slot.failed = poll.is_err();
        slot.polled = Some(began);

        let Ok(Poll { began, finished, gpu, instances, accounting, .. }) = poll else { return };
        let uuid = gpu.device.uuid.clone();
        let mut before = self.cards.remove(&uuid).map(|card| card.parts).unwrap_or_default();
        let update = |Sample { device, holders, records }| {
            let known = before.iter().position(|books: &Books| books.device.uuid == device.uuid);
            let mut history = known.map(|at| before.swap_remove(at).history).unwrap_or_default();
            if let Some(holders) = &holders {
                Arc::make_mut(&mut history).note_holders(holders, began, finished);
            }
            Arc::make_mut(&mut history).note_records(&records);
            Books { device, history, is_current: holders.is_some() }
        };
        let parts = [gpu].into_iter().chain(instances).map(update).collect();
        self.cards.insert(uuid, Card { parts, accounting, polled: began });
    }

    /// The slots of the GPUs that the driver lists now.
    fn listed(&self) -> &[Slot] {
        match &self.status {
            Status::Open(driver) => &self.slots[..self.slots.len().min(driver.gpu_count as usize)],
            _ => &[],
        }
    }

    fn slot_of(&self, uuid: &str) -> Option<&Slot> {
        self.listed().iter().find(|slot| slot.uuid.as_deref() == Some(uuid))
    }

    pub fn needs_reopening(&self) -> bool {
        self.listed().iter().filter_map(|slot| slot.fault.as_ref()).any(|f| f.needs_reopening)
            || self.cards.keys().any(|uuid| self.slot_of(uuid).is_none())
    }

    /// Whether all that can be expected to answer has been read since `moment`.
    pub fn is_read_since(&self, moment: Instant) -> bool {
        let is_read = |slot: &Slot| slot.polled >= Some(moment) || hangs(slot.busy_since);
        hangs(self.busy_since)
            || !matches!(self.status, Status::Starting) && self.listed().iter().all(is_read)
    }

    /// With a `deadline`, whatever has not been read since then counts as hanging.
    pub fn reading(&self, deadline: Option<Instant>) -> GpuReading {
        let is_silent = |slot: &Slot| hangs(slot.busy_since) || slot.polled < deadline;
        let mut reading = GpuReading::default();
        let library_hangs =
            hangs(self.busy_since) || deadline.is_some() && matches!(self.status, Status::Starting);
        match &self.status {
            Status::Off => {}
            _ if library_hangs => reading.faults.push(Fault::silent("NVML")),
            Status::Starting | Status::Absent(_) => {}
            Status::Failed(fault) => reading.faults.push(fault.clone()),
            Status::Open(driver) => {
                for (index, slot) in self.listed().iter().enumerate() {
                    let silence = is_silent(slot).then(|| Fault::silent(&slot.subject(index)));
                    reading.faults.extend(silence.or_else(|| slot.fault.clone()));
                }
                reading.faults.extend(self.limits(driver));
            }
        }
        let has_all_pids = matches!(&self.status, Status::Open(driver) if driver.pids == Pids::All);
        for (uuid, card) in &self.cards {
            let answers = !library_hangs
                && self.slot_of(uuid).is_some_and(|slot| !slot.failed && !is_silent(slot));
            let parts = card.parts.iter().cloned();
            reading.books.extend(parts.map(|books| if answers { books } else { books.outdated() }));
            if answers && has_all_pids && card.accounting == Some(true) {
                let until = reading.accounted_until.map_or(card.polled, |t| t.min(card.polled));
                reading.accounted_until = Some(until);
            }
        }
        reading
    }

    /// What is missing even though the calls succeed.
    fn limits(&self, driver: &Driver) -> Vec<Fault> {
        let mut faults = Vec::new();
        for (uuid, card) in &self.cards {
            let fault = match (self.slot_of(uuid), driver.pids, card.accounting) {
                (None, ..) => Fault::vanished(uuid),
                (_, Pids::None, _) => Fault::foreign_pids(driver),
                (Some(slot), _, None) if slot.fault.is_none() => Fault::no_accounting(uuid),
                (_, _, Some(false)) => Fault::accounting_off(),
                (_, Pids::Listed, Some(true)) => Fault::accounting_hidden(),
                _ => continue,
            };
            if !faults.contains(&fault) {
                faults.push(fault);
            }
        }
        faults
    }
}

impl Slot {
    fn subject(&self, index: usize) -> String {
        self.uuid.clone().unwrap_or_else(|| format!("GPU {index}"))
    }
}

impl Books {
    /// Names and peaks stay true; the rest is no longer known.
    fn outdated(self) -> Self {
        let device = GpuDevice {
            total_bytes: None,
            used_bytes: None,
            reserved_bytes: None,
            unexplained_bytes: None,
            ..self.device
        };
        Self { device, history: self.history, is_current: false }
    }
}

pub fn hangs(busy_since: Option<Instant>) -> bool {
    busy_since.is_some_and(|since| since.elapsed() >= PATIENCE)
}
