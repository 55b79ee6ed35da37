//! The verdict as a reader first meets it: what limits the training, and by how much.

use super::caveats::{self, Caveat, Ground};
use super::observed::Observation;
use super::{Grade, Resource};
use crate::diagnosis::case::Case;
use crate::diagnosis::case::verdict::Bottleneck;
use crate::diagnosis::case::verdict::{Doubt, Ruling};
use crate::diagnosis::causes::figures::Preparing;
use crate::diagnosis::causes::{Cause, CauseId, Figures, includes};
use crate::diagnosis::estimate::Estimate;
use crate::diagnosis::thresholds::{GPU_STARVED, HOST_OVERHEAD, STORAGE, WORTH_FIXING};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Headline {
    pub bottleneck: Bottleneck,
    pub grade: Grade,
    pub limited_by: Option<Resource>,
    /// The share of the full step that free data would save.
    pub stall: Option<Estimate>,
    /// What free data would gain.
    pub max_speedup: Option<f64>,
    pub epoch_seconds: Option<f64>,
    pub epoch_seconds_with_free_data: Option<f64>,
    pub summary: Summary,
    pub caveats: Vec<Caveat>,
    pub grounds: Vec<Ground>,
    pub will_not_help: Vec<InVain>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Summary {
    WaitsForStorage {
        on_gpu: bool,
        remote: bool,
    },
    WaitsForData {
        on_gpu: bool,
    },
    /// The full step is slower than the cached one, by over twice as much as it waits.
    SlowerWithData,
    LoaderTakesCores,
    LoaderHoldsLock,
    /// The loader is in time, and the loop's own work on each batch is the limit.
    PreparesInStep,
    Rollouts,
    StepGrows,
    /// The step is the limit, and its first cause is work that need not be done.
    WasteInStep,
    Step(StepLimit),
    Unsure(Doubt),
    Observed(Observation),
}

impl Default for Summary {
    fn default() -> Summary {
        Summary::Unsure(Doubt::TooFewSteps)
    }
}

/// What holds a step back that has its data in time.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum StepLimit {
    Gpu,
    LinkBetweenRanks,
    GpuMemory,
    /// The CPU's work around the model.
    Host,
    ModelOnCpu {
        machine_has_gpu: bool,
    },
    Unknown,
}

/// A change that people try, and that would gain nothing here.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum InVain {
    WorkersOrDisk,
    WorkersOnSameStorage,
    WorkersBesideNeighbours { cores_taken: f64 },
    WorkersOnFullCpu { usable_cores: f64 },
    Disk,
}

pub fn of(case: &Case, causes: &[Cause]) -> Headline {
    let evidence = &case.evidence;
    let limited_by = limited_by(case, causes);
    let is_steady = evidence.growth.is_none();
    let epoch = evidence.boundary.batches_per_epoch.filter(|_| is_steady && evidence.facts.loader.rebuilding.is_none());
    let epoch_seconds = epoch.map(|batches| batches * evidence.full.total.mean);
    Headline {
        bottleneck: case.ruling().bottleneck(),
        grade: if evidence.is_sampled() { Grade::Sampled } else { Grade::Staged },
        limited_by,
        stall: case.judgement.stall,
        max_speedup: case.max_speedup().filter(|_| is_steady),
        epoch_seconds,
        epoch_seconds_with_free_data: epoch_seconds.zip(case.max_speedup()).map(|(now, gain)| now / gain),
        summary: summary(case, causes, limited_by),
        caveats: caveats::of(case),
        grounds: caveats::grounds(case),
        will_not_help: will_not_help(case, causes),
    }
}

fn limited_by(case: &Case, causes: &[Cause]) -> Option<Resource> {
    let (evidence, loading) = (&case.evidence, &case.evidence.loading);
    match case.ruling() {
        Ruling::Unsure(_) => None,
        _ if case.unexplained_wait().is_some() => None,
        Ruling::Storage => Some(if evidence.is_remote() { Resource::Network } else { Resource::Storage }),
        Ruling::DataLoading if evidence.is_swapping() => Some(Resource::Memory),
        // A loader that sleeps or waits for a lock is short of no resource.
        Ruling::DataLoading if loading.idle - loading.helper_cpu > STORAGE * loading.wall => None,
        Ruling::DataLoading => Some(Resource::Cpu),
        _ if causes.first().is_some_and(|cause| cause.id() == CauseId::Communication) => Some(Resource::Network),
        _ if includes(causes, &[CauseId::GpuMemoryFull]) => Some(Resource::Memory),
        Ruling::Compute | Ruling::NewShapes => {
            let model = &evidence.facts.model;
            let cores = evidence.step_alone()?.rate(|usage| usage.cpu).map(|cores| cores / evidence.ranks_on_node());
            match evidence.gpu_busy() {
                Some(busy) if busy >= GPU_STARVED => Some(Resource::Gpu),
                Some(_) => Some(Resource::Cpu),
                None if case.parts.outside_model() >= 2.0 * HOST_OVERHEAD => Some(Resource::Cpu),
                // Without its utilisation, a GPU that is full cannot be told from one that waits for the CPU.
                None if model.is_on_gpu() => None,
                None => (cores >= Some(0.5 * evidence.cores().min(1.0))).then_some(Resource::Cpu),
            }
        }
    }
}

fn summary(case: &Case, causes: &[Cause], limited_by: Option<Resource>) -> Summary {
    let evidence = &case.evidence;
    let (on_gpu, waiting) = (evidence.facts.model.is_on_gpu(), evidence.full.wait + evidence.full.restart);
    let gap = case.judgement.stall.map_or(0.0, |stall| stall.mean * evidence.full.total.mean);
    match case.ruling() {
        Ruling::Storage => Summary::WaitsForStorage { on_gpu, remote: evidence.is_remote() },
        Ruling::DataLoading if evidence.slowed_by_loader() > waiting => match evidence.loads_in_threads() {
            true => Summary::LoaderHoldsLock,
            false => Summary::LoaderTakesCores,
        },
        Ruling::Compute if evidence.growth.is_some() => Summary::StepGrows,
        Ruling::Compute if causes.first().is_some_and(Cause::removes_work) => Summary::WasteInStep,
        Ruling::Compute if causes.first().is_some_and(is_rollout) => Summary::Rollouts,
        Ruling::Compute if causes.first().is_some_and(|cause| cause.id() == CauseId::LoadingInStep) => {
            Summary::PreparesInStep
        }
        Ruling::DataLoading if waiting < gap / 2.0 => Summary::SlowerWithData,
        Ruling::DataLoading => Summary::WaitsForData { on_gpu },
        Ruling::Compute | Ruling::NewShapes => Summary::Step(match limited_by {
            Some(Resource::Gpu) => StepLimit::Gpu,
            Some(Resource::Network) => StepLimit::LinkBetweenRanks,
            Some(Resource::Memory) => StepLimit::GpuMemory,
            Some(_) if on_gpu || case.parts.outside_model() >= 2.0 * HOST_OVERHEAD => StepLimit::Host,
            None if !evidence.facts.model.is_on_cpu() => StepLimit::Unknown,
            _ => StepLimit::ModelOnCpu {
                machine_has_gpu: !evidence.recording.machine.gpus.is_empty()
                    || evidence.facts.software.other_gpu.is_some(),
            },
        }),
        Ruling::Unsure(doubt) => Summary::Unsure(doubt),
    }
}

fn is_rollout(cause: &Cause) -> bool {
    matches!(cause.figures, Figures::LoadingInStep { what: Preparing::Rollout(_), .. })
}

fn will_not_help(case: &Case, causes: &[Cause]) -> Vec<InVain> {
    let evidence = &case.evidence;
    let more_workers = case.data_gain(|pipeline| pipeline.set_workers(case.pipeline.best_workers(u32::MAX)));
    let workers_in_vain = !includes(causes, &[CauseId::TooFewWorkers, CauseId::IdleWorkers, CauseId::LoadingInStep])
        && more_workers < WORTH_FIXING;
    let mut in_vain = Vec::new();
    match case.ruling().bottleneck() {
        _ if case.unexplained_wait().is_some() => {}
        Bottleneck::Compute if includes(causes, &[CauseId::LoadingInStep]) => in_vain.push(InVain::Disk),
        Bottleneck::Compute => in_vain.push(InVain::WorkersOrDisk),
        Bottleneck::DiskIo if workers_in_vain && evidence.workers() > 1 => in_vain.push(InVain::WorkersOnSameStorage),
        Bottleneck::DataLoading => {
            if workers_in_vain && evidence.cores_are_full(&evidence.full) {
                in_vain.push(match evidence.has_busy_neighbours() {
                    true => InVain::WorkersBesideNeighbours { cores_taken: evidence.cores_taken(&evidence.full) },
                    false => InVain::WorkersOnFullCpu { usable_cores: evidence.usable_cores() },
                });
            }
            if !includes(causes, &[CauseId::SlowStorage, CauseId::RemoteStorage, CauseId::Swapping]) {
                in_vain.push(InVain::Disk);
            }
        }
        _ => {}
    }
    in_vain
}
