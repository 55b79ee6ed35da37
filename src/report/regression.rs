//! Whether a run is slower than its baseline, on a machine that may be slower too. `docs/ci.md` gives the reasons.

use super::{Report, compare};
use crate::diagnosis::case::verdict::Bottleneck;
use crate::diagnosis::estimate::{Estimate, ratio};
use crate::diagnosis::findings::StageFigures;
use crate::diagnosis::speed::{self, Speed};
use crate::recording::timing::Stage;
use crate::units::percent;

/// Of the baseline's full step. A stage that is far shorter can double and cost nothing, and is timed less precisely.
const STAGE_MATTERS: f64 = 0.25;
/// Of its margin, by which a lesser stage must pass the limit: three stages are three chances of a false alarm.
const LESSER_STAGE_DOUBT: f64 = 0.5;

/// Whether it passes, and why. `None` where it cannot be told.
///
/// Every stage counts, since a slower model can hide behind a slow loader, and the other way round.
pub fn check(baseline: &Report, report: &Report, most: f64) -> Option<(bool, String)> {
    let whole = baseline.findings.stages.full_step.seconds_per_batch?;
    let change = |stage: Stage, before: &StageFigures, after: &StageFigures| {
        let slowdown = compare::slowdown(before, after)?;
        let machine =
            after.calibration_seconds.zip(before.calibration_seconds).and_then(|(now, then)| ratio(now, then));
        let excused = share_on_cpu(baseline, stage, before) * (machine.unwrap_or(1.0) - 1.0);
        let (excess, margin) = (slowdown.mean / (1.0 + excused) - 1.0, slowdown.relative_margin().unwrap_or(0.0));
        let limit = if stage == Stage::FullStep { most } else { most + LESSER_STAGE_DOUBT * margin };
        let speedup = Estimate { mean: 1.0 / (1.0 + excess), margin: Some(margin / (1.0 + excess)) };
        let fails = excess > limit && speed::decide(&speedup) == Speed::Slower;
        let allowance = match machine {
            Some(factor) => format!("allowing for a machine that takes {factor:.2}x as long"),
            None => "with no allowance for the machine's speed (make both reports with --precise)".into(),
        };
        let size = format!("{} {}", percent(excess.abs()), if excess < 0.0 { "faster" } else { "slower" });
        let (name, allowed) = (stage.label(), percent(most));
        let why = format!("the {name} stage is {size} than the baseline, {allowance}, and the limit is {allowed}");
        (before.seconds_per_batch? >= STAGE_MATTERS * whole).then_some((fails, excess <= most, why))
    };
    let pairs = baseline.findings.stages.each().into_iter().zip(report.findings.stages.each());
    let mut changes = pairs.map(|((stage, before), (_, after))| change(stage, before, after));
    let full = changes.next()??;
    let (fails, is_within, why) = if full.0 { full } else { changes.flatten().find(|other| other.0).unwrap_or(full) };
    (fails || is_within).then_some((!fails, why))
}

/// A slower CPU excuses only as much of a stage as ran on it. A thread that waits for a GPU only spins.
fn share_on_cpu(baseline: &Report, stage: Stage, figures: &StageFigures) -> f64 {
    let waits_for_gpu = baseline.run.facts.model.is_on_gpu()
        && (stage == Stage::CachedBatch
            || (stage == Stage::FullStep && baseline.findings.verdict.bottleneck == Bottleneck::Compute));
    if waits_for_gpu { 0.0 } else { figures.load.cpu_cores.unwrap_or(0.0).min(1.0) }
}
