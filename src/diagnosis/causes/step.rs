//! Causes inside the model's step.

use super::rule::{Priority, Rule, Side};
use super::{Cause, CauseId, Figures, Remedy, repeated};
use crate::diagnosis::case::Case;
use crate::diagnosis::case::forecast::COPY_RATE;
use crate::diagnosis::case::step_trials::{StepTrialResult, for_the_whole};
use crate::diagnosis::estimate::ratio;
use crate::diagnosis::evidence::parts::{StepPart, share_of};
use crate::diagnosis::evidence::stacks;
use crate::diagnosis::thresholds::*;
use crate::recording::TrialFailure;
use crate::recording::change::{Effect, Toggle};
use crate::recording::facts::Place;
use crate::recording::step::Module;

pub const RULES: &[Rule] = &[
    // A debug mode slows every module, and leaves the GPU idle.
    Rule::new(CauseId::DebugMode, Side::Compute, debug_mode)
        .ranked(Priority::First)
        .superseding(|other| matches!(other, Figures::SmallBatches { .. } | Figures::SlowModule { .. })),
    Rule::new(CauseId::UnusedGradients, Side::Compute, unused_gradients),
    Rule::new(CauseId::DoublePrecision, Side::Compute, double_precision),
    Rule::new(CauseId::SlowModule, Side::Compute, slow_module),
    Rule::new(CauseId::PaddingWaste, Side::Compute, padding_waste).ranked(Priority::LargeIfUnmeasured),
    // A GPU that is waited for at every turn idles at any batch size.
    Rule::new(CauseId::FrequentSync, Side::Compute, frequent_sync)
        .ranked(Priority::LargeIfUnmeasured)
        .superseding(|other| matches!(other, Figures::SmallBatches { .. })),
    Rule::new(CauseId::SlowOptimizer, Side::Compute, slow_optimizer),
    Rule::new(CauseId::MemoryLayout, Side::Compute, memory_layout),
    Rule::new(CauseId::NoTf32, Side::Compute, no_tf32),
    Rule::new(CauseId::NotCompiled, Side::Compute, not_compiled),
];

/// Operations a second that any core manages, for a step with too little arithmetic to measure a peak beside.
const ANY_CORE: f64 = 1e10;
/// How many times as fast as a core a GPU moves memory.
const GPU_MEMORY: f64 = 100.0;
/// In float32, against float64, at most: a vector unit holds twice as many.
const PRODUCTS: f64 = 0.5;
/// In float32, against float64. One that is bound by memory takes half, and a tiny one just as long.
const OTHER_OPERATORS: f64 = 0.75;

fn outcome<'a>(case: &'a Case, change: Toggle) -> Option<&'a StepTrialResult> {
    case.step_tuning.as_ref()?.outcome(change)
}

/// What a trial has measured takes the place of any predicted gain.
pub fn credited(cause: Cause, case: &Case, change: Toggle) -> Cause {
    match outcome(case, change).and_then(|outcome| Some((outcome.wins, outcome.speedup?))) {
        Some((true, gain)) => {
            let whole = for_the_whole(case, gain);
            cause.measured(whole.mean, whole.margin)
        }
        Some((false, gain)) if gain.mean < WORTH_FIXING => cause.measured(1.0, None),
        // A trial that was too noisy to win does not clear a fault that was seen.
        _ => cause,
    }
}

fn advise(case: &Case, figures: Figures, change: Toggle, place: Option<&Place>) -> Cause {
    credited(Cause::new(figures, Remedy::change(case, vec![change])).at(place), case, change)
}

/// For changes that gain only on some models, so that nothing but a trial speaks for them.
fn if_it_won(case: &Case, figures: Figures, change: Toggle, place: Option<&Place>) -> Option<Cause> {
    outcome(case, change).filter(|outcome| outcome.wins).map(|_| advise(case, figures, change, place))
}

fn optimizer_place<'a>(case: &'a Case) -> Option<&'a Place> {
    case.evidence.facts.model.step.optimizer.as_ref()?.place.as_ref()
}

fn debug_mode(case: &Case) -> Option<Cause> {
    let each = case.evidence.facts.model.step.debug_switches.iter().map(|switch| {
        advise(case, Figures::DebugMode { mode: switch.mode }, Toggle::DebugOff(switch.mode), switch.place.as_ref())
    });
    each.max_by(|a, b| a.speedup().unwrap_or(WORTH_FIXING).total_cmp(&b.speedup().unwrap_or(WORTH_FIXING)))
}

fn unused_gradients(case: &Case) -> Option<Cause> {
    let model = &case.evidence.facts.model;
    let untrained = model.step.untrained.clone()?;
    match outcome(case, Toggle::FreezeUntrained).map(|outcome| &outcome.failure) {
        // The script does something with them after all.
        Some(Some(TrialFailure::Differs { .. } | TrialFailure::Failed(_))) => return None,
        Some(None) if outcome(case, Toggle::FreezeUntrained).is_some_and(|outcome| outcome.wins) => {}
        _ if untrained.share < LARGE_PART => return None,
        _ => {}
    }
    let figures = Figures::UnusedGradients { untrained, trains: model.trains };
    let cause = advise(case, figures, Toggle::FreezeUntrained, optimizer_place(case));
    Some(if model.trains { cause } else { Cause { remedy: Some(Remedy::TurnAutogradOff), ..cause } })
}

fn double_precision(case: &Case) -> Option<Cause> {
    if case.evidence.facts.model.precision.as_deref() != Some("float64") {
        return None;
    }
    let cause = Cause::new(Figures::DoublePrecision, Remedy::UseFloat32);
    let saved = || {
        let (anatomy, peaks) = (case.anatomy.as_ref()?, case.evidence.record.profile.arithmetic.as_ref()?);
        let counted = anatomy.in_counted.unwrap_or(0.0);
        let slower = peaks.peak.zip(peaks.float32_peak).and_then(|(double, single)| ratio(double, single));
        Some(
            counted * (1.0 - slower.map_or(1.0, |slower| slower.min(PRODUCTS)))
                + (anatomy.in_operators? - counted) * (1.0 - OTHER_OPERATORS),
        )
    };
    Some(match saved() {
        Some(saved) => cause.predicted(case, case.pipeline.speedup(|pipeline| pipeline.scale_step(1.0 - saved))),
        None => cause,
    })
}

fn slow_module(case: &Case) -> Option<Cause> {
    let anatomy = case.anatomy.as_ref().filter(|anatomy| anatomy.flops.is_some())?;
    let peak = anatomy.peak.as_ref().map_or(ANY_CORE, |peak| peak.0);
    let is_on_gpu = case.evidence.facts.model.is_on_gpu();
    let bandwidth = COPY_RATE * if is_on_gpu { GPU_MEMORY } else { 1.0 };
    let examine = |module: &Module| {
        // A layer that is called over and over is called by a loop in the module around it.
        let is_looped = |row: &&Module| {
            row.within.as_ref() == Some(&module.name)
                && row.calls / row.instances >= LOOPED * module.calls / module.instances
        };
        let rows = || anatomy.modules.iter().filter(is_looped).chain([module]);
        let sum = |field: fn(&Module) -> f64| rows().map(field).sum::<f64>();
        // Device time with no operator behind it is that of a kernel from outside PyTorch, whose arithmetic is unknown.
        // Nothing says which module launched it, so a module that has operators too gets the benefit of the doubt.
        let busy = match is_on_gpu && sum(|row| row.kernels) == 0.0 {
            true => sum(|row| row.cpu),
            false => sum(|row| (row.forward + row.backward - row.asleep).max(0.0)) - anatomy.in_other_kernels,
        };
        let explained = anatomy.stretch * (sum(|row| row.flops) / peak + module.bytes / bandwidth);
        (busy, explained, sum(|row| row.operations) / module.calls.max(1.0))
    };
    let own = anatomy.modules.iter().filter(|module| module.own_code && module.within.is_none());
    let suspects = own.map(|module| (module, examine(module)));
    let slow = suspects.filter(|&(_, (busy, explained, operations))| {
        // A loop's own arithmetic can be large, as when each turn's backward pass fills a gradient of the full size.
        let is_long_loop = operations >= MANY_OPERATIONS && busy >= MOSTLY * anatomy.step;
        busy >= SLOW_MODULE.1 && busy >= explained * if is_long_loop { AMPLIFIED } else { SLOW_MODULE.0 }
    });
    let (module, (seconds, explained, operations)) = slow.max_by(|a, b| a.1.0.total_cmp(&b.1.0))?;
    let share = ratio(seconds, anatomy.step).filter(|&share| share >= LARGE_PART)?;
    let is_inside = |place: &Place| place.function.split('.').next() == Some(&module.name);
    let step = stacks::of_step(&case.evidence.record.profile);
    let samples = Vec::from_iter(step.filter(|stack| stacks::own_place(stack).is_some_and(is_inside)));
    if repeated::explains(case, &samples) {
        return None;
    }
    let place = stacks::busiest_line(samples).or(module.place.clone());
    let loops = operations >= MANY_OPERATIONS;
    let figures = Figures::SlowModule {
        name: module.name.clone(),
        seconds,
        share,
        explained,
        operations: loops.then_some(operations),
    };
    // Work on whole tensors still takes a few passes over them.
    let kept = (AMPLIFIED * explained / seconds).min(MOSTLY);
    let gain = case.pipeline.speedup(|pipeline| pipeline.scale_step(1.0 - share * (1.0 - kept)));
    Some(Cause::new(figures, loops.then_some(Remedy::Vectorise)).at(place.as_ref()).predicted(case, gain))
}

fn padding_waste(case: &Case) -> Option<Cause> {
    let loader = &case.evidence.facts.loader;
    let padding = loader.padding.filter(|padding| padding.share >= PADDING)?;
    let remedy = match outcome(case, Toggle::TrimPadding).and_then(|outcome| outcome.failure.as_ref()) {
        Some(TrialFailure::Failed(_)) => None,
        Some(TrialFailure::Differs { .. }) => Some(Remedy::PadToLongest { needs_mask: true }),
        _ if case.is_worth_trimming() => Some(Remedy::PadToLongest { needs_mask: false }),
        _ => Some(Remedy::GroupByLength),
    };
    Some(credited(
        Cause::new(Figures::PaddingWaste(padding), remedy).at(loader.place.as_ref()),
        case,
        Toggle::TrimPadding,
    ))
}

fn frequent_sync(case: &Case) -> Option<Cause> {
    let anatomy = case.anatomy.as_ref()?;
    let per_step = Some(anatomy.syncs.iter().map(|sync| sync.per_step).sum()).filter(|&all| all >= FREQUENT_SYNC)?;
    let idle = anatomy.device_idle.filter(|&idle| idle >= 1.0 - GPU_BUSY)?;
    let most = anatomy.syncs.iter().max_by(|a, b| a.per_step.total_cmp(&b.per_step))?;
    let figures = Figures::FrequentSync { per_step, at_one_line: most.per_step, idle };
    Some(Cause::new(figures, Remedy::KeepResultsOnGpu).at(most.place.as_ref()))
}

fn slow_optimizer(case: &Case) -> Option<Cause> {
    let name = case.evidence.facts.model.step.optimizer.as_ref()?.name.clone();
    let timed = case.anatomy.as_ref().and_then(|anatomy| ratio(anatomy.optimizer, anatomy.step));
    let share = timed.filter(|&share| share > 0.0).unwrap_or(share_of(&case.parts.step, &StepPart::Optimizer));
    if_it_won(case, Figures::SlowOptimizer { name, share }, Toggle::FusedOptimizer, optimizer_place(case))
}

fn memory_layout(case: &Case) -> Option<Cause> {
    if_it_won(case, Figures::MemoryLayout, Toggle::ChannelsLast, None)
}

fn not_compiled(case: &Case) -> Option<Cause> {
    let (seconds, steps) = outcome(case, Toggle::Compile)?.compiling?;
    if_it_won(case, Figures::NotCompiled { seconds, repaid_in: steps? }, Toggle::Compile, None)
}

fn no_tf32(case: &Case) -> Option<Cause> {
    let (evidence, facts) = (&case.evidence, case.evidence.facts);
    let gpu = evidence.gpu_abilities().filter(|_| facts.model.is_on_cuda())?;
    let figures = Figures::NoTf32 { gpu: gpu.name.clone() };
    if outcome(case, Toggle::Tf32).is_some() {
        return if_it_won(case, figures, Toggle::Tf32, None);
    }
    // Convolutions have TF32 by default, so most of the arithmetic is in float32 only where it is in products.
    let anatomy =
        case.anatomy.as_ref().filter(|anatomy| anatomy.peak.as_ref().is_some_and(|peak| peak.1 == "float32"))?;
    let applies = gpu.tf32 && facts.model.tf32_products == Some(false);
    (applies && anatomy.in_counted >= Some(MOSTLY))
        .then(|| Cause { effect: Some(Effect::LowerPrecision), ..advise(case, figures, Toggle::Tf32, None) })
}
