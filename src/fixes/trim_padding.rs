//! Cuts each batch to its longest sequence.

use serde::{Deserialize, Serialize};

use super::{Candidate, Context, Fix, Trait, Trial};
use crate::diagnosis::causes::CauseId;
use crate::recording::change::{Effect, Toggle};
use crate::recording::facts::Facts;

#[derive(Serialize, Deserialize)]
pub struct TrimPadding;

impl Fix for TrimPadding {
    const ID: &str = "trim_padding";

    fn propose(context: &Context) -> impl IntoIterator<Item = Self> {
        let can_be_tried = context.step_matters() && !context.case.evidence.is_sampled();
        (can_be_tried && context.case.is_worth_trimming()).then_some(TrimPadding)
    }

    fn candidate(&self, facts: &Facts) -> Candidate {
        Candidate {
            cause: Some(CauseId::PaddingWaste),
            is_in_force: Some(facts.loader.padding.is_none_or(|padding| padding.longest >= padding.width)),
            trial: Trial::Step(Toggle::TrimPadding),
            effect: Effect::Rounding,
            traits: &[Trait::ByHand],
        }
    }
}
