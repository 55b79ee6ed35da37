//! The one rule for "faster". `fix`, `verify`, the trials, `compare` and the gates all ask here.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::diagnosis::estimate::{Estimate, mean, student_t};
use crate::diagnosis::thresholds::AS_GOOD;

/// The fewest pairs of launches, and the most.
pub const PAIRS: (usize, usize) = (3, 14);
/// Student's t at 99.5%, for 1 to 9 degrees of freedom. The interval is looked at after every pair, and each look is
/// a chance of a false alarm. With this width all the looks together stay within the 95%.
const T_FOR_MANY_LOOKS: [f64; 9] = [63.66, 9.92, 5.84, 4.60, 4.03, 3.71, 3.50, 3.36, 3.25];
/// From this many pairs on, a fifth of them at each end count only as far out as the next one.
const TRIMMED_FROM: usize = 6;
/// The standard error at which a gain that is sure is also known well enough to print.
const PRECISE: f64 = 0.05;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Speed {
    Faster,
    Slower,
    #[default]
    Undecided,
}

/// Of a speed-up. It is as wide on either side by ratio, so that twice as fast and half as fast are equally sure.
pub fn interval(speedup: &Estimate) -> Option<(f64, f64)> {
    let factor = 1.0 + speedup.relative_margin()?;
    Some((speedup.mean / factor, speedup.mean * factor))
}

pub fn decide(speedup: &Estimate) -> Speed {
    match interval(speedup) {
        Some((low, _)) if low > 1.0 => Speed::Faster,
        Some((_, high)) if high < 1.0 => Speed::Slower,
        _ => Speed::Undecided,
    }
}

/// Faster, and by enough to edit a script for.
pub fn is_worthwhile(speedup: &Estimate) -> bool {
    decide(speedup) == Speed::Faster && speedup.mean > AS_GOOD
}

/// Launches of two versions, made in turn. Each pair is their times, before and after.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Pairs(pub Vec<(f64, f64)>);

/// Of the logarithm of the speed-up.
struct Trimmed {
    mean: f64,
    error: f64,
    freedom: usize,
}

impl Pairs {
    /// A drift reaches both launches of a pair, and so cancels. An outlier is trimmed, by Tukey and McLaughlin's method.
    fn trimmed(&self) -> Option<Trimmed> {
        let mut logs = Vec::from_iter(self.0.iter().map(|(before, after)| (before / after).ln()));
        logs.sort_by(f64::total_cmp);
        let (all, cut) = (logs.len(), if logs.len() < TRIMMED_FROM { 0 } else { logs.len() / 5 });
        let middle = &logs[cut..all - cut];
        let (least, most, kept) = (*middle.first()?, *middle.last()?, middle.len());
        let pulled_in = || logs.iter().map(|log| log.clamp(least, most));
        let centre = mean(pulled_in())?;
        let squares: f64 = pulled_in().map(|log| (log - centre).powi(2)).sum();
        let error = (squares / (kept * (kept - 1).max(1)) as f64).sqrt();
        Some(Trimmed { mean: mean(middle.iter().copied())?, error, freedom: kept - 1 })
    }

    pub fn speedup(&self) -> Option<Estimate> {
        let Trimmed { mean, error, freedom } = self.trimmed()?;
        let t = (self.0.len() >= PAIRS.0).then(|| T_FOR_MANY_LOOKS[freedom.min(T_FOR_MANY_LOOKS.len()) - 1]);
        Some(Estimate { mean: mean.exp(), margin: t.map(|t| mean.exp() * (t * error).exp_m1()) })
    }

    /// Whether more pairs would tell nothing new.
    pub fn are_enough(&self) -> bool {
        let count = self.0.len();
        let Some((found, speedup)) = self.trimmed().zip(self.speedup()).filter(|_| count >= PAIRS.0) else {
            return false;
        };
        let is_negligible = found.mean.abs() + student_t(found.freedom) * found.error < AS_GOOD.ln();
        let error_at_last = found.error * (count as f64 / PAIRS.1 as f64).sqrt();
        let is_hopeless = count >= TRIMMED_FROM && found.mean.abs() < 1.5 * error_at_last;
        match decide(&speedup) {
            _ if count >= PAIRS.1 => true,
            Speed::Undecided => is_negligible || is_hopeless,
            _ => found.error <= PRECISE || count >= TRIMMED_FROM,
        }
    }
}
