//! Sentences that are made from a saved report's figures as it is shown.

use super::resizing::WITH_NO_COPY;
use super::step;
use crate::diagnosis::case::verdict::Bottleneck;
use crate::diagnosis::thresholds::WORTH_FIXING;
use crate::recording::change::Effect;
use crate::report::findings::{Cause, Tuning, Verdict};
use crate::units::{duration, speedup};

pub fn epoch(verdict: &Verdict) -> String {
    let gain =
        verdict.max_speedup.filter(|&gain| gain >= WORTH_FIXING && verdict.bottleneck != Bottleneck::Inconclusive);
    match (verdict.epoch_seconds, verdict.epoch_seconds_with_free_data, gain) {
        (Some(now), Some(then), Some(gain)) => {
            format!("With free data an epoch would take {}, not {} ({}).", duration(then), duration(now), speedup(gain))
        }
        (Some(now), ..) => format!("An epoch takes {}.", duration(now)),
        (None, _, Some(gain)) => format!("With free data training would be {} as fast.", speedup(gain)),
        _ => String::new(),
    }
}

pub fn cause(cause: &Cause) -> String {
    let (effect, warning) = match cause.effect {
        Some(Effect::Unchecked) => {
            (None, " Its effect on the results was not checked: after the edit, stallcheck verify does that.")
        }
        Some(Effect::Differs) => (None, " It changes what the model learns."),
        effect => (effect.map(step::effect), ""),
    };
    let gain = match cause.speedup {
        Some(gain) => {
            let effect = effect.map(|effect| format!(", with {effect}")).unwrap_or_default();
            format!(" {} gain: {}{effect}.", if cause.measured { "Measured" } else { "Predicted" }, speedup(gain))
        }
        None => effect.map(|effect| format!(" It gives {effect}.")).unwrap_or_default(),
    };
    let (fix, lesser) = cause.fix.split_at(cause.fix.find(&format!(" {WITH_NO_COPY}")).unwrap_or(cause.fix.len()));
    format!("{} {fix}", cause.evidence).trim_end().to_owned() + &gain + warning + lesser
}

pub fn tuning(tuning: &Tuning) -> String {
    match (&tuning.line_to_paste, tuning.measured_speedup) {
        (Some(line), Some(gain)) => format!("Measured {} as fast with: {line}", speedup(gain)),
        (None, Some(_)) => "No other setting beat the present ones.".into(),
        _ => "No other setting could be tried.".into(),
    }
}
