//! Has a tf.data pipeline keep in memory what its first, fixed maps make.

use serde::{Deserialize, Serialize};

use super::{Candidate, Context, Fix, Trait};
use crate::diagnosis::causes::CauseId;
use crate::recording::change::Effect;
use crate::recording::facts::Facts;

#[derive(Serialize, Deserialize)]
pub struct CachePipeline;

impl Fix for CachePipeline {
    const ID: &str = "cache_pipeline";

    fn propose(context: &Context) -> impl IntoIterator<Item = Self> {
        (context.facts.loader.pipeline.is_some() && context.could_wait_less()).then_some(CachePipeline)
    }

    fn candidate(&self, facts: &Facts) -> Candidate {
        Candidate {
            is_in_force: facts.loader.pipeline.as_ref().map(|pipeline| pipeline.caches),
            traits: &[Trait::OnlySavesWaiting, Trait::OnlyKerasInput],
            ..Candidate::saving_the_wait(CauseId::SlowPreprocessing, Effect::Identical)
        }
    }
}
