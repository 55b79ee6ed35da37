//! Doubles the batches that each worker queues.

use serde::{Deserialize, Serialize};

use super::{Candidate, Context, Fix, Trait, Trial};
use crate::recording::Engine;
use crate::recording::change::{DEFAULT_PREFETCH_FACTOR, Effect, Toggle};
use crate::recording::facts::Facts;

#[derive(Serialize, Deserialize)]
pub struct PrefetchFactor(u32);

impl Fix for PrefetchFactor {
    const ID: &str = "prefetch_factor";

    fn propose(context: &Context) -> impl IntoIterator<Item = Self> {
        let applies = context.case.evidence.recording.engine == Engine::Script && context.case.ruling().is_data_side();
        applies.then_some(PrefetchFactor(2 * context.facts.loader.prefetch_factor.unwrap_or(DEFAULT_PREFETCH_FACTOR)))
    }

    fn candidate(&self, facts: &Facts) -> Candidate {
        Candidate {
            cause: None,
            is_in_force: Some(facts.loader.prefetch_factor.unwrap_or(DEFAULT_PREFETCH_FACTOR) == self.0),
            trial: Trial::Loader(Toggle::PrefetchFactor(self.0)),
            effect: Effect::Identical,
            traits: &[Trait::NeedsWorkers, Trait::OnlySavesWaiting],
        }
    }
}
