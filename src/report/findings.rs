//! The diagnosis in words. These types are part of the JSON report, so their fields may grow but not change.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::step::{Model, StepTrials};
use crate::diagnosis::case::verdict::Bottleneck;
use crate::diagnosis::findings::{Grade, Load, Resource, Stages};
use crate::recording::SweepPoint;
use crate::recording::change::Effect;
use crate::recording::facts::{Place, Settings};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Findings {
    pub verdict: Verdict,
    pub stages: Stages,
    #[serde(default)]
    pub breakdown: Breakdown,
    #[serde(default)]
    pub what_would_help: Vec<Remedy>,
    #[serde(default)]
    pub answers: Vec<Answer>,
    /// With `--tune`.
    pub tuning: Option<Tuning>,
    /// Changes to the step that were tried: with `--tune`, and against a fault that was seen.
    pub step_trials: Option<StepTrials>,
    /// The inside of the step, where the verdict is compute.
    pub model: Option<Model>,
    /// With `--soak`.
    pub soak: Option<Soak>,
    /// With several ranks, or several GPUs in one process: a row for each GPU of each rank.
    #[serde(default)]
    pub ranks: Vec<RankRow>,
    /// From `watch`, which has no stages.
    pub observed: Option<Load>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Verdict {
    pub bottleneck: Bottleneck,
    /// What it rests on. Null in reports that an older build saved.
    pub grade: Option<Grade>,
    pub limited_by: Option<Resource>,
    /// The share of the full step that free data would save.
    pub stall_share: Option<f64>,
    /// Half the width of its 95% interval.
    pub stall_share_margin: Option<f64>,
    /// What free data would gain.
    pub max_speedup: Option<f64>,
    pub epoch_seconds: Option<f64>,
    pub epoch_seconds_with_free_data: Option<f64>,
    #[serde(default)]
    pub summary: String,
    /// What limits the verdict, such as a later epoch that will differ.
    #[serde(default)]
    pub caveats: Vec<String>,
    #[serde(default)]
    pub evidence: Vec<String>,
    /// Largest gain first.
    #[serde(default)]
    pub causes: Vec<Cause>,
    /// Changes that people try, and that would gain nothing here.
    #[serde(default)]
    pub will_not_help: Vec<String>,
    /// The first cause that only an edit of the code can remove.
    pub by_hand: Option<ByHand>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ByHand {
    /// Its id. The line and the gain are in `causes`.
    pub cause: String,
    /// The one that checks the edit against the last commit.
    pub command: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Cause {
    pub id: String,
    pub evidence: String,
    pub fix: String,
    pub place: Option<Place>,
    /// The text of the line at `place`.
    pub source: Option<String>,
    /// The library function that takes most of that line's time.
    pub call: Option<String>,
    /// Of the whole training, from this fix alone.
    pub speedup: Option<f64>,
    /// Half the width of its 95% interval. It covers the noise in the timings, and not the error of a prediction.
    pub speedup_margin: Option<f64>,
    /// False where `speedup` is a prediction.
    pub measured: bool,
    /// True where no fix is known, so that `speedup` is only the most that one could gain.
    pub is_ceiling: bool,
    /// Of the fix on the results of training, where it is a setting.
    pub effect: Option<Effect>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Breakdown {
    /// Of the full step: the step, waiting, restarts and the work between epochs.
    pub full_step: Vec<Part>,
    /// Of the time that one worker takes for a batch.
    pub loader: Vec<Part>,
    /// Of the step with free data.
    pub step: Vec<Part>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Part {
    pub name: String,
    pub share: f64,
    pub seconds_per_batch: f64,
    /// The user's line that takes most of it.
    pub place: Option<Place>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Remedy {
    pub id: String,
    pub change: String,
    /// Predicted, up to the next bottleneck.
    pub speedup: f64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Answer {
    pub id: String,
    pub question: String,
    pub answer: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Tuning {
    /// Of `line_to_paste` over the script as written, from a second measurement of both. 1 where nothing beat it.
    pub measured_speedup: Option<f64>,
    /// For the loader.
    pub best: Option<Settings>,
    /// `best` and the step's winners of full precision, as the script's framework spells it.
    pub line_to_paste: Option<String>,
    pub trials: Vec<TrialRow>,
    pub sweep: Vec<SweepPoint>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TrialRow {
    pub settings: Settings,
    /// How they differ from the script's.
    pub change: String,
    pub speedup: Option<f64>,
    /// Why it was skipped or given up.
    pub failure: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Soak {
    pub seconds: f64,
    pub epochs_ended: u64,
    /// Seconds into the soak.
    pub slowed_at: Option<f64>,
    pub summary: String,
    /// Seconds into the soak, and seconds per batch.
    pub series: Vec<(f64, f64)>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RankRow {
    pub rank: u32,
    /// `data_loading`, `disk_io`, `compute`, `inconclusive`, or `waiting` for another rank.
    pub state: String,
    pub seconds_per_batch: Option<f64>,
    pub data_wait_seconds: Option<f64>,
    /// With free data and no exchange of gradients.
    pub own_step_seconds: Option<f64>,
    pub device: Option<String>,
    pub gpu_utilization: Option<f64>,
}
