//! Points the script at a copy of its images that is only as large as its crops need, or of its audio at the rate in use.

use serde::{Deserialize, Serialize};

use super::{Candidate, Context, Fix};
use crate::diagnosis::causes::{CauseId, repeated};
use crate::recording::change::Effect;
use crate::recording::facts::Facts;
use crate::resize::Target;

#[derive(Serialize, Deserialize)]
pub struct SmallerCopy {
    folder: String,
    #[serde(flatten)]
    pub target: Target,
}

impl Fix for SmallerCopy {
    const ID: &str = "smaller_copy";

    fn propose(context: &Context) -> impl IntoIterator<Item = Self> {
        let folder = context.case.evidence.recording.data.as_ref().map(|data| data.root.clone());
        let rate = repeated::downsampled_to(context.case).filter(|_| context.waits_for_data());
        let are_files = context.case.evidence.stored_images().is_some_and(|images| !images.in_shards);
        let target =
            context.smaller_short_side().filter(|_| are_files).map(Target::ShortSide).or(rate.map(Target::SampleRate));
        folder.zip(target).map(|(folder, target)| SmallerCopy { folder, target })
    }

    fn candidate(&self, _: &Facts) -> Candidate {
        let cause = match self.target {
            Target::ShortSide(_) => CauseId::OversizedImages,
            Target::SampleRate(_) => CauseId::SlowPreprocessing,
        };
        Candidate::saving_the_wait(cause, Effect::Approximate)
    }
}
