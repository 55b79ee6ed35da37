//! Gives a hand-written loader this many workers.

use serde::{Deserialize, Serialize};

use super::{Candidate, Context, Fix};
use crate::diagnosis::causes::CauseId;
use crate::recording::change::Effect;
use crate::recording::facts::{Facts, LoaderKind};

#[derive(Serialize, Deserialize)]
pub struct Prefetch(u32);

impl Fix for Prefetch {
    const ID: &str = "prefetch";

    fn propose(context: &Context) -> impl IntoIterator<Item = Self> {
        let (case, loader) = (context.case, &context.facts.loader);
        let is_in_the_loop =
            loader.kind == LoaderKind::Custom && loader.queue.is_none() && !case.evidence.loading.in_workers;
        (is_in_the_loop && context.waits_for_data()).then(|| Prefetch(case.advised_workers().max(1)))
    }

    fn candidate(&self, _: &Facts) -> Candidate {
        // Each call has random numbers of its own.
        Candidate::saving_the_wait(CauseId::TooFewWorkers, Effect::Rounding)
    }
}
