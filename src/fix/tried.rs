//! Which changes won a launch's trials, and which lost.

use crate::diagnosis::case::Case;
use crate::diagnosis::causes::{Cause, Remedy};
use crate::diagnosis::estimate::Estimate;
use crate::diagnosis::evidence::Evidence;
use crate::diagnosis::thresholds::AS_GOOD;
use crate::diagnosis::verdict::judge;
use crate::diagnosis::{step_ideas, step_trials};
use crate::recording::Recording;
use crate::recording::change::{Change, DebugMode, Effect};

/// Those that can gain the whole training 5%. The loader's come first, since the others may need its workers.
pub fn winners(recording: &Recording) -> Vec<Change> {
    let Some(case) = Evidence::of_job(recording).map(Case::new) else { return Vec::new() };
    let best = case.tuning.as_ref().and_then(|tuning| tuning.best.as_ref());
    let mut changes = best.map(|best| best.changes.clone()).unwrap_or_default();
    // CUDA reads this only when it starts, so it cannot be tried in a running loop.
    changes
        .extend(Some(Change::DebugOff(DebugMode::LaunchBlocking)).filter(|off| !off.is_in_force(case.evidence.facts)));
    // With a faster loader the step is a larger share of the time.
    let matters = |gain: Estimate| best.is_some() || step_trials::for_the_whole(&case, gain).mean > AS_GOOD;
    let outcomes = case.step_tuning.iter().flat_map(|tuning| &tuning.outcomes);
    let won = outcomes.filter(|outcome| outcome.wins && outcome.speedup.is_some_and(matters));
    changes.extend(won.map(|outcome| outcome.change).filter(|&change| change != Change::TrimPadding));
    changes
}

/// Those that no trial can show, and that may gain 5%.
pub fn for_fresh_launches(recording: &Recording) -> Vec<Change> {
    let case = Evidence::of_job(recording).map(Case::new).filter(step_ideas::is_worth_launches);
    let ideas = |case: Case| {
        step_ideas::of(&case, true).into_iter().filter(move |idea| idea.needs_fresh_launch(&recording.ranks[0].facts))
    };
    case.into_iter().flat_map(ideas).collect()
}

/// Those that won, each with its gain for the step.
pub fn of_lower_precision(recording: &Recording) -> Vec<(Change, f64)> {
    let won = recording.step_trials.iter().filter(|trial| step_trials::wins(trial));
    let gains = won.filter_map(|trial| Some((*trial.changes.first()?, Estimate::of_ratio(&trial.pairs)?.mean)));
    gains.filter(|(change, _)| change.allowed_effect() == Effect::LowerPrecision).collect()
}

/// The most that these changes can gain: for the loader's, all of the wait for data.
pub fn ceiling(recording: &Recording, changes: &[Change]) -> Option<f64> {
    let stall = judge(&Evidence::of_job(recording)?).stall?;
    // Fewer threads, or pinned memory, can make the step itself faster.
    let only_feeds = |change: &Change| {
        matches!(change, Change::Workers(1..) | Change::PersistentWorkers(_) | Change::PrefetchFactor(_))
    };
    let most = Some(stall.mean + stall.margin?).filter(|&share| share < 1.0 && changes.iter().all(only_feeds))?;
    Some(1.0 / (1.0 - most))
}

/// Those that were timed. One that could not be tried may still help.
pub fn losers(recording: &Recording) -> Vec<Change> {
    let of_loader = recording.trials.iter().filter(|trial| trial.failure.is_none()).map(|trial| &trial.changes);
    let of_step = recording.step_trials.iter().filter(|trial| trial.failure.is_none() && !step_trials::wins(trial));
    let won = winners(recording);
    let timed = of_loader.chain(of_step.map(|trial| &trial.changes)).flatten().copied();
    timed.filter(|change| !won.contains(change)).collect()
}

/// A later launch knows nothing of the earlier ones' trials, and may predict a gain that they did not find.
pub fn is_disproved(cause: &Cause, lost: &[Change]) -> bool {
    matches!(&cause.remedy, Some(Remedy::Change { changes, .. }) if changes.iter().all(|change| lost.contains(change)))
}

/// Another number of workers would fail in the same way.
pub fn is_dropped(cause: &Cause, dropped: &[Change]) -> bool {
    let is_among = |change: &Change| dropped.iter().any(|other| other.is_same_kind(*change));
    matches!(&cause.remedy, Some(Remedy::Change { changes, prerequisite: None }) if changes.iter().any(is_among))
}
