//! Pass or fail, for CI.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Report, layout, regression};
use crate::diagnosis::findings::Bottleneck;
use crate::recording::Engine;
use crate::units::percent;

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
    pub outcome: Outcome,
    pub reason: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Passed,
    Failed,
    Undecided,
}

impl Outcome {
    pub fn label(self) -> &'static str {
        match self {
            Outcome::Passed => "passed",
            Outcome::Failed => "FAILED",
            Outcome::Undecided => "UNDECIDED",
        }
    }
}

/// Whether it passes, and why. `None` where the figure was not measured.
type Check = Option<(bool, String)>;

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
            let reason = format!("the bottleneck is {}", verdict.bottleneck.label());
            checks.push(("fail-on", Some((!self.fail_on.contains(&verdict.bottleneck), reason))));
        }
        if let Some(most) = self.max_stall {
            let check = |stall| {
                (stall <= most, format!("data costs {} of a step, and the limit is {}", percent(stall), percent(most)))
            };
            checks.push(("max-stall", verdict.stall_share.map(check)));
        }
        if let Some(least) = self.min_samples_per_second {
            let check = |rate| (rate >= least, format!("{} samples/s, and the least is {least}", layout::rate(rate)));
            checks.push(("min-samples-per-second", full.samples_per_second.map(check)));
        }
        if let Some((baseline, most)) = &self.baseline {
            checks.push(("max-regression", regression::check(baseline, report, *most)));
        }
        let result = |(gate, check): (&str, Check)| {
            let (outcome, reason) = match check {
                Some((false, reason)) if gate != "max-stall" || verdict.bottleneck != Bottleneck::Inconclusive => {
                    (Outcome::Failed, reason)
                }
                _ if verdict.bottleneck == Bottleneck::Inconclusive => {
                    (Outcome::Undecided, "the run was inconclusive".into())
                }
                Some((_, reason)) => (Outcome::Passed, reason),
                None => (Outcome::Undecided, "its figure was not measured".into()),
            };
            GateResult { gate: gate.into(), outcome, reason: format!("--{gate}: {reason}.") }
        };
        checks.into_iter().map(result).collect()
    }
}
