//! Pass or fail, for CI.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Report, layout, regression};
use crate::diagnosis::case::verdict::Bottleneck;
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

impl GateStatus {
    pub fn label(self) -> &'static str {
        match self {
            GateStatus::Passed => "passed",
            GateStatus::Failed => "FAILED",
            GateStatus::Undecided => "UNDECIDED",
        }
    }
}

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
        // Whether each passes, and why. `None` where its figure was not measured.
        let mut checks: Vec<(&str, Option<(bool, String)>)> = Vec::new();
        if !self.fail_on.is_empty() {
            let why = format!("the bottleneck is {}", verdict.bottleneck.label());
            checks.push(("fail-on", Some((!self.fail_on.contains(&verdict.bottleneck), why))));
        }
        if let Some(most) = self.max_stall {
            let why = |share| format!("data costs {} of a step, and the limit is {}", percent(share), percent(most));
            checks.push(("max-stall", verdict.stall_share.map(|share| (share <= most, why(share)))));
        }
        if let Some(least) = self.min_samples_per_second {
            let check = |rate| (rate >= least, format!("{} samples/s, and the minimum is {least}", layout::rate(rate)));
            checks.push(("min-samples-per-second", full.samples_per_second.map(check)));
        }
        if let Some((baseline, most)) = &self.baseline {
            checks.push(("max-regression", regression::check(baseline, report, *most)));
        }
        let is_open = verdict.bottleneck == Bottleneck::Inconclusive;
        let result = |(gate, check): (&str, _)| {
            let (outcome, why) = match check {
                Some((false, why)) if gate != "max-stall" || !is_open => (GateStatus::Failed, why),
                _ if is_open => (GateStatus::Undecided, String::from("the run was inconclusive")),
                Some((_, why)) => (GateStatus::Passed, why),
                None => (GateStatus::Undecided, "its figure was not measured".into()),
            };
            GateResult { gate: gate.into(), outcome, reason: format!("--{gate}: {why}.") }
        };
        checks.into_iter().map(result).collect()
    }
}
