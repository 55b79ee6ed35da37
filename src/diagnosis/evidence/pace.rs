//! Turns windows into times for one batch, with the epoch's boundary spread over the epoch.

use std::collections::BTreeMap;

use crate::diagnosis::estimate::{Estimate, mean, ratio};
use crate::recording::Window;
use crate::recording::timing::LoaderWork;
use crate::recording::usage::Usage;

/// How far a restart that was seen once, or only inferred, may be from the usual one.
const RESTART_DOUBT: f64 = 0.25;

/// What happens once in an epoch, in seconds.
#[derive(Debug, Clone, Copy, Default)]
pub struct Boundary {
    pub batches_per_epoch: Option<f64>,
    pub workers: u32,
    /// Stopping and starting the workers, and waiting for their first batches.
    pub restart: Option<f64>,
    pub epoch_end: Option<f64>,
    /// For each batch: what the loop does every so many steps.
    pub periodic: f64,
}

impl Boundary {
    pub fn per_batch(&self, seconds: Option<f64>) -> f64 {
        seconds.zip(self.batches_per_epoch).and_then(|(seconds, batches)| ratio(seconds, batches)).unwrap_or(0.0)
    }

    /// The share of an epoch's batches whose wait is not part of the restart.
    fn body_share(&self) -> f64 {
        1.0 - self.per_batch(self.restart.map(|_| f64::from(self.workers.max(1)))).min(1.0)
    }
}

/// One stage's windows, and their times for one batch.
#[derive(Debug, Clone)]
pub struct Pace<'a> {
    pub windows: Vec<&'a Window>,
    pub total: Estimate,
    /// The four parts of `total`.
    pub step: f64,
    pub wait: f64,
    pub restart: f64,
    /// All periodic work.
    pub epoch_end: f64,
}

impl<'a> Pace<'a> {
    pub fn of(windows: Vec<&'a Window>, boundary: Boundary) -> Option<Pace<'a>> {
        let pairs: Vec<(f64, f64)> = windows.iter().map(|w| (w.times.seconds, w.times.batches as f64)).collect();
        let raw = Estimate::of_ratio(&pairs)?;
        let sum = |field: fn(&Window) -> f64| windows.iter().map(|window| field(window)).sum::<f64>();
        let (batches, heads) = (sum(|w| w.times.batches as f64), sum(|w| w.times.head_batches as f64));
        let step = (raw.mean - sum(|w| w.times.wait) / batches).max(0.0);
        let wait = ratio(sum(|w| w.times.wait), batches - heads).unwrap_or(0.0) * boundary.body_share();
        let restart = match boundary.restart.and(boundary.batches_per_epoch) {
            Some(_) => boundary.per_batch(boundary.restart),
            None => sum(|w| w.times.head_wait) / batches,
        };
        let epoch_end = boundary.per_batch(boundary.epoch_end) + boundary.periodic;
        let restarts_seen = sum(|w| w.times.restart.len() as f64).max(1.0);
        let margin = raw.margin.map(|margin| margin.hypot(RESTART_DOUBT * restart / restarts_seen.sqrt()));
        let total = Estimate { mean: step + wait + restart + epoch_end, margin };
        (total.mean > 0.0).then_some(Pace { windows, total, step, wait, restart, epoch_end })
    }

    pub fn batches(&self) -> u64 {
        self.windows.iter().map(|window| window.times.batches).sum()
    }

    pub fn seconds(&self) -> f64 {
        self.windows.iter().map(|window| window.usage.seconds).sum()
    }

    pub fn samples_per_batch(&self) -> Option<f64> {
        let samples: Option<u64> = self.windows.iter().map(|window| window.times.samples).sum();
        ratio(samples? as f64, self.batches() as f64)
    }

    /// A counter for each second. Workers that start during a replay, for seconds where they are spawned, are no part
    /// of the step.
    pub fn rate(&self, field: impl Fn(&Usage) -> Option<f64>) -> Option<f64> {
        let all_restart = self.windows.iter().all(|window| window.held > 0.0);
        let steady = self.windows.iter().filter(|window| window.held <= 0.0 || all_restart);
        Usage::rate(steady.map(|window| &window.usage), field)
    }

    /// A counter for each batch.
    pub fn per_batch(&self, field: impl Fn(&Usage) -> Option<f64>) -> Option<f64> {
        ratio(self.rate(field)? * self.seconds(), self.batches() as f64)
    }
}

pub fn mean_of<'a>(windows: impl IntoIterator<Item = &'a Window>, list: fn(&Window) -> &[f64]) -> Option<f64> {
    mean(windows.into_iter().flat_map(|window| list(window).iter().copied()))
}

/// The loader's work in these windows, for each worker.
pub fn work_by_worker<'a>(windows: impl IntoIterator<Item = &'a Window>) -> BTreeMap<Option<u32>, LoaderWork> {
    let mut totals: BTreeMap<Option<u32>, LoaderWork> = BTreeMap::new();
    for work in windows.into_iter().flat_map(|window| &window.work) {
        totals.entry(work.worker).or_default().add(work);
    }
    totals
}
