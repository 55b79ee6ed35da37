//! Decides which stage runs when, and for how long. `docs/method.md` gives the reasons.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::cold::Cold;
use super::inside_step;
use super::job::{Goal, Job, Precision};
use super::session::{Command, Session};
use super::stop::Stop;
use super::window_planner::Block;
use super::{tuning, waste};
use crate::diagnosis::case::verdict::{Doubt, Judgement, Ruling, judge};
use crate::diagnosis::estimate::ratio;
use crate::diagnosis::evidence::Evidence;
use crate::fixes;
use crate::recording::facts::LoaderKind;
use crate::recording::timing::Stage::{CachedBatch, FullStep, LoaderOnly};
use crate::recording::{Role, Window};

const WINDOW: f64 = 0.2;
/// NVML needs a second to forget the stage before, so blocks are longer with a GPU.
const WINDOW_WITH_GPU: f64 = 0.7;
const WINDOWS_IN_BLOCK: usize = 3;
/// The step has settled once it is no more than this much faster than in the window before.
const STILL_FALLING: f64 = 0.8;
/// Two rounds guard against drift. One has to do if it takes this many seconds, and times the full step for half of
/// them. Most of a round can go on the workers' queue, and a few batches can agree by luck.
const LONG_ROUND: f64 = 8.0;
/// Stalls come in bursts, so a loader is called healthy only after this many batches, or the most seconds.
const HEALTHY_BATCHES: u64 = 40;
const HEALTHY_SECONDS: RangeInclusive<f64> = 1.5..=3.5;
/// The verdict is often clear before the step's time is.
const STEP_PRECISION: Target = Target { margin: 0.08, least: 2.4, most: 5.0 };
/// A step that is still this many times further from that margin gets as many times the most seconds.
const ROUGH: f64 = 2.0;
/// Where the data side is the limit, a cached step with a smaller relative margin is not timed a second time.
const STEADY: f64 = 0.05;
const GATE_PRECISION: Target = Target { margin: 0.02, least: 4.0, most: 15.0 };
/// For a gate on a noisy machine, where that precision is out of reach: enough windows for the calibration to follow.
const GATE_WINDOWS: usize = 42;
/// How many times as long a baseline is measured.
const BASELINE_EFFORT: usize = 3;
/// A gap that no loader explains will not be explained by more of the same.
const ROUNDS_FOR_THE_UNEXPLAINED: u32 = 5;
/// A script that `fix` has changed often lies near the threshold. Its trials and its proof need no verdict.
const ROUNDS_AFTER_A_FIX: u32 = 3;
/// The most to spend on reaching the end of the epoch.
const TIME_TO_REACH_EPOCH_END: f64 = 6.0;
/// An epoch's end that takes no longer to reach is crossed even where the source shows nothing there.
const QUICK_CROSSING: f64 = 1.0;
/// However long a soak is, it has about this many windows.
const SOAK_WINDOWS: f64 = 120.0;

/// The relative margin to reach for the full step, and the seconds to spend on that.
struct Target {
    margin: f64,
    least: f64,
    most: f64,
}

pub fn measure(session: &mut Session, job: &Job) -> Result<(), Stop> {
    session.command(Command::Introduce)?;
    let mut schedule = Schedule { began: session.now(), session, job, rounds: 0, cold: Cold::new(job.cold) };
    schedule.warm_up()?;
    let is_absent = |change| fixes::is_absent(change, &schedule.session.record().facts);
    match job.goal {
        _ if job.expected.iter().any(is_absent) => return Ok(()),
        Goal::Check => return Ok(()),
        Goal::Time { meets_periodic_work, .. } => return schedule.time_the_full_step(meets_periodic_work),
        Goal::Diagnose | Goal::Tune | Goal::Search(_) => {}
    }
    schedule.alternate()?;
    if schedule.reach_epoch_end()? {
        schedule.alternate()?;
    }
    schedule.session.reach_periodic_work()?;
    if let Some(length) = job.soak {
        schedule.soak(length)?;
    }
    waste::confirm_growth(schedule.session)?;
    let replays = schedule.session.can_replay();
    if replays {
        schedule.look_into_the_step()?;
    }
    if job.tunes() {
        tuning::tune(schedule.session, job)?;
    }
    if !waste::compare(schedule.session, job, false)? {
        return Ok(());
    }
    if replays {
        schedule.drain_the_loader()?;
    }
    schedule.cold.confirm(schedule.session)?;
    if !(inside_step::look(schedule.session, job)? && waste::compare(schedule.session, job, true)?) {
        return Ok(());
    }
    tuning::find_edits_for_audio(schedule.session)?;
    // One look at it would be the least precise figure in a gate.
    if !job.is_precise() {
        schedule.session.end_epoch_early()?;
    }
    schedule.session.command(Command::Finish).map(drop)
}

struct Schedule<'a, 'b> {
    session: &'a mut Session<'b>,
    job: &'a Job,
    began: f64,
    rounds: u32,
    cold: Cold,
}

impl Schedule<'_, '_> {
    fn elapsed(&self) -> f64 {
        self.session.now() - self.began
    }

    fn window_seconds(&self) -> f64 {
        let has_gpu = !self.session.recording.machine.gpus.is_empty() && !self.session.record().facts.model.is_on_cpu();
        let usual = match has_gpu {
            true => WINDOW_WITH_GPU,
            // The calibration runs between windows.
            false if self.job.is_precise() && self.session.workers(None) == 0 => WINDOW / 2.0,
            false => WINDOW,
        };
        // Short rounds cancel drift best, but with workers each change of stage takes time.
        let longest = if self.session.workers(None) > 0 { 4 } else { 1 };
        (usual * f64::from(self.rounds.clamp(1, longest))).min(self.job.budget().as_secs_f64() / 24.0)
    }

    fn effort(&self) -> usize {
        if self.job.precision == Precision::Baseline { BASELINE_EFFORT } else { 1 }
    }

    fn judgement(&self) -> Option<Judgement> {
        Evidence::of_job(&self.session.recording).map(|evidence| judge(&evidence))
    }

    fn cost(&self, block: &Block, windows: usize) -> f64 {
        let batches = self.session.batches_for(block) as f64;
        windows as f64 * block.seconds.max(batches * self.session.seconds_per_batch(block.stage, None))
    }

    fn warm_up(&mut self) -> Result<(), Stop> {
        let block = Block { label: "warm-up", ..Block::of(FullStep, Role::WarmUp, WINDOW / 2.0) };
        let step = |window: &Window| ratio(window.times.seconds - window.times.wait, window.times.batches as f64);
        self.session.window(&block, 1, 0)?;
        loop {
            let windows = &self.session.record().windows;
            let elapsed = self.elapsed();
            let is_level = match &windows[..] {
                [.., earlier, later] => step(later) >= step(earlier).map(|seconds| STILL_FALLING * seconds),
                _ => false,
            };
            if (is_level && elapsed > 1.5 * WINDOW) || elapsed > self.job.budget().as_secs_f64() / 8.0 {
                break;
            }
            self.session.block(&block, 1)?;
        }
        self.session.command(Command::Locate).map(drop)
    }

    fn alternate(&mut self) -> Result<(), Stop> {
        while !self.has_enough() {
            let seconds = self.window_seconds();
            let (full, cached) = (Block::of(FullStep, Role::Measured, seconds), self.second_block(seconds));
            let affordable = 0.75 * self.session.time_left() / (self.cost(&full, 1) + self.cost(&cached, 1));
            let windows = match self.rounds {
                0 => (affordable as usize).clamp(2, WINDOWS_IN_BLOCK),
                _ if affordable < (WINDOWS_IN_BLOCK + 1) as f64 => break,
                _ => WINDOWS_IN_BLOCK,
            };
            let evicted = self.cold.evict(self.session)?;
            self.session.lead_in(&full, evicted)?;
            self.session.block(&full, windows)?;
            if self.cold.withdraw_if_cached(self.session, windows)? {
                continue;
            }
            self.rounds += 1;
            if self.rounds >= 2 && self.is_settled_but_for_precision() {
                self.sharpen(&full)?;
                if self.stall_dwarfs_drift() && self.has_enough() {
                    break;
                }
            }
            self.cached_block(&cached, windows)?;
        }
        Ok(())
    }

    fn time_the_full_step(&mut self, meets_periodic_work: bool) -> Result<(), Stop> {
        let full = Block::of(FullStep, Role::Measured, self.window_seconds());
        let evicted = self.cold.evict(self.session)?;
        self.session.lead_in(&full, evicted)?;
        self.session.block(&full, WINDOWS_IN_BLOCK)?;
        self.sharpen(&full)?;
        let restarts =
            self.session.workers(None) > 0 && self.session.record().facts.loader.persistent_workers != Some(true);
        if (restarts || meets_periodic_work) && self.session.can_replay() {
            self.reach_epoch_end()?;
        }
        if meets_periodic_work {
            self.session.reach_periodic_work()?;
            self.session.end_epoch_early()?;
        }
        Ok(())
    }

    fn is_settled_but_for_precision(&self) -> bool {
        // More steps would reach files that are cached by now, and a gate has a precision of its own.
        let is_exempt = |judgement: Judgement| judgement.open || judgement.ruling == Ruling::Storage;
        !(self.job.cold || self.job.is_precise() || self.judgement().is_none_or(is_exempt))
    }

    /// Goes on with the full step until its time is known well enough to print, and to predict gains from.
    fn sharpen(&mut self, full: &Block) -> Result<(), Stop> {
        let Target { margin, least, most } = STEP_PRECISION;
        let is_sharp = |evidence: Evidence| {
            let (seconds, found) = (evidence.full.seconds(), evidence.full.total.relative_margin());
            let most = if found.is_some_and(|found| found > ROUGH * margin) { ROUGH * most } else { most };
            seconds >= most || (seconds >= least && found.is_some_and(|found| found <= margin))
        };
        let reserve = self.session.time_left() * 0.75;
        while !Evidence::of_job(&self.session.recording).is_none_or(is_sharp)
            && self.session.time_left() - self.cost(full, 1) > reserve
        {
            self.session.block(full, 1)?;
        }
        Ok(())
    }

    fn stall_dwarfs_drift(&self) -> bool {
        let cached = Evidence::of_job(&self.session.recording).and_then(|evidence| evidence.cached);
        self.judgement().is_some_and(|judgement| judgement.ruling.is_data_side())
            && cached.and_then(|cached| cached.total.relative_margin()).is_some_and(|margin| margin <= STEADY)
    }

    /// What the full step is set against: replayed batches, or else samples of the full step's own stacks.
    fn second_block(&self, seconds: f64) -> Block<'static> {
        match self.session.can_replay() {
            true => Block::of(CachedBatch, Role::Measured, seconds),
            false => Block { label: "inside the full step", ..Block::of(FullStep, Role::Profiled, seconds) },
        }
    }

    fn cached_block(&mut self, block: &Block, windows: usize) -> Result<(), Stop> {
        if block.role == Role::Profiled {
            // In one window, since on a GPU each half of it is looked at in another way.
            let batches = windows as u64 * self.session.batches_for(block);
            return self.session.window(block, batches.max(2), 0).map(drop);
        }
        self.session.let_workers_rest()?;
        self.session.block(block, windows).map(drop)
    }

    fn has_enough(&self) -> bool {
        let Some(evidence) = Evidence::of_job(&self.session.recording) else { return false };
        let (judgement, full) = (judge(&evidence), &evidence.full);
        if !self.job.expected.is_empty() && self.rounds >= ROUNDS_AFTER_A_FIX {
            return true;
        }
        if judgement.ruling == Ruling::Unsure(Doubt::Unexplained) {
            return self.rounds >= ROUNDS_FOR_THE_UNEXPLAINED;
        }
        let saw_bursts = full.seconds() >= *HEALTHY_SECONDS.start()
            && (full.batches() >= HEALTHY_BATCHES || full.seconds() >= *HEALTHY_SECONDS.end());
        let Target { margin, least, most } = GATE_PRECISION;
        let (least, most) = (least * self.effort() as f64, most * self.effort() as f64);
        let enough_windows = GATE_WINDOWS * self.effort();
        let is_precise = full.seconds() >= least
            && (full.total.relative_margin().is_some_and(|found| found <= margin)
                || full.windows.len() >= enough_windows);
        !judgement.open
            && (self.rounds >= 2 || (self.elapsed() > LONG_ROUND && full.seconds() >= LONG_ROUND / 2.0))
            && (judgement.ruling.is_data_side() || saw_bursts)
            && (!self.job.is_precise() || is_precise || full.seconds() >= most)
    }

    /// Replays up to the epoch's end and crosses it for real, if it is near. False if it did not.
    fn reach_epoch_end(&mut self) -> Result<bool, Stop> {
        let record = self.session.record();
        let crossed = record.windows.iter().any(|window| window.stage == FullStep && !window.times.restart.is_empty());
        let position = record.windows.last().and_then(|window| window.times.position);
        let Some(left) =
            record.facts.loader.batches_per_epoch.zip(position).map(|(all, done)| all.saturating_sub(done))
        else {
            return Ok(false);
        };
        let crossing = 2 + u64::from(self.session.workers(None));
        let cost = left as f64 * self.session.step_seconds()
            + crossing as f64 * self.session.seconds_per_batch(FullStep, None);
        // A second epoch would find samples in the cache, and hide a slow disk from the last stage.
        let on_storage = self.judgement().is_some_and(|judgement| judgement.ruling == Ruling::Storage);
        if crossed
            || on_storage
            || record.facts.loader.endless
            || cost > TIME_TO_REACH_EPOCH_END.min(self.session.time_left() / 3.0)
            || (cost > QUICK_CROSSING && !self.job.is_precise() && self.session.epoch_end_is_plain()?)
        {
            return Ok(false);
        }
        let block = |stage| Block { label: "epoch end", ..Block::of(stage, Role::LeadIn, 0.0) };
        self.session.progress.show("epoch end", "");
        if left > 1 {
            self.session.window(&block(CachedBatch), left - 1, 0)?;
        }
        self.session.window(&block(FullStep), crossing, 0)?;
        Ok(true)
    }

    fn soak(&mut self, length: Duration) -> Result<(), Stop> {
        self.session.trainers.deadline += length;
        let seconds = (length.as_secs_f64() / SOAK_WINDOWS).max(0.5);
        let (block, began) = (Block { label: "soak", ..Block::of(FullStep, Role::Soak, seconds) }, self.session.now());
        self.session.lead_in(&block, false)?;
        while self.session.now() - began < length.as_secs_f64() {
            self.session.block(&block, 1)?;
        }
        // Whatever changed meanwhile may have changed the step itself.
        self.cached_block(&self.second_block(self.window_seconds()), 2 * WINDOWS_IN_BLOCK)
    }

    fn look_into_the_step(&mut self) -> Result<(), Stop> {
        let profiled =
            Block { label: "inside the cached step", ..Block::of(CachedBatch, Role::Profiled, 2.0 * WINDOW) };
        if self.cost(&profiled, 2) > self.session.time_left() / 2.0 {
            return Ok(());
        }
        self.session.let_workers_rest()?;
        let least = if self.session.record().facts.model.is_on_gpu() { 4 } else { 1 };
        self.session.window(&profiled, self.session.batches_for(&profiled).max(least), 0)?;
        let alone = Block { label: "cached batch, ranks alone", ..Block::of(CachedBatch, Role::Alone, WINDOW) };
        let exchanges = self.session.trainers.members.iter().all(|member| member.rank.exchanges_gradients);
        if exchanges && self.cost(&alone, WINDOWS_IN_BLOCK) < self.session.time_left() / 2.0 {
            self.session.block(&alone, WINDOWS_IN_BLOCK)?;
        }
        Ok(())
    }

    fn drain_the_loader(&mut self) -> Result<(), Stop> {
        let is_data_side = self.judgement().is_some_and(|judgement| judgement.ruling.is_data_side());
        let has_gpu = self.session.record().facts.model.is_on_gpu();
        // Where the loader is the bottleneck, its breakdown needs more samples.
        let seconds = if self.job.is_precise() {
            self.window_seconds()
        } else if has_gpu {
            0.6
        } else if is_data_side {
            0.4
        } else {
            WINDOW / 2.0
        };
        let block = Block::of(LoaderOnly, Role::Measured, seconds.min(self.job.budget().as_secs_f64() / 24.0));
        self.session.lead_in(&block, true)?;
        let is_custom = self.session.record().facts.loader.kind == LoaderKind::Custom;
        let (least, most) = match self.job.is_precise() {
            true => (GATE_PRECISION.least / 2.0 * self.effort() as f64, GATE_WINDOWS * self.effort()),
            false => (seconds * if is_custom { 3.0 } else { 2.0 }, 3 * WINDOWS_IN_BLOCK),
        };
        for done in 0..most {
            let conflicts =
                || self.judgement().is_some_and(|judgement| judgement.ruling == Ruling::Unsure(Doubt::Conflict));
            let drained: f64 =
                self.session.record().windows.iter().rev().take(done).map(|window| window.usage.seconds).sum();
            if (done >= WINDOWS_IN_BLOCK && drained >= least && !conflicts())
                || (done > 0 && self.cost(&block, 2) > self.session.time_left())
            {
                break;
            }
            self.session.block(&block, 1)?;
        }
        Ok(())
    }
}
