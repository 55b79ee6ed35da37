//! Has Pillow decode each JPEG at a reduced size, down to this short side.

use serde::{Deserialize, Serialize};

use super::{Candidate, Context, Fix};
use crate::diagnosis::case::resizing;
use crate::diagnosis::causes::CauseId;
use crate::recording::change::Effect;
use crate::recording::facts::Facts;

#[derive(Serialize, Deserialize)]
pub struct DraftDecoding(u32);

impl Fix for DraftDecoding {
    const ID: &str = "draft_decoding";

    fn propose(context: &Context) -> impl IntoIterator<Item = Self> {
        let side = context.smaller_short_side();
        side.filter(|&side| resizing::could_draft(context.case, side).is_some()).map(DraftDecoding)
    }

    fn candidate(&self, _: &Facts) -> Candidate {
        Candidate::saving_the_wait(CauseId::OversizedImages, Effect::Approximate)
    }
}
