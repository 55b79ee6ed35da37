//! Sizes windows from what has been seen so far, and runs blocks of them.

use super::session::{Command, Session};
use super::stop::Stop;
use crate::diagnosis::estimate::{mean, ratio};
use crate::diagnosis::evidence::periodic;
use crate::diagnosis::thresholds::AS_GOOD;
use crate::protocol::Run;
use crate::recording::facts::LoaderKind;
use crate::recording::timing::Stage;
use crate::recording::{RankRecord, Role, Window};
use crate::units::{count, duration};

/// The first windows may have been flattered by a full queue, so the next is never much longer.
const MAX_GROWTH: u64 = 4;
/// A loader that needs more than this share of the step for a batch gains from a head start.
const NEAR_THE_LIMIT: f64 = 0.6;
/// Of a window. With more waiting than this the workers are the limit, and work on between windows.
const WAITS: f64 = 0.1;
/// Of a window. A step that waits longer than this for a core is slowed by the workers.
const LACKS_A_CORE: f64 = 0.1;
/// The most batches to wait for a queue to refill, in lengths of that queue.
const LONGEST_REFILL: u32 = 4;

/// A run of windows that belong together.
#[derive(Debug, Clone, Copy)]
pub struct Block<'a> {
    pub label: &'a str,
    pub stage: Stage,
    pub role: Role,
    pub trial: Option<usize>,
    /// Of each window, roughly.
    pub seconds: f64,
}

impl<'a> Block<'a> {
    pub fn of(stage: Stage, role: Role, seconds: f64) -> Block<'a> {
        Block { label: stage.label(), stage, role, trial: None, seconds }
    }
}

impl Session<'_> {
    /// The largest over the ranks, since all wait for the slowest.
    fn slowest(&self, figure: impl Fn(&RankRecord) -> Option<f64>) -> Option<f64> {
        self.recording.ranks.iter().filter_map(figure).reduce(f64::max)
    }

    pub fn record(&self) -> &RankRecord {
        &self.recording.ranks[0]
    }

    pub fn workers(&self, trial: Option<usize>) -> u32 {
        trial.map_or(self.record().facts.loader.workers.unwrap_or(0), |index| {
            self.record().facts.loader.settings().with(&self.recording.trials[index].changes).workers
        })
    }

    pub fn can_replay(&self) -> bool {
        self.record().facts.loader.kind != LoaderKind::Inline
    }

    /// The stage in which the loop gets on fastest.
    pub fn fastest_stage(&self) -> Stage {
        if self.can_replay() { Stage::CachedBatch } else { Stage::FullStep }
    }

    /// Workers or threads that make batches beside the step.
    fn makers(&self, trial: Option<usize>) -> u32 {
        self.workers(trial).max(self.record().facts.loader.threads())
    }

    /// How long they take together for what one step needs.
    fn supply_seconds(&self, trial: Option<usize>) -> f64 {
        self.fetch_seconds() * self.record().facts.loader.fetches_per_step() / f64::from(self.makers(trial).max(1))
    }

    /// How long one worker takes for a fetch.
    fn fetch_seconds(&self) -> f64 {
        let of_rank = |record: &RankRecord| {
            let work = record.windows.iter().rev().take(24).flat_map(|window| &window.work);
            ratio(work.clone().map(|work| work.seconds).sum(), work.map(|work| work.batches).sum())
        };
        self.slowest(of_rank).unwrap_or(self.record().first_batch_seconds)
    }

    fn recent(&self, stage: Stage, trial: Option<usize>, seconds: fn(&Window) -> f64) -> Option<f64> {
        self.slowest(|record| {
            let recent =
                record.windows.iter().rev().filter(|window| window.stage == stage && window.trial == trial).take(3);
            ratio(recent.clone().map(seconds).sum(), recent.map(|window| window.times.batches as f64).sum())
        })
    }

    /// A window cannot end between two updates of the weights, so the shortest shows how many steps lie between.
    pub fn steps_per_update(&self) -> f64 {
        let stepped = self.record().windows.iter().filter(|window| window.stage != Stage::LoaderOnly);
        stepped.map(|window| window.times.batches).min().unwrap_or(1).max(1) as f64
    }

    /// With no wait for data.
    pub fn step_seconds(&self) -> f64 {
        let cached = self.recent(Stage::CachedBatch, None, |window| window.times.seconds);
        cached.or(self.recent(Stage::FullStep, None, |window| window.times.seconds - window.times.wait)).unwrap_or(0.0)
    }

    /// How long a batch will take on the clock, with its share of the epoch's boundary.
    pub fn seconds_per_batch(&self, stage: Stage, trial: Option<usize>) -> f64 {
        let (record, workers) = (self.record(), self.workers(trial));
        let supply = self.supply_seconds(trial);
        let seen = self.recent(stage, trial, |window| window.times.seconds);
        let steady = match stage {
            Stage::FullStep => seen.unwrap_or(self.step_seconds()).max(supply),
            Stage::CachedBatch => seen.unwrap_or(self.step_seconds()),
            Stage::LoaderOnly => seen.unwrap_or(0.0).max(supply),
        };
        let usual = |list: fn(&Window) -> &[f64]| mean(record.windows.iter().rev().take(24).flat_map(list).copied());
        let restarts = workers > 0 && record.facts.loader.persistent_workers == Some(false);
        let restart =
            usual(|window| &window.times.restart).unwrap_or(if restarts { record.first_batch_seconds } else { 0.0 });
        let between =
            if stage == Stage::LoaderOnly { 0.0 } else { usual(|window| &window.times.epoch_end).unwrap_or(0.0) };
        (steady + ratio(restart + between, record.facts.loader.batches_per_epoch.unwrap_or(0) as f64).unwrap_or(0.0))
            .max(1e-6)
    }

    /// Workers that start together finish together, so batches come in bursts of this many.
    pub fn burst(&self, stage: Stage, trial: Option<usize>) -> u64 {
        let workers = u64::from(self.workers(trial).max(1));
        match stage {
            _ if self.record().facts.loader.kind == LoaderKind::BuiltIn => 1,
            Stage::CachedBatch => 1,
            Stage::LoaderOnly => workers,
            Stage::FullStep if self.loader_is_near_its_limit(trial) => workers,
            Stage::FullStep => 1,
        }
    }

    pub fn loader_is_near_its_limit(&self, trial: Option<usize>) -> bool {
        self.supply_seconds(trial) > NEAR_THE_LIMIT * self.step_seconds()
    }

    pub fn batches_for(&self, block: &Block) -> u64 {
        let earlier = self
            .record()
            .windows
            .iter()
            .filter(|window| window.stage == block.stage || block.stage == Stage::CachedBatch);
        let most = MAX_GROWTH * earlier.map(|window| window.times.batches).max().unwrap_or(1).max(1);
        // A window's own time leaves rollouts out, so one that is sized by the steps alone could last minutes.
        let rollouts = periodic::rollout(self.record()).map_or(0.0, |chore| chore.per_step());
        let wanted = (block.seconds / (self.seconds_per_batch(block.stage, block.trial) + rollouts)).ceil() as u64;
        wanted.clamp(1, most).next_multiple_of(self.burst(block.stage, block.trial))
    }

    /// Times one window. Returns why its trial failed, if it did.
    pub fn window(&mut self, block: &Block, batches: u64, discard: u32) -> Result<Option<String>, Stop> {
        let waited = |record: &RankRecord| {
            let last = record.windows.last().filter(|last| last.stage == block.stage && last.trial == block.trial)?;
            ratio(last.times.wait, last.times.seconds)
        };
        let run = Run {
            stage: block.stage,
            batches,
            discard,
            profile: block.role == Role::Profiled || block.stage == Stage::LoaderOnly,
            continues: discard == 0 && self.makers(block.trial) > 0 && self.slowest(waited) > Some(WAITS),
            alone: block.role == Role::Alone,
        };
        block.label.clone_into(&mut self.stage);
        self.progress.begin(block.label);
        let error = self.command(Command::Time { run, role: block.role, trial: block.trial })?;
        let times = self.record().windows.last().map(|window| window.times.clone()).unwrap_or_default();
        if let Some(seconds) =
            ratio(times.seconds, times.batches as f64).filter(|&seconds| seconds > 0.0 && error.is_none())
        {
            self.trainers.slowest_step = self.trainers.slowest_step.max(std::time::Duration::from_secs_f64(seconds));
            let rate =
                times.samples.map(|samples| format!(", {} samples/s", count((samples as f64 / times.seconds) as u64)));
            if block.role != Role::LeadIn {
                self.progress.show(block.label, &format!("{} a batch{}", duration(seconds), rate.unwrap_or_default()));
            }
        }
        Ok(error)
    }

    pub fn block(&mut self, block: &Block, windows: usize) -> Result<Option<String>, Stop> {
        for _ in 0..windows {
            if let Some(error) = self.window(block, self.batches_for(block), 0)? {
                return Ok(Some(error));
            }
        }
        Ok(None)
    }

    /// Throws away the batches that queued up meanwhile, and lets the queue find its level.
    pub fn lead_in(&mut self, block: &Block, always_discard: bool) -> Result<(), Stop> {
        if block.stage == Stage::FullStep && !always_discard && self.threads_keep_up() {
            // Their queue is full in the long run. While they fill it they slow the step more than they will then.
            self.let_workers_rest()?;
            return self.window(&Block { role: Role::LeadIn, ..*block }, 1, 0).map(drop);
        }
        let queued = self.record().facts.loader.queue_depth;
        let flatters = always_discard || block.stage == Stage::LoaderOnly || self.loader_is_near_its_limit(None);
        let refills = flatters && block.stage == Stage::FullStep && self.workers_keep_up_at_the_steps_cost();
        // A hand-written loader may have a queue that it does not tell of.
        if flatters || self.step_seconds() < block.seconds {
            let discard = if flatters { queued } else { 0 };
            self.window(&Block { role: Role::LeadIn, ..*block }, self.burst(block.stage, None), discard)?;
        }
        if refills { self.let_queue_refill(block) } else { Ok(()) }
    }

    fn threads_keep_up(&self) -> bool {
        let step = self.recent(Stage::FullStep, None, |window| window.times.seconds - window.times.wait);
        let has_only_threads = self.record().facts.loader.threads() > 0 && self.workers(None) == 0;
        has_only_threads && step.is_some_and(|step| self.supply_seconds(None) <= AS_GOOD * step)
    }

    fn workers_keep_up_at_the_steps_cost(&self) -> bool {
        let last =
            self.record().windows.iter().rfind(|window| window.stage == Stage::FullStep && window.trial.is_none());
        last.is_some_and(|Window { times, usage, .. }| {
            times.wait < WAITS * times.seconds && usage.trainer_run_queue > Some(LACKS_A_CORE * usage.seconds)
        })
    }

    /// Until then the workers make more than the loop takes, and so slow the step more than they will later.
    fn let_queue_refill(&mut self, block: &Block) -> Result<(), Stop> {
        let queued = u64::from(self.record().facts.loader.queue_depth);
        let seconds = queued as f64 * self.seconds_per_batch(Stage::FullStep, None);
        let affordable = (self.time_left() / 8.0 / seconds) as u32;
        for _ in (0..LONGEST_REFILL.min(affordable)).take_while(|_| queued > 0) {
            self.window(&Block { role: Role::LeadIn, ..*block }, queued, 0)?;
            let last = self.record().windows.last().into_iter().flat_map(|window| &window.work);
            if last.map(|work| work.batches).sum::<f64>() <= queued as f64 {
                break;
            }
        }
        Ok(())
    }

    /// Lets the workers fill their queue, so that they take nothing from what comes next.
    pub fn let_workers_rest(&mut self) -> Result<(), Stop> {
        let queued = f64::from(self.record().facts.loader.queue_depth);
        if queued > 0.0 {
            let filling = queued * self.fetch_seconds() / f64::from(self.makers(None).max(1));
            self.command(Command::Rest { seconds: 1.5 * filling + 0.1 })?;
        }
        Ok(())
    }
}
