//! Fixed costs that each step pays for nothing: freeing memory by hand, and optimizer groups that could be one.

use super::rule::{Priority, Rule, Side};
use super::{Cause, CauseId, Figures, Remedy};
use crate::diagnosis::case::Case;
use crate::diagnosis::estimate::ratio;
use crate::diagnosis::evidence::parts::{StepPart, share_of};
use crate::diagnosis::evidence::stacks;
use crate::diagnosis::thresholds::{AMPLIFIED, WORTH_FIXING};
use crate::recording::timing::Stack;

pub const RULES: &[Rule] = &[
    Rule::new(CauseId::Housekeeping, Side::Compute, housekeeping).ranked(Priority::Waste),
    Rule::new(CauseId::ManyOptimizerGroups, Side::Compute, many_optimizer_groups).ranked(Priority::LargeIfUnmeasured),
];

/// Decay rates by layer come to about two dozen groups, and those differ.
const MANY_GROUPS: u64 = 16;
/// Of the step. Merging saves only a part of the optimizer's time.
const NOTABLE_OPTIMIZER: f64 = 0.15;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Cleanup {
    pub collects_garbage: bool,
    pub empties_cache: bool,
}

fn collects_garbage(stack: &Stack) -> bool {
    stack.source.contains("gc.collect(")
}

fn empties_cache(stack: &Stack) -> bool {
    stack.source.contains("empty_cache(") || stack.frames.iter().any(|frame| frame.place.function == "empty_cache")
}

pub fn frees_memory(stack: &Stack) -> bool {
    collects_garbage(stack) || empties_cache(stack)
}

/// The samples of the step in which the script frees memory by hand.
pub fn cleanup_samples<'a>(case: &Case<'a>) -> Vec<&'a Stack> {
    stacks::of_step(&case.evidence.record.profile).filter(|stack| frees_memory(stack)).collect()
}

fn housekeeping(case: &Case) -> Option<Cause> {
    let samples = cleanup_samples(case);
    let total = stacks::seconds(stacks::of_step(&case.evidence.record.profile));
    let share = ratio(stacks::seconds(samples.iter().copied()), total)?;
    let gain = case.pipeline.speedup(|pipeline| pipeline.scale_step(1.0 - share));
    let calls = Cleanup {
        collects_garbage: samples.iter().any(|stack| collects_garbage(stack)),
        empties_cache: samples.iter().any(|stack| empties_cache(stack)),
    };
    let cause = Cause::new(Figures::Housekeeping { calls, share }, Remedy::StopCleaningUp(calls));
    (gain >= WORTH_FIXING).then(|| cause.at(stacks::busiest_line(samples).as_ref()).predicted(case, gain))
}

/// It has no predicted gain, because the optimizer's own arithmetic stays and was not timed apart.
fn many_optimizer_groups(case: &Case) -> Option<Cause> {
    let optimizer = case.evidence.facts.model.step.optimizer.as_ref()?;
    let (groups, settings) = optimizer.groups.zip(optimizer.distinct_groups)?;
    let share = share_of(&case.parts.step, &StepPart::Optimizer);
    let applies = groups >= MANY_GROUPS && groups as f64 >= AMPLIFIED * settings as f64 && share >= NOTABLE_OPTIMIZER;
    let figures = Figures::ManyOptimizerGroups { name: optimizer.name.clone(), groups, settings, share };
    applies.then(|| Cause::new(figures, Remedy::MergeGroups).at(optimizer.place.as_ref()))
}
