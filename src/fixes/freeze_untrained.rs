//! Stops the gradients of parameters that no optimizer holds.

use serde::{Deserialize, Serialize};

use super::{Candidate, Context, Fix, Trial};
use crate::diagnosis::causes::CauseId;
use crate::recording::change::{Effect, Toggle};
use crate::recording::facts::Facts;

#[derive(Serialize, Deserialize)]
pub struct FreezeUntrained;

impl Fix for FreezeUntrained {
    const ID: &str = "freeze_unheld";

    fn propose(context: &Context) -> impl IntoIterator<Item = Self> {
        // A wrapper such as DDP waits for the gradient of every parameter that it was built with.
        (context.step_matters() && !context.facts.model.step.is_wrapped).then_some(FreezeUntrained)
    }

    fn candidate(&self, facts: &Facts) -> Candidate {
        Candidate {
            cause: Some(CauseId::UnusedGradients),
            is_in_force: Some(facts.model.step.untrained.is_none()),
            trial: Trial::Step(Toggle::FreezeUntrained),
            effect: Effect::Identical,
            traits: &[],
        }
    }
}
