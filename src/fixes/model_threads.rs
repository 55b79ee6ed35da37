//! Leaves a model on the CPU only as many threads as the loader's workers leave cores.

use serde::{Deserialize, Serialize};

use super::{Candidate, Context, Fix, Trial};
use crate::diagnosis::causes::CauseId;
use crate::recording::change::Effect;
use crate::recording::facts::Facts;

#[derive(Serialize, Deserialize)]
pub struct ModelThreads(u32);

impl Fix for ModelThreads {
    const ID: &str = "model_threads";

    fn propose(context: &Context) -> impl IntoIterator<Item = Self> {
        let (evidence, model) = (&context.case.evidence, &context.facts.model);
        let loading = (evidence.loading.total_cpu() / evidence.full.total.mean).round();
        let left = (evidence.cores() - loading).max(1.0) as u32;
        let compete = model.is_on_cpu() && evidence.workers() > 0 && evidence.cores_are_full(&evidence.full);
        (context.tunes && compete && loading >= 1.0 && model.threads > Some(left)).then_some(ModelThreads(left))
    }

    fn candidate(&self, facts: &Facts) -> Candidate {
        Candidate {
            cause: Some(CauseId::ThreadOversubscription),
            is_in_force: facts.model.threads.map(|threads| threads <= self.0),
            // OpenMP has started its threads by the first step, and they go on spinning.
            trial: Trial::FreshLaunches,
            effect: Effect::Rounding,
            traits: &[],
        }
    }
}
