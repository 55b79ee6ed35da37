//! `--tune`: tries the candidates that `fixes` proposes, each on top of the best so far.

mod step_trials;
mod trials;

pub use step_trials::try_step_changes;
use trials::TrialRunner;

use super::data_set;
use super::job::Job;
use super::session::Session;
use super::stop::Stop;
use crate::diagnosis::case::Case;
use crate::diagnosis::causes::repeated;
use crate::diagnosis::evidence::Evidence;
use crate::diagnosis::speed;
use crate::diagnosis::thresholds::AS_GOOD;
use crate::fixes::{self, Trait};
use crate::protocol::{Event, Order};
use crate::recording::change::{Change, Effect, Toggle};
use crate::recording::edits::FoundEdits;
use crate::recording::{Engine, Trial, TrialFailure};

const CONFIRMATIONS: usize = 2;

pub fn tune(session: &mut Session, job: &Job) -> Result<(), Stop> {
    let Some(case) = Evidence::of_job(&session.recording).map(Case::new) else { return Ok(()) };
    let (candidates, ceiling) = (fixes::propose(&case, true), case.max_speedup());
    let has_room = ceiling.is_none_or(|ceiling| ceiling >= AS_GOOD);
    if job.searched().is_some_and(|searched| searched.loader_is_tuned || !has_room) {
        return Ok(());
    }
    if !session.recording.ranks.iter().all(|record| record.facts.loader.tunable) {
        session.recording.trials.push(Trial { failure: Some(TrialFailure::NotTunable), ..Trial::default() });
        return Ok(());
    }
    let mut runner = TrialRunner::start(session, job.budget())?;
    runner.cures = job.searched().is_some();
    // The stock recipe always keeps its workers.
    let always = (job.engine() == Engine::Python).then_some(Toggle::PersistentWorkers(true));
    for (_, candidate) in candidates {
        // No loader can do better than free data.
        let is_fed = runner.best().zip(ceiling).is_some_and(|(best, ceiling)| AS_GOOD * best.speedup.mean >= ceiling);
        if let (fixes::Trial::Loader(toggle), false) = (candidate.trial, is_fed) {
            runner.try_with_best(&Vec::from_iter(always.into_iter().chain([toggle])))?;
        }
    }
    // `fix` confirms by fresh launches, but those cost too much to spend on a winner that may be luck.
    let is_clear = runner.best().is_some_and(|best| speed::is_worthwhile(&best.speedup));
    (0..CONFIRMATIONS).filter(|_| job.searched().is_none() || !is_clear).try_for_each(|_| runner.confirm_best())
}

/// For each change that may win. It comes before the trials on the step, which a script may not survive.
pub fn find_edits(session: &mut Session) -> Result<(), Stop> {
    session.recording.data = data_set::describe(&*session.trainers.workload, &session.recording);
    let Some(case) = Evidence::of_job(&session.recording).map(Case::new) else { return Ok(()) };
    let others =
        fixes::propose(&case, true).into_iter().filter(|(_, each)| !each.is_of_loader() && !each.has(Trait::ByHand));
    let winners = case.best_loader_toggles();
    let changes = winners.iter().map(|&toggle| toggle.into()).chain(others.map(|(change, _)| change)).collect();
    session.recording.edits = ask_for_edits(session, changes)?;
    Ok(())
}

/// Only the comparison of the loader's calls, which comes last, shows the rate to which audio is resampled.
pub fn find_edits_for_audio(session: &mut Session) -> Result<(), Stop> {
    let case = Evidence::of_job(&session.recording).filter(|_| session.recording.edits.is_some()).map(Case::new);
    let proposed = case.filter(|case| repeated::downsampled_to(case).is_some()).map(|case| fixes::propose(&case, true));
    let copies = proposed.into_iter().flatten().filter(|(_, candidate)| candidate.effect == Effect::Approximate);
    let changes = Vec::from_iter(copies.map(|(change, _)| change));
    if !changes.is_empty()
        && let (Some(found), Some(earlier)) = (ask_for_edits(session, changes)?, &mut session.recording.edits)
    {
        earlier.changes.retain(|each| found.changes.iter().all(|new| new.change != each.change));
        earlier.changes.extend(found.changes);
        earlier.checksums.extend(found.checksums);
    }
    Ok(())
}

fn ask_for_edits(session: &mut Session, changes: Vec<Change>) -> Result<Option<FoundEdits>, Stop> {
    let answer = session.trainers.ask(&Order::FindEdits { changes }, 1)?.pop();
    Ok(if let Some(Event::FoundEdits(found)) = answer { Some(found) } else { None })
}

/// For the progress line.
fn named(toggles: &[Toggle]) -> String {
    Vec::from_iter(toggles.iter().map(|&toggle| Change::from(toggle).to_string())).join(", ")
}
