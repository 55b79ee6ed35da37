//! Runs the model under autocast, in bfloat16.

use serde::{Deserialize, Serialize};

use super::{Candidate, Context, Fix, Trial};
use crate::diagnosis::causes::CauseId;
use crate::recording::change::{Effect, Toggle};
use crate::recording::facts::Facts;

#[derive(Serialize, Deserialize)]
pub struct Autocast;

impl Fix for Autocast {
    const ID: &str = "autocast";

    fn propose(context: &Context) -> impl IntoIterator<Item = Self> {
        let model = &context.facts.model;
        let has_bfloat16 = model.is_on_cpu() || context.case.evidence.gpu_abilities().is_some_and(|gpu| gpu.bfloat16);
        (has_bfloat16 && context.tunes_kernels() && !model.compiled).then_some(Autocast)
    }

    fn candidate(&self, facts: &Facts) -> Candidate {
        Candidate {
            cause: Some(CauseId::NoMixedPrecision),
            is_in_force: Some(!facts.model.is_in_float32()),
            trial: Trial::Step(Toggle::Autocast),
            effect: Effect::LowerPrecision,
            traits: &[],
        }
    }
}
