//! Puts MONAI's `CacheDataset` in the place of its `Dataset`, so that the transforms before the first random one run once.

use serde::{Deserialize, Serialize};

use super::{Candidate, Context, Fix};
use crate::diagnosis::causes::CauseId;
use crate::recording::change::Effect;
use crate::recording::facts::{Facts, LoaderKind};

#[derive(Serialize, Deserialize)]
pub struct CacheDataset;

impl Fix for CacheDataset {
    const ID: &str = "cache_dataset";

    /// Only the probe can tell whose dataset it is.
    fn propose(context: &Context) -> impl IntoIterator<Item = Self> {
        (context.facts.loader.kind == LoaderKind::MapStyle && context.waits_for_data()).then_some(CacheDataset)
    }

    fn candidate(&self, _: &Facts) -> Candidate {
        Candidate::saving_the_wait(CauseId::SlowPreprocessing, Effect::Identical)
    }
}
