//! Words for how a loop gets its batches, and for what it does between its steps.

use super::*;
use crate::diagnosis::evidence::periodic::{Beat, Rollout, Whereabouts};
use crate::recording::periodic::{Evaluated, ScheduledWork};

/// Not "steps": with gradient accumulation, a script's own setting counts fewer of those.
pub(super) fn batches(number: f64) -> String {
    match number.round() as u64 {
        0 | 1 => "batch".into(),
        number => format!("{} batches", count(number)),
    }
}

pub(super) fn rollout(rollout: Rollout, located: &str) -> String {
    let [environment, policy] = [rollout.environment, rollout.policy].map(percent);
    let (every, took) = (batches(rollout.every), duration(rollout.seconds));
    format!(
        "Every {every}, a rollout{located} takes {took}: {environment} in the environment and {policy} in the policy."
    )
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
            + &self.evaluated_on(&at.data)
    }

    fn evaluated_on(&self, data: &[(Evaluated, f64)]) -> String {
        let name = |loader: &Evaluated| match loader.is_training_set {
            true => "the training set".into(),
            false => self.quote(&loader.name) + &self.located(loader.place.as_ref()),
        };
        match data {
            [] => String::new(),
            [(only, _)] => format!(" Its data is {}.", name(only)),
            _ => {
                let each =
                    data.iter().take(3).map(|(loader, share)| format!("{} on {}", percent(*share), name(loader)));
                format!(" It spends {}.", Vec::from_iter(each).join(" and "))
            }
        }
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
