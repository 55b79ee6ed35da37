//! Merges the optimizer's parameter groups that have equal settings.

use serde::{Deserialize, Serialize};

use super::{Candidate, Context, Fix, Trial};
use crate::diagnosis::causes::CauseId;
use crate::recording::change::Effect;
use crate::recording::facts::Facts;

#[derive(Serialize, Deserialize)]
pub struct MergeGroups;

impl Fix for MergeGroups {
    const ID: &str = "merge_groups";

    fn propose(context: &Context) -> impl IntoIterator<Item = Self> {
        context.has_found(CauseId::ManyOptimizerGroups).then_some(MergeGroups)
    }

    fn candidate(&self, facts: &Facts) -> Candidate {
        Candidate {
            cause: Some(CauseId::ManyOptimizerGroups),
            is_in_force: facts.model.step.optimizer.as_ref().map(|found| found.groups == found.distinct_groups),
            // A scheduler in the running loop holds the old groups.
            trial: Trial::FreshLaunches,
            effect: Effect::Rounding,
            traits: &[],
        }
    }
}
