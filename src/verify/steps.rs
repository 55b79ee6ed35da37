//! From the same weights, batches and seeds, a step gives the same loss, gradients and update.

use super::fields::{self, ROUNDING, shown};
use super::findings::{Difference, Doubt, Objection, OfStep};
use super::{Check, Compared};
use crate::diagnosis::estimate::{mean, median};
use crate::recording::audit::{NOT_FINITE, Parameter, Transcript, Update};
use crate::recording::change::Effect;

/// The least that is allowed, as shares of the loss, and of a parameter's gradient or update.
const ON_A_CPU: (f64, f64) = (1e-4, 2e-3);
/// Convolutions run in TF32 there by default, and sums in no fixed order.
const ON_A_GPU: (f64, f64) = (1e-3, 2e-2);
const BOTH_IN_HALF_PRECISION: (f64, f64) = (5e-3, 0.1);
const LOWER_PRECISION: (f64, f64) = (0.05, 0.7);
/// Times what the original differs from itself.
const NOISE_ALLOWED: f64 = 4.0;
/// An original whose loss, or typical gradient, differs from itself by this much shows nothing.
const UNREPEATABLE: (f64, f64) = (0.01, 0.2);
/// Rounding can tip one ReLU or one maximum the other way, which moves one step's gradients by up to this much.
const ONE_TIPPED_UNIT: f64 = 0.05;
/// Of the typical gradient. A smaller one may be only rounding, as that of a bias before a batch norm is.
const VANISHING: f64 = 1e-3;
/// A smaller loss is mostly rounding.
const SMALL_LOSS: f64 = 1e-3;

/// How far one figure of one step is from its counterpart.
struct Gap {
    step: usize,
    what: OfStep,
    share: f64,
    figures: (f64, f64),
}

/// The steps that had the same batches. An epoch that only one version lets be cut parts them.
pub(super) fn comparable(before: &Transcript, after: &Transcript) -> usize {
    let cut = before.first_cut.xor(after.first_cut);
    before.updates.len().min(after.updates.len()).min(cut.unwrap_or(usize::MAX))
}

pub(super) fn check(compared: &Compared) -> Check {
    let Compared { before, after, again } = *compared;
    if before.updates.is_empty() && after.updates.is_empty() {
        let has_batches = compared.loaders().iter().any(|(loader, _)| !loader.epochs.is_empty());
        return if has_batches { same_predictions(compared) } else { Err(Doubt::NothingToCompare.into()) };
    }
    let [ours, theirs] = [before, after].map(|rank| rank.updates.len());
    if (after.has_ended && 2 * theirs <= ours) || (before.has_ended && 2 * ours <= theirs) {
        return Err(Difference::StepCount { before: ours, after: theirs }.into());
    }
    let is_lowered =
        after.lower_precision.iter().any(|kind| !before.lower_precision.contains(kind)) || after.bits < before.bits;
    let least = match () {
        _ if is_lowered => LOWER_PRECISION,
        _ if before.lower_precision.iter().any(|kind| kind == "autocast") || before.bits == Some(16) => {
            BOTH_IN_HALF_PRECISION
        }
        _ if before.on_gpu || after.on_gpu => ON_A_GPU,
        _ => ON_A_CPU,
    };
    let noise = again.map(|again| gaps(before, again, least.1)).transpose();
    let noise = noise.map_err(|_| Doubt::StepDoesNotRepeat)?.unwrap_or_default();
    let found = gaps(before, after, least.1).and_then(|found| within_tolerance(&found, &noise, least));
    match found {
        Err(Objection::Differs(difference))
            if matches!(*difference, Difference::Input { .. }) && !trains_from_like_loaders(compared) =>
        {
            Err(Doubt::OtherBatches.into())
        }
        Ok(_) if before.updates.iter().all(is_empty) => Err(Doubt::EmptySteps.into()),
        Ok(_) if is_lowered => Ok(Effect::LowerPrecision),
        other => other,
    }
}

/// For a script that does not train.
fn same_predictions(compared: &Compared) -> Check {
    let epochs = compared.loaders().into_iter().flat_map(|(before, after)| before.epochs.iter().zip(&after.epochs));
    let batches = epochs.flat_map(|(before, after)| before.batches.iter().zip(&after.batches));
    let mut effect = None;
    for (step, (before, after)) in batches.enumerate() {
        for (one, other) in before.outputs.iter().zip(&after.outputs) {
            let found = fields::compare(one, other, ON_A_GPU.0).map_err(|value| Difference::Step {
                step: step + 1,
                what: OfStep::Output,
                before: value.before,
                after: value.after,
            })?;
            effect = effect.max(Some(found));
        }
    }
    effect.ok_or(Doubt::NothingToCompare.into())
}

fn trains_from_like_loaders(compared: &Compared) -> bool {
    let [ours, theirs] =
        [compared.before, compared.after].map(|rank| rank.loaders.iter().filter(|each| each.trains()).count());
    ours == theirs
}

fn is_empty(update: &Update) -> bool {
    let says_nothing = |value: &f64| *value == 0.0 || value.abs() >= NOT_FINITE / 1e6;
    let mut values = update.parameters.iter().flat_map(|each| each.gradient.as_ref().unwrap_or(&each.update));
    update.loss.is_some_and(|loss| loss.abs() >= NOT_FINITE / 1e6)
        || (update.loss.iter().all(says_nothing) && values.all(says_nothing))
}

fn within_tolerance(found: &[Gap], noise: &[Gap], least: (f64, f64)) -> Check {
    let worst_like =
        |gap: &Gap| noise.iter().filter(|each| each.what == gap.what).map(|each| each.share).fold(0.0, f64::max);
    let of_first_step = noise.iter().filter(|gap| gap.step == 2 && matches!(gap.what, OfStep::Gradient(_)));
    let typical = median(of_first_step.map(worst_like)).unwrap_or(0.0);
    let of_loss = noise.iter().filter(|gap| gap.what == OfStep::Loss).map(|gap| gap.share).fold(0.0, f64::max);
    if typical > UNREPEATABLE.1.max(least.1) || of_loss > UNREPEATABLE.0.max(least.0) {
        return Err(Doubt::StepDoesNotRepeat.into());
    }
    let allowed = |gap: &Gap| match gap.what {
        OfStep::Loss => least.0 + NOISE_ALLOWED * worst_like(gap),
        _ => least.1 + NOISE_ALLOWED * worst_like(gap).max(typical),
    };
    let is_close = |gap: &Gap| gap.share <= if gap.what == OfStep::Loss { least.0 } else { least.1 };
    let beyond = Vec::from_iter(found.iter().filter(|gap| !is_close(gap) && gap.share > allowed(gap)));
    let is_one_tipped_unit = found.iter().any(|gap| gap.step > 2)
        && beyond
            .iter()
            .all(|gap| gap.step == beyond[0].step && gap.what != OfStep::Loss && gap.share < ONE_TIPPED_UNIT);
    if let Some(gap) = beyond.first().filter(|_| !is_one_tipped_unit) {
        return Err(step(gap.step, gap.what.clone(), gap.figures));
    }
    Ok(if found.iter().all(|gap| gap.figures.0 == gap.figures.1) { Effect::Identical } else { Effect::Rounding })
}

fn step(step: usize, what: OfStep, (before, after): (f64, f64)) -> Objection {
    let (before, after) = shown(before, after);
    Difference::Step { step, what, before, after }.into()
}

/// Or what differs outright. `tolerance` is for the running statistics.
fn gaps(before: &Transcript, after: &Transcript, tolerance: f64) -> Result<Vec<Gap>, Objection> {
    let mut gaps = Vec::new();
    for (number, (ours, theirs)) in (1..).zip(before.updates.iter().zip(&after.updates).take(comparable(before, after)))
    {
        let parameters = paired_parameters(ours, theirs, number)?;
        same_settings(ours, theirs, number)?;
        for (one, other) in &parameters {
            if distance(&one.before, &other.before) > tolerance {
                return Err(step(number, OfStep::FirstWeights(one.name.clone()), furthest(&one.before, &other.before)));
            }
        }
        let from = gaps.len();
        if let Some(figures) = ours.loss.zip(theirs.loss) {
            let share = (figures.0 - figures.1).abs() / figures.0.abs().max(SMALL_LOSS);
            gaps.push(Gap { step: number, what: OfStep::Loss, share, figures });
        }
        gaps.extend(parameter_gaps(&parameters, number, tolerance));
        // Other inputs say more than what they lead to. Where they lead to the same, work has only moved.
        let inputs = fields::paired(&ours.inputs, &theirs.inputs);
        let parted = inputs.iter().find_map(|(one, other)| fields::compare(one, other, tolerance.max(ROUNDING)).err());
        if let Some(value) =
            parted.filter(|_| gaps[from..].iter().any(|gap| gap.share > ONE_TIPPED_UNIT.max(tolerance)))
        {
            return Err(Difference::Input { step: number, value }.into());
        }
        let is_close = gaps.iter().all(|gap| gap.share <= tolerance);
        for (one, other) in fields::paired(&ours.buffers, &theirs.buffers).into_iter().filter(|_| is_close) {
            if let Err(value) = fields::compare(one, other, 5.0 * tolerance) {
                let what = OfStep::Buffer(value.field);
                return Err(Difference::Step { step: number, what, before: value.before, after: value.after }.into());
            }
        }
    }
    Ok(gaps)
}

fn same_settings(before: &Update, after: &Update, number: usize) -> Result<(), Objection> {
    let groups = before.settings.iter().zip(&after.settings).filter(|_| before.settings.len() == after.settings.len());
    for (name, ours, theirs) in
        groups.flat_map(|(one, other)| one.iter().filter_map(|(name, ours)| Some((name, ours, other.get(name)?))))
    {
        if let Some((&one, &other)) =
            ours.iter().zip(theirs).find(|(one, other)| (*one - *other).abs() > 1e-6 * one.abs())
        {
            return Err(step(number, OfStep::Setting(name.clone()), (one, other)));
        }
    }
    Ok(())
}

/// Those that are trained. It is the same whether a frozen one is in the optimizer or not.
fn paired_parameters<'a>(
    before: &'a Update,
    after: &'a Update,
    number: usize,
) -> Result<Vec<(&'a Parameter, &'a Parameter)>, Objection> {
    let is_trained = |each: &&Parameter| each.gradient.is_some() || each.update.iter().any(|&value| value != 0.0);
    let [ours, theirs] = [before, after].map(|update| Vec::from_iter(update.parameters.iter().filter(is_trained)));
    let by_name = |found: &[&'a Parameter]| {
        let mut sorted = found.to_vec();
        sorted.sort_by_key(|each| (&each.name, &each.shape));
        sorted
    };
    let alike = |one: &[&Parameter], other: &[&Parameter], named: bool| {
        one.len() == other.len()
            && one.iter().zip(other).all(|(a, b)| a.shape == b.shape && (!named || a.name == b.name))
    };
    let values = |found: &[&Parameter]| found.iter().map(|each| each.shape.iter().product::<u64>() as f64).sum::<f64>();
    if !alike(&ours, &theirs, true) && alike(&by_name(&ours), &by_name(&theirs), true) {
        Ok(by_name(&ours).into_iter().zip(by_name(&theirs)).collect())
    } else if alike(&ours, &theirs, false) {
        Ok(ours.into_iter().zip(theirs).collect())
    } else if values(&ours) == values(&theirs)
        || ours.is_empty() != theirs.is_empty() && before.settings.len().min(after.settings.len()) == 0
    {
        Err(Doubt::OtherParameters.into())
    } else {
        Err(step(number, OfStep::TrainedValues, (values(&ours), values(&theirs))))
    }
}

fn parameter_gaps(parameters: &[(&Parameter, &Parameter)], step: usize, tolerance: f64) -> Vec<Gap> {
    let typical = median(parameters.iter().filter_map(|(one, _)| one.gradient.as_deref().map(size))).unwrap_or(0.0);
    let vanishes =
        |each: &Parameter, share: f64| each.gradient.as_deref().is_some_and(|values| size(values) < share * typical);
    let mut gaps = Vec::new();
    for (one, other) in
        parameters.iter().filter(|(one, other)| !(vanishes(one, VANISHING) && vanishes(other, tolerance)))
    {
        if let Some((ours, theirs)) = one.gradient.as_ref().zip(other.gradient.as_ref()) {
            let what = OfStep::Gradient(one.name.clone());
            gaps.push(Gap { step, what, share: distance(ours, theirs), figures: furthest(ours, theirs) });
        }
        // The median, since Adam makes a full step of a single gradient that is only rounding.
        let moved = one.update.iter().zip(&other.update).filter(|(a, b)| **a != 0.0 || **b != 0.0);
        let off = median(moved.clone().map(|(a, b)| (a - b).abs())).unwrap_or(0.0);
        let scale = size(&Vec::from_iter(moved.map(|(a, b)| a.abs().max(b.abs()))));
        let share = (off - 2.0 * one.rounding.max(other.rounding)).max(0.0) / scale.max(f64::MIN_POSITIVE);
        gaps.push(Gap {
            step,
            what: OfStep::Update(one.name.clone()),
            share,
            figures: furthest(&one.update, &other.update),
        });
    }
    gaps
}

/// The root mean square.
fn size(values: &[f64]) -> f64 {
    mean(values.iter().map(|value| value * value)).unwrap_or(0.0).sqrt()
}

fn distance(one: &[f64], other: &[f64]) -> f64 {
    size(&Vec::from_iter(one.iter().zip(other).map(|(a, b)| a - b))) / size(one).max(size(other)).max(f64::MIN_POSITIVE)
}

fn furthest(one: &[f64], other: &[f64]) -> (f64, f64) {
    let pairs = one.iter().copied().zip(other.iter().copied());
    pairs.max_by(|a, b| (a.0 - a.1).abs().total_cmp(&(b.0 - b.1).abs())).unwrap_or_default()
}
