//! Sentences that are made from a saved report's figures as it is shown.

use super::resizing::WITH_NO_COPY;
use super::*;
use crate::diagnosis::thresholds::{AS_GOOD, WORTH_FIXING};
use crate::report::findings::{Cause, Tuning, Verdict};

/// The forecast's errors have been within this factor on the benchmarks, which it was adjusted to.
const FORECAST_ERROR: f64 = 1.2;

/// A gain that instant loading would beat is not put above that.
pub fn at_most(gain: f64, verdict: Option<&Verdict>) -> f64 {
    let ceiling = verdict.and_then(|verdict| verdict.max_speedup).filter(|&most| most >= gain);
    ceiling.unwrap_or(f64::MAX).min(gain * FORECAST_ERROR)
}

/// `3.9x to 5.6x`.
pub fn predicted(gain: f64, verdict: Option<&Verdict>) -> String {
    let (low, high) = ((gain / FORECAST_ERROR).max(1.0), at_most(gain, verdict));
    if gain < AS_GOOD { "none".into() } else { format!("{} to {}", speedup(low), speedup(high)) }
}

pub fn epoch(verdict: &Verdict) -> String {
    let gain =
        verdict.max_speedup.filter(|&gain| gain >= WORTH_FIXING && verdict.bottleneck != Bottleneck::Inconclusive);
    match (verdict.epoch_seconds, verdict.epoch_seconds_with_free_data, gain) {
        (Some(now), Some(then), Some(gain)) => {
            let (now, then, gain) = (duration(now), duration(then), speedup(gain));
            format!("An epoch takes {now}. With instant data loading it would take {then} ({gain}).")
        }
        (Some(now), ..) => format!("An epoch takes {}.", duration(now)),
        (None, _, Some(gain)) => format!("With instant data loading, training would be {} as fast.", speedup(gain)),
        _ => String::new(),
    }
}

pub fn cause(cause: &Cause, verdict: Option<&Verdict>) -> String {
    let gain = if_some(cause.speedup.filter(|_| !cause.is_ceiling), |gain| match cause.measured {
        true => format!(" Measured gain: {}.", speedup(gain)),
        false => format!(" Predicted gain: {}.", predicted(gain, verdict)),
    });
    let effect = if_some(cause.effect, |effect| match effect {
        Effect::Unchecked => " Its effect on the results was not checked: run stallcheck verify after the edit.".into(),
        Effect::Differs => " It changes what the model learns.".into(),
        _ => format!(" It gives {}.", step::effect(effect)),
    });
    let (fix, lesser) = cause.fix.split_at(cause.fix.find(&format!(" {WITH_NO_COPY}")).unwrap_or(cause.fix.len()));
    format!("{}{} {fix}", cause.evidence, by_hand::citation(cause)).trim_end().to_owned() + &gain + &effect + lesser
}

pub fn tuning(tuning: &Tuning) -> String {
    match (&tuning.line_to_paste, tuning.measured_speedup) {
        (Some(line), Some(gain)) => format!("Measured {} as fast with: {line}", speedup(gain)),
        (None, Some(_)) => "No other setting beat the current ones.".into(),
        _ => "No other setting could be tried.".into(),
    }
}
