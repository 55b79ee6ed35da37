//! Work in the loader whose result never reaches the batch.

use super::rule::{Priority, Rule, Side};
use super::{Cause, CauseId, Figures, Remedy, repeated, samples};
use crate::diagnosis::case::Case;
use crate::diagnosis::estimate::ratio;
use crate::diagnosis::evidence::stacks;
use crate::diagnosis::thresholds::{LARGE_PART, MOSTLY, WORTH_FIXING};
use crate::recording::facts::Place;
use crate::recording::timing::Stack;
use crate::recording::waste::Outputs;

pub const RULES: &[Rule] =
    &[Rule::new(CauseId::DiscardedWork, Side::Data, |case| Some(find(case)?.0)).ranked(Priority::Waste)];

/// Of what one call site makes: of its arrays, and of each array. An ordinary random crop leaves out less.
const UNUSED: (f64, f64) = (0.6, 0.85);

#[derive(Debug, Clone, PartialEq)]
pub struct Discard {
    /// Of the function that makes it. `None` for a line.
    pub name: Option<String>,
    pub amount: Amount,
    /// Of a fetch.
    pub share: f64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Amount {
    /// For each sample.
    Whole { made: f64, unused: f64, are_images: bool, is_estimate: bool },
    /// This share of each array is unused.
    Slices(f64),
}

/// With the samples that it covers.
pub fn find<'a>(case: &Case<'a>) -> Option<(Cause, Vec<&'a Stack>)> {
    let compared = case.evidence.comparisons().filter(|compared| !compared.batches_are_constant)?;
    let all = Vec::from_iter(stacks::of_fetches(&case.evidence.record.profile));
    let unused = Vec::from_iter(
        compared.outputs.iter().filter(|outputs| outputs.unused >= if outputs.in_slices { UNUSED.1 } else { UNUSED.0 }),
    );
    let wasted = |among: &[&Outputs], stack: &Stack| {
        stack.seconds * among.iter().filter(|each| makes(each, stack)).map(|each| each.unused).fold(0.0, f64::max)
    };
    let seconds = |among: &[&Outputs]| all.iter().map(|stack| wasted(among, stack)).sum::<f64>();
    let largest = *unused.iter().max_by(|a, b| seconds(&[a]).total_cmp(&seconds(&[b])))?;
    // Decoding and converting the same images are one waste, and their paths begin at the same line.
    let related = Vec::from_iter(unused.into_iter().filter(|each| each.path.first() == largest.path.first()));
    let share = ratio(seconds(&related), stacks::seconds(all.iter().copied())).filter(|&share| share >= LARGE_PART)?;
    let covered = Vec::from_iter(all.iter().copied().filter(|stack| wasted(&related, stack) > 0.0));
    let is_repeated = repeated::in_loader(case).is_some_and(|(cause, theirs)| {
        matches!(cause.figures, Figures::RepeatedWork(found) if !found.is_pooled())
            && stacks::mostly(&covered, |stack| theirs.contains(&stack))
    });
    let gain = case.data_gain(|pipeline| {
        pipeline.scale_processing(1.0 - share);
        pipeline.scale_storage(1.0 - share);
    });
    if is_repeated
        || samples::has_specific_cause(case, &covered)
        || !(gain >= WORTH_FIXING || case.ruling().is_data_side())
    {
        return None;
    }
    // Counts of images say more than a share of an array does, and the innermost function is the one that makes them.
    let is_large = |each: &&&Outputs| seconds(&[each]) >= MOSTLY * MOSTLY * seconds(&[largest]);
    let depth = |each: &Outputs| covered.iter().find_map(|stack| each.site.depth_in(stack));
    let is_public = |each: &Outputs| each.site.line.is_none() && !each.site.function.starts_with('_');
    let telling = |each: &Outputs| (each.are_images, is_public(each), each.per_sample as u64, depth(each));
    let shown = related.iter().filter(is_large).max_by_key(|each| telling(each)).unwrap_or(&largest);
    let amount = amount_of(shown, &compared.outputs);
    let name = shown.site.line.is_none().then(|| stacks::short(&shown.site.function).into());
    let remedy = Remedy::SelectFirst { in_slices: shown.in_slices };
    let cause = Cause::new(Figures::DiscardedWork(Discard { name, amount, share }), remedy);
    let cause = cause.at(common_line(shown, &related));
    // Where the stall is slight, so is any gain. It is still this waste that the verdict comes from.
    Some((if gain >= WORTH_FIXING { cause.predicted(case, gain) } else { cause }, covered))
}

fn makes(outputs: &Outputs, stack: &Stack) -> bool {
    let lines = |path: Vec<&Place>| Vec::from_iter(path.into_iter().map(|place| place.line));
    outputs.site.path_in(stack).is_some_and(|path| lines(path) == lines(outputs.path.iter().collect()))
}

fn amount_of(shown: &Outputs, all: &[Outputs]) -> Amount {
    if shown.in_slices {
        return Amount::Slices(shown.unused);
    }
    let of_site = || all.iter().filter(|each| each.site == shown.site);
    Amount::Whole {
        made: of_site().map(|each| each.per_sample).sum(),
        unused: of_site().filter(|each| !each.in_slices).map(|each| each.per_sample * each.unused).sum(),
        are_images: shown.are_images,
        is_estimate: shown.unused < 1.0,
    }
}

/// The innermost line that leads to all the waste at or below the line that makes the outputs shown.
fn common_line<'a>(shown: &'a Outputs, related: &[&Outputs]) -> Option<&'a Place> {
    let is_shared = |&(depth, place): &(usize, &Place)| {
        related.iter().all(|each| each.path.get(depth).is_none_or(|theirs| theirs == place))
    };
    shown.path.iter().enumerate().take_while(is_shared).last().map(|(_, place)| place)
}
