//! One small rule for each cause, and the choice of those to report.

mod batching;
mod compute;
pub mod figures;
mod gpu;
mod keras;
mod loops;
mod machine;
mod ranks;
pub mod remedy;
mod samples;
mod step;
mod storage;
mod workers;

pub use figures::{CauseId, Figures};
pub use remedy::Remedy;
use strum::IntoEnumIterator;

use super::case::Case;
use super::findings::Bottleneck;
use super::parts::LoaderPart;
use super::settings;
use super::thresholds::{MOSTLY, NEARLY_AS_GOOD, STALL, WORTH_FIXING};
use super::trials::Credit;
use crate::recording::change::{Change, Effect};
use crate::recording::facts::Place;

#[derive(Debug, Clone, PartialEq)]
pub struct Cause {
    pub figures: Figures,
    pub place: Option<Place>,
    /// `None` where nothing specific is known.
    pub remedy: Option<Remedy>,
    pub gain: Option<Gain>,
    /// Of its remedy on the results of training, where anything is known of that.
    pub effect: Option<Effect>,
}

/// For the whole training, from one remedy alone.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Gain {
    pub speedup: f64,
    /// Half the width of its 95% interval.
    pub margin: Option<f64>,
    pub measured: bool,
}

/// The verdicts under which a rule is run.
#[derive(Clone, Copy)]
enum Side {
    Data,
    Compute,
    Either,
}

type Rule = fn(&Case) -> Option<Cause>;

fn rule(id: CauseId) -> (Side, Rule) {
    match id {
        CauseId::SlowStorage => (Side::Data, storage::slow),
        CauseId::RemoteStorage => (Side::Data, storage::remote),
        CauseId::CompetingIo => (Side::Data, storage::competing_io),
        CauseId::StorageSlowsDown => (Side::Data, storage::slows_down),
        CauseId::LoaderRebuilt => (Side::Data, loops::loader_rebuilt),
        CauseId::LoadingInStep => (Side::Either, loops::loading_in_step),
        CauseId::TooFewWorkers => (Side::Data, workers::too_few_workers),
        CauseId::TooManyWorkers => (Side::Data, workers::too_many_workers),
        CauseId::SlowSampler => (Side::Data, batching::slow_sampler),
        CauseId::PerSampleOverhead => (Side::Data, batching::per_sample_overhead),
        CauseId::ManySmallTensors => (Side::Data, batching::many_small_tensors),
        CauseId::ReadAmplification => (Side::Data, samples::read_amplification),
        CauseId::IdleWorkers => (Side::Data, workers::idle_workers),
        CauseId::WorkerStartup => (Side::Data, workers::worker_startup),
        CauseId::OversizedImages => (Side::Data, samples::oversized_images),
        CauseId::SlowPreprocessing => (Side::Data, samples::slow_preprocessing),
        CauseId::CpuContention => (Side::Data, machine::cpu_contention),
        CauseId::ThreadOversubscription => (Side::Data, machine::thread_oversubscription),
        CauseId::SharedMemoryLimit => (Side::Data, machine::shared_memory_limit),
        CauseId::Swapping => (Side::Data, machine::swapping),
        CauseId::DebugMode => (Side::Compute, step::debug_mode),
        CauseId::UnusedGradients => (Side::Compute, step::unused_gradients),
        CauseId::DoublePrecision => (Side::Compute, step::double_precision),
        CauseId::SlowModule => (Side::Compute, step::slow_module),
        CauseId::PaddingWaste => (Side::Compute, step::padding_waste),
        CauseId::FrequentSync => (Side::Compute, step::frequent_sync),
        CauseId::SlowOptimizer => (Side::Compute, step::slow_optimizer),
        CauseId::MemoryLayout => (Side::Compute, step::memory_layout),
        CauseId::NoTf32 => (Side::Compute, step::no_tf32),
        CauseId::NotCompiled => (Side::Compute, step::not_compiled),
        CauseId::HostOverhead => (Side::Compute, compute::host_overhead),
        CauseId::VaryingShapes => (Side::Compute, compute::varying_shapes),
        CauseId::SlowTransfer => (Side::Compute, compute::slow_transfer),
        CauseId::SmallBatches => (Side::Compute, gpu::small_batches),
        CauseId::NoMixedPrecision => (Side::Compute, gpu::no_mixed_precision),
        CauseId::GpuThrottled => (Side::Compute, gpu::throttled),
        CauseId::GpuMemoryFull => (Side::Compute, gpu::memory_full),
        CauseId::GpuShared => (Side::Compute, gpu::shared),
        CauseId::Communication => (Side::Compute, ranks::communication),
        CauseId::DatasetExceedsMemory => (Side::Either, storage::exceeds_memory),
        CauseId::CpuLimit => (Side::Either, machine::cpu_limit),
        CauseId::MemoryGrowth => (Side::Either, machine::memory_growth),
        CauseId::EpochEndWork => (Side::Either, loops::epoch_end_work),
        CauseId::NotOnGpu => (Side::Either, gpu::not_on_gpu),
        CauseId::Straggler => (Side::Either, ranks::straggler),
    }
}

/// Nothing else is worth doing before these, whatever their gain.
const FIRST: [CauseId; 5] =
    [CauseId::NotOnGpu, CauseId::DebugMode, CauseId::Straggler, CauseId::Swapping, CauseId::ThreadOversubscription];

/// Work that need not be done at all. More workers, or a faster disk, would only get through it sooner.
const WASTE: [CauseId; 6] = [
    CauseId::LoaderRebuilt,
    CauseId::WorkerStartup,
    CauseId::SlowSampler,
    CauseId::PerSampleOverhead,
    CauseId::ManySmallTensors,
    CauseId::ReadAmplification,
];

/// Runs each rule once.
pub fn detect(case: &Case) -> Vec<Cause> {
    let applies = |side| match side {
        Side::Data => case.ruling().is_data_side(),
        Side::Compute => case.ruling().bottleneck() == Bottleneck::Compute,
        Side::Either => true,
    };
    let rules = CauseId::iter().map(rule).filter(|&(side, _)| applies(side));
    let mut causes: Vec<Cause> = rules.filter_map(|(_, rule)| rule(case)).collect();
    // A disk that gives us less because it gives others more has not slowed down.
    if includes(&causes, &[CauseId::CompetingIo]) {
        causes.retain(|cause| cause.id() != CauseId::StorageSlowsDown);
    }
    // These say more about the same time.
    if includes(&causes, &[CauseId::PerSampleOverhead]) {
        causes.retain(|cause| cause.id() != CauseId::SlowPreprocessing);
    }
    // A GPU that is waited for at every turn idles at any batch size, and a debug mode slows every module.
    if includes(&causes, &[CauseId::FrequentSync, CauseId::DebugMode]) {
        causes.retain(|cause| cause.id() != CauseId::SmallBatches);
    }
    if includes(&causes, &[CauseId::DebugMode]) {
        causes.retain(|cause| cause.id() != CauseId::SlowModule);
    }
    if includes(&causes, &[CauseId::LoaderRebuilt]) {
        causes.retain(|cause| !follows_from_rebuilding(cause));
    }
    if case.evidence.is_sampled() {
        // With no loader, `loading_in_step` has the advice on workers. An environment has no samples to prepare.
        let is_environment = causes.iter().any(|cause| cause.remedy == Some(Remedy::ParallelEnvironments));
        causes.retain(|cause| match cause.id() {
            CauseId::TooFewWorkers => false,
            _ if is_the_loop_itself(cause) => false,
            CauseId::SlowPreprocessing | CauseId::PerSampleOverhead => !is_environment,
            _ => true,
        });
    }
    if case.unexplained_wait().is_some() {
        causes.retain(|cause| !rests_on_the_parts(cause));
    }
    causes
}

fn is_the_loop_itself(cause: &Cause) -> bool {
    matches!(&cause.figures, Figures::SlowPreprocessing(part) if part.kind == LoaderPart::named("<module>"))
}

fn follows_from_rebuilding(cause: &Cause) -> bool {
    matches!(
        cause.figures,
        Figures::WorkerStartup { .. } | Figures::TooManyWorkers { .. } | Figures::SlowSampler { at_start: true, .. }
    )
}

fn rests_on_the_parts(cause: &Cause) -> bool {
    cause.gain.is_some_and(|gain| !gain.measured) && cause.id() != CauseId::WorkerStartup
}

/// In the order in which to deal with them.
pub fn worth_fixing(case: &Case, mut causes: Vec<Cause>) -> Vec<Cause> {
    causes.retain(|cause| cause.speedup().is_none_or(|gain| gain >= WORTH_FIXING));
    // Nobody should rewrite a function if one setting hides it.
    let adds_workers = |cause: &Cause| {
        cause.id() == CauseId::TooFewWorkers || (cause.id() == CauseId::LoadingInStep && case.evidence.is_sampled())
    };
    if causes.iter().any(|cause| adds_workers(cause) && ends_the_stall(case, cause)) {
        causes.retain(|cause| cause.id() != CauseId::SlowPreprocessing);
    }
    if causes.iter().all(|cause| cause.id() == CauseId::Straggler) && case.unexplained_wait().is_none() {
        causes.extend(samples::largest_part(case).or_else(|| keras::slow_pipeline(case)));
    }
    let waste = causes.iter().filter(|cause| WASTE.contains(&cause.id())).filter_map(Cause::speedup).reduce(f64::max);
    let by_workers = causes.iter().filter(|cause| adds_workers(cause)).filter_map(Cause::speedup).reduce(f64::max);
    let weight = |cause: &Cause| {
        let gain = cause.speedup().unwrap_or(1.0);
        match (cause.id(), waste) {
            (id, _) if WASTE.contains(&id) => NEARLY_AS_GOOD * gain,
            // With no fix its gain is only a ceiling, so what can be done today comes first.
            (CauseId::SlowPreprocessing, _) if cause.remedy.as_ref().is_none_or(Remedy::only_warns) => {
                gain.min(by_workers.unwrap_or(gain))
            }
            // Their gain is unknown, but each is found only where it takes much of the step.
            (CauseId::PaddingWaste | CauseId::FrequentSync, _) if cause.gain.is_none() && cause.remedy.is_some() => {
                1.0 / MOSTLY
            }
            // These are what the waste leads to.
            (CauseId::TooManyWorkers | CauseId::ThreadOversubscription, Some(waste)) => gain.min(waste),
            (id, _) if FIRST.contains(&id) || cause.remedy == Some(Remedy::WidenWorkerAffinity) => f64::INFINITY,
            _ => gain,
        }
    };
    causes.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
    causes.into_iter().map(|cause| cause.with_effect(case)).collect()
}

pub fn includes(causes: &[Cause], any_of: &[CauseId]) -> bool {
    causes.iter().any(|cause| any_of.contains(&cause.id()))
}

/// Whether its remedy leaves no stall worth fixing, with nothing else to change first.
fn ends_the_stall(case: &Case, cause: &Cause) -> bool {
    let left = cause.speedup().zip(case.max_speedup()).map(|(gain, most)| 1.0 - gain / most);
    left.is_some_and(|stall| stall < STALL)
        && !matches!(cause.remedy, Some(Remedy::Change { prerequisite: Some(_), .. }))
}

impl Cause {
    pub fn id(&self) -> CauseId {
        CauseId::from(&self.figures)
    }

    pub fn speedup(&self) -> Option<f64> {
        self.gain.map(|gain| gain.speedup)
    }

    /// "The same results" is said only of what a trial on the step has compared.
    fn with_effect(self, case: &Case) -> Cause {
        let of_change = |change: Change| {
            let trial = case.step_tuning.as_ref().and_then(|tuning| tuning.outcome(change));
            let is_checked = trial.is_some_and(|trial| trial.failure.is_none() && trial.effect != Effect::Unchecked);
            let allowed = change.allowed_effect();
            if is_checked || allowed == Effect::LowerPrecision { allowed } else { Effect::Unchecked }
        };
        let follows_score = case.evidence.facts.model.step.plateau_scheduler.is_some();
        let effect = self.remedy.as_ref().and_then(|remedy| match remedy {
            Remedy::Change { changes, .. } => changes.iter().map(|&change| of_change(change)).max(),
            Remedy::MixedPrecision { .. } | Remedy::UseFloat32 => Some(Effect::LowerPrecision),
            Remedy::PadToLongest { needs_mask: false } => Some(of_change(Change::TrimPadding)),
            Remedy::TurnAutogradOff => Some(of_change(Change::FreezeUnheld)),
            Remedy::ValidateLessOften | Remedy::DoLessOften | Remedy::TurnValidationOff { .. } => {
                follows_score.then_some(Effect::Differs)
            }
            _ => remedy.alters_training().then_some(Effect::Differs),
        });
        Cause { effect, ..self }
    }

    fn new(figures: Figures, remedy: impl Into<Option<Remedy>>) -> Cause {
        Cause { figures, place: None, remedy: remedy.into(), gain: None, effect: None }
    }

    fn at(self, place: Option<&Place>) -> Cause {
        Cause { place: place.cloned(), ..self }
    }

    /// A prediction sets the full step against a time built from the cached one, so it is as noisy as their ratio.
    fn predicted(self, case: &Case, speedup: f64) -> Cause {
        let (full, cached) = (&case.evidence.full, case.evidence.cached.as_ref());
        let noise = cached.and_then(|cached| full.total.over(&cached.total)?.relative_margin());
        Cause { gain: Some(Gain { speedup, margin: noise.map(|noise| noise * speedup), measured: false }), ..self }
    }

    fn measured(self, speedup: f64, margin: Option<f64>) -> Cause {
        Cause { gain: Some(Gain { speedup, margin, measured: true }), ..self }
    }

    /// What `--tune` found out about a setting takes the place of the predicted gain and of the advised value.
    fn tried(self, case: &Case, credit: Credit) -> Cause {
        match credit {
            Credit::Untried => self,
            Credit::InVain => self.measured(1.0, None),
            Credit::Gained(found) => {
                let remedy = Some(Remedy::change(case, found.changes));
                Cause { remedy, ..self }.measured(found.speedup.mean, found.speedup.margin)
            }
        }
    }
}

impl Remedy {
    fn change(case: &Case, changes: Vec<Change>) -> Remedy {
        Remedy::Change { prerequisite: settings::prerequisite(case.evidence.facts, &changes), changes }
    }
}
