//! An epoch has the same number of samples, none repeated or lost, and as much variety as before.

use std::collections::HashSet;

use super::findings::{Difference, Doubt, LoaderName, Objection, SharedDraws};
use super::{Check, Compared};
use crate::recording::audit::{Count, Loader, StreamCount, Tickets};
use crate::recording::change::Effect;

/// Of the share of batches that draw numbers of their own. With other workers, a flaw that was there shows a little
/// more or less.
const AS_VARIED: f64 = 0.9;
/// Of a stream's distinct values. Two workers that repeat each other leave half.
const REPEATED: f64 = 0.6;
/// In standard deviations of the number of distinct samples, for a sampler that draws with replacement.
const CHANCE: f64 = 5.0;

pub(super) fn check(compared: &Compared) -> Check {
    let (mut effect, mut doubt) = (Effect::Identical, None);
    for (before, after) in compared.loaders() {
        let counts = before.epochs.iter().zip(&after.epochs).filter_map(|(one, other)| one.count.zip(other.count));
        for (ours, theirs) in counts.clone() {
            same_samples(ours, theirs, after)?;
        }
        if let (0, Some((ours, theirs))) = (counts.count(), before.length.zip(after.length).filter(|(a, b)| a != b)) {
            return Err(sample_count(after, ours, theirs, (false, false)));
        }
        match before.stream.as_ref().zip(after.stream.as_ref()).map(|(ours, theirs)| same_stream(ours, theirs, after)) {
            Some(Err(Objection::Unchecked(found))) => doubt = Some(found),
            other => other.transpose().map(drop)?,
        }
        as_varied(before, after)?;
        let epochs = after.epochs.len();
        let draws = tickets(after, epochs).chain(orders(after, epochs)).any(|tickets| !tickets.is_empty());
        let is_reordered = after.stream.is_some() && before.workers.max(1) != after.workers.max(1);
        if is_reordered || (draws && (before.workers, before.persistent) != (after.workers, after.persistent)) {
            effect = Effect::Rounding;
        }
    }
    let [ours, theirs] = [compared.before, compared.after].map(|rank| rank.call_tickets.iter());
    if let Some((name, (batches, before, after))) = less_varied(ours, theirs.clone()) {
        let loader = LoaderName { dataset: "your function".into(), place: None, trains: true };
        let generator = Some(SharedDraws { name, place: None });
        return Err(Difference::RepeatedDraws { loader, generator, batches, before, after }.into());
    }
    if !theirs.clone().all(Tickets::is_empty) {
        effect = Effect::Rounding;
    }
    doubt.map_or(Ok(effect), |doubt| Err(doubt.into()))
}

fn sample_count(loader: &Loader, before: u64, after: u64, is_least: (bool, bool)) -> Objection {
    Difference::SampleCount { loader: loader.into(), before, after, is_least }.into()
}

fn same_samples(before: Count, after: Count, loader: &Loader) -> Result<(), Objection> {
    let repeats = |count: Count| count.distinct < count.samples;
    let chance = if repeats(before) && repeats(after) { CHANCE * (before.distinct as f64).sqrt() } else { 0.0 };
    if before.samples != after.samples {
        Err(sample_count(loader, before.samples, after.samples, (false, false)))
    } else if before.distinct.abs_diff(after.distinct) as f64 > chance {
        Err(Difference::DistinctSamples { loader: loader.into(), before: before.distinct, after: after.distinct }
            .into())
    } else if !repeats(before) && before.digest != after.digest {
        Err(Difference::OtherSamples { loader: loader.into() }.into())
    } else {
        Ok(())
    }
}

fn same_stream(before: &StreamCount, after: &StreamCount, loader: &Loader) -> Result<(), Objection> {
    let is_longer = |one: &StreamCount, other: &StreamCount| other.has_ended && one.samples > other.samples;
    if is_longer(before, after) || is_longer(after, before) {
        return Err(sample_count(loader, before.samples, after.samples, (!before.has_ended, !after.has_ended)));
    }
    let repeats_rows = before.rows.iter().any(|(field, ours)| {
        let theirs = after.rows.get(field).map_or(&[][..], Vec::as_slice);
        let common = ours.len().min(theirs.len());
        let distinct =
            |rows: &[f64]| HashSet::<u64>::from_iter(rows[..common].iter().map(|row| row.to_bits())).len() as f64;
        distinct(ours) > REPEATED * common as f64 && distinct(theirs) < REPEATED * distinct(ours)
    });
    let starts_alike = after.workers_start_alike && !before.workers_start_alike;
    if repeats_rows || (starts_alike && after.tickets.iter().all(Tickets::is_empty)) {
        return Err(Difference::RepeatedStream { loader: loader.into() }.into());
    }
    match starts_alike && !(before.has_ended && after.has_ended) {
        true => Err(Doubt::StreamMayRepeat { loader: loader.into() }.into()),
        false => Ok(()),
    }
}

fn tickets(loader: &Loader, epochs: usize) -> impl Iterator<Item = &Tickets> + Clone {
    let of_batches = loader.epochs.iter().take(epochs).flat_map(|epoch| &epoch.batches).map(|batch| &batch.tickets);
    of_batches.chain(loader.stream.iter().flat_map(|stream| &stream.tickets))
}

fn orders(loader: &Loader, epochs: usize) -> impl Iterator<Item = &Tickets> + Clone {
    loader.epochs.iter().take(epochs).map(|epoch| &epoch.order_tickets)
}

fn as_varied(before: &Loader, after: &Loader) -> Result<(), Objection> {
    let epochs = before.epochs.len().min(after.epochs.len());
    let repeated = |generator, (batches, before, after_count)| {
        Err(Difference::RepeatedDraws { loader: after.into(), generator, batches, before, after: after_count }.into())
    };
    if let Some((name, counts)) = less_varied(tickets(before, epochs), tickets(after, epochs)) {
        let place = after.state.iter().find(|state| state.name == name).and_then(|state| state.place.clone());
        return repeated(Some(SharedDraws { name, place }), counts);
    }
    less_varied(orders(before, epochs), orders(after, epochs)).map_or(Ok(()), |(_, counts)| repeated(None, counts))
}

/// A generator that repeats itself more than it did, with its draws, and the distinct ones before and after.
fn less_varied<'a>(
    before: impl Iterator<Item = &'a Tickets> + Clone,
    after: impl Iterator<Item = &'a Tickets> + Clone,
) -> Option<(String, (usize, usize, usize))> {
    fn counted<'a>(tickets: impl Iterator<Item = &'a Tickets>, name: &str) -> (usize, usize) {
        let all = Vec::from_iter(tickets.filter_map(|each| each.get(name)));
        (all.len(), HashSet::<&u64>::from_iter(all).len())
    }
    after.clone().flat_map(Tickets::keys).find_map(|name| {
        let ((earlier, earlier_distinct), (draws, distinct)) =
            (counted(before.clone(), name), counted(after.clone(), name));
        let expected = draws as f64 * if earlier == 0 { 1.0 } else { earlier_distinct as f64 / earlier as f64 };
        ((distinct as f64) < AS_VARIED * expected).then(|| (name.clone(), (draws, expected.round() as usize, distinct)))
    })
}
