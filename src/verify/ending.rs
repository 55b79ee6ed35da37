//! The script still gets to its end, saves what it saved, and resumes from a checkpoint of the original.

use super::findings::{Difference, Doubt};
use super::{Check, Compared};
use crate::recording::change::Effect;

pub(super) fn runs(compared: &Compared) -> Check {
    let Compared { before, after, .. } = *compared;
    // Both may trip over the short epochs, as a script that counts its predictions does.
    let fails_no_sooner = before.error.is_some() && after.updates.len() >= before.updates.len();
    let of_script = after.error.as_ref().filter(|_| !fails_no_sooner);
    let of_loaders = compared
        .loaders()
        .into_iter()
        .find_map(|(ours, theirs)| theirs.error.as_ref().filter(|_| ours.error.is_none()));
    match of_script.or(of_loaders) {
        Some(error) => Err(Difference::Fails { error: error.clone(), resuming: after.was_resuming }.into()),
        None => Ok(Effect::Identical),
    }
}

pub(super) fn saves(compared: &Compared) -> Check {
    let Compared { before, after, .. } = *compared;
    for ours in before.saved.iter().filter(|saved| !after.saved.contains(saved)) {
        let shared = |theirs: &&_| ours.keys().filter(|key| Saved::contains_key(theirs, *key)).count();
        let Some(theirs) = after.saved.iter().filter(|saved| !before.saved.contains(saved)).max_by_key(shared) else {
            continue;
        };
        if let Some(key) = ours.keys().chain(theirs.keys()).find(|key| ours.get(*key) != theirs.get(*key)) {
            let (before, after) = (ours.get(key).cloned(), theirs.get(key).cloned());
            return Err(Difference::Checkpoint { key: key.clone(), before, after }.into());
        }
    }
    let mut optimizers = before.optimizers.iter().zip(&after.optimizers).filter(|_| after.may_resume);
    if let Some((ours, theirs)) = optimizers.find(|(ours, theirs)| ours.sizes != theirs.sizes) {
        return Err(Difference::OptimizerGroups { before: ours.sizes.clone(), after: theirs.sizes.clone() }.into());
    }
    match after
        .needs_contiguous_weights
        .as_ref()
        .filter(|_| before.weights_are_contiguous && !after.weights_are_contiguous)
    {
        Some(place) => Err(Doubt::NeedsContiguousWeights(place.clone()).into()),
        None => Ok(Effect::Identical),
    }
}

type Saved = std::collections::BTreeMap<String, Vec<u64>>;
