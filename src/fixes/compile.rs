//! Compiles the model in place, which keeps the keys of its checkpoints.

use serde::{Deserialize, Serialize};

use super::{Candidate, Context, Fix, Trait, Trial};
use crate::diagnosis::causes::CauseId;
use crate::recording::change::{Effect, Toggle};
use crate::recording::facts::Facts;

#[derive(Serialize, Deserialize)]
pub struct Compile;

impl Fix for Compile {
    const ID: &str = "compile";

    fn propose(context: &Context) -> impl IntoIterator<Item = Self> {
        context.tunes_kernels().then_some(Compile)
    }

    fn candidate(&self, facts: &Facts) -> Candidate {
        Candidate {
            cause: Some(CauseId::NotCompiled),
            is_in_force: Some(facts.model.compiled),
            trial: Trial::Step(Toggle::Compile),
            effect: Effect::Rounding,
            traits: &[Trait::Compiles],
        }
    }
}
