//! Runs the rules, and puts their causes in the order in which to deal with them.

use super::{Cause, CauseId, Figures, Remedy};
use super::{batching, compute, gpu, keras, loops, machine, ranks, samples, step, storage, workers};
use super::{bookkeeping, citation, discarded, repeated, slowdown};
use crate::diagnosis::case::Case;
use crate::diagnosis::case::verdict::Bottleneck;
use crate::diagnosis::evidence::parts::LoaderPart;
use crate::diagnosis::thresholds::{MOSTLY, NEARLY_AS_GOOD, STALL, WORTH_FIXING};

#[derive(Clone, Copy)]
pub struct Rule {
    id: CauseId,
    side: Side,
    detect: fn(&Case) -> Option<Cause>,
    priority: Priority,
    supersedes: fn(&Figures) -> bool,
}

/// The verdicts under which a rule is run.
#[derive(Clone, Copy)]
pub enum Side {
    Data,
    Compute,
    Either,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Priority {
    /// Nothing else is worth doing before it, whatever its gain.
    First,
    FirstButForWaste,
    /// Work that need not be done at all. More workers, or a faster disk, would only get through it sooner.
    Waste,
    ByGain,
    /// Waste leads to it.
    AfterWaste,
    AfterWorkers,
    /// With no remedy its gain is only a ceiling, so what can be done today comes first.
    AfterWorkersWithoutRemedy,
    /// It is found only where it takes much of the step.
    LargeIfUnmeasured,
}

impl Rule {
    pub const fn new(id: CauseId, side: Side, detect: fn(&Case) -> Option<Cause>) -> Rule {
        Rule { id, side, detect, priority: Priority::ByGain, supersedes: |_| false }
    }

    pub const fn ranked(self, priority: Priority) -> Rule {
        Rule { priority, ..self }
    }

    pub const fn superseding(self, supersedes: fn(&Figures) -> bool) -> Rule {
        Rule { supersedes, ..self }
    }

    /// Every diagnosis looks up each, so no test passes with a cause that has no rule.
    fn of(id: CauseId) -> &'static Rule {
        let of_loader = [storage::RULES, loops::RULES, workers::RULES, batching::RULES, samples::RULES, machine::RULES];
        let of_waste = [repeated::RULES, discarded::RULES, slowdown::RULES, bookkeeping::RULES];
        let of_step = [step::RULES, compute::RULES, gpu::RULES, ranks::RULES];
        let mut all = of_loader.into_iter().chain(of_waste).chain(of_step).flatten();
        all.find(|rule| rule.id == id).unwrap()
    }
}

pub fn is_waste(id: CauseId) -> bool {
    Rule::of(id).priority == Priority::Waste
}

/// Runs each rule once.
pub fn detect(case: &Case) -> Vec<Cause> {
    let applies = |rule: &&Rule| match rule.side {
        Side::Data => case.ruling().is_data_side(),
        Side::Compute => case.ruling().bottleneck() == Bottleneck::Compute,
        Side::Either => true,
    };
    let rules = <CauseId as strum::IntoEnumIterator>::iter().map(Rule::of).filter(applies);
    let (fired, mut causes): (Vec<&Rule>, Vec<Cause>) =
        rules.filter_map(|rule| Some((rule, (rule.detect)(case)?))).unzip();
    causes.retain(|cause| !fired.iter().any(|rule| (rule.supersedes)(&cause.figures)));
    if case.evidence.is_sampled() {
        // With no loader, `loading_in_step` has the advice on workers. An environment has no samples to prepare.
        let is_environment = causes
            .iter()
            .any(|cause| matches!(cause.remedy, Some(Remedy::ParallelEnvironments | Remedy::MoreEnvironments)));
        causes.retain(|cause| match &cause.figures {
            Figures::TooFewWorkers { .. } => false,
            Figures::SlowPreprocessing(part) => !is_environment && part.kind != LoaderPart::named("<module>"),
            Figures::PerSampleOverhead { .. } => !is_environment,
            _ => true,
        });
    }
    // These predictions rest on the loader's parts.
    if case.unexplained_wait().is_some() {
        causes.retain(|cause| cause.gain.is_none_or(|gain| gain.measured) || cause.id() == CauseId::WorkerStartup);
    }
    causes
}

pub fn worth_fixing(case: &Case, mut causes: Vec<Cause>) -> Vec<Cause> {
    causes.retain(|cause| cause.speedup().is_none_or(|gain| gain >= WORTH_FIXING));
    // Nobody should rewrite a function if one setting hides it.
    let adds_workers = |cause: &&Cause| {
        cause.id() == CauseId::TooFewWorkers || (cause.id() == CauseId::LoadingInStep && case.evidence.is_sampled())
    };
    if causes.iter().filter(adds_workers).any(|cause| ends_the_stall(case, cause)) {
        causes.retain(|cause| cause.id() != CauseId::SlowPreprocessing);
    }
    if causes.iter().all(|cause| cause.id() == CauseId::Straggler) && case.unexplained_wait().is_none() {
        causes.extend(samples::largest_part(case).or_else(|| keras::slow_pipeline(case)));
    }
    let priority = |cause: &Cause| match &cause.figures {
        // Keeping that many results takes memory in every worker, and a setting takes none of the user's time.
        Figures::RepeatedWork(found) if found.is_pooled() => Priority::AfterWorkers,
        _ => Rule::of(cause.id()).priority,
    };
    let waste =
        causes.iter().filter(|cause| priority(cause) == Priority::Waste).filter_map(Cause::speedup).reduce(f64::max);
    let by_workers = causes.iter().filter(adds_workers).filter_map(Cause::speedup).reduce(f64::max);
    let weight = |cause: &Cause| {
        let (gain, remedy) = (cause.speedup().unwrap_or(1.0), cause.remedy.as_ref());
        match (priority(cause), waste) {
            (Priority::Waste, _) => NEARLY_AS_GOOD * gain,
            (Priority::AfterWorkers, _) => gain.min(by_workers.map_or(gain, f64::next_down)),
            (Priority::AfterWorkersWithoutRemedy, _) if remedy.is_none_or(Remedy::only_warns) => {
                gain.min(by_workers.unwrap_or(gain))
            }
            (Priority::LargeIfUnmeasured, _) if cause.gain.is_none() && remedy.is_some() => 1.0 / MOSTLY,
            (Priority::AfterWaste | Priority::FirstButForWaste, Some(waste)) => gain.min(waste),
            (Priority::First | Priority::FirstButForWaste, _) => f64::INFINITY,
            _ if remedy == Some(&Remedy::WidenWorkerAffinity) => f64::INFINITY,
            _ => gain,
        }
    };
    causes.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
    let finished = |cause: Cause| Cause {
        citation: citation::of(case, &cause),
        // Every gain rests on a steady step.
        gain: cause.gain.filter(|_| case.evidence.growth.is_none()),
        ..cause.with_effect(case)
    };
    causes.into_iter().map(finished).collect()
}

/// Whether its remedy leaves no stall worth fixing, with nothing else to change first.
fn ends_the_stall(case: &Case, cause: &Cause) -> bool {
    let left = cause.speedup().zip(case.max_speedup()).map(|(gain, most)| 1.0 - gain / most);
    left.is_some_and(|stall| stall < STALL)
        && !matches!(cause.remedy, Some(Remedy::Change { prerequisite: Some(_), .. }))
}
