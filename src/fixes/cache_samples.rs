//! Keeps on disk the costly part of each sample that depends only on its files and settings.

use serde::{Deserialize, Serialize};

use super::{Candidate, Context, Fix};
use crate::diagnosis::causes::CauseId;
use crate::recording::change::Effect;
use crate::recording::facts::{Facts, LoaderKind};

#[derive(Serialize, Deserialize)]
pub struct CacheSamples;

impl Fix for CacheSamples {
    const ID: &str = "cache_samples";

    fn propose(context: &Context) -> impl IntoIterator<Item = Self> {
        (context.facts.loader.kind == LoaderKind::MapStyle && context.waits_for_data()).then_some(CacheSamples)
    }

    fn candidate(&self, _: &Facts) -> Candidate {
        Candidate::saving_the_wait(CauseId::SlowPreprocessing, Effect::Identical)
    }
}
