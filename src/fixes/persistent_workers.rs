//! Keeps the workers alive between epochs.

use serde::{Deserialize, Serialize};

use super::{Candidate, Context, Fix, Trait, Trial};
use crate::diagnosis::causes::CauseId;
use crate::diagnosis::thresholds::AS_GOOD;
use crate::recording::Engine;
use crate::recording::change::{Effect, Toggle};
use crate::recording::facts::Facts;

#[derive(Serialize, Deserialize)]
pub struct PersistentWorkers(bool);

impl Fix for PersistentWorkers {
    const ID: &str = "persistent_workers";

    fn propose(context: &Context) -> impl IntoIterator<Item = Self> {
        (context.case.evidence.recording.engine == Engine::Script).then_some(PersistentWorkers(true))
    }

    fn candidate(&self, facts: &Facts) -> Candidate {
        Candidate {
            cause: Some(CauseId::WorkerStartup),
            is_in_force: Some(facts.loader.settings().persistent_workers == self.0),
            trial: Trial::Loader(Toggle::PersistentWorkers(self.0)),
            // A worker is seeded when it starts.
            effect: Effect::Rounding,
            traits: &[Trait::NeedsWorkers, Trait::OnlySavesWaiting],
        }
    }
}

/// The same, tried first where restarts would otherwise count against every trial of more workers.
#[derive(Serialize, Deserialize)]
pub struct BeforeWorkers(PersistentWorkers);

impl Fix for BeforeWorkers {
    const ID: &str = PersistentWorkers::ID;

    fn propose(context: &Context) -> impl IntoIterator<Item = Self> {
        let full = &context.case.evidence.full;
        let restarts_matter = full.total.mean > AS_GOOD * (full.total.mean - full.restart);
        PersistentWorkers::propose(context).into_iter().filter(move |_| restarts_matter).map(BeforeWorkers)
    }

    fn candidate(&self, facts: &Facts) -> Candidate {
        self.0.candidate(facts)
    }
}
