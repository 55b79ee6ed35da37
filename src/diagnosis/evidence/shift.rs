//! Finds the point at which a run became lastingly slower or faster.

use crate::diagnosis::estimate::{Estimate, ratio};
use crate::diagnosis::thresholds::SLOWDOWN;
use crate::recording::timing::Stage;
use crate::recording::{RankRecord, Role, Window};

/// On each side of a shift, so that each has an interval.
const MIN_WINDOWS: usize = 3;

#[derive(Debug, Clone)]
pub struct Shift<'a> {
    pub before: Vec<&'a Window>,
    pub after: Vec<&'a Window>,
    pub slower: bool,
}

impl Shift<'_> {
    pub fn at(&self) -> f64 {
        self.after[0].usage.at
    }
}

pub fn timed_full_steps(record: &RankRecord) -> Vec<&Window> {
    let timed = |w: &&Window| matches!(w.role, Role::Measured | Role::Soak) && w.trial.is_none() && w.times.batches > 0;
    record.windows.iter().filter(|window| window.stage == Stage::FullStep).filter(timed).collect()
}

pub fn step_time(windows: &[&Window]) -> Option<Estimate> {
    Estimate::of_ratio(&windows.iter().map(|w| (w.times.seconds, w.times.batches as f64)).collect::<Vec<_>>())
}

/// The split that best separates two levels, if their intervals are apart.
pub fn find<'a>(windows: &[&'a Window]) -> Option<Shift<'a>> {
    let levels: Vec<f64> = windows.iter().map(|w| (w.times.seconds.max(1e-9) / w.times.batches as f64).ln()).collect();
    let (total, n) = (levels.iter().sum::<f64>(), levels.len() as f64);
    let separation = |split: usize| {
        let (early, k) = (levels[..split].iter().sum::<f64>(), split as f64);
        (early / k - (total - early) / (n - k)).powi(2) * k * (n - k)
    };
    let splits = MIN_WINDOWS..=windows.len().checked_sub(MIN_WINDOWS)?;
    let (before, after) = windows.split_at(splits.max_by(|&a, &b| separation(a).total_cmp(&separation(b)))?);
    let (early, late) = (step_time(before)?, step_time(after)?);
    let factor = ratio(early.mean.max(late.mean), early.mean.min(late.mean))?;
    let apart = (late.mean - early.mean).abs() > early.margin?.hypot(late.margin?);
    (apart && factor >= SLOWDOWN).then(|| Shift {
        before: before.to_vec(),
        after: after.to_vec(),
        slower: late.mean > early.mean,
    })
}
