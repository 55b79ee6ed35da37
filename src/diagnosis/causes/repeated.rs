//! Work that keeps giving the same result: in the loader, in the loop, or in a frozen module.

use super::rule::{Priority, Rule, Side};
use super::{Cause, CauseId, Figures, Remedy, discarded, samples};
use crate::diagnosis::case::Case;
use crate::diagnosis::case::verdict::Bottleneck;
use crate::diagnosis::estimate::ratio;
use crate::diagnosis::evidence::{sites, stacks};
use crate::diagnosis::thresholds::{LARGE_PART, MOSTLY, WORTH_FIXING};
use crate::recording::timing::Stack;
use crate::recording::waste::{Calls, FrozenModule};

pub const RULES: &[Rule] = &[Rule::new(CauseId::RepeatedWork, Side::Either, repeated_work).ranked(Priority::Waste)];

/// Repeats of an earlier call. One or two could be chance.
const FEWEST_REPEATS: u64 = 2;
/// Second visits to samples. After so many, even a step that changes one sample in ten has nearly always shown.
const FEWEST_REVISITS: u64 = 16;

#[derive(Debug, Clone, PartialEq)]
pub struct Repetition {
    pub subject: Subject,
    /// Of a fetch or of the step.
    pub share: f64,
    pub in_loader: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Subject {
    /// `name` is `None` for a line.
    Call { name: Option<String>, per_batch: f64, calls: u64, results: u64, is_pooled: bool },
    /// It was seen to get the same rows again.
    Module { name: String, rows: u64, inputs: u64 },
    /// No epoch ended while it was watched, but the loader gives it the same samples in each.
    ModuleEachEpoch { name: String },
}

impl Repetition {
    /// Whether there are so many different results that they are more like samples than like constants.
    pub fn is_pooled(&self) -> bool {
        matches!(self.subject, Subject::Call { is_pooled: true, .. })
    }
}

fn repeated_work(case: &Case) -> Option<Cause> {
    // Keeping many results takes memory, so it is better not to make them at all.
    let is_discarded = |(cause, covered): &(Cause, Vec<&Stack>)| {
        matches!(&cause.figures, Figures::RepeatedWork(found) if found.is_pooled())
            && discarded::find(case).is_some_and(|(_, theirs)| stacks::mostly(covered, |stack| theirs.contains(&stack)))
    };
    let calls = [in_loader(case).filter(|found| !is_discarded(found)), in_loop(case)].map(|found| Some(found?.0));
    let found = calls.into_iter().chain([in_frozen_module(case)]);
    found.flatten().max_by(|a, b| a.speedup().unwrap_or(1.0).total_cmp(&b.speedup().unwrap_or(1.0)))
}

/// With the samples that it covers.
pub fn in_loader<'a>(case: &Case<'a>) -> Option<(Cause, Vec<&'a Stack>)> {
    let all = Vec::from_iter(stacks::of_fetches(&case.evidence.record.profile));
    let (cause, share, covered) = among(case, &all, stacks::seconds(all.iter().copied()), true)?;
    let gain = case.data_gain(|pipeline| {
        pipeline.scale_processing(1.0 - share);
        pipeline.scale_storage(1.0 - share);
    });
    let applies = case.ruling().is_data_side() && !samples::has_specific_cause(case, &covered);
    (applies && gain >= WORTH_FIXING).then(|| (cause.predicted(case, gain), covered))
}

fn in_loop<'a>(case: &Case<'a>) -> Option<(Cause, Vec<&'a Stack>)> {
    let profile = &case.evidence.record.profile;
    let total = stacks::seconds(stacks::of_step(profile));
    let (cause, share, covered) = among(case, &Vec::from_iter(sites::of_loop(profile)), total, false)?;
    let gain = case.pipeline.speedup(|pipeline| pipeline.scale_step(1.0 - share));
    let applies = case.ruling().bottleneck() == Bottleneck::Compute && gain >= WORTH_FIXING;
    applies.then(|| (cause.predicted(case, gain), covered))
}

/// The repeated site that takes the most time, together with the other repeated lines of its function. With the share
/// of `total` that would be saved.
fn among<'a>(case: &Case, samples: &[&'a Stack], total: f64, in_loader: bool) -> Option<(Cause, f64, Vec<&'a Stack>)> {
    let compared = case.evidence.comparisons().filter(|compared| !compared.batches_are_constant)?;
    let through = |calls: &Calls| Vec::from_iter(samples.iter().copied().filter(|stack| calls.site.is_in(stack)));
    // An environment has a state that does not show. And only a library's constants can be kept from outside it.
    let can_be_kept = |calls: &Calls| {
        let stays_inside = |stack: &&Stack| calls.results > 1 && calls.site.is_within_library(stack);
        !through(calls).iter().any(|stack| stacks::steps_environment(stack) || stays_inside(stack))
    };
    let repeated = Vec::from_iter(compared.calls.iter().filter(|calls| repeats(calls) && can_be_kept(calls)));
    // Of a function and the line that calls it, the function has a name to give. Of two functions, the outer one.
    let rank = |calls: &Calls| {
        let found = through(calls);
        let depth = found.first().and_then(|stack| calls.site.depth_in(stack));
        let twentieths = (20.0 * stacks::seconds(found) / total).round() as u32;
        (twentieths, calls.site.line.is_none(), std::cmp::Reverse(depth))
    };
    let calls = *repeated.iter().max_by_key(|calls| rank(calls))?;
    let is_beside = |other: &&&Calls| other.site.function == calls.site.function && other.site.file == calls.site.file;
    let is_covered = |stack: &&Stack| repeated.iter().filter(is_beside).any(|each| each.site.is_in(stack));
    let covered = Vec::from_iter(samples.iter().copied().filter(is_covered));
    let share = ratio(stacks::seconds(covered.iter().copied()), total).filter(|&share| share > 0.0)?;
    let is_pooled = calls.results as f64 > (case.evidence.batch_size().unwrap_or(1.0) / 2.0).max(2.0);
    let largest = through(calls).into_iter().max_by(|a, b| a.seconds.total_cmp(&b.seconds))?;
    let within_library = calls.site.is_within_library(largest);
    // For audio, `slow_preprocessing` has the better advice: convert the files.
    if (is_pooled || within_library) && (share < LARGE_PART || resampling(case, &covered).is_some()) {
        return None;
    }
    let caller = calls.site.path_in(largest)?.last().copied();
    let subject = Subject::Call {
        name: calls.site.line.is_none().then(|| stacks::short(&calls.site.function).into()),
        per_batch: calls.per_batch,
        calls: calls.count,
        results: calls.results,
        is_pooled,
    };
    let remedy = match within_library {
        true => Remedy::ReuseInLibrary,
        false => Remedy::ComputeOnce { is_constant: calls.results == 1, in_loader },
    };
    let cause = Cause::new(Figures::RepeatedWork(Repetition { subject, share, in_loader }), remedy);
    // Where there are several results, each later batch may bring new ones.
    let saved = if calls.results == 1 { share } else { share * (1.0 - calls.results as f64 / calls.count as f64) };
    Some((cause.at(caller.or(stacks::own_place(largest))), saved, covered))
}

fn repeats(calls: &Calls) -> bool {
    let is_sound = !calls.draws && calls.conflicts == 0 && calls.unreadable == 0;
    let often = |different: u64| {
        let again = calls.count.saturating_sub(different);
        again >= FEWEST_REPEATS && again as f64 >= MOSTLY * calls.count as f64
    };
    // A function may be handed the whole batch, and use only its shape.
    is_sound && (often(calls.inputs) || (calls.are_detailed && calls.results == 1 && often(1)))
}

/// Whether repeated work is most of these samples of the step.
pub fn explains(case: &Case, samples: &[&Stack]) -> bool {
    in_loop(case).is_some_and(|(_, covered)| stacks::mostly(samples, |stack| covered.contains(&stack)))
}

fn in_frozen_module(case: &Case) -> Option<Cause> {
    let compared = case.evidence.comparisons().filter(|compared| !compared.batches_are_constant)?;
    let subject_of = |module: &FrozenModule| {
        let (name, again) = (module.name.clone(), module.rows.saturating_sub(module.inputs));
        if module.draws || module.conflicts > 0 {
            None
        } else if again >= FEWEST_REPEATS && again as f64 >= LARGE_PART * module.rows as f64 {
            Some(Subject::Module { name, rows: module.rows, inputs: module.inputs })
        } else {
            (module.takes_batch && compared.samples_are_fixed).then_some(Subject::ModuleEachEpoch { name })
        }
    };
    let found = compared.frozen.iter().filter_map(|module| Some((module, subject_of(module)?)));
    let (module, subject) = found.max_by(|a, b| a.0.share.total_cmp(&b.0.share))?;
    let gain = case.pipeline.speedup(|pipeline| pipeline.scale_step(1.0 - module.share.min(1.0)));
    let figures = Figures::RepeatedWork(Repetition { subject, share: module.share, in_loader: false });
    let cause = Cause::new(figures, Remedy::StoreFeatures).at(module.place.as_ref()).predicted(case, gain);
    (case.ruling().bottleneck() == Bottleneck::Compute && gain >= WORTH_FIXING).then_some(cause)
}

/// How many second visits to samples showed that most of this work gives the same result each time.
pub fn same_in_each_epoch(case: &Case, samples: &[&Stack]) -> Option<u64> {
    fixed_calls(case).map(|calls| calls.revisits).min().filter(|_| fixed_share(case, samples) > MOSTLY)
}

/// The share of this work that gave the same result when its sample was fetched again.
pub fn fixed_share(case: &Case, samples: &[&Stack]) -> f64 {
    let fixed = samples.iter().copied().filter(|stack| fixed_calls(case).any(|calls| calls.site.is_in(stack)));
    ratio(stacks::seconds(fixed), stacks::seconds(samples.iter().copied())).unwrap_or(0.0)
}

fn fixed_calls<'a>(case: &Case<'a>) -> impl Iterator<Item = &'a Calls> {
    let is_fixed = |calls: &&Calls| {
        calls.revisits >= FEWEST_REVISITS && calls.changed_on_revisit == 0 && !calls.draws && calls.unreadable == 0
    };
    let compared = case.evidence.comparisons().filter(|compared| !compared.batches_are_constant);
    compared.into_iter().flat_map(|compared| &compared.calls).filter(is_fixed)
}

/// The rates between which much of this work resamples audio.
pub fn resampling(case: &Case, samples: &[&Stack]) -> Option<(u32, u32)> {
    let mut calls = case.evidence.comparisons()?.calls.iter().filter(|calls| !calls.draws);
    calls.find_map(|calls| calls.rates.filter(|_| stacks::mostly(samples, |stack| calls.site.is_in(stack))))
}

/// The rate to which the loader resamples its audio down, where that is a large part of its work.
pub fn downsampled_to(case: &Case) -> Option<u32> {
    let all = Vec::from_iter(stacks::of_fetches(&case.evidence.record.profile));
    let is_large = |calls: &&Calls| {
        let through = all.iter().copied().filter(|stack| calls.site.is_in(stack));
        ratio(stacks::seconds(through), stacks::seconds(all.iter().copied())) > Some(LARGE_PART)
    };
    let mut rates = case.evidence.comparisons()?.calls.iter().filter(is_large).filter_map(|calls| calls.rates);
    rates.find(|(stored, used)| stored > used).map(|(_, used)| used)
}
