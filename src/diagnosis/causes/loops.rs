//! Causes in how the loop is built: where it gets its batches, and what it does between its steps.

use super::figures::Preparing;
use super::rule::{Priority, Rule, Side};
use super::{Cause, CauseId, Figures, Remedy, repeated};
use crate::diagnosis::case::Case;
use crate::diagnosis::case::forecast::Pipeline;
use crate::diagnosis::estimate::ratio;
use crate::diagnosis::evidence::parts::{StepPart, share_of};
use crate::diagnosis::evidence::periodic::Beat;
use crate::diagnosis::evidence::stacks;
use crate::diagnosis::thresholds::{EPOCH_END, GPU_BUSY, HOST_OVERHEAD, MOSTLY, WORTH_FIXING};
use crate::recording::facts::LoaderKind;
use crate::recording::timing::Stack;

pub const RULES: &[Rule] = &[
    // These follow from it.
    Rule::new(CauseId::LoaderRebuilt, Side::Data, loader_rebuilt).ranked(Priority::Waste).superseding(|other| {
        matches!(
            other,
            Figures::WorkerStartup { .. }
                | Figures::TooManyWorkers { .. }
                | Figures::SlowSampler { at_start: true, .. }
        )
    }),
    Rule::new(CauseId::LoadingInStep, Side::Either, loading_in_step).ranked(Priority::LargeIfUnmeasured),
    Rule::new(CauseId::EpochEndWork, Side::Either, epoch_end_work),
];

/// The advice is to do periodic work this many times less often.
const RARER: f64 = 5.0;

fn loader_rebuilt(case: &Case) -> Option<Cause> {
    let (evidence, boundary) = (&case.evidence, &case.evidence.boundary);
    let rebuilding = evidence.facts.loader.rebuilding.as_ref()?;
    let new_loader = rebuilding.new_loader;
    let figures = Figures::LoaderRebuilt { new_loader, every: boundary.batches_per_epoch?, restart: boundary.restart? };
    let kept = case.pipeline.with(|p| (p.startup, p.first_batches, p.sampler_start) = (0.0, 0.0, 0.0));
    let gain = ratio(evidence.full.total.mean, kept.seconds())?.clamp(1.0, case.max_speedup()?.max(1.0));
    let cause = Cause::new(figures, Remedy::KeepIterator { new_loader });
    (gain >= WORTH_FIXING).then(|| cause.at(rebuilding.place.as_ref()).predicted(case, gain))
}

fn loading_in_step(case: &Case) -> Option<Cause> {
    let evidence = &case.evidence;
    if let Some(cause) = rollout(case) {
        return Some(cause);
    }
    let (seconds, samples) = if evidence.is_sampled() { with_no_loader(case)? } else { beside_a_loader(case)? };
    if repeated::explains(case, &samples) {
        return None;
    }
    let share = ratio(seconds, evidence.full.total.mean)?;
    let place = stacks::busiest_line(samples.iter().copied());
    let in_environment = stacks::seconds(samples.iter().copied().filter(|stack| stacks::steps_environment(stack)));
    if in_environment >= MOSTLY * stacks::seconds(samples.iter().copied()) {
        // How well environments run side by side was not measured.
        let figures = Figures::LoadingInStep { what: Preparing::Environment, seconds, share };
        return Some(Cause::new(figures, Remedy::ParallelEnvironments).at(place.as_ref()));
    }
    let moved = case.pipeline.with(|pipeline| {
        if !evidence.is_sampled() {
            pipeline.move_into_loader(seconds);
        }
    });
    let workers = case.workers_within_memory(&moved);
    let gain = case.pipeline.speedup(|pipeline| *pipeline = moved.with(|moved| moved.set_workers(workers)));
    let has_loader = matches!(evidence.facts.loader.kind, LoaderKind::MapStyle | LoaderKind::Iterable);
    let what = if evidence.is_sampled() { Preparing::WithNoLoader } else { Preparing::AfterFetch };
    let (remedy, gain) = match gain >= WORTH_FIXING || evidence.is_sampled() {
        true => (Some(Remedy::MoveIntoLoader { has_loader, workers }), gain),
        // No core is free to take it over.
        false => (None, case.pipeline.speedup(|pipeline: &mut Pipeline| pipeline.step -= seconds.min(pipeline.step))),
    };
    Some(Cause::new(Figures::LoadingInStep { what, seconds, share }, remedy).at(place.as_ref()).predicted(case, gain))
}

/// How well environments run side by side was not measured, so it has no gain.
fn rollout(case: &Case) -> Option<Cause> {
    let (chore, split) = case.evidence.gathering.iter().find_map(|chore| Some((chore, chore.as_rollout()?)))?;
    let share = ratio(chore.per_step(), case.evidence.full.total.mean).filter(|&share| share >= HOST_OVERHEAD)?;
    let is_environment = split.environment >= split.policy;
    let is_meant = if is_environment { stacks::steps_environment } else { stacks::runs_model };
    let samples = chore.stacks.iter().copied().filter(|stack| is_meant(stack));
    let remedy = if is_environment { Remedy::ParallelEnvironments } else { Remedy::MoreEnvironments };
    let figures = Figures::LoadingInStep { what: Preparing::Rollout(split), seconds: chore.per_step(), share };
    let starts = samples.max_by(|a, b| a.seconds.total_cmp(&b.seconds)).and_then(|stack| stack.frames.first());
    Some(Cause::new(figures, remedy).at(starts.map(|frame| &frame.place)))
}

fn with_no_loader<'a>(case: &Case<'a>) -> Option<(f64, Vec<&'a Stack>)> {
    let evidence = &case.evidence;
    let gathered = evidence.gathering.iter().flat_map(|chore| chore.stacks.iter().copied());
    let samples =
        stacks::of_fetches(&evidence.record.profile).chain(gathered.filter(|stack| stacks::makes_batch(stack)));
    case.ruling().is_data_side().then(|| (evidence.full.wait, samples.collect()))
}

fn beside_a_loader<'a>(case: &Case<'a>) -> Option<(f64, Vec<&'a Stack>)> {
    let evidence = &case.evidence;
    let on_gpu = evidence.facts.model.is_on_gpu();
    // What keeps the GPU busy has been put there on purpose.
    let gpu_works = on_gpu && evidence.gpu_busy() >= Some(GPU_BUSY);
    let share = Some(share_of(&case.parts.step, &StepPart::Preparing)).filter(|&share| share >= HOST_OVERHEAD)?;
    let all = stacks::of_step(&evidence.record.profile);
    let samples = all.filter(|stack| stacks::step_part(stack, on_gpu) == StepPart::Preparing);
    (!gpu_works).then(|| (share * case.pipeline.step, samples.collect()))
}

fn epoch_end_work(case: &Case) -> Option<Cause> {
    let (evidence, total) = (&case.evidence, case.evidence.full.total.mean);
    let chore = evidence.chores.iter().max_by(|a, b| a.per_step().total_cmp(&b.per_step()))?;
    if evidence.full.epoch_end < EPOCH_END * total {
        return None;
    }
    let whereabouts = chore.whereabouts();
    // Anything else, such as mining examples or loading a shard, may be needed just as often.
    let is_unknown = chore.stacks.is_empty() && chore.beat == Beat::Epoch;
    let remedy = (is_unknown || chore.share_of(stacks::evaluates_or_saves) >= MOSTLY).then_some(match chore.beat {
        Beat::Epoch => Remedy::ValidateLessOften { saves: chore.share_of(stacks::saves) > 0.0 },
        _ => Remedy::DoLessOften,
    });
    let saved = chore.per_step() * if remedy.is_some() { 1.0 - 1.0 / RARER } else { 1.0 };
    let (remedy, saved) = match chore.validation_switch() {
        Some((setting, share)) => (Some(Remedy::TurnValidationOff { setting }), share * chore.per_step()),
        None => (remedy, saved),
    };
    let gain = case.pipeline.speedup(|pipeline| pipeline.epoch_end = (pipeline.epoch_end - saved).max(0.0));
    let place = whereabouts.place.clone();
    let figures = Figures::EpochEndWork {
        seconds: chore.seconds,
        share: chore.per_step() / total,
        every: chore.every,
        beat: chore.beat,
        finished: chore.finished,
        whereabouts,
    };
    Some(Cause::new(figures, remedy).at(place.as_ref()).predicted(case, gain))
}
