//! The figures that the verdict and every cause are read from.

pub mod gpu_load;
pub mod growth;
pub mod loading;
pub mod pace;
pub mod parts;
pub mod periodic;
pub mod reading;
pub mod sampled;
pub mod shift;
pub mod sites;
pub mod soak;
pub mod stacks;

use std::collections::BTreeSet;

use crate::diagnosis::estimate::{Estimate, mean, ratio};
use crate::diagnosis::thresholds::{
    CONTENTION_FACTOR, CORES_BUSY, LARGE_PART, LOADER_LEEWAY, NEIGHBOURS, STALL, SWAPPING, TWO_THREADS,
};
use crate::recording::facts::{Facts, GpuAbilities, LoaderKind};
use crate::recording::inspection::Inspection;
use crate::recording::machine::{Images, Neighbour};
use crate::recording::timing::Stage;
use crate::recording::usage::Usage;
use crate::recording::waste::Comparisons;
use crate::recording::{RankRecord, Recording, Role, Window};
use gpu_load::{GpuLoad, share_idle_at_restarts};
use growth::Growth;
use loading::{Loading, threads_take_turns};
use pace::{Boundary, Pace, mean_of, work_by_worker};
use periodic::Chore;
use shift::Shift;

/// Of one rank.
pub struct Evidence<'a> {
    pub recording: &'a Recording,
    pub record: &'a RankRecord,
    pub facts: &'a Facts,
    pub boundary: Boundary,
    /// Where the run changed its pace for good, only what came after is used.
    pub shift: Option<Shift<'a>>,
    /// Where the step keeps growing, no time that is built on it will hold.
    pub growth: Option<Growth>,
    pub full: Pace<'a>,
    pub cached: Option<Pace<'a>>,
    pub loader_only: Option<Pace<'a>>,
    /// The cached step with no exchange of gradients.
    pub alone: Option<Pace<'a>>,
    pub loading: Loading,
    /// Periodic work, at an epoch's end or every so many steps.
    pub chores: Vec<Chore<'a>>,
    /// Where nothing can be replayed: periodic work that gathers data, and counts as a wait for it.
    pub gathering: Vec<Chore<'a>>,
    /// Where nothing can be replayed: the share of the full step that goes to data, by stack samples.
    pub sampled_stall: Option<Estimate>,
    /// How many cores the workers' own affinities allow, together.
    pub worker_cores: Option<f64>,
}

impl<'a> Evidence<'a> {
    /// Of the rank that waits longest for data. In a job, the others wait for that one.
    pub fn of_job(recording: &'a Recording) -> Option<Evidence<'a>> {
        let waited = |record: &RankRecord| -> f64 {
            shift::timed_full_steps(record).iter().map(|window| window.times.wait + window.times.head_wait).sum()
        };
        let records = recording.ranks.iter().rev().map(|record| (waited(record), record));
        Evidence::of(recording, records.max_by(|a, b| a.0.total_cmp(&b.0))?.1)
    }

    /// `None` until a full step has been timed.
    pub fn of(recording: &'a Recording, record: &'a RankRecord) -> Option<Evidence<'a>> {
        let (facts, mut chores) = (&record.facts, periodic::between_steps(record));
        let between_epochs = periodic::between_epochs(record);
        let boundary = Boundary {
            epoch_end: between_epochs.as_ref().map(|chore| chore.seconds),
            periodic: chores.iter().map(Chore::per_step).sum(),
            ..boundary(record)
        };
        chores.extend(between_epochs);
        let timed = shift::timed_full_steps(record);
        let shift = shift::find(&timed).filter(|shift| is_lasting(shift, recording));
        let since = shift.as_ref().map_or(0.0, Shift::at);
        let windows = |stage: Stage, role: Role| -> Vec<&Window> {
            let all = record.windows.iter().filter(|w| w.stage == stage && w.role == role && w.trial.is_none());
            let late: Vec<&Window> = all.clone().filter(|window| window.usage.at >= since).collect();
            if late.len() > 1 { late } else { all.collect() }
        };
        let full = Pace::of(shift.as_ref().map_or(timed, |shift| shift.after.clone()), boundary)?;
        let replaying = Boundary { restart: None, ..boundary };
        // The loader alone is not started anew every few batches.
        let restart = boundary.restart.filter(|_| facts.loader.rebuilding.is_none());
        let draining = Boundary { restart, epoch_end: None, periodic: 0.0, ..boundary };
        let mut evidence = Evidence {
            cached: Pace::of(windows(Stage::CachedBatch, Role::Measured), replaying),
            alone: Pace::of(windows(Stage::CachedBatch, Role::Alone), replaying),
            loader_only: Pace::of(windows(Stage::LoaderOnly, Role::Measured), draining),
            loading: Loading::default(),
            growth: growth::find(recording, record),
            chores,
            gathering: Vec::new(),
            sampled_stall: None,
            worker_cores: worker_cores(record),
            recording,
            record,
            facts,
            boundary,
            shift,
            full,
        };
        if evidence.is_sampled() {
            evidence.split_by_samples();
            return Some(evidence);
        }
        let loading = |pace: &Pace| Loading::of(pace, facts, evidence.cores_are_full(pace));
        let (in_step, alone) = (loading(&evidence.full), evidence.loader_only.as_ref().and_then(loading));
        // A worker that has only just started is no measure of one that runs on.
        let found = if facts.loader.rebuilding.is_some() { alone.or(in_step) } else { in_step.or(alone) };
        evidence.loading = found.unwrap_or_default();
        Some(evidence)
    }

    pub fn is_sampled(&self) -> bool {
        self.facts.loader.kind == LoaderKind::Inline
    }

    /// Books the loop's own time on data as a wait, as if a loader with no workers had taken it.
    fn split_by_samples(&mut self) {
        let Some(share) = sampled::data_share(self.record) else { return };
        self.gathering = self.chores.extract_if(.., |chore| chore.gathers_data()).collect();
        let gathering = |share: fn(&Chore) -> f64| self.gathering.iter().map(|c| c.per_step() * share(c)).sum::<f64>();
        let (all, on_data) = (gathering(|_| 1.0), gathering(|chore| chore.share_on_data()));
        let full = &mut self.full;
        let (in_step, weight) = (share.mean * full.step, full.step / full.total.mean);
        (full.wait, full.step, full.epoch_end) =
            (in_step + on_data, full.step - in_step + all - on_data, (full.epoch_end - all).max(0.0));
        let margin = share.margin.map(|margin| margin * weight);
        self.sampled_stall = Some(Estimate { mean: full.wait / full.total.mean, margin });
        self.loading = sampled::loading(full);
    }

    /// The stage that shows the step by itself.
    pub fn step_alone(&self) -> Option<&Pace<'a>> {
        let has_data_in_time = self.sampled_stall.is_some_and(|stall| stall.mean < STALL);
        self.cached.as_ref().or(has_data_in_time.then_some(&self.full))
    }

    /// Whether the batches come through a queue from processes whose work cannot be seen.
    pub fn is_fed_from_outside(&self) -> bool {
        self.facts.loader.queue.is_some() && self.loading.wall == 0.0
    }

    /// Whether threads make the batches, and so share Python's lock with the step.
    pub fn loads_in_threads(&self) -> bool {
        let loader = &self.facts.loader;
        if self.loading.in_workers { threads_take_turns(loader) } else { loader.threads() > 0 }
    }

    pub fn ranks_on_node(&self) -> f64 {
        f64::from(self.record.ranks_on_node.max(1))
    }

    /// Workers may have widened the affinity that they inherited.
    pub fn usable_cores(&self) -> f64 {
        let machine = &self.recording.machine;
        let of_workers = self.worker_cores.unwrap_or(0.0).min(machine.quota_cores.unwrap_or(f64::INFINITY));
        machine.usable_cores().max(of_workers)
    }

    /// The cores that the workers have to share, where their affinity keeps them from the others.
    pub fn workers_confined_to(&self) -> Option<f64> {
        self.worker_cores.filter(|&cores| cores < self.cores().min(self.active_workers().into()))
    }

    /// This rank's share of the cores.
    pub fn cores(&self) -> f64 {
        self.usable_cores() / self.ranks_on_node()
    }

    /// What this rank's cores are worth, in those that the loader was timed on. Two threads of one core do little
    /// more than one, which is in the times already only if the run had to use them both.
    pub fn worth_of_cores(&self) -> f64 {
        let machine = &self.recording.machine;
        let physical = machine.physical_cores.and_then(|cores| ratio(cores.into(), machine.logical_cores.into()));
        let share = physical.filter(|_| machine.quota_cores != Some(self.usable_cores())).unwrap_or(1.0);
        let used = self.full.rate(|usage| usage.cpu).unwrap_or(0.0) * self.loading.share_not_spinning();
        let shared_already = used > share * self.usable_cores();
        self.cores() * if shared_already { 1.0 } else { (share * TWO_THREADS).min(1.0) }
    }

    /// Cores that other processes keep busy, of those that the workload could have had.
    pub fn cores_taken(&self, pace: &Pace) -> f64 {
        let machine = &self.recording.machine;
        let others = pace.rate(|usage| Some(usage.machine_cpu? - usage.cpu?)).unwrap_or(0.0);
        let spare = f64::from(machine.affinity_cores.unwrap_or(machine.logical_cores)) - self.usable_cores();
        (others - spare.max(0.0)).max(0.0)
    }

    pub fn has_busy_neighbours(&self) -> bool {
        self.cores_taken(&self.full) >= NEIGHBOURS * self.usable_cores()
    }

    pub fn cores_are_full(&self, pace: &Pace) -> bool {
        let used = pace.rate(|usage| usage.cpu).unwrap_or(0.0) + self.cores_taken(pace);
        used >= CORES_BUSY * self.usable_cores()
    }

    pub fn workers(&self) -> u32 {
        let workers = self.facts.loader.workers.unwrap_or_else(|| self.workers_seen());
        if threads_take_turns(&self.facts.loader) { workers.min(1) } else { workers }
    }

    fn workers_seen(&self) -> u32 {
        let windows = self.record.windows.iter().filter(|window| window.trial.is_none());
        work_by_worker(windows).keys().flatten().count() as u32
    }

    /// Workers that make batches. Only a stream can leave some without work, and only a long look shows it.
    pub fn active_workers(&self) -> u32 {
        let seen_enough = self.full.batches() >= 2 * u64::from(self.workers());
        match self.workers_seen() {
            seen @ 1.. if seen_enough && self.facts.loader.kind == LoaderKind::Iterable => seen.min(self.workers()),
            _ => self.workers(),
        }
    }

    pub fn inspection(&self) -> Option<&'a Inspection> {
        self.record.profile.inspection.as_ref()
    }

    pub fn comparisons(&self) -> Option<&'a Comparisons> {
        self.record.profile.comparisons.as_ref()
    }

    pub fn stored_images(&self) -> Option<&'a Images> {
        self.recording.data.as_ref()?.images.as_ref()
    }

    /// Whether the batch is 8-bit images that the loader has turned into floats.
    pub fn makes_floats_of_pixels(&self) -> bool {
        let loader = &self.facts.loader;
        let from_pixels = self.stored_images().is_some()
            || self.inspection().is_some_and(|found| found.function("Image.tobytes").is_some());
        let values: u64 = loader.batch_shape.iter().product();
        from_pixels && loader.image_size().is_some() && loader.batch_bytes >= Some(4 * values)
    }

    /// What the sampler takes at an epoch's start, beyond an ordinary draw.
    pub fn sampler_start(&self) -> f64 {
        (sampler_start(self.record).unwrap_or(0.0) - self.loading.sampler).max(0.0)
    }

    /// The part of the wait for each batch that the loader's parts cannot account for, where that is most of the stall.
    pub fn unexplained_wait(&self) -> Option<f64> {
        let (full, loading) = (&self.full, &self.loading);
        if self.is_fed_from_outside() {
            return Some(full.wait);
        }
        // With no workers, the wait is the fetch.
        let workers = Some(f64::from(self.active_workers())).filter(|&workers| workers > 0.0)?;
        let supply = ((loading.wall + loading.handover_cpu) / workers).max(loading.receiving + loading.pinning);
        let explained = |leeway: f64| (leeway * loading.in_training_thread()).max(leeway * supply - full.step);
        let is_the_stall = full.wait > full.restart.max(self.slowed_by_loader());
        (is_the_stall && explained(LOADER_LEEWAY) < full.wait).then(|| full.wait - explained(1.0))
    }

    pub fn batch_size(&self) -> Option<f64> {
        self.full.samples_per_batch().filter(|&samples| samples > 0.0)
    }

    /// What the step would take with free data, or the best that is known of it.
    pub fn free_step(&self) -> f64 {
        let without_waits = self.full.step + self.full.epoch_end;
        let cached = self.cached.as_ref().map_or(without_waits, |cached| cached.total.mean);
        // Here nothing works during a wait, so a cached step that took longer was disturbed.
        if self.loads_and_computes_in_turn() { cached.min(without_waits) } else { cached }
    }

    pub fn loads_and_computes_in_turn(&self) -> bool {
        let (model, loader) = (&self.facts.model, &self.facts.loader);
        model.is_on_cpu() && !model.runs_ahead && loader.workers == Some(0) && loader.queue.is_none()
    }

    /// How much longer the step itself takes while the loader runs beside it.
    pub fn step_slowed_by(&self) -> f64 {
        self.cached.as_ref().map_or(0.0, |cached| (self.full.step - cached.step).max(0.0))
    }

    /// As much of that as the loader's use of the CPU can explain.
    pub fn slowed_by_loader(&self) -> f64 {
        self.step_slowed_by().min(self.most_contention())
    }

    /// The most that the loader's use of the CPU can add to a step.
    pub fn most_contention(&self) -> f64 {
        if self.loading.in_workers {
            return CONTENTION_FACTOR * self.loading.total_cpu() * self.ranks_on_node();
        }
        if self.loads_in_threads() {
            return CONTENTION_FACTOR * self.loading.cpu;
        }
        // A hand-written loader may work ahead in threads or processes of its own.
        let cpu = |pace: &Pace| pace.per_batch(|usage| Some(usage.cpu? - usage.trainer_cpu.unwrap_or(0.0)));
        let extra = self.cached.as_ref().and_then(|cached| Some(cpu(&self.full)? - cpu(cached)?));
        // They work for the loader alone too. The model's own threads do not, and spin for longer on a busy machine.
        let alone = self.loader_only.as_ref().and_then(cpu);
        let extra = extra.map(|extra| extra.min(alone.unwrap_or(extra)));
        CONTENTION_FACTOR * extra.filter(|_| self.facts.loader.kind == LoaderKind::Custom).unwrap_or(0.0).max(0.0)
    }

    /// This rank's share of the bytes that a batch takes from storage.
    pub fn bytes_per_batch(&self) -> Option<f64> {
        let counted = |field: fn(&Usage) -> Option<f64>| self.full.per_batch(field).filter(|&bytes| bytes > 0.0);
        let (stored, requested) = (counted(|usage| usage.storage_bytes), counted(|usage| usage.requested_bytes));
        let bytes = if self.is_remote() { requested.or(stored) } else { stored.or(requested) };
        Some(bytes? / self.ranks_on_node())
    }

    pub fn is_remote(&self) -> bool {
        let mount = self.recording.data.as_ref().and_then(|data| data.mount.as_ref());
        self.loading.uses_network || mount.is_some_and(|mount| mount.kind.is_remote())
    }

    pub fn is_swapping(&self) -> bool {
        let blocked = ratio(self.loading.storage + self.loading.idle, self.loading.wall).unwrap_or(0.0);
        self.full.rate(|usage| usage.swapped_in_bytes) >= Some(SWAPPING) && blocked >= LARGE_PART
    }

    /// The share of the data that cannot stay cached from one epoch to the next.
    pub fn share_beyond_memory(&self) -> Option<f64> {
        let (data, usable) = (self.recording.data.as_ref()?, self.recording.machine.usable_memory_bytes);
        (usable > 0).then_some((1.0 - ratio(usable as f64, data.bytes as f64)?).max(0.0))
    }

    pub fn gpu(&self, pace: &Pace) -> Option<GpuLoad<'a>> {
        let load = GpuLoad::busiest(self.recording, &self.facts.model, &pace.windows)?;
        let left_out = share_idle_at_restarts(&pace.windows);
        Some(GpuLoad { waiting: self.share_waiting_for_ranks(pace) * (1.0 - left_out), left_out, ..load })
    }

    /// From PyTorch, or for another framework from NVML.
    pub fn gpu_abilities(&self) -> Option<GpuAbilities> {
        let by_nvml = || {
            let gpu = self.gpu(&self.full)?.gpu;
            let is_ampere = gpu.bfloat16 == Some(true);
            let tensor_cores = gpu.tensor_cores == Some(true);
            Some(GpuAbilities { name: gpu.name.clone(), tensor_cores, bfloat16: is_ampere, tf32: is_ampere })
        };
        self.facts.model.gpu.clone().or_else(by_nvml).filter(|_| self.facts.model.is_on_gpu())
    }

    /// The share of a step with free data in which the model's GPU works: by its driver, or else by the profiler.
    pub fn gpu_busy(&self) -> Option<f64> {
        let by_profiler =
            || ratio(self.record.profile.operators.as_ref()?.device_busy?, self.free_step() - self.full.epoch_end);
        let by_driver = self.gpu_with_free_data().and_then(|load| load.utilization());
        by_driver.or_else(by_profiler).map(|share| share.min(1.0)).filter(|_| !self.facts.model.is_on_cpu())
    }

    /// NCCL waits in a kernel, which NVML counts as work.
    pub fn share_waiting_for_ranks(&self, pace: &Pace) -> f64 {
        let own = self.alone.as_ref().or(self.cached.as_ref()).filter(|_| self.recording.ranks.len() > 1);
        own.map_or(0.0, |own| (pace.step - own.step).max(0.0) / pace.total.mean)
    }

    /// During this rank's own work.
    pub fn gpu_with_free_data(&self) -> Option<GpuLoad<'a>> {
        self.gpu(self.step_alone()?).map(|load| GpuLoad { left_out: load.left_out + load.waiting, ..load })
    }
}

/// Another program on the machine.
#[derive(Debug, Clone, PartialEq)]
pub struct Process {
    pub name: String,
    pub pid: u32,
}

impl From<&Neighbour> for Process {
    fn from(neighbour: &Neighbour) -> Process {
        Process { name: neighbour.name.clone(), pid: neighbour.pid }
    }
}

/// A soak is run to find changes. In a short run only the cache filling up is one, and the rest is noise.
fn is_lasting(shift: &Shift, recording: &Recording) -> bool {
    let read = |windows: &[&Window]| Usage::rate(windows.iter().map(|window| &window.usage), |usage| usage.file_wait);
    let cache_filled = read(&shift.before) > Some(LARGE_PART) && read(&shift.after) < Some(LARGE_PART / 3.0);
    shift.after.iter().any(|window| window.role == Role::Soak) || (cache_filled && recording.cold.is_none())
}

fn worker_cores(record: &RankRecord) -> Option<f64> {
    let work = work_by_worker(record.windows.iter().filter(|window| window.trial.is_none()));
    let of_workers = work.into_iter().filter(|(worker, _)| worker.is_some());
    let cores: BTreeSet<u32> = of_workers.flat_map(|(_, work)| work.cores).collect();
    (!cores.is_empty()).then_some(cores.len() as f64)
}

/// The first epoch's counts only where no other began, since a sampler may keep what it worked out.
fn sampler_start(record: &RankRecord) -> Option<f64> {
    let starts = || record.windows.iter().flat_map(|window| window.times.dispatch.sampler_starts.iter().copied());
    mean(starts().skip(1)).or_else(|| starts().next())
}

fn boundary(record: &RankRecord) -> Boundary {
    let loader = &record.facts.loader;
    let own = || record.windows.iter().filter(|window| window.trial.is_none() && window.role != Role::Profiled);
    let restart_in = |stage| mean_of(own().filter(|window| window.stage == stage), |window| &window.times.restart);
    let workers = loader.workers.unwrap_or(0);
    // Workers that are not kept start at every epoch as they did at the first.
    let starts_again = workers > 0 && loader.tunable && loader.persistent_workers == Some(false);
    let inferred = if starts_again { Some(record.first_batch_seconds) } else { sampler_start(record) };
    Boundary {
        batches_per_epoch: loader.batches_per_epoch.map(|batches| batches as f64),
        workers,
        restart: restart_in(Stage::FullStep).or_else(|| restart_in(Stage::LoaderOnly)).or(inferred),
        ..Boundary::default()
    }
}
