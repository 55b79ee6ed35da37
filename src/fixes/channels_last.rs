//! Lays the model's convolutions out with their channels last.

use serde::{Deserialize, Serialize};

use super::{Candidate, Context, Fix, Trial};
use crate::diagnosis::causes::CauseId;
use crate::recording::change::{Effect, Toggle};
use crate::recording::facts::Facts;

#[derive(Serialize, Deserialize)]
pub struct ChannelsLast;

impl Fix for ChannelsLast {
    const ID: &str = "channels_last";

    fn propose(context: &Context) -> impl IntoIterator<Item = Self> {
        let model = &context.facts.model;
        (context.tunes_kernels() && !model.compiled && (!model.step.is_wrapped || context.convolutions_matter()))
            .then_some(ChannelsLast)
    }

    fn candidate(&self, facts: &Facts) -> Candidate {
        Candidate {
            cause: Some(CauseId::MemoryLayout),
            is_in_force: Some(facts.model.step.channels_last != Some(false)),
            // DDP has laid out its buckets, and in the running loop would copy each gradient into the old layout.
            trial: if facts.model.step.is_wrapped { Trial::FreshLaunches } else { Trial::Step(Toggle::ChannelsLast) },
            effect: Effect::Rounding,
            traits: &[],
        }
    }
}
