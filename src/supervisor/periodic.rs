//! Gets the loop to the work that it does only now and then.

use super::session::Session;
use super::stop::Stop;
use super::window_planner::Block;
use crate::diagnosis::evidence::Evidence;
use crate::diagnosis::evidence::periodic::{self, Beat, SLACK};
use crate::diagnosis::thresholds::EPOCH_END;
use crate::protocol::{Event, Order};
use crate::recording::periodic::EarlyEnd;
use crate::recording::{Engine, Role};

/// Seconds. The most to spend on getting to work that is known to be there.
const TIME_TO_REACH: f64 = 20.0;
/// Seconds to wait for the next epoch: where the wait could turn out to matter, and where only a short one would say much.
const PATIENCE: (f64, f64) = (45.0, 2.0);
/// Work that takes a smaller share, if it does come again, is not worth waiting for.
const WORTH_CONFIRMING: f64 = EPOCH_END / 2.0;
/// Of an epoch. A restart that is inferred to take less is not worth measuring.
const CHEAP_RESTART: f64 = 0.05;

impl Session<'_> {
    /// Steps on to each branch that is due soon, to an endless loader's epoch end, and to the second time of what was seen once.
    pub fn reach_periodic_work(&mut self) -> Result<(), Stop> {
        let stage = self.fastest_stage();
        let until = self.now() + TIME_TO_REACH.min(self.time_left() / 3.0);
        let block = Block { label: "periodic work", ..Block::of(stage, Role::LeadIn, 0.0) };
        loop {
            let taken = periodic::steps_taken(self.record());
            let (step, left) = (self.seconds_per_batch(stage, None), until - self.now());
            let ahead = self.awaited_steps().into_iter().filter(|&(due, _)| due > taken);
            let affordable = ahead.filter(|&(due, seconds)| (due - taken) as f64 * step + seconds <= left);
            let Some((due, _)) = affordable.min_by_key(|&(due, _)| due) else { return Ok(()) };
            self.progress.show(block.label, "");
            self.window(&block, due - taken, 0)?;
            if periodic::steps_taken(self.record()) == taken {
                return Ok(());
            }
        }
    }

    /// Each with the seconds that its work is known to take.
    fn awaited_steps(&self) -> Vec<(u64, f64)> {
        let Some(evidence) = Evidence::of_job(&self.recording) else { return Vec::new() };
        let loader = &evidence.facts.loader;
        let branches = loader.scheduled_work.iter().map(|work| work.due);
        let epoch = loader.batches_per_epoch.filter(|_| loader.endless).map(|length| length + SLACK);
        let least = WORTH_CONFIRMING * evidence.full.total.mean;
        let chores = evidence.chores.iter().chain(&evidence.gathering);
        let doubtful = chores.filter(|chore| chore.beat == Beat::Guessed && chore.per_step() >= least);
        let again = doubtful.map(|chore| (2 * chore.every as u64 + SLACK + 1, chore.seconds));
        branches.chain(epoch).map(|due| (due, 0.0)).chain(again).collect()
    }

    /// Whether the epoch's end has nothing to show: the next begins at once, and a restart costs little.
    pub fn epoch_end_is_plain(&mut self) -> Result<bool, Stop> {
        let restarts_cheaply = Evidence::of_job(&self.recording).is_some_and(|evidence| {
            let restart = evidence.boundary.restart.unwrap_or(0.0).max(evidence.record.first_batch_seconds);
            evidence.boundary.per_batch(Some(restart)) < CHEAP_RESTART * evidence.full.total.mean
        });
        if !restarts_cheaply || self.recording.engine != Engine::Script || self.nodes.is_some() {
            return Ok(false);
        }
        let answers = self.trainers.ask(&Order::ForeseeEpochEnd, usize::MAX)?;
        let is_bare = answers.iter().all(|answer| *answer == Event::EpochNotEnded { is_bare: true });
        for record in self.recording.ranks.iter_mut().filter(|_| is_bare) {
            record.early_end = Some(EarlyEnd::NothingFollows);
        }
        Ok(is_bare)
    }

    /// The run's last act, since the script may not survive it. Whatever goes wrong then only leaves the work unseen.
    pub fn end_epoch_early(&mut self) -> Result<(), Stop> {
        let Some(patience) = self.patience_for_next_epoch() else { return Ok(()) };
        self.progress.show("epoch end", "");
        let answers = match self.trainers.ask(&Order::EndEpoch { patience }, usize::MAX) {
            Err(Stop::Interrupted) => return Err(Stop::Interrupted),
            outcome => outcome.unwrap_or_default(),
        };
        for (record, answer) in self.recording.ranks.iter_mut().zip(answers) {
            record.early_end = match answer {
                Event::EpochEnded(gap) => Some(EarlyEnd::Timed(gap)),
                Event::EpochNotEnded { is_bare: true } => Some(EarlyEnd::NothingFollows),
                _ => None,
            };
        }
        Ok(())
    }

    fn patience_for_next_epoch(&self) -> Option<f64> {
        let evidence = Evidence::of_job(&self.recording)?;
        let (loader, boundary) = (&evidence.facts.loader, &evidence.boundary);
        let is_open = boundary.epoch_end.is_none() && !loader.endless && loader.rebuilding.is_none();
        let can = self.recording.engine == Engine::Script && self.nodes.is_none() && evidence.facts.model.trains;
        let matters_from = EPOCH_END * boundary.batches_per_epoch? * evidence.full.total.mean;
        let longest = PATIENCE.0.min(self.time_left() / 2.0);
        (is_open && can).then_some(if matters_from <= longest { longest } else { PATIENCE.1.min(longest) })
    }
}
