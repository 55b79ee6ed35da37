//! Holds the thread pools inside the workers (OpenCV, BLAS, OpenMP) to one thread.

use serde::{Deserialize, Serialize};

use super::{Candidate, Context, Fix, Trial};
use crate::diagnosis::causes::CauseId;
use crate::diagnosis::thresholds::LARGE_PART;
use crate::recording::Engine;
use crate::recording::change::{Effect, Toggle};
use crate::recording::facts::Facts;

#[derive(Serialize, Deserialize)]
pub struct CapThreads;

impl Fix for CapThreads {
    const ID: &str = "cap_threads";

    fn propose(context: &Context) -> impl IntoIterator<Item = Self> {
        let evidence = &context.case.evidence;
        let has_pools = evidence.workers() > 0 && evidence.loading.helper_cpu >= LARGE_PART * evidence.loading.cpu;
        let applies = has_pools || context.advised().any(|toggle| toggle == Toggle::CapThreads);
        (applies && evidence.recording.engine != Engine::Tch).then_some(CapThreads)
    }

    fn candidate(&self, _: &Facts) -> Candidate {
        Candidate {
            cause: Some(CauseId::ThreadOversubscription),
            is_in_force: None,
            trial: Trial::Loader(Toggle::CapThreads),
            // A sum depends on how many threads share it.
            effect: Effect::Rounding,
            traits: &[],
        }
    }
}
