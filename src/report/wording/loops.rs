//! Words for how a loop gets its batches, and for what it does between its steps.

use super::*;
use crate::diagnosis::evidence::periodic::{Beat, Whereabouts};
use crate::recording::periodic::ScheduledWork;

/// Not "steps": with gradient accumulation, a script's own setting counts fewer of those.
pub(super) fn batches(number: f64) -> String {
    match number.round() as u64 {
        0 | 1 => "batch".into(),
        number => format!("{} batches", count(number)),
    }
}

impl Wording<'_> {
    /// `validate (train.py:9)`, or what stands in for a name.
    pub(super) fn chore(&self, whereabouts: &Whereabouts, unnamed: &str) -> String {
        let name = whereabouts.name.as_ref().map_or(unnamed.into(), |name| self.quote(name));
        name + &self.located(whereabouts.place.as_ref())
    }

    pub(super) fn periodic_work(&self, at: &Whereabouts, took: &str, every: f64, beat: Beat, share: f64) -> String {
        let (share, what, every) = (percent(share), self.chore(at, "other work"), batches(every));
        let first = match beat {
            Beat::Epoch if at.place.is_none() => {
                format!("Work between epochs, such as validation and checkpoints, takes {took}: {share} of an epoch.")
            }
            Beat::Epoch => format!("Between epochs, {what} takes {took}: {share} of an epoch."),
            Beat::Steps | Beat::Once => format!("Every {every}, {what} takes {took}: {share} of the training."),
            Beat::Guessed => {
                format!("After {every}, {what} took {took}. If that recurs, it is {share} of the training.")
            }
        };
        first
            + &if_some(at.mostly_in.as_ref(), |(place, share)| {
                format!(
                    " Of that, {} is outside the model, in {}.",
                    percent(*share),
                    self.placed(&place.function, Some(place))
                )
            })
    }

    pub(super) fn not_reached(&self, work: &ScheduledWork) -> String {
        let (name, every) = (self.quote(&work.name) + &self.located(Some(&work.place)), batches(work.every as f64));
        format!("The times leave out {name}, which runs every {every}. --soak reaches it.")
    }

    pub(super) fn sampled(&self, generator: Option<&str>) -> String {
        let instead = if_some(generator, |name| format!(" For all three stages, add: --loader {}", self.quote(name)));
        format!("No batch could be replayed, so the cost of data is estimated from stack samples.{instead}")
    }
}
