//! Times fresh launches of two versions in turn. No other launch is part of the proof.

use super::{Launcher, Version};
use crate::diagnosis::estimate::{Estimate, mean};
use crate::diagnosis::evidence::Evidence;
use crate::diagnosis::speed::{self, PAIRS, Pairs, Speed};
use crate::recording::Recording;
use crate::recording::ending::Status;
use crate::supervisor::job::Goal;

/// What is known before the first launch.
#[derive(Debug, Clone, Default)]
pub struct Terms {
    /// Seconds for a batch of evaluating and saving, to count on both sides. With `None`, each launch measures its own.
    pub periodic: Option<f64>,
    /// The share of the time that the change could remove allows no more than this.
    pub ceiling: Option<f64>,
    /// Which versions are faster after their first epoch.
    pub caches: (bool, bool),
    /// Whether the cost of filling the cache is known already.
    pub skips_first_epoch: bool,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Timing {
    /// In seconds for a batch of the original's size.
    pub pairs: Pairs,
    pub ceiling: Option<f64>,
    /// The speed-up of the first epoch, from one pair, where a cache makes it differ.
    pub first_epoch: Option<f64>,
    pub failure: Option<Failure>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Failure {
    Interrupted,
    /// With the launch's message.
    Failed(String),
    /// It ended before a step was timed, or a change was not in force.
    NotTimed,
}

/// One launch.
#[derive(Clone, Copy)]
struct Lap {
    steady: f64,
    periodic: Option<f64>,
    batch_size: Option<u64>,
}

impl Timing {
    pub fn measure(launcher: &mut dyn Launcher, before: &Version, after: &Version, terms: &Terms) -> Timing {
        let mut timing = Timing { ceiling: terms.ceiling, ..Timing::default() };
        timing.failure = timing.take_pairs(launcher, before, after, terms).err();
        timing
    }

    fn take_pairs(
        &mut self,
        launcher: &mut dyn Launcher,
        before: &Version,
        after: &Version,
        terms: &Terms,
    ) -> Result<(), Failure> {
        let has_cache = (terms.caches.0 || terms.caches.1) && !terms.skips_first_epoch;
        while !self.pairs.are_enough() {
            let done = self.pairs.0.len();
            launcher.expect(2 * (PAIRS.0.saturating_sub(done).max(1) + usize::from(has_cache)));
            // Before and after, then after and before, so that a steady drift cancels.
            self.pairs.0.push(pair(launcher, before, after, terms, done % 2 == 1)?);
        }
        if has_cache {
            let (before, after) =
                pair(launcher, before, after, &Terms { caches: (false, false), ..terms.clone() }, false)?;
            self.first_epoch = Some(before / after);
        }
        Ok(())
    }

    pub fn launches(&self) -> usize {
        2 * self.pairs.0.len()
    }

    pub fn speedup(&self) -> Option<Estimate> {
        let found = self.pairs.speedup()?;
        let mean = found.mean.min(self.ceiling.unwrap_or(f64::INFINITY));
        Some(Estimate { mean, margin: found.relative_margin().map(|margin| margin * mean) })
    }

    pub fn speed(&self) -> Speed {
        self.speedup().filter(|_| self.failure.is_none()).map_or(Speed::Undecided, |speedup| speed::decide(&speedup))
    }

    /// Before and after, in the ratio of the speed-up.
    pub fn seconds_per_batch(&self) -> Option<(f64, f64)> {
        let before = mean(self.pairs.0.iter().map(|pair| pair.0.ln()))?.exp();
        Some((before, before / self.speedup()?.mean))
    }
}

fn pair(
    launcher: &mut dyn Launcher,
    before: &Version,
    after: &Version,
    terms: &Terms,
    is_reversed: bool,
) -> Result<(f64, f64), Failure> {
    let mut lap = |is_after: bool| {
        let (version, revisits) = if is_after { (after, terms.caches.1) } else { (before, terms.caches.0) };
        let recording = launcher.run(version, Goal::Time { revisits, meets_periodic_work: terms.periodic.is_none() });
        Lap::of(&recording.map_err(|error| Failure::Failed(format!("{error:#}")))?)
    };
    let (first, second) = (lap(is_reversed)?, lap(!is_reversed)?);
    let (before, after) = if is_reversed { (second, first) } else { (first, second) };
    // Periodic work that only one launch has met counts for both.
    let total = |one: Lap, other: Lap| one.steady + terms.periodic.or(one.periodic).or(other.periodic).unwrap_or(0.0);
    let batches = before.batch_size.zip(after.batch_size).map_or(1.0, |(before, after)| before as f64 / after as f64);
    Ok((total(before, after), total(after, before) * batches))
}

impl Lap {
    fn of(recording: &Recording) -> Result<Lap, Failure> {
        match recording.ending.status {
            Status::Interrupted => return Err(Failure::Interrupted),
            Status::BrokeOff => return Err(Failure::Failed(recording.ending.last_words())),
            _ => {}
        }
        let evidence = Evidence::of_job(recording).ok_or(Failure::NotTimed)?;
        let (full, has_seen_an_end) = (&evidence.full, evidence.boundary.epoch_end.is_some());
        Ok(Lap {
            steady: full.total.mean - full.epoch_end,
            periodic: Some(full.epoch_end).filter(|&seconds| seconds > 0.0 || has_seen_an_end),
            batch_size: evidence.facts.loader.batch_size,
        })
    }
}
