//! Has cuDNN time its algorithms for each shape, and keep the fastest.

use serde::{Deserialize, Serialize};

use super::{Candidate, Context, Fix, Trial};
use crate::recording::change::Effect;
use crate::recording::facts::Facts;

#[derive(Serialize, Deserialize)]
pub struct CudnnBenchmark;

impl Fix for CudnnBenchmark {
    const ID: &str = "cudnn_benchmark";

    fn propose(context: &Context) -> impl IntoIterator<Item = Self> {
        let model = &context.facts.model;
        let uses_cudnn = model.is_on_cuda() && model.tf32_convolutions.is_some() && !model.step.deterministic;
        (uses_cudnn && context.tunes_kernels() && context.convolutions_matter()).then_some(CudnnBenchmark)
    }

    fn candidate(&self, facts: &Facts) -> Candidate {
        Candidate {
            cause: None,
            is_in_force: Some(facts.model.cudnn_benchmark != Some(false)),
            // PyTorch keeps the plan that it has found for a shape, whatever the flag says later.
            trial: Trial::FreshLaunches,
            effect: Effect::Rounding,
            traits: &[],
        }
    }
}
