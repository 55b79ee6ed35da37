//! Reads the CPU, the disks and the GPUs beside a workload. With `launch`, the only platform code.

mod ancestry;
pub mod calibration;
#[cfg(feature = "tch")]
pub mod cuda_uuid;
pub mod gpu;
pub mod limits;
#[cfg(target_os = "linux")]
mod linux;
pub mod machine;
pub mod mount;
mod other_gpus;
pub mod page_cache;
mod portable;
pub mod processes;
mod sampler;
pub mod thread_clock;

use std::path::PathBuf;

use limits::Limits;
pub use sampler::Sampler;

use crate::recording::usage::Usage;

/// Set to `portable` to read counters through sysinfo alone, as on Windows and macOS.
pub const BACKEND_VARIABLE: &str = "STALLCHECK_SAMPLER";

/// The processes and the device that the samplers follow.
#[derive(Debug, Clone, Default)]
pub struct Targets {
    pub root: u32,
    pub trainers: Vec<u32>,
    /// The loader's worker processes. With none, the trainers do the loading, and for `watch` the whole tree.
    pub workers: Vec<u32>,
    pub device: Option<String>,
}

impl Targets {
    /// The process whose limits count. A launcher may have put it in another control group than its own.
    fn subject(&self) -> u32 {
        self.trainers.first().copied().unwrap_or(self.root)
    }
}

/// A file that the loader had open.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Sighting {
    pub how: Seen,
    pub path: PathBuf,
}

/// From the best evidence that a file is data to the weakest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Seen {
    OpenedInFetch,
    BlockedOn,
    Held,
}

trait Backend: Send {
    /// Running totals. `at` and `seconds` are left to the caller.
    fn totals(&mut self, targets: &Targets, limits: &Limits) -> Usage;

    /// Looks at what the loader's threads are doing, `elapsed` seconds after the last look.
    fn glance(&mut self, _elapsed: f64) {}

    /// Whether `glance` does anything, and so is worth waking up for.
    fn glances(&self) -> bool {
        false
    }

    fn take_sightings(&mut self, _targets: &Targets) -> Vec<Sighting> {
        Vec::new()
    }

    /// How many cores the workload's affinity allows.
    fn affinity_cores(&self, _targets: &Targets) -> Option<u32> {
        None
    }

    fn unavailable(&self) -> Vec<String>;
}

fn backend() -> Box<dyn Backend> {
    #[cfg(target_os = "linux")]
    if std::env::var(BACKEND_VARIABLE).as_deref() != Ok("portable") {
        return Box::new(linux::Procfs::default());
    }
    Box::new(portable::Portable::default())
}
