//! Points the script at a copy of its images that is only as large as its crops need.

use serde::{Deserialize, Serialize};

use super::{Candidate, Context, Fix, Trait, Trial};
use crate::diagnosis::causes::CauseId;
use crate::recording::change::Effect;
use crate::recording::facts::Facts;

#[derive(Serialize, Deserialize)]
pub struct SmallerCopy {
    folder: String,
    short_side: u32,
}

impl Fix for SmallerCopy {
    const ID: &str = "smaller_copy";

    fn propose(context: &Context) -> impl IntoIterator<Item = Self> {
        let folder = context.case.evidence.recording.data.as_ref().map(|data| data.root.clone());
        folder.zip(context.smaller_short_side()).map(|(folder, short_side)| SmallerCopy { folder, short_side })
    }

    fn candidate(&self, _: &Facts) -> Candidate {
        Candidate {
            cause: Some(CauseId::OversizedImages),
            is_in_force: None,
            trial: Trial::Estimated,
            effect: Effect::Approximate,
            traits: &[Trait::OnlySavesWaiting],
        }
    }
}
