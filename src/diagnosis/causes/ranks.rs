//! Causes that only a job of several ranks has.

use super::rule::{Priority, Rule, Side};
use super::{Cause, CauseId, Figures, Remedy};
use crate::diagnosis::case::Case;
use crate::diagnosis::case::ranks;
use crate::diagnosis::case::verdict::Bottleneck;
use crate::diagnosis::estimate::ratio;
use crate::diagnosis::thresholds::{HOST_OVERHEAD, WORTH_FIXING};

pub const RULES: &[Rule] = &[
    Rule::new(CauseId::Communication, Side::Compute, communication),
    Rule::new(CauseId::Straggler, Side::Either, straggler).ranked(Priority::First),
];

fn straggler(case: &Case) -> Option<Cause> {
    let bottleneck = case.ruling().bottleneck();
    let lag = ranks::lag(case).filter(|_| bottleneck != Bottleneck::Inconclusive)?;
    let full = case.evidence.full.total.mean;
    let gain = ratio(full, full - (lag.own - lag.typical)).unwrap_or(WORTH_FIXING);
    let (remedy, gain) = match lag.on_data {
        true => (Remedy::CompareRanksData, gain.min(case.max_speedup()?)),
        false => (Remedy::CompareRanksStep, gain),
    };
    Some(Cause::new(Figures::Straggler { lag, bottleneck }, remedy).predicted(case, gain))
}

fn communication(case: &Case) -> Option<Cause> {
    let (exchange, share) = ranks::exchange(case).filter(|found| found.1 >= HOST_OVERHEAD)?;
    // Accumulating over four steps saves three exchanges.
    let gain = case.pipeline.speedup(|pipeline| pipeline.scale_step(1.0 - 0.75 * share));
    Some(Cause::new(Figures::Communication { exchange, share }, Remedy::AccumulateGradients).predicted(case, gain))
}
