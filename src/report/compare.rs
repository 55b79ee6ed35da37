//! Sets two reports side by side.

use serde::Serialize;

use super::Report;
use super::layout::ABSENT;
pub use super::wording::comparison::layout;
use super::wording::setup;
use crate::diagnosis::case::verdict::Bottleneck;
use crate::diagnosis::estimate::{Estimate, ratio};
use crate::diagnosis::findings::StageFigures;
use crate::diagnosis::speed::{self, Speed};
use crate::recording::timing::Stage;

/// An interval covers the noise within a run. Two runs differ by about this much more.
const BETWEEN_RUNS: f64 = 0.03;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Comparison {
    pub schema_version: u32,
    pub bottleneck: Pair<Bottleneck>,
    pub stages: Vec<StageChange>,
    pub differences: Vec<Difference>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Pair<T> {
    pub before: T,
    pub after: T,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct StageChange {
    pub stage: Stage,
    #[serde(flatten)]
    pub figures: Pair<StageFigures>,
    /// In samples a second, so that it holds across batch sizes.
    pub speedup: Option<f64>,
    pub beyond_noise: Option<bool>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Difference {
    pub name: String,
    #[serde(flatten)]
    pub values: Pair<String>,
}

/// The later time for a sample over the earlier.
pub fn slowdown(before: &StageFigures, after: &StageFigures) -> Option<Estimate> {
    let per_batch =
        |figures: &StageFigures| Some(Estimate { mean: figures.seconds_per_batch?, margin: figures.margin_seconds });
    let batches = per_batch(after)?.over(&per_batch(before)?)?;
    let samples =
        before.samples_per_second.zip(after.samples_per_second).and_then(|(before, after)| ratio(before, after));
    let mean = samples.unwrap_or(batches.mean);
    Some(Estimate { mean, margin: batches.relative_margin().map(|margin| margin * mean) })
}

pub fn of(before: &Report, after: &Report) -> Comparison {
    let pairs = before.findings.stages.each().into_iter().zip(after.findings.stages.each());
    let stages = pairs.map(|((stage, before), (_, after))| {
        let change = slowdown(before, after);
        StageChange {
            stage,
            figures: Pair { before: before.clone(), after: after.clone() },
            speedup: change.and_then(|change| ratio(1.0, change.mean)),
            beyond_noise: change.and_then(|change| {
                let margin = Some(change.margin?.hypot(BETWEEN_RUNS * change.mean));
                Some(speed::decide(&Estimate { margin, ..change }) != Speed::Undecided)
            }),
        }
    });
    // Free memory and the estimate of the data's size differ between any two runs.
    let steady = |report: &Report| {
        let mut report = report.clone();
        report.machine.usable_memory_bytes = 0;
        report.data.iter_mut().for_each(|data| data.bytes = 0);
        setup::facts(&report)
    };
    let (old, new, shown) = (steady(before), steady(after), [before, after].map(setup::facts));
    let value = |facts: &[(String, String)], name: &str| {
        facts.iter().find(|fact| fact.0 == name).map_or(ABSENT.into(), |fact| fact.1.clone())
    };
    let names =
        old.iter().chain(new.iter().filter(|fact| old.iter().all(|known| known.0 != fact.0))).map(|fact| &fact.0);
    let differences = names.filter(|name| value(&old, name) != value(&new, name)).map(|name| Difference {
        name: name.clone(),
        values: Pair { before: value(&shown[0], name), after: value(&shown[1], name) },
    });
    Comparison {
        schema_version: super::SCHEMA_VERSION,
        bottleneck: Pair { before: before.findings.verdict.bottleneck, after: after.findings.verdict.bottleneck },
        stages: stages.collect(),
        differences: differences.collect(),
    }
}
