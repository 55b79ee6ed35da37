//! Runs trials of changes in the running loop, each between two of the script as written.

use std::time::Duration;

use crate::diagnosis::case::settings;
use crate::diagnosis::case::trials::{self, Measured};
use crate::diagnosis::evidence::Evidence;
use crate::recording::change::Toggle;
use crate::recording::facts::LoaderKind;
use crate::recording::timing::Stage;
use crate::recording::{Role, Trial, TrialFailure};
use crate::supervisor::session::{Command, Session};
use crate::supervisor::stop::Stop;
use crate::supervisor::window_planner::Block;

const WINDOW: f64 = 0.4;
const WINDOWS: usize = 3;
/// An epoch that takes no longer than this is run whole, so that its restart is measured and not inferred.
const SHORT_EPOCH: f64 = 4.0;
/// A trial and the script as written after it may take this many times the longest so far.
const ROOM_FOR_A_PAIR: f64 = 3.0;

/// Between calls the script runs as written.
pub struct TrialRunner<'a, 'b> {
    session: &'a mut Session<'b>,
    /// The seconds that the run had left before tuning, which its last stage needs.
    reserve: f64,
    longest_trial: f64,
    /// Whether a patch will come with the changes, and can cure a hazard.
    pub cures: bool,
}

impl<'a, 'b> TrialRunner<'a, 'b> {
    /// `budget` comes on top of the run's.
    pub fn start(session: &'a mut Session<'b>, budget: Duration) -> Result<Self, Stop> {
        let reserve = session.time_left();
        session.trainers.deadline += budget;
        let mut runner = TrialRunner { session, reserve, longest_trial: 0.0, cures: false };
        runner.run(&[], false)?;
        Ok(runner)
    }

    pub fn best(&self) -> Option<Measured> {
        trials::winner(&Evidence::of_job(&self.session.recording)?)
    }

    /// Records why not, if the changes are unsafe or there is no time.
    pub fn try_with_best(&mut self, more: &[Toggle]) -> Result<(), Stop> {
        let so_far = self.best().map(|best| best.changes).unwrap_or_default();
        let changes = self.session.record().facts.loader.settings().net_changes(&[&so_far, more].concat());
        let recording = &self.session.recording;
        if recording.trials.iter().any(|trial| trial.changes == changes) {
            return Ok(());
        }
        let objection =
            Evidence::of_job(recording).and_then(|evidence| settings::objection(&evidence, &changes, self.cures));
        let failure = objection.or((!self.has_time_beyond(self.reserve)).then_some(TrialFailure::OutOfTime));
        if failure.is_some() {
            self.session.recording.trials.push(Trial { changes, failure, ..Trial::default() });
            return Ok(());
        }
        self.run(&changes, false)?;
        self.run(&[], false)
    }

    /// Measures the winner again, so that luck cannot pass for a gain. That is worth half of the reserve.
    pub fn confirm_best(&mut self) -> Result<(), Stop> {
        let Some(best) = self.best().filter(|_| self.has_time_beyond(self.reserve / 2.0)) else { return Ok(()) };
        self.run(&best.changes, true)?;
        self.run(&[], true)
    }

    /// The loader's winner with the step's, which `switch_step` puts into force and takes back.
    pub fn confirm_with_step(
        &mut self,
        switch_step: impl Fn(&mut Session, bool) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let Some(best) = self.best() else { return Ok(()) };
        let index = self.session.recording.trials.len();
        switch_step(self.session, true)?;
        self.run(&best.changes, true)?;
        self.session.recording.trials[index].with_step = true;
        switch_step(self.session, false)?;
        self.run(&[], true)
    }

    fn has_time_beyond(&self, reserve: f64) -> bool {
        self.session.time_left() - reserve >= ROOM_FOR_A_PAIR * self.longest_trial
    }

    fn run(&mut self, changes: &[Toggle], confirms: bool) -> Result<(), Stop> {
        let (began, index) = (self.session.now(), self.session.recording.trials.len());
        self.session.recording.trials.push(Trial { changes: changes.to_vec(), confirms, ..Trial::default() });
        let label = format!("tuning, {}", if changes.is_empty() { "as written".into() } else { super::named(changes) });
        let block = Block { label: &label, trial: Some(index), ..Block::of(Stage::FullStep, Role::Measured, WINDOW) };
        let error = time(self.session, changes, &block)?;
        self.session.recording.trials[index].failure = error.map(TrialFailure::Failed);
        self.longest_trial = self.longest_trial.max(self.session.now() - began);
        Ok(())
    }
}

/// Returns the workload's error, if the changes gave one.
fn time(session: &mut Session, changes: &[Toggle], block: &Block) -> Result<Option<String>, Stop> {
    if let Some(error) = session.command(Command::Configure(changes.to_vec()))? {
        return Ok(Some(error));
    }
    let first_batches = 1 + u64::from(session.workers(block.trial));
    if let Some(error) = session.window(&Block { role: Role::LeadIn, ..*block }, first_batches, 0)? {
        return Ok(Some(error));
    }
    let (loader, pace) = (&session.record().facts.loader, session.seconds_per_batch(Stage::FullStep, block.trial));
    let epoch = loader.batches_per_epoch.filter(|_| loader.kind != LoaderKind::BuiltIn);
    match epoch.filter(|&batches| batches as f64 * pace <= SHORT_EPOCH) {
        Some(batches) => {
            let usual = session.batches_for(block) * WINDOWS as u64;
            session.window(block, usual.next_multiple_of(batches.max(1)), 0)
        }
        None => session.block(block, WINDOWS),
    }
}
