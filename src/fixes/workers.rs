//! Sets the loader's number of workers.

use serde::{Deserialize, Serialize};

use super::{Candidate, Context, Fix, Trait, Trial};
use crate::diagnosis::causes::CauseId;
use crate::diagnosis::thresholds::AS_GOOD;
use crate::recording::change::{Effect, Toggle};
use crate::recording::facts::Facts;

#[derive(Serialize, Deserialize)]
pub struct Workers(u32);

impl Fix for Workers {
    const ID: &str = "workers";

    fn propose(context: &Context) -> impl IntoIterator<Item = Self> {
        let (case, evidence) = (context.case, &context.case.evidence);
        let (now, cores) = (evidence.workers(), evidence.cores().ceil() as u32);
        let mut counts = vec![case.pipeline.best_workers(u32::MAX)];
        counts.extend(
            context.advised().filter_map(|each| if let Toggle::Workers(count) = each { Some(count) } else { None }),
        );
        if case.ruling().is_data_side() {
            counts.extend([cores, (2 * now).clamp(2, 2 * cores.max(2))]);
            counts.extend((evidence.cores_are_full(&evidence.full) && now > 1).then_some(now / 2));
        } else if !only_disturbs_the_step(context) {
            counts.push(now + 1);
        }
        counts.sort_unstable();
        counts.into_iter().map(Workers)
    }

    fn candidate(&self, facts: &Facts) -> Candidate {
        let now = facts.loader.settings().workers;
        Candidate {
            cause: Some(if self.0 < now { CauseId::TooManyWorkers } else { CauseId::TooFewWorkers }),
            is_in_force: Some(self.0 == now),
            trial: Trial::Loader(Toggle::Workers(self.0)),
            // Each worker has a random generator of its own.
            effect: Effect::Rounding,
            traits: if self.0 > 0 {
                &[Trait::MayReachOtherLoaders, Trait::OnlySavesWaiting]
            } else {
                &[Trait::MayReachOtherLoaders]
            },
        }
    }
}

/// Whether a first worker, which saves at most the fetch, is not worth its trial. The fork changes the heap for good,
/// and with it the time of the step that is tried next.
fn only_disturbs_the_step(context: &Context) -> bool {
    let (evidence, full) = (&context.case.evidence, context.case.evidence.full.total.mean);
    evidence.workers() == 0 && AS_GOOD * (full - evidence.loading.wall) > full && context.has_ideas_for_step()
}
