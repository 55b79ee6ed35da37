//! Lets matrix products in float32 run as TF32.

use serde::{Deserialize, Serialize};

use super::{Candidate, Context, Fix, Trial};
use crate::diagnosis::causes::CauseId;
use crate::recording::change::{Effect, Toggle};
use crate::recording::facts::Facts;

#[derive(Serialize, Deserialize)]
pub struct Tf32;

impl Fix for Tf32 {
    const ID: &str = "tf32";

    fn propose(context: &Context) -> impl IntoIterator<Item = Self> {
        let has_tf32 = context.case.evidence.gpu_abilities().is_some_and(|gpu| gpu.tf32);
        (has_tf32 && context.tunes_kernels() && context.facts.model.is_in_float32()).then_some(Tf32)
    }

    fn candidate(&self, facts: &Facts) -> Candidate {
        Candidate {
            cause: Some(CauseId::NoTf32),
            is_in_force: Some(facts.model.tf32_products != Some(false)),
            trial: Trial::Step(Toggle::Tf32),
            effect: Effect::LowerPrecision,
            traits: &[],
        }
    }
}
