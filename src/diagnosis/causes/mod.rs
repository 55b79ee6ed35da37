//! One small rule for each cause. `docs/causes.md` describes them.

mod compute;
mod gpu;
mod loader;
mod machine;
mod ranks;
mod storage;

use super::case::Case;
use super::findings::{Bottleneck, Cause, Part};
use super::settings;
use super::thresholds::{STALL, WORTH_FIXING};
use crate::recording::facts::Place;

pub use storage::{competing_io, slows_down};

type Rule = fn(&Case) -> Option<Cause>;

const DATA_SIDE: &[Rule] = &[
    storage::slow_or_remote,
    storage::competing_io,
    storage::slows_down,
    loader::too_few_workers,
    loader::idle_workers,
    loader::worker_startup,
    loader::oversized_images,
    loader::slow_preprocessing,
    machine::cpu_contention,
    machine::thread_oversubscription,
    machine::shared_memory_limit,
    machine::swapping,
];
const COMPUTE_SIDE: &[Rule] = &[
    compute::host_overhead,
    compute::varying_shapes,
    compute::slow_transfer,
    gpu::small_batches,
    gpu::no_mixed_precision,
    gpu::throttled,
    gpu::memory_full,
    gpu::shared,
    ranks::communication,
];
const EITHER_SIDE: &[Rule] =
    &[storage::exceeds_memory, machine::cpu_limit, machine::memory_growth, compute::epoch_end_work, gpu::not_on_gpu];

/// These have no figure for their gain, yet nothing else is worth doing before them.
const FIRST: [&str; 4] = ["not_on_gpu", "straggler", "swapping", "thread_oversubscription"];

pub fn find(case: &Case) -> Vec<Cause> {
    let side = match case.ruling().bottleneck() {
        Bottleneck::DataLoading | Bottleneck::DiskIo => DATA_SIDE,
        Bottleneck::Compute => COMPUTE_SIDE,
        Bottleneck::Inconclusive => &[],
    };
    let found = side.iter().chain(EITHER_SIDE).filter_map(|rule| rule(case)).chain(ranks::straggler(case));
    let mut causes: Vec<Cause> = found.filter(|cause| cause.speedup.is_none_or(|gain| gain >= WORTH_FIXING)).collect();
    // Nobody should rewrite a function if one setting hides it.
    if causes.iter().any(|cause| cause.id == "too_few_workers" && ends_the_stall(case, cause)) {
        causes.retain(|cause| cause.id != "slow_preprocessing");
    }
    if causes.iter().all(|cause| cause.id == "straggler") {
        causes.extend(loader::largest_part(case));
    }
    let weight =
        |cause: &Cause| if FIRST.contains(&cause.id.as_str()) { f64::INFINITY } else { cause.speedup.unwrap_or(1.0) };
    causes.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
    causes
}

/// Whether more workers leave no stall worth fixing, with nothing else to change first.
fn ends_the_stall(case: &Case, more_workers: &Cause) -> bool {
    let (wanted, _) = loader::more_workers(case);
    let left = more_workers.speedup.zip(case.max_speedup()).map(|(gain, most)| 1.0 - gain / most);
    left.is_some_and(|stall| stall < STALL) && settings::prerequisite(case.evidence.facts, &wanted).is_none()
}

impl Cause {
    fn new(id: &str, evidence: String, fix: impl Into<String>) -> Cause {
        Cause { id: id.into(), evidence, fix: fix.into(), ..Cause::default() }
    }

    fn predicted(self, speedup: f64) -> Cause {
        Cause { speedup: Some(speedup), ..self }
    }

    /// Takes the measured gain in place of the predicted one, where there is one.
    fn measured(self, speedup: Option<f64>) -> Cause {
        Cause { speedup: speedup.or(self.speedup), measured: speedup.is_some(), ..self }
    }

    fn at(self, place: Option<&Place>) -> Cause {
        Cause { place: place.cloned(), ..self }
    }
}

/// ` (function, file:line)`, or nothing.
fn located(place: Option<&Place>) -> String {
    place.map(|place| format!(" ({place})")).unwrap_or_default()
}

/// `name (file:line)`, with the function too where that is another.
fn named(part: &Part) -> String {
    format!("{}{}", part.name, located(part.place_beside_name().as_ref()))
}
