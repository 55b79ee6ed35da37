//! What a fetch changes, and what the loop changes in the dataset, still reaches whoever read it.

use super::findings::Difference;
use super::{Check, Compared};
use crate::recording::audit::Loader;
use crate::recording::change::Effect;
use crate::recording::facts::{Hazard, SharedState};

pub(super) fn check(compared: &Compared) -> Check {
    for (before, after) in compared.loaders() {
        let is_newly_lost = |state: &&SharedState| is_lost(state.hazard, after) && !is_lost(state.hazard, before);
        for state in before.state.iter().filter(is_newly_lost) {
            // The change may have moved it into shared memory. What a stream's workers change cannot be seen.
            let still_there = after.state.iter().find(|other| other.name == state.name);
            if let Some(state) = still_there.or(after.stream.as_ref().map(|_| state)) {
                return Err(Difference::State { loader: after.into(), state: state.clone() }.into());
            }
        }
        let [shared_before, shared] =
            [before, after].map(|loader| loader.epochs.iter().flat_map(|epoch| &epoch.shared_files));
        if let Some(file) = shared.clone().next().filter(|_| shared_before.count() == 0) {
            return Err(Difference::SharedFile { loader: after.into(), file: file.clone() }.into());
        }
    }
    Ok(Effect::Identical)
}

fn is_lost(hazard: Hazard, loader: &Loader) -> bool {
    loader.workers > 0
        && match hazard {
            Hazard::FetchState | Hazard::StepState => true,
            Hazard::FetchCache => !loader.persistent,
            Hazard::EpochState => loader.persistent,
            // A `worker_init_fn` can cure these, so the draws and the files' positions are watched instead.
            _ => false,
        }
}

pub(super) fn has_cache(loader: &Loader) -> bool {
    let in_memory = loader.state.iter().any(|state| state.hazard == Hazard::FetchCache);
    loader.caches_on_disk || (in_memory && !is_lost(Hazard::FetchCache, loader))
}
