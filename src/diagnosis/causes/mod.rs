//! One small rule for each cause, and the choice of those to report.

mod compute;
pub mod figures;
mod gpu;
mod loader;
mod machine;
mod ranks;
pub mod remedy;
mod storage;

pub use figures::{CauseId, Figures};
pub use remedy::Remedy;
use strum::IntoEnumIterator;

use super::case::Case;
use super::findings::Bottleneck;
use super::settings;
use super::thresholds::{STALL, WORTH_FIXING};
use super::trials::Credit;
use crate::recording::change::Change;
use crate::recording::facts::Place;

#[derive(Debug, Clone, PartialEq)]
pub struct Cause {
    pub figures: Figures,
    pub place: Option<Place>,
    /// `None` where nothing specific is known.
    pub remedy: Option<Remedy>,
    pub gain: Option<Gain>,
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
        CauseId::TooFewWorkers => (Side::Data, loader::too_few_workers),
        CauseId::IdleWorkers => (Side::Data, loader::idle_workers),
        CauseId::WorkerStartup => (Side::Data, loader::worker_startup),
        CauseId::OversizedImages => (Side::Data, loader::oversized_images),
        CauseId::SlowPreprocessing => (Side::Data, loader::slow_preprocessing),
        CauseId::CpuContention => (Side::Data, machine::cpu_contention),
        CauseId::ThreadOversubscription => (Side::Data, machine::thread_oversubscription),
        CauseId::SharedMemoryLimit => (Side::Data, machine::shared_memory_limit),
        CauseId::Swapping => (Side::Data, machine::swapping),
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
        CauseId::EpochEndWork => (Side::Either, compute::epoch_end_work),
        CauseId::NotOnGpu => (Side::Either, gpu::not_on_gpu),
        CauseId::Straggler => (Side::Either, ranks::straggler),
    }
}

/// Nothing else is worth doing before these, whatever their gain.
const FIRST: [CauseId; 4] = [CauseId::NotOnGpu, CauseId::Straggler, CauseId::Swapping, CauseId::ThreadOversubscription];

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
    causes
}

/// In the order in which to deal with them.
pub fn worth_fixing(case: &Case, mut causes: Vec<Cause>) -> Vec<Cause> {
    causes.retain(|cause| cause.speedup().is_none_or(|gain| gain >= WORTH_FIXING));
    // Nobody should rewrite a function if one setting hides it.
    if causes.iter().any(|cause| cause.id() == CauseId::TooFewWorkers && ends_the_stall(case, cause)) {
        causes.retain(|cause| cause.id() != CauseId::SlowPreprocessing);
    }
    if causes.iter().all(|cause| cause.id() == CauseId::Straggler) {
        causes.extend(loader::largest_part(case));
    }
    let weight =
        |cause: &Cause| if FIRST.contains(&cause.id()) { f64::INFINITY } else { cause.speedup().unwrap_or(1.0) };
    causes.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
    causes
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

    fn new(figures: Figures, remedy: impl Into<Option<Remedy>>) -> Cause {
        Cause { figures, place: None, remedy: remedy.into(), gain: None }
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
