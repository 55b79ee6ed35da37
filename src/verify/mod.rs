//! The one judge: two versions of a script go in, and what happened to the speed and to the results comes out.
//! `docs/verify.md` gives the method.

mod approximation;
mod ending;
mod epochs;
mod fields;
pub mod findings;
mod samples;
mod state;
mod steps;
pub mod timing;
pub mod versions;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;

use crate::recording::Recording;
use crate::recording::audit::{Audit, AuditOptions, Loader, Transcript};
use crate::recording::change::{Change, Effect};
use crate::recording::facts::Place;
use crate::supervisor::job::Goal;
use findings::{Checked, Difference, Doubt, Objection, Results};

/// One version of the training.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Version {
    pub command: Vec<OsString>,
    pub variables: BTreeMap<String, String>,
    /// What the script is to find in these files.
    pub files: BTreeMap<PathBuf, Vec<u8>>,
    /// It is timed only with these in force.
    pub expected: Vec<Change>,
    pub is_changed: bool,
}

pub trait Launcher {
    fn run(&mut self, version: &Version, goal: Goal) -> Result<Recording>;

    fn audit(&mut self, version: &Version, options: AuditOptions) -> Audit;

    /// At least this many launches are still to come.
    fn expect(&mut self, _launches: usize) {}
}

/// It keeps what it has learnt about the original, for the next change.
pub struct Judge {
    pub original: Version,
    options: AuditOptions,
    audit: Option<Audit>,
    /// The original once more, for the noise floor.
    again: Option<Audit>,
    /// Of the last change.
    changed: Vec<Transcript>,
}

/// What the checks of one rank look at.
struct Compared<'a> {
    before: &'a Transcript,
    after: &'a Transcript,
    again: Option<&'a Transcript>,
}

/// Each check gives what it found, or the first thing that speaks against the change.
type Check = Result<Effect, Objection>;

impl Judge {
    pub fn of(original: Version) -> Judge {
        Judge { original, options: AuditOptions::default(), audit: None, again: None, changed: Vec::new() }
    }

    /// For a change that resamples the inputs. The steps are not compared, since they differ with them.
    pub fn allowing_approximation(original: Version, keras_input: bool) -> Judge {
        Judge {
            options: AuditOptions { approximates: true, keras_input, ..AuditOptions::default() },
            ..Judge::of(original)
        }
    }

    /// For a change to nothing but the way in which Keras gets its batches.
    pub fn of_keras_input(original: Version) -> Judge {
        Judge { options: AuditOptions { keras_input: true, ..AuditOptions::default() }, ..Judge::of(original) }
    }

    /// For a change that moves this function's calls into workers.
    pub fn seed_calls_of(&mut self, function: &Place) {
        if self.options.moved_function.replace(function.clone()).as_ref() != Some(function) {
            (self.audit, self.again) = (None, None);
        }
    }

    /// `None` if it was interrupted.
    pub fn results(&mut self, launcher: &mut dyn Launcher, changed: &Version) -> Option<Results> {
        let before = match self.audit_original(launcher) {
            Audit::Done(before) => before,
            Audit::Crashed(error) => return Some(Doubt::OriginalFails(error).into()),
            Audit::GivenUp(reason) => return Some(Doubt::GivenUp(reason).into()),
            Audit::Interrupted => return None,
        };
        if let Some(error) = failure_before_training(&before) {
            return Some(Doubt::OriginalFails(error.clone()).into());
        }
        let options = AuditOptions { earlier_optimizers: before[0].optimizers.clone(), ..self.options.clone() };
        self.changed = match launcher.audit(changed, options) {
            Audit::Done(after) => after,
            Audit::Crashed(error) => return Some(Results::Differs(Difference::Fails { error, resuming: false })),
            Audit::GivenUp(reason) => return Some(Doubt::GivenUp(reason).into()),
            Audit::Interrupted => return None,
        };
        if self.options.approximates || self.options.keras_input {
            let of_samples = if self.options.approximates { approximation::check } else { samples::check };
            return Some(compare_batches(&before, &self.changed, of_samples));
        }
        // Where the two agree within the least tolerance, no noise floor could change the verdict.
        let results = compare(&before, &self.changed, &[]);
        if !matches!(&results, Results::Differs(difference) if difference.may_be_noise()) {
            return Some(results);
        }
        let options = AuditOptions { perturbs: true, ..self.options.clone() };
        match self.again.get_or_insert_with(|| launcher.audit(&self.original, options)) {
            Audit::Done(again) => Some(compare(&before, &self.changed, again)),
            Audit::Crashed(error) => Some(Doubt::OriginalFails(error.clone()).into()),
            Audit::GivenUp(reason) => Some(Doubt::GivenUp(reason.clone()).into()),
            Audit::Interrupted => None,
        }
    }

    fn audit_original(&mut self, launcher: &mut dyn Launcher) -> Audit {
        let first = || {
            let audit = launcher.audit(&self.original, self.options.clone());
            // It may build its training data from a whole pass over another loader.
            if !matches!(&audit, Audit::Done(found) if failure_before_training(found).is_some()) {
                return audit;
            }
            self.options.reads_others_whole = true;
            launcher.audit(&self.original, self.options.clone())
        };
        self.audit.get_or_insert_with(first).clone()
    }

    /// Whether the training loader is faster from its second epoch on: in the original, and in the last change.
    pub fn caches(&self) -> (bool, bool) {
        let of = |ranks: &[Transcript]| {
            ranks.iter().flat_map(|rank| &rank.loaders).any(|loader| loader.trains() && state::has_cache(loader))
        };
        (matches!(&self.audit, Some(Audit::Done(before)) if of(before)), of(&self.changed))
    }

    /// A loader that no launch has made, and that a flag for the workers would reach too.
    pub fn unreached_loader(&self) -> Option<&Place> {
        let Some(Audit::Done(before)) = &self.audit else { return None };
        before.iter().find_map(|rank| rank.unreached_loader.as_ref())
    }
}

fn failure_before_training(ranks: &[Transcript]) -> Option<&String> {
    ranks.iter().find_map(|rank| rank.error.as_ref().filter(|_| rank.updates.is_empty()))
}

/// `again` is a second launch of the original, or empty.
pub fn compare(before: &[Transcript], after: &[Transcript], again: &[Transcript]) -> Results {
    let (mut effect, mut doubt) = (Effect::Identical, None);
    let same_rank = |ranks: &'_ [Transcript], rank: u32| ranks.iter().position(|each| each.rank == rank);
    for before in before {
        let Some(after) = same_rank(after, before.rank).map(|at| &after[at]) else { continue };
        let compared = Compared { before, after, again: same_rank(again, before.rank).map(|at| &again[at]) };
        // A cause comes before what it leads to, so that the first difference is the one to act on.
        let checks = [ending::runs, state::check, epochs::check, samples::check, steps::check, ending::saves];
        for check in checks {
            match check(&compared) {
                Ok(found) => effect = effect.max(found),
                // Steps on other samples differ whatever the change is.
                Err(Objection::Differs(found))
                    if found.may_be_noise() && matches!(doubt, Some(Doubt::SamplesDoNotRepeat { .. })) => {}
                Err(Objection::Differs(difference)) => return Results::Differs(*difference),
                Err(Objection::Unchecked(found)) => doubt = doubt.or(Some(found)),
            }
        }
    }
    match (doubt, before.first().zip(after.first())) {
        (Some(doubt), _) => doubt.into(),
        (None, None) => Doubt::NothingToCompare.into(),
        (None, Some((before, after))) => Results::Same(effect, Checked::of(before, after)),
    }
}

/// Without the steps.
fn compare_batches(before: &[Transcript], after: &[Transcript], of_samples: fn(&Compared) -> Check) -> Results {
    let ranks = Vec::from_iter(before.iter().zip(after).map(|(before, after)| Compared { before, after, again: None }));
    let Some(first) = ranks.first().filter(|rank| !rank.loaders().is_empty() || rank.after.error.is_some()) else {
        return Doubt::NothingToCompare.into();
    };
    let checks = [ending::runs, state::check, epochs::check, of_samples, ending::saves];
    let mut found = ranks.iter().flat_map(|rank| checks.map(|check| check(rank)));
    match found.try_fold(Effect::Identical, |effect, found| found.map(|found| effect.max(found))) {
        Ok(effect) => {
            let error = approximation::error(first).ok().flatten();
            Results::Same(effect, Checked { steps: 0, error, ..Checked::of(first.before, first.after) })
        }
        Err(Objection::Differs(difference)) => Results::Differs(*difference),
        Err(Objection::Unchecked(doubt)) => doubt.into(),
    }
}

impl<'a> Compared<'a> {
    /// Each loader of the original beside its counterpart.
    fn loaders(&self) -> Vec<(&'a Loader, &'a Loader)> {
        paired(self.before, self.after)
    }
}

fn paired<'a>(before: &'a Transcript, after: &'a Transcript) -> Vec<(&'a Loader, &'a Loader)> {
    let of_role = |trains: bool| {
        let [ours, mut theirs] =
            [before, after].map(|rank| Vec::from_iter(rank.loaders.iter().filter(|each| each.trains() == trains)));
        let is_one_for_one = ours.len() == theirs.len();
        let counterpart = |loader: &'a Loader| {
            let same = |other: &&Loader| (&other.name, other.length) == (&loader.name, loader.length);
            let at = theirs.iter().position(same).or(is_one_for_one.then_some(0))?;
            Some((loader, theirs.remove(at)))
        };
        Vec::from_iter(ours.into_iter().filter_map(counterpart))
    };
    [of_role(true), of_role(false)].concat()
}
