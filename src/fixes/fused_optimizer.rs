//! Gives the optimizer `fused=True`.

use serde::{Deserialize, Serialize};

use super::{Candidate, Context, Fix, Trial};
use crate::diagnosis::causes::CauseId;
use crate::diagnosis::evidence::parts::{StepPart, share_of};
use crate::diagnosis::thresholds::OPTIMIZER;
use crate::recording::change::{Effect, Toggle};
use crate::recording::facts::Facts;

#[derive(Serialize, Deserialize)]
pub struct FusedOptimizer;

impl Fix for FusedOptimizer {
    const ID: &str = "fused_optimizer";

    fn propose(context: &Context) -> impl IntoIterator<Item = Self> {
        let is_slow = context.step_matters() && share_of(&context.case.parts.step, &StepPart::Optimizer) >= OPTIMIZER;
        (is_slow || context.tunes_kernels()).then_some(FusedOptimizer)
    }

    fn candidate(&self, facts: &Facts) -> Candidate {
        Candidate {
            cause: Some(CauseId::SlowOptimizer),
            is_in_force: Some(!facts.model.step.can_fuse),
            trial: Trial::Step(Toggle::FusedOptimizer),
            effect: Effect::Rounding,
            traits: &[],
        }
    }
}
