//! What came of `stallcheck fix`.

use crate::diagnosis::case::verdict::Bottleneck;
use crate::diagnosis::causes::{Cause, Remedy};
use crate::diagnosis::diagnose;
use crate::diagnosis::findings::Diagnosis;
use crate::edit::plan::Plan;
use crate::recording::Recording;
use crate::recording::change::{Change, Effect, Toggle};
use crate::recording::edits::Edit;
use crate::resize;
use crate::verify::Version;
use crate::verify::findings::{Checked, Difference, Doubt, Results};
use crate::verify::timing::Timing;

#[derive(Debug, Default)]
pub struct FixResult {
    /// Of the script as written.
    pub first: Recording,
    /// Of the script under `plan`, where that differs.
    pub last: Option<Recording>,
    pub plan: Plan,
    /// Of `plan`, where it changes anything.
    pub results: Option<Results>,
    /// Also of changes that were then given up for gaining too little.
    pub timing: Option<Timing>,
    /// That `plan` needs, and that does not exist yet.
    pub copy: Option<PlannedCopy>,
    pub offers: Vec<Offer>,
    pub dropped: Vec<Dropped>,
    /// In trials, with the step as `plan` leaves it.
    pub lost: Vec<Toggle>,
    pub is_interrupted: bool,
}

#[derive(Debug)]
pub struct PlannedCopy {
    pub options: resize::Options,
    pub bytes: f64,
    /// The plan but for the copy.
    pub without: Version,
}

/// A change that gains, and needs a flag.
#[derive(Debug, Clone, PartialEq)]
pub struct Offer {
    pub change: Change,
    /// Of the step, for a lower precision. Else of the whole, on top of the plan.
    pub speedup: f64,
    /// As `Checked::error`, for an approximation.
    pub error: Option<f64>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Dropped {
    pub change: Change,
    pub edit: Option<Edit>,
    pub why: Why,
    /// Where fresh launches timed it alone.
    pub speedup: Option<f64>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Why {
    /// It won its trial, and nothing of the user's can safely make it.
    NoEdit,
    /// A source or a config file could not be read, for this reason.
    Unreadable(String),
    /// It was not launched, for this reason.
    Declined(String),
    Ignored,
    /// With the launch's message.
    Failed(String),
    AltersTraining(Box<Difference>),
    Unchecked(Box<Doubt>),
    /// Beside what it was meant to do.
    LowersPrecision,
    NotTimed,
    GainsTooLittle,
    /// The launches show no gain, and disagree by so much that they could hide one.
    TooNoisy,
}

impl Why {
    pub(super) fn unless_same(results: &Results) -> Result<(Effect, &Checked), Why> {
        match results {
            Results::Same(effect, checked) => Ok((*effect, checked)),
            Results::Differs(difference) => Err(Why::AltersTraining(difference.clone().into())),
            Results::Unchecked(doubt) => Err(Why::Unchecked(doubt.clone().into())),
        }
    }
}

impl FixResult {
    pub fn is_keras(&self) -> bool {
        self.first.ranks.first().is_some_and(|rank| rank.facts.loader.is_keras())
    }

    /// What slows the script under `plan`.
    pub fn remaining(&self) -> Diagnosis {
        let mut diagnosis = diagnose(self.last.as_ref().unwrap_or(&self.first));
        // The probe cannot see into the pool that now makes the batches, and would take the loop for the loader.
        let is_prefetched = self.plan.made.iter().any(|(_, edit)| edit.moved_function.is_some());
        let is_blind = is_prefetched && diagnosis.headline.bottleneck != Bottleneck::Compute;
        diagnosis.causes.retain(|cause| !is_blind && !self.disproves(cause));
        diagnosis.causes.extend(self.hidden_waste(&diagnosis.causes));
        diagnosis
    }

    /// Workers only hide needless work, which still takes cores. It has no gain while they do.
    fn hidden_waste(&self, remaining: &[Cause]) -> Vec<Cause> {
        let only_hides = |(change, _): &(Change, Edit)| change.toggle().is_some();
        let is_hidden = |cause: &Cause| cause.removes_work() && remaining.iter().all(|left| left.id() != cause.id());
        let first = self.last.iter().filter(|_| self.plan.made.iter().all(only_hides)).map(|_| diagnose(&self.first));
        first.flat_map(|first| first.causes).filter(is_hidden).map(|cause| Cause { gain: None, ..cause }).collect()
    }

    /// A later launch knows nothing of the earlier ones, and may predict a gain that they did not find.
    fn disproves(&self, cause: &Cause) -> bool {
        let Some(Remedy::Change { changes, prerequisite }) = &cause.remedy else { return false };
        let launched = self.dropped.iter().filter(|dropped| dropped.edit.is_some()).map(|dropped| &dropped.change);
        let unmade = launched.filter(|change| self.plan.made.iter().all(|(made, _)| made.id != change.id));
        let mut given_up = unmade.chain(self.offers.iter().map(|offer| &offer.change));
        // Another number of workers would fail in the same way.
        let is_given_up = given_up.any(|change| changes.iter().any(|toggle| <&str>::from(toggle) == change.id));
        changes.iter().all(|toggle| self.lost.contains(toggle)) || (is_given_up && prerequisite.is_none())
    }
}
