//! Pass or fail, for CI.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Report, regression, wording};
use crate::diagnosis::case::verdict::Bottleneck;
use crate::recording::Engine;
use crate::recording::timing::Stage;

#[derive(Debug, Clone, Default)]
pub struct Gates {
    pub fail_on: Vec<Bottleneck>,
    pub max_stall: Option<f64>,
    pub min_samples_per_second: Option<f64>,
    /// With the largest regression that passes.
    pub baseline: Option<(Report, f64)>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GateResult {
    /// The flag, without its dashes.
    pub gate: String,
    pub outcome: GateStatus,
    pub reason: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum GateStatus {
    Passed,
    Failed,
    Undecided,
}

/// What an outcome rests on.
#[derive(Debug, Clone, Copy)]
pub enum Grounds {
    Bottleneck(Bottleneck),
    Stall {
        share: f64,
        most: f64,
    },
    Rate {
        samples_per_second: f64,
        least: f64,
    },
    /// `excess` is the slowdown beyond what the `machine`'s own slowdown excuses.
    Regression {
        stage: Stage,
        excess: f64,
        machine: Option<f64>,
        most: f64,
    },
    Inconclusive,
    Unmeasured,
}

/// Whether it passes, and why. `None` where the figure was not measured.
pub(super) type Check = Option<(bool, Grounds)>;

impl Gates {
    pub fn any(&self) -> bool {
        !self.fail_on.is_empty()
            || self.max_stall.is_some()
            || self.min_samples_per_second.is_some()
            || self.baseline.is_some()
    }

    pub fn check_engine(&self, engine: Engine) -> Result<()> {
        let Some((baseline, _)) = &self.baseline else { return Ok(()) };
        let [theirs, ours] = [baseline.run.engine, engine].map(|engine| format!("{engine:?}").to_lowercase());
        ensure!(
            theirs == ours,
            "the baseline's engine is {theirs} and this run's is {ours}, which measure different things; make a new baseline"
        );
        Ok(())
    }

    pub fn judge(&self, report: &Report) -> Vec<GateResult> {
        let (verdict, full) = (&report.findings.verdict, &report.findings.stages.full_step);
        let mut checks: Vec<(&str, Check)> = Vec::new();
        if !self.fail_on.is_empty() {
            let passes = !self.fail_on.contains(&verdict.bottleneck);
            checks.push(("fail-on", Some((passes, Grounds::Bottleneck(verdict.bottleneck)))));
        }
        if let Some(most) = self.max_stall {
            let check = |share| (share <= most, Grounds::Stall { share, most });
            checks.push(("max-stall", verdict.stall_share.map(check)));
        }
        if let Some(least) = self.min_samples_per_second {
            let check = |rate| (rate >= least, Grounds::Rate { samples_per_second: rate, least });
            checks.push(("min-samples-per-second", full.samples_per_second.map(check)));
        }
        if let Some((baseline, most)) = &self.baseline {
            checks.push(("max-regression", regression::check(baseline, report, *most)));
        }
        let result = |(gate, check): (&str, Check)| {
            let (outcome, grounds) = match check {
                Some((false, grounds)) if gate != "max-stall" || verdict.bottleneck != Bottleneck::Inconclusive => {
                    (GateStatus::Failed, grounds)
                }
                _ if verdict.bottleneck == Bottleneck::Inconclusive => (GateStatus::Undecided, Grounds::Inconclusive),
                Some((_, grounds)) => (GateStatus::Passed, grounds),
                None => (GateStatus::Undecided, Grounds::Unmeasured),
            };
            GateResult { gate: gate.into(), outcome, reason: wording::gates::reason(gate, grounds) }
        };
        checks.into_iter().map(result).collect()
    }
}
