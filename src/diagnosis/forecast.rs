//! A small model of the training pipeline, fitted to the run, that predicts what a change would gain.

use super::estimate::ratio;
use super::evidence::Evidence;
use super::thresholds::AS_GOOD;
use super::verdict::Ruling;

/// Two stages that are equally fast still wait for each other now and then: this power makes that 7%.
const SHARPNESS: i32 = 10;
/// Of the loader's CPU time: what passing batches between processes adds where there were no workers.
const HANDOVER: f64 = 0.1;
/// Beyond this, workers cost more memory than they are likely to repay.
const MAX_WORKERS: u32 = 32;

/// Times are in seconds for one batch.
#[derive(Debug, Clone, Copy)]
pub struct Pipeline {
    pub step: f64,
    pub step_cpu: f64,
    /// The part of `loader_cpu` that one worker must do in sequence.
    pub fetch_cpu: f64,
    pub loader_cpu: f64,
    pub storage: f64,
    pub idle: f64,
    /// A local disk that is the limit gives no more to more readers.
    pub disk_floor: f64,
    /// With no workers: how much of the loading an asynchronous device hides.
    pub overlap: f64,
    pub restart: f64,
    pub epoch_end: f64,
    pub workers: u32,
    pub cores: f64,
}

impl Pipeline {
    pub fn fitted(evidence: &Evidence, ruling: Ruling) -> Pipeline {
        let (loading, full) = (&evidence.loading, &evidence.full);
        let step = if ruling.is_data_side() { evidence.free_step() - full.epoch_end } else { full.step };
        let step_cpu = evidence.cached.as_ref().and_then(|cached| cached.per_batch(|usage| usage.cpu));
        let workers = evidence.active_workers();
        let cores = evidence.cores() - evidence.cores_taken(full) / evidence.ranks_on_node();
        let on_full_disk = ruling == Ruling::Storage && !evidence.is_remote();
        let mut pipeline = Pipeline {
            step,
            step_cpu: step_cpu.unwrap_or(0.0) / evidence.ranks_on_node(),
            fetch_cpu: loading.cpu + loading.handover_cpu,
            loader_cpu: loading.total_cpu(),
            storage: loading.storage,
            idle: loading.idle,
            disk_floor: if on_full_disk { loading.storage / f64::from(workers.max(1)) } else { 0.0 },
            overlap: 0.0,
            restart: if workers > 0 { full.restart } else { 0.0 },
            epoch_end: full.epoch_end,
            workers,
            cores: cores.max(evidence.cores() / 4.0),
        };
        if workers == 0 {
            pipeline.overlap = pipeline.seconds() - full.total.mean;
        } else if ruling.is_data_side() && pipeline.restart < full.wait + evidence.step_slowed_by() {
            pipeline.scale_loader(pipeline.factor_to_match(full.total.mean));
        }
        pipeline
    }

    /// By how much the loader must be dearer than its own clocks say for the model to give the measured time.
    fn factor_to_match(&self, measured: f64) -> f64 {
        let (mut low, mut high) = (0.6, 3.0);
        for _ in 0..20 {
            let middle = (low + high) / 2.0;
            *(if self.with(|p| p.scale_loader(middle)).seconds() < measured { &mut low } else { &mut high }) = middle;
        }
        low
    }

    pub fn seconds(&self) -> f64 {
        let fetch = self.fetch_cpu + self.storage + self.idle;
        if self.workers == 0 {
            let short_of_a_core = self.fetch_cpu * (1.0 / self.cores - 1.0).max(0.0);
            return (self.step + fetch + short_of_a_core - self.overlap).max(self.step) + self.epoch_end;
        }
        let cpu_bound = (self.loader_cpu + self.step_cpu) / self.cores;
        let loader = (fetch / f64::from(self.workers)).max(self.disk_floor);
        // A step that fills every core by itself is not a second stage.
        let supply = if cpu_bound > self.step { loader.max(cpu_bound) } else { loader };
        let steady = self.step.max(supply);
        let closeness = ratio(self.step.min(loader), self.step.max(loader)).unwrap_or(0.0);
        let jitter = (1.0 + closeness.powi(SHARPNESS)).powf(1.0 / f64::from(SHARPNESS));
        steady.max(self.step.max(loader) * jitter) + self.restart + self.epoch_end
    }

    pub fn with(&self, change: impl FnOnce(&mut Pipeline)) -> Pipeline {
        let mut changed = *self;
        change(&mut changed);
        changed
    }

    pub fn speedup(&self, change: impl FnOnce(&mut Pipeline)) -> f64 {
        ratio(self.seconds(), self.with(change).seconds()).unwrap_or(1.0).max(1.0)
    }

    fn scale_loader(&mut self, factor: f64) {
        self.scale_processing(factor);
        self.scale_storage(factor);
    }

    /// Everything that the loader does but wait for storage.
    pub fn scale_processing(&mut self, factor: f64) {
        for time in [&mut self.fetch_cpu, &mut self.loader_cpu, &mut self.idle] {
            *time *= factor;
        }
    }

    pub fn scale_storage(&mut self, factor: f64) {
        self.storage *= factor;
        self.disk_floor *= factor;
    }

    pub fn scale_step(&mut self, factor: f64) {
        self.step *= factor;
        self.step_cpu *= factor;
    }

    pub fn set_workers(&mut self, workers: u32) {
        if self.workers == 0 && workers > 0 {
            self.scale_processing(1.0 + HANDOVER);
        }
        self.workers = workers;
    }

    /// The fewest workers, up to `most`, that come close to the best.
    pub fn best_workers(&self, most: u32) -> u32 {
        // Workers that mostly wait can outnumber the cores.
        let waiting = ratio(self.fetch_cpu + self.storage + self.idle, self.loader_cpu).unwrap_or(4.0).clamp(1.0, 8.0);
        let most = most.min(MAX_WORKERS).min((self.cores.ceil() * waiting).round() as u32).max(self.workers);
        let seconds = |workers| self.with(|pipeline| pipeline.set_workers(workers)).seconds();
        let best = (self.workers..=most).map(seconds).fold(f64::INFINITY, f64::min);
        (self.workers..=most).find(|&workers| seconds(workers) <= AS_GOOD * best).unwrap_or(self.workers)
    }

    pub fn set_cores(&mut self, cores: f64) {
        self.cores = cores;
        self.set_workers(self.best_workers(u32::MAX));
    }
}
