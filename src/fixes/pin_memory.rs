//! Puts batches in page-locked memory, from which they reach the GPU sooner.

use serde::{Deserialize, Serialize};

use super::{Candidate, Context, Fix, Trial};
use crate::diagnosis::causes::CauseId;
use crate::recording::Engine;
use crate::recording::change::{Effect, Toggle};
use crate::recording::facts::Facts;

#[derive(Serialize, Deserialize)]
pub struct PinMemory(bool);

impl Fix for PinMemory {
    const ID: &str = "pin_memory";

    fn propose(context: &Context) -> impl IntoIterator<Item = Self> {
        (context.case.evidence.recording.engine == Engine::Script && context.facts.model.is_on_cuda())
            .then_some(PinMemory(true))
    }

    fn candidate(&self, facts: &Facts) -> Candidate {
        Candidate {
            cause: Some(CauseId::SlowTransfer),
            is_in_force: Some(facts.loader.settings().pin_memory == self.0),
            trial: Trial::Loader(Toggle::PinMemory(self.0)),
            effect: Effect::Identical,
            traits: &[],
        }
    }
}
