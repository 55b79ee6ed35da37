//! What making one batch costs the loader.

use super::pace::{Pace, work_by_worker};
use crate::diagnosis::estimate::ratio;
use crate::diagnosis::thresholds::MOSTLY;
use crate::recording::facts::{Facts, LoaderFacts, LoaderKind};
use crate::recording::timing::{Dispatch, LoaderWork};

/// Of the CPU time of PyTorch's pool in a fetch. Samples are small, so its threads mostly spin while they wait for work.
const SPINNING: f64 = 0.85;
/// A sample has work for this many of them at most, however many spin.
const HELPERS_AT_WORK: f64 = 3.0;

/// In seconds for one batch, in whichever worker makes it and in the training process.
#[derive(Debug, Clone, Copy, Default)]
pub struct Loading {
    /// From the start of a fetch to its end.
    pub wall: f64,
    /// Of the fetching thread.
    pub cpu: f64,
    /// Of thread pools and programs that the fetch set to work.
    pub helper_cpu: f64,
    /// The part of `helper_cpu` that workers would not have, since PyTorch gives each of them one thread.
    pub spinning: f64,
    /// Of sending the batch.
    pub handover_cpu: f64,
    /// In the training process, outside `wall`.
    pub sampler: f64,
    pub receiving: f64,
    pub pinning: f64,
    pub run_queue: Option<f64>,
    /// Blocked on files or on the network.
    pub storage: f64,
    /// Off the CPU for any other reason, such as a lock or a sleep.
    pub idle: f64,
    pub uses_network: bool,
    pub files: f64,
    /// Whether other processes or threads make the batches, beside the step.
    pub in_workers: bool,
}

/// Whether a `PyDataset` holds Python's lock so much that threads, which are its default, work as one.
pub fn threads_take_turns(loader: &LoaderFacts) -> bool {
    loader.start_method.is_none() && loader.share_without_gil.is_some_and(|share| share < MOSTLY)
}

impl Loading {
    pub fn of(pace: &Pace, facts: &Facts, cores_are_full: bool) -> Option<Loading> {
        let loader = &facts.loader;
        let mut by_worker = work_by_worker(pace.windows.iter().copied());
        let in_workers = by_worker.keys().any(Option::is_some);
        if in_workers && loader.may_hide_workers() {
            // A function or a thread only waits for the workers of a DataLoader inside it.
            by_worker.remove(&None);
        }
        let mut work = LoaderWork::default();
        by_worker.values().for_each(|one| work.add(one));
        // A step that takes a batch from each of several loaders has the work of all.
        let loaders = loader.fetches_per_step() + loader.companions.len() as f64;
        let each = ratio(loaders, work.batches)?;
        if threads_take_turns(loader) && loader.workers > Some(1) {
            work.seconds = work.cpu.max(work.seconds / f64::from(loader.workers?));
        }
        if facts.model.runs_ahead && facts.model.is_on_cpu() && !in_workers {
            // What ran beside the fetch was the step before it.
            work.helper_cpu = 0.0;
        }
        let off_cpu = (work.seconds - work.cpu - work.run_queue.unwrap_or(0.0)).max(0.0) * each;
        // Where the system does not count the wait for a core, full cores explain any time off the CPU.
        // So does Python's lock, where threads keep it taken.
        let wait_for_lock = !in_workers && loader.threads() > 0 && work.cpu >= MOSTLY * pace.seconds();
        let blocked = if (work.run_queue.is_none() && cores_are_full) || wait_for_lock { 0.0 } else { off_cpu };
        let (helper_cpu, slept) = (work.helper_cpu * each, work.slept * each);
        let unexplained = (blocked - slept - helper_cpu).max(0.0);
        let reads = work.files_opened > 0 || pace.rate(|u| u.storage_bytes.or(u.requested_bytes)) > Some(0.0);
        let on_files = match (work.file_wait, pace.per_batch(|usage| usage.file_wait)) {
            (Some(timed), _) => blocked.min(timed * each),
            // The fetch may be waiting for a pool of threads, which share their time between files and the CPU.
            (None, Some(sampled)) => sampled.min(blocked * ratio(sampled, sampled + helper_cpu).unwrap_or(0.0)),
            (None, None) if reads => unexplained,
            (None, None) => 0.0,
        };
        let storage = if work.uses_network { on_files.max(unexplained) } else { on_files };
        let (cpu, handover_cpu) = (work.cpu * each, work.handover_cpu * each);
        let in_pool = helper_cpu.min(cpu * f64::from(facts.model.threads.unwrap_or(1).saturating_sub(1)));
        let may_spin = !in_workers && loader.kind != LoaderKind::BuiltIn && work.cpu >= MOSTLY * work.seconds;
        let total = |field: fn(&Dispatch) -> f64| pace.windows.iter().map(|w| field(&w.times.dispatch)).sum::<f64>();
        let mean = |seconds, count| loaders * ratio(total(seconds), total(count)).unwrap_or(0.0);
        Some(Loading {
            wall: work.seconds * each,
            cpu,
            helper_cpu,
            spinning: if may_spin { in_pool - (1.0 - SPINNING) * in_pool.min(HELPERS_AT_WORK * cpu) } else { 0.0 },
            handover_cpu,
            sampler: mean(|spent| spent.sampler, |spent| spent.draws),
            receiving: mean(|spent| spent.receiving, |spent| spent.received),
            pinning: mean(|spent| spent.pinning, |spent| spent.received),
            run_queue: work.run_queue.map(|seconds| seconds * each),
            storage,
            // While one batch is being sent, the fetch of the next waits for Python's lock.
            idle: (blocked - storage - handover_cpu).max(0.0),
            uses_network: work.uses_network,
            files: work.files_opened as f64 * each,
            in_workers,
        })
    }

    pub fn total_cpu(&self) -> f64 {
        self.cpu + self.helper_cpu - self.spinning + self.handover_cpu
    }

    pub fn share_not_spinning(&self) -> f64 {
        ratio(self.total_cpu(), self.total_cpu() + self.spinning).unwrap_or(1.0)
    }

    /// What the training thread does for each batch, however many workers there are. A pinning thread also receives.
    pub fn in_training_thread(&self) -> f64 {
        self.sampler + if self.pinning > 0.0 { 0.0 } else { self.receiving }
    }

    pub fn storage_share(&self) -> f64 {
        ratio(self.storage, self.wall).unwrap_or(0.0).min(1.0)
    }
}
