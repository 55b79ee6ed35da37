//! Causes in what the training loop does around the model.

use super::remedy::Retuning;
use super::rule::{Rule, Side};
use super::{Cause, CauseId, Figures, Remedy, bookkeeping, repeated};
use crate::diagnosis::case::Case;
use crate::diagnosis::case::verdict::Ruling;
use crate::diagnosis::estimate::ratio;
use crate::diagnosis::evidence::parts::{Overhead, Part, StepPart};
use crate::diagnosis::evidence::stacks;
use crate::diagnosis::thresholds::{GPU_BUSY, HOST_OVERHEAD, SLOW_TRANSFER};
use crate::recording::timing::Stack;

pub const RULES: &[Rule] = &[
    Rule::new(CauseId::HostOverhead, Side::Compute, host_overhead),
    Rule::new(CauseId::VaryingShapes, Side::Compute, varying_shapes),
    Rule::new(CauseId::SlowTransfer, Side::Compute, slow_transfer),
];

const METRIC_FILES: [&str; 2] = ["sklearn/metrics/", "scipy/stats/"];

fn host_overhead(case: &Case) -> Option<Cause> {
    // Work outside the model that keeps the GPU busy is no overhead.
    let gpu_works = case.evidence.facts.model.is_on_gpu() && case.evidence.gpu_busy() >= Some(GPU_BUSY);
    let share = Some(case.parts.overhead()).filter(|&share| share >= HOST_OVERHEAD && !gpu_works)?;
    let largest = case.parts.overheads.first().filter(|part| part.share >= share / 3.0 && part.kind != Overhead::Rest);
    let saved = largest.map_or(share, |part| part.share + share * logging_beside(part, case));
    let gain = case.pipeline.speedup(|pipeline| pipeline.scale_step(1.0 - saved));
    let is_in_largest = |stack: &&Stack| {
        stacks::step_part(stack, false) == StepPart::Rest && largest.is_none_or(|part| Overhead::of(stack) == part.kind)
    };
    let samples = Vec::from_iter(stacks::of_step(&case.evidence.record.profile).filter(is_in_largest));
    if stacks::mostly(&samples, bookkeeping::frees_memory) || repeated::explains(case, &samples) {
        return None;
    }
    let remedy = remedy_for_overhead(&samples);
    let cause = Cause::new(Figures::HostOverhead { share, largest: largest.cloned() }, remedy);
    Some(cause.at(largest.and_then(|part| part.place.as_ref())).predicted(case, gain))
}

fn remedy_for_overhead(samples: &[&Stack]) -> Remedy {
    let loops_in_python = |stack: &Stack| {
        let is_own = stack.frames.last().is_some_and(|frame| frame.own_code);
        is_own && !stacks::logs(stack) && (stack.source.starts_with("for ") || stack.source.contains(" for "))
    };
    if stacks::mostly(samples, |stack| stacks::passes(stack, &METRIC_FILES)) {
        Remedy::ScoreLessOften
    } else if stacks::mostly(samples, stacks::walks_modules) {
        Remedy::WalkModulesLess
    } else if stacks::mostly(samples, loops_in_python) {
        Remedy::VectoriseOrMove
    } else {
        Remedy::LogLessOften
    }
}

/// Of the time outside the model, the share that logs in other functions. The advice covers those too.
fn logging_beside(largest: &Part<Overhead>, case: &Case) -> f64 {
    let on_gpu = case.evidence.facts.model.is_on_gpu();
    let step = || stacks::of_step(&case.evidence.record.profile);
    let outside = || step().filter(|stack| stacks::step_part(stack, on_gpu) == StepPart::Rest);
    let others = outside().filter(|stack| Overhead::of(stack) != largest.kind && stacks::logs(stack));
    ratio(stacks::seconds(others), stacks::seconds(outside())).unwrap_or(0.0)
}

fn varying_shapes(case: &Case) -> Option<Cause> {
    let (evidence, model) = (&case.evidence, &case.evidence.facts.model);
    let cached = evidence.cached.as_ref().filter(|_| case.ruling() == Ruling::NewShapes)?;
    let (new_shape, known_shape) = (evidence.full.step, cached.step);
    let or = match (model.cudnn_benchmark, model.compiled) {
        (Some(true), _) => Some(Retuning::CudnnBenchmark),
        (_, true) => Some(Retuning::Compile),
        _ => None,
    };
    let gain = case.pipeline.speedup(|pipeline| pipeline.scale_step(known_shape / new_shape));
    let cause = Cause::new(Figures::VaryingShapes { new_shape, known_shape }, Remedy::PadToFixedSizes { or });
    Some(cause.predicted(case, gain))
}

fn slow_transfer(case: &Case) -> Option<Cause> {
    let facts = case.evidence.facts;
    let part = case.parts.step.iter().find(|part| part.kind == StepPart::Transfer && part.share >= SLOW_TRANSFER)?;
    // Pinning about halves a copy, and uint8 is a quarter of float32.
    let (remedy, saved) = match facts.loader.pin_memory {
        Some(false) => (Some(Remedy::PinAndCopyInBackground), 0.5),
        _ => (case.evidence.makes_floats_of_pixels().then_some(Remedy::ConvertOnGpu), 0.75),
    };
    let gain = case.pipeline.speedup(|pipeline| pipeline.scale_step(1.0 - saved * part.share));
    let cause = Cause::new(Figures::SlowTransfer { share: part.share }, remedy);
    facts.model.is_on_gpu().then(|| cause.at(part.place.as_ref()).predicted(case, gain))
}
