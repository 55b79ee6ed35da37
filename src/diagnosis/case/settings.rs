//! Which changes to the loader would be unsafe.

use crate::diagnosis::evidence::Evidence;
use crate::diagnosis::thresholds::MEMORY_SHARE;
use crate::recording::change::{DEFAULT_PREFETCH_FACTOR, Toggle};
use crate::recording::facts::{Facts, Hazard, LoaderKind};
use crate::recording::{Shortage, TrialFailure};

/// Batches in flight beside the queued ones: one in the step, and one being replaced.
const BATCHES_IN_USE: f64 = 2.0;
/// Bytes of a training process that CUDA and its libraries hold, and that a worker never touches.
const HELD_BY_CUDA: f64 = 2e9;
/// Bytes. A worker takes this much before it has copied anything.
const BARE_WORKER: f64 = 100e6;
/// Weights, gradients, two moments, and two results.
const COPIES_FOR_CHECK: f64 = 6.0;

/// Why these changes must not be tried. `cures` is for `fix`, whose patch gives each worker its generators and files.
pub fn objection(evidence: &Evidence, changes: &[Toggle], cures: bool) -> Option<TrialFailure> {
    let is_cured = |hazard: Hazard| {
        let is_named = evidence.facts.loader.shared_state.iter().any(|state| state.hazard == hazard);
        cures && is_named && matches!(hazard, Hazard::OwnGenerator | Hazard::OpenFile | Hazard::OpenHdf5Handle)
    };
    let hazard = hazards(evidence.facts, changes).find(|&hazard| !is_cured(hazard)).map(TrialFailure::Needs);
    hazard.or_else(|| shortage(evidence, changes).map(TrialFailure::Shortage))
}

/// What the script must be rid of before these changes give the same training.
pub fn prerequisite(facts: &Facts, changes: &[Toggle]) -> Option<Hazard> {
    hazards(facts, changes)
        .max_by_key(|hazard| matches!(hazard, Hazard::FetchCache | Hazard::FetchState | Hazard::StepState))
}

fn hazards<'a>(facts: &'a Facts, changes: &[Toggle]) -> impl Iterator<Item = Hazard> + use<'a> {
    let own = facts.loader.settings();
    let wanted = own.with(changes);
    facts.loader.hazards.iter().copied().rev().filter(move |hazard| match hazard {
        Hazard::UnshardedStream => wanted.workers.max(1) != own.workers.max(1),
        Hazard::OpenHdf5Handle | Hazard::NoMainGuard | Hazard::InNotebook => wanted.workers > own.workers,
        Hazard::DataOnGpu | Hazard::GpuInFetch => wanted.workers > own.workers || wanted.pin_memory && !own.pin_memory,
        Hazard::OwnGenerator | Hazard::OpenFile => wanted.workers > own.workers,
        Hazard::FetchCache | Hazard::FetchState => own.workers == 0 && wanted.workers > 0,
        Hazard::StepState if own.workers == 0 => wanted.workers > 0,
        Hazard::SetEpoch | Hazard::EpochState | Hazard::StepState => {
            wanted.persistent_workers && !own.persistent_workers
        }
    })
}

/// What one rank's batches take on their way from the workers.
pub fn queued_bytes(facts: &Facts, changes: &[Toggle]) -> f64 {
    let settings = facts.loader.settings().with(changes);
    let queued = f64::from(settings.workers * settings.prefetch_factor.unwrap_or(DEFAULT_PREFETCH_FACTOR));
    facts.loader.batch_bytes.unwrap_or(0) as f64 * if settings.workers > 0 { queued + BATCHES_IN_USE } else { 0.0 }
}

pub fn fits_shared_memory(evidence: &Evidence, changes: &[Toggle]) -> bool {
    let loader = &evidence.facts.loader;
    let room = evidence
        .recording
        .machine
        .shared_memory_bytes
        .filter(|_| loader.kind != LoaderKind::BuiltIn && !loader.is_keras());
    room.is_none_or(|room| queued_bytes(evidence.facts, changes) * evidence.ranks_on_node() <= room as f64)
}

/// The check of a change to the step keeps copies of the weights, their gradients and the optimizer's state.
pub fn shortage_for_check(evidence: &Evidence) -> Option<Shortage> {
    let needed = COPIES_FOR_CHECK * evidence.facts.model.step.parameter_bytes as f64 * evidence.ranks_on_node();
    let free = evidence.recording.machine.usable_memory_bytes as f64;
    (free > 0.0 && needed > MEMORY_SHARE * free).then_some(Shortage::Memory { needed, free })
}

/// Which kind of memory these changes would run the machine out of.
pub fn shortage(evidence: &Evidence, changes: &[Toggle]) -> Option<Shortage> {
    let (facts, machine) = (evidence.facts, &evidence.recording.machine);
    let own = facts.loader.settings();
    let (queued_now, queued_then) = (queued_bytes(facts, &[]), queued_bytes(facts, changes));
    let on_node = queued_then * evidence.ranks_on_node();
    if !fits_shared_memory(evidence, changes) && queued_then > queued_now {
        return Some(Shortage::SharedMemory { needed: on_node, size: machine.shared_memory_bytes? as f64 });
    }
    // A worker may come to copy all that the process it is forked from holds.
    let private = evidence.full.windows.last().and_then(|window| window.usage.memory.loader_bytes).unwrap_or(0.0);
    let each = match own.workers {
        _ if facts.loader.kind == LoaderKind::BuiltIn => 0.0,
        0 if facts.model.is_on_gpu() => {
            (private - HELD_BY_CUDA * evidence.ranks_on_node()).max(BARE_WORKER * evidence.ranks_on_node())
        }
        workers => private / f64::from(workers.max(1)),
    };
    let more_workers = own.with(changes).workers.saturating_sub(own.workers);
    let needed = each * f64::from(more_workers) + on_node - queued_now;
    let free = machine.usable_memory_bytes as f64;
    (free > 0.0 && needed > MEMORY_SHARE * free).then_some(Shortage::Memory { needed, free })
}
