//! Tries changes to the step on replayed batches, each on top of those that have won.

use std::time::Duration;

use super::trials::TrialRunner;
use crate::diagnosis::case::Case;
use crate::diagnosis::case::settings;
use crate::diagnosis::case::step_trials::{self, is_settled};
use crate::diagnosis::case::trials;
use crate::diagnosis::evidence::Evidence;
use crate::fixes::{self, Trait};
use crate::protocol::{Check, Order, Tolerance};
use crate::recording::change::{Effect, Toggle};
use crate::recording::step::StepTrial;
use crate::recording::{Engine, Role, TrialFailure};
use crate::supervisor::job::{Goal, Job};
use crate::supervisor::session::{Command, Session, StepChange};
use crate::supervisor::stop::Stop;
use crate::supervisor::window_planner::Block;

/// Short, so that both sides of a pair meet the machine at the same speed.
const WINDOW: f64 = 0.15;
const MOST_PAIRS: usize = 12;
/// The check, and three pairs with their first steps.
const STEPS_IN_A_TRIAL: f64 = 16.0;
/// For a change's first step, in seconds and in steps. Compiling gets half of the budget.
const PATIENCE: (f64, f64) = (10.0, 10.0);

/// Rounding errors grow on their way back through a deep network, and Adam makes a full step of a gradient that is
/// only noise. So the weights, of which the update is compared, get more room than the loss.
fn tolerance(effect: Effect) -> Tolerance {
    let (loss, weights) = match effect {
        Effect::Identical => (1e-6, 1e-3),
        Effect::Rounding => (1e-3, 0.1),
        Effect::LowerPrecision | Effect::Approximate | Effect::Unchecked | Effect::Differs => (0.05, 0.7),
    };
    Tolerance { loss, weights, loss_noise: 1e-3, weights_noise: 0.1 }
}

pub fn try_step_changes(session: &mut Session, job: &Job) -> Result<(), Stop> {
    let case = Evidence::of_job(&session.recording).filter(|_| job.engine() == Engine::Script).map(Case::new);
    let Some(case) = case else { return Ok(()) };
    let is_new = |change| job.searched().is_none_or(|searched| !searched.tried.contains(change));
    let (candidates, shortage) = (fixes::propose(&case, job.tunes()), settings::shortage_for_check(&case.evidence));
    let trials = Vec::from_iter(
        candidates.iter().filter(|(change, _)| is_new(change)).filter_map(|(_, each)| each.step_trial()),
    );
    if trials.is_empty() {
        return Ok(());
    }
    // With --tune they have a budget of their own. Without, the epoch's end keeps half of what is left.
    let reserve = if job.tunes() { session.time_left() } else { session.time_left() / 2.0 };
    session.trainers.deadline += if job.tunes() { job.budget() } else { Duration::ZERO };
    session.let_workers_rest()?;
    let mut runner = Runner { session, job, reserve };
    for trial in trials {
        let base = step_trials::winners(&runner.session.recording);
        runner.run(StepTrial { base, failure: shortage.map(TrialFailure::Shortage), ..trial })?;
    }
    let winners = step_trials::winners(&runner.session.recording);
    if job.goal == Goal::Tune && !winners.is_empty() {
        runner.run(StepTrial { changes: winners.clone(), confirms: true, ..StepTrial::default() })?;
        let loader_won = Evidence::of_job(&session.recording).and_then(|evidence| trials::winner(&evidence)).is_some();
        if loader_won && !step_trials::winners(&session.recording).is_empty() {
            let switch = |session: &mut Session, on| put(session, if on { &winners } else { &[] }, None).map(drop);
            TrialRunner::start(session, Duration::ZERO)?.confirm_with_step(switch)?;
        }
    }
    Ok(())
}

fn put(session: &mut Session, changes: &[Toggle], check: Option<Check>) -> Result<StepChange, Stop> {
    session.command(Command::Task(Order::ChangeStep { changes: changes.to_vec(), check }))?;
    Ok(session.step_change.take().unwrap_or_default())
}

struct Runner<'a, 'b> {
    session: &'a mut Session<'b>,
    job: &'a Job,
    /// The seconds to leave for the rest of the run.
    reserve: f64,
}

impl Runner<'_, '_> {
    fn time_left(&self) -> f64 {
        self.session.time_left() - self.reserve
    }

    fn update_seconds(&self) -> f64 {
        self.session.step_seconds() * self.session.steps_per_update()
    }

    /// Afterwards the script runs as written.
    fn run(&mut self, mut trial: StepTrial) -> Result<(), Stop> {
        if self.time_left() < STEPS_IN_A_TRIAL * self.update_seconds() {
            trial.failure.get_or_insert(TrialFailure::OutOfTime);
        }
        let mut outcome = Ok(());
        if trial.failure.is_none() {
            outcome = self.measure(&mut trial).and_then(|()| put(self.session, &[], None).map(drop));
        }
        trial.failure = match &outcome {
            Ok(()) | Err(Stop::Interrupted) => trial.failure,
            Err(Stop::Failed { message, .. }) => Some(TrialFailure::Failed(message.clone())),
            Err(Stop::OutOfTime(_) | Stop::Hung(_)) => Some(TrialFailure::OutOfTime),
            Err(stop) => stop.ending(&self.session.stage, Vec::new()).message.map(TrialFailure::Failed),
        };
        self.session.recording.step_trials.push(trial);
        outcome
    }

    fn measure(&mut self, trial: &mut StepTrial) -> Result<(), Stop> {
        let label = format!("trying {}", super::named(&trial.changes));
        self.session.progress.show(&label, "");
        self.session.stage.clone_from(&label);
        let changed = [&trial.base[..], &trial.changes].concat();
        if let (false, [change]) = (trial.confirms, &trial.changes[..]) {
            let patience = match fixes::candidate(&(*change).into(), &self.session.record().facts).has(Trait::Compiles)
            {
                true => self.job.budget().as_secs_f64() / 2.0,
                false => PATIENCE.0 + PATIENCE.1 * self.update_seconds(),
            };
            let check = Check { allowed: tolerance(trial.allowed), patience: patience.min(self.time_left()) };
            let checked = put(self.session, &changed, Some(check))?;
            (trial.failure, trial.first_step) = (checked.failure, checked.first_step);
            trial.is_unchecked = checked.is_unchecked;
        }
        let mut seconds = [self.session.step_seconds(); 2];
        // With and without, then without and with, so that a steady drift cancels.
        let mut side = None;
        while trial.failure.is_none() && !self.has_enough(trial) {
            for with in if trial.pairs.len().is_multiple_of(2) { [true, false] } else { [false, true] } {
                let switch = (side.replace(with) != Some(with)).then_some(if with { &changed } else { &trial.base });
                match self.time(&label, switch, seconds[usize::from(with)])? {
                    Ok(found) => seconds[usize::from(with)] = found,
                    Err(failure) => {
                        trial.failure = Some(failure);
                        return Ok(());
                    }
                }
            }
            trial.pairs.push(seconds.into());
        }
        Ok(())
    }

    fn has_enough(&self, trial: &StepTrial) -> bool {
        let pair = trial.pairs.last().map_or(0.0, |pair| 2.0 * (pair.0 + pair.1) * self.session.steps_per_update());
        is_settled(trial) || trial.pairs.len() >= MOST_PAIRS || (trial.pairs.len() >= 2 && self.time_left() < pair)
    }

    /// Seconds for a step. Its windows are taken off the record, where they would pass for the script's own.
    fn time(
        &mut self,
        label: &str,
        switch: Option<&Vec<Toggle>>,
        step: f64,
    ) -> Result<Result<f64, TrialFailure>, Stop> {
        let failure = switch.map(|changes| put(self.session, changes, None)).transpose()?.and_then(|put| put.failure);
        if let Some(failure) = failure {
            return Ok(Err(failure));
        }
        let block = Block { label, ..Block::of(self.session.fastest_stage(), Role::LeadIn, WINDOW) };
        let mut seconds = step;
        for steps in switch.map(|_| 1).into_iter().chain([(WINDOW / step.max(1e-6)).ceil() as u64]) {
            let kept = self.session.record().windows.len();
            self.session.window(&block, steps, 0)?;
            let records = self.session.recording.ranks.iter_mut();
            let taken: Vec<_> =
                records.flat_map(|record| record.windows.split_off(kept.min(record.windows.len()))).collect();
            if let Some(failure) = self.session.step_change.take().and_then(|change| change.failure) {
                return Ok(Err(failure));
            }
            let each = taken.iter().map(|window| window.times.seconds / window.times.batches.max(1) as f64);
            seconds = each.fold(0.0, f64::max);
        }
        Ok(Ok(seconds))
    }
}
