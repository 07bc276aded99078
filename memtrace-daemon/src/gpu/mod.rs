//! The NVIDIA driver's account of GPU memory, through NVML.
//!
//! Any NVML call can hang, so all of them are made on threads of this module, one for each GPU
//! and one that opens and closes the library. Callers only ever read what those left behind.

mod checkup;
mod device;
mod fault;
mod history;
mod library;
mod lists;
mod poller;
mod reading;
mod state;

pub use checkup::check_gpus;
pub use poller::Gpus;
pub use reading::GpuReading;
