//! A small model of the training pipeline, fitted to the run, that predicts what a change would gain.

use super::verdict::Ruling;
use crate::diagnosis::estimate::ratio;
use crate::diagnosis::evidence::Evidence;
use crate::diagnosis::evidence::pace::Pace;
use crate::diagnosis::evidence::parts::{LoaderPart, Parts, share_of};
use crate::diagnosis::evidence::stacks;
use crate::diagnosis::thresholds::AS_GOOD;

/// Two stages that are equally fast still wait for each other now and then: this power makes that 7%.
const SHARPNESS: i32 = 10;
/// Of the loader's CPU time: what workers add to it, by passing batches on and by touching fresh memory.
const HANDOVER: f64 = 0.1;
/// The same where it decodes images, each into fresh memory. Large photos reach twice this.
const HANDOVER_OF_IMAGES: f64 = 0.2;
/// Seconds for a tensor to be received from a worker, which takes a connection of its own.
const RECEIVING_A_TENSOR: f64 = 3e-4;
/// Seconds more for any batch, in which the worker's threads wake up to answer.
const RECEIVING_A_BATCH: f64 = 1.2e-3;
/// Bytes a second that one core copies into fresh memory.
pub const COPY_RATE: f64 = 1e9;
/// Beyond this, workers that have no core of their own cost more memory than they are likely to repay.
const MAX_WORKERS: u32 = 32;
/// That send a GPU its work: the training thread, and autograd's. Any others that are busy only spin.
const LAUNCHING_THREADS: f64 = 2.0;

/// Times are in seconds for one batch.
#[derive(Debug, Clone, Copy)]
pub struct Pipeline {
    pub step: f64,
    pub step_cpu: f64,
    /// The step's threads share its arithmetic, and spin while one of them waits for a core.
    pub threads_spin: bool,
    pub fetch_cpu: f64,
    pub helper_cpu: f64,
    pub handover_cpu: f64,
    /// With no workers, the share of the loader's CPU time that some would add.
    pub handover_share: f64,
    pub sampler: f64,
    /// With no workers, what it would be with some.
    pub receiving: f64,
    pub pinning: f64,
    pub storage: f64,
    pub idle: f64,
    /// A local disk that is the limit gives no more to more readers.
    pub disk_floor: f64,
    /// How much of the training thread's loading an asynchronous device hides.
    pub overlap: f64,
    /// The largest share of the loading that it can hide. A model on the CPU hides only what fits beside it.
    pub hideable: f64,
    /// At each epoch: the sampler's start, the workers' own, and the making of their first batches.
    pub sampler_start: f64,
    pub startup: f64,
    pub first_batches: f64,
    pub epoch_end: f64,
    pub workers: u32,
    pub cores: f64,
    /// Where their affinity confines them.
    pub worker_cores: Option<f64>,
}

impl Pipeline {
    pub fn fitted(evidence: &Evidence, parts: &Parts, ruling: Ruling) -> Pipeline {
        let (loading, full) = (&evidence.loading, &evidence.full);
        // Loading that a busy GPU hides is left out of the step, so a faster step is predicted to hide less in proportion.
        // That errs low. The truth depends on the CPU's time for launching kernels, which waits for the GPU conceal.
        let step = if ruling.is_data_side() { evidence.free_step() - full.epoch_end } else { full.step };
        let step_cpu = match &evidence.cached {
            None if evidence.is_sampled() => full.per_batch(|usage| usage.cpu).map(|cpu| (cpu - loading.cpu).max(0.0)),
            cached => cached.as_ref().and_then(|cached| cpu_of_step(cached, evidence)),
        };
        let decodes = share_of(&parts.loader, &LoaderPart::Decode) > 0.0;
        let workers = evidence.active_workers();
        let cores = evidence.worth_of_cores() - evidence.cores_taken(full) / evidence.ranks_on_node();
        let on_full_disk = ruling == Ruling::Storage && !evidence.is_remote();
        let cores = cores.max(evidence.cores() / 4.0);
        let per_batch = |seconds: f64| evidence.boundary.per_batch(Some(seconds));
        let sampler_start = per_batch(evidence.sampler_start()).min(full.restart);
        // The draws that fill the queue are those that the epoch's last batches do without.
        let first_draws = per_batch(f64::from(evidence.facts.loader.queue_depth) * loading.sampler);
        let restart = if workers > 0 { (full.restart - sampler_start - first_draws).max(0.0) } else { 0.0 };
        let first_batches = per_batch(loading.wall.max(f64::from(workers) * loading.cpu / cores)).min(restart);
        let tensors = evidence.inspection().map_or(0.0, |found| found.tensors as f64);
        let step_cpu = step_cpu.unwrap_or(0.0) / evidence.ranks_on_node();
        let only_launches = evidence.facts.model.is_on_cuda();
        // With no workers a fetch pins its own batch. With any number, one thread pins them all.
        let fetches = || stacks::of_fetches(&evidence.record.profile);
        let pinning = fetches().filter(|stack| stacks::loader_part(stack) == LoaderPart::Pinning);
        let pinning_in_fetch = loading.cpu * ratio(stacks::seconds(pinning), stacks::seconds(fetches())).unwrap_or(0.0);
        let mut pipeline = Pipeline {
            step,
            step_cpu: if only_launches { step_cpu.min(LAUNCHING_THREADS * step) } else { step_cpu },
            threads_spin: ruling.is_data_side() && evidence.facts.model.is_on_cpu(),
            fetch_cpu: loading.cpu - pinning_in_fetch,
            helper_cpu: loading.helper_cpu - loading.spinning,
            handover_cpu: loading.handover_cpu,
            handover_share: if decodes { HANDOVER_OF_IMAGES } else { HANDOVER },
            sampler: loading.sampler,
            receiving: if workers > 0 { loading.receiving } else { RECEIVING_A_BATCH + tensors * RECEIVING_A_TENSOR },
            pinning: loading.pinning + pinning_in_fetch,
            storage: loading.storage,
            idle: loading.idle,
            disk_floor: if on_full_disk { loading.storage / f64::from(workers.max(1)) } else { 0.0 },
            overlap: if workers > 0 { (step - full.step).max(0.0) } else { 0.0 },
            hideable: 1.0,
            sampler_start,
            startup: restart - first_batches,
            first_batches,
            epoch_end: full.epoch_end,
            workers,
            cores,
            worker_cores: evidence.workers_confined_to(),
        };
        if workers == 0 {
            pipeline.overlap = pipeline.seconds() - full.total.mean;
            if evidence.facts.loader.threads() == 1 {
                // The loop outruns its one loading thread only until the queue is empty.
                pipeline.overlap = pipeline.overlap.min(step);
            }
            if evidence.facts.model.is_on_cpu() {
                let idle = 1.0 - ratio(step_cpu, step * cores).unwrap_or(0.0);
                pipeline.hideable = idle.max(ratio(pipeline.overlap, pipeline.fetch()).unwrap_or(0.0)).clamp(0.0, 1.0);
            }
        } else if ruling.is_data_side() && restart + sampler_start < full.wait + evidence.step_slowed_by() {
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

    fn fetch(&self) -> f64 {
        self.fetch_cpu + self.storage + self.idle
    }

    fn loader_cpu(&self) -> f64 {
        self.fetch_cpu + self.helper_cpu + self.handover_cpu
    }

    pub fn seconds(&self) -> f64 {
        let steady = if self.workers == 0 { self.in_one_thread() } else { self.with_workers() };
        steady + self.sampler_start + self.epoch_end
    }

    fn in_one_thread(&self) -> f64 {
        let short_of_a_core = self.fetch_cpu * (1.0 / self.cores - 1.0).max(0.0);
        let loading = self.sampler + self.fetch() + self.pinning + short_of_a_core;
        self.step + loading - self.overlap.min(self.hideable * loading)
    }

    fn with_workers(&self) -> f64 {
        // Where there is a pinning thread, it does the receiving too.
        let (received_in_step, pinning_thread) =
            if self.pinning > 0.0 { (0.0, self.receiving + self.pinning) } else { (self.receiving, 0.0) };
        let trainer = self.step + (self.sampler + received_in_step - self.overlap.max(0.0)).max(0.0);
        let each_worker = (self.fetch() + self.handover_cpu) / f64::from(self.workers);
        let confined = self.worker_cores.map_or(0.0, |cores| self.loader_cpu() / cores);
        let loader = each_worker.max(self.disk_floor).max(confined).max(pinning_thread);
        let cpu_bound = (self.loader_cpu() + self.step_cpu + self.spinning()) / self.cores;
        // A step that fills every core by itself is not a second stage.
        let supply = if cpu_bound > self.step { loader.max(cpu_bound) } else { loader };
        let closeness = ratio(trainer.min(loader), trainer.max(loader)).unwrap_or(0.0);
        let jitter = (1.0 + closeness.powi(SHARPNESS)).powf(1.0 / f64::from(SHARPNESS));
        supply.max(trainer.max(loader) * jitter) + self.startup + self.first_batches
    }

    /// Each of the step's threads gets the share of a core that the workers leave it, and so the step lasts longer.
    fn spinning(&self) -> f64 {
        let Some(threads) = ratio(self.step_cpu, self.step).filter(|_| self.threads_spin) else { return 0.0 };
        let busy_workers = f64::from(self.workers).min(self.loader_cpu() / self.step);
        let crowding = ((threads + busy_workers) / self.cores - 1.0).max(0.0);
        // A single thread waits for no other.
        self.step_cpu * crowding.min(1.0) * (threads - 1.0).clamp(0.0, 1.0)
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
        for time in [&mut self.handover_cpu, &mut self.sampler, &mut self.receiving, &mut self.pinning] {
            *time *= factor;
        }
    }

    /// Everything that a fetch does but wait for storage.
    pub fn scale_processing(&mut self, factor: f64) {
        for time in [&mut self.fetch_cpu, &mut self.helper_cpu, &mut self.idle] {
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

    /// Has the loader do this much of the step's work on the CPU.
    pub fn move_into_loader(&mut self, seconds: f64) {
        let seconds = seconds.min(self.step);
        self.step -= seconds;
        self.step_cpu = (self.step_cpu - seconds).max(0.0);
        self.fetch_cpu += seconds;
    }

    pub fn set_workers(&mut self, workers: u32) {
        if self.workers == 0 && workers > 0 {
            self.handover_cpu = (self.handover_share * self.loader_cpu()).max(self.receiving);
        }
        // As many as there are cores can start side by side.
        let in_turn = |workers: u32| f64::from(workers).max(self.cores);
        self.startup *= (in_turn(workers) / in_turn(self.workers)).min(1.0);
        self.workers = workers;
    }

    /// The fewest workers, up to `most`, that come close to the best.
    pub fn best_workers(&self, most: u32) -> u32 {
        // Workers that mostly wait can outnumber the cores.
        let waiting = ratio(self.fetch() + self.handover_cpu, self.loader_cpu()).unwrap_or(4.0).clamp(1.0, 8.0);
        let most = most
            .min(MAX_WORKERS.max(self.cores as u32))
            .min((self.cores.ceil() * waiting).round() as u32)
            .max(self.workers);
        let seconds = |workers| self.with(|pipeline| pipeline.set_workers(workers)).seconds();
        let best = (self.workers..=most).map(seconds).fold(f64::INFINITY, f64::min);
        (self.workers..=most).find(|&workers| seconds(workers) <= AS_GOOD * best).unwrap_or(self.workers)
    }

    pub fn set_cores(&mut self, cores: f64) {
        self.cores = cores;
        self.set_workers(self.best_workers(u32::MAX));
    }
}

/// A loop that starts its loader anew does so during a replay too. That is left out of the step's time, and keeps about
/// one core busy.
fn cpu_of_step(cached: &Pace, evidence: &Evidence) -> Option<f64> {
    let cpu = cached.per_batch(|usage| usage.cpu)?;
    if evidence.facts.loader.rebuilding.is_none() {
        return Some(cpu);
    }
    let restarting = ratio(cached.seconds(), cached.batches() as f64)? - cached.step;
    Some((cpu - restarting.max(0.0)).max(0.0))
}
