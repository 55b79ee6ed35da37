//! Stops a step from emptying the GPU's cache, and has its garbage collection look only at young objects.

use serde::{Deserialize, Serialize};

use super::{Candidate, Context, Fix, Trial};
use crate::diagnosis::causes::{CauseId, bookkeeping};
use crate::diagnosis::evidence::stacks;
use crate::recording::change::Effect;
use crate::recording::facts::{Facts, Place};

/// The user's lines that do it.
#[derive(Serialize, Deserialize)]
pub struct Housekeeping(Vec<Place>);

impl Fix for Housekeeping {
    const ID: &str = "housekeeping";

    fn propose(context: &Context) -> impl IntoIterator<Item = Self> {
        let samples = bookkeeping::cleanup_samples(context.case);
        let mut lines = Vec::from_iter(samples.into_iter().filter_map(stacks::own_place).cloned());
        lines.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
        lines.dedup();
        context.has_found(CauseId::Housekeeping).then_some(Housekeeping(lines))
    }

    fn candidate(&self, _: &Facts) -> Candidate {
        Candidate {
            cause: Some(CauseId::Housekeeping),
            is_in_force: None,
            trial: Trial::FreshLaunches,
            effect: Effect::Identical,
            traits: &[],
        }
    }
}
