//! Computes once what a fetch keeps asking for, where that is small and always the same.

use serde::{Deserialize, Serialize};

use super::{Candidate, Context, Fix};
use crate::diagnosis::causes::CauseId;
use crate::recording::change::Effect;
use crate::recording::facts::{Facts, LoaderKind};

#[derive(Serialize, Deserialize)]
pub struct Memoise;

impl Fix for Memoise {
    const ID: &str = "memoise";

    fn propose(context: &Context) -> impl IntoIterator<Item = Self> {
        (context.facts.loader.kind == LoaderKind::MapStyle && context.waits_for_data()).then_some(Memoise)
    }

    fn candidate(&self, _: &Facts) -> Candidate {
        Candidate::saving_the_wait(CauseId::RepeatedWork, Effect::Identical)
    }
}
