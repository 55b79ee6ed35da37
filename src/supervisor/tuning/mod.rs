//! `--tune`: searches for the best changes, each tried on top of the best so far.

mod ideas;
mod spelling;
mod step_trials;
mod trials;

use super::job::Job;
use super::session::Session;
use super::stop::Stop;
use crate::diagnosis::case::Case;
use crate::diagnosis::evidence::Evidence;
use crate::diagnosis::speed;
use crate::diagnosis::thresholds::AS_GOOD;
use crate::recording::{Trial, TrialFailure};
use ideas::Ideas;
pub use spelling::spell;
pub use step_trials::try_step_changes;
use trials::TrialRunner;

const CONFIRMATIONS: usize = 2;

pub fn tune(session: &mut Session, job: &Job) -> Result<(), Stop> {
    let Some(case) = Evidence::of_job(&session.recording).map(Case::new) else { return Ok(()) };
    let (ideas, ceiling) = (Ideas::of(&case), case.max_speedup());
    let has_room = ceiling.is_none_or(|ceiling| ceiling >= AS_GOOD);
    if job.fixing.as_ref().is_some_and(|fixing| fixing.loader_is_tuned || !has_room) {
        return Ok(());
    }
    if !session.recording.ranks.iter().all(|record| record.facts.loader.tunable) {
        session.recording.trials.push(Trial { failure: Some(TrialFailure::NotTunable), ..Trial::default() });
        return Ok(());
    }
    let mut runner = TrialRunner::start(session, job.budget())?;
    runner.cures = job.fixing.is_some();
    for idea in &ideas.for_the_loader {
        // No loader can do better than free data.
        if runner.best().zip(ceiling).is_some_and(|(best, ceiling)| AS_GOOD * best.speedup.mean >= ceiling) {
            break;
        }
        runner.try_with_best(idea)?;
    }
    ideas.others.iter().try_for_each(|idea| runner.try_with_best(idea))?;
    // `fix` confirms by fresh launches, but those cost too much to spend on a winner that may be luck.
    let is_clear = runner.best().is_some_and(|best| speed::is_worthwhile(&best.speedup));
    (0..CONFIRMATIONS).filter(|_| job.fixing.is_none() || !is_clear).try_for_each(|_| runner.confirm_best())
}
