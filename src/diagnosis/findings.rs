//! What the diagnosis finds. These types are part of the JSON report, so their fields may grow but not change.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::recording::facts::{Place, Settings};
use crate::recording::{SweepPoint, timing::Stage};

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
    /// With `--soak`.
    pub soak: Option<Soak>,
    /// With several ranks, or several GPUs in one process: a row for each GPU of each rank.
    #[serde(default)]
    pub ranks: Vec<RankRow>,
    /// From `watch`, which has no stages.
    pub observed: Option<Load>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Bottleneck {
    DataLoading,
    DiskIo,
    Compute,
    #[default]
    Inconclusive,
}

impl Bottleneck {
    pub fn label(self) -> &'static str {
        match self {
            Bottleneck::DataLoading => "data loading",
            Bottleneck::DiskIo => "disk I/O",
            Bottleneck::Compute => "compute",
            Bottleneck::Inconclusive => "inconclusive",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Resource {
    Gpu,
    Cpu,
    Storage,
    Memory,
    Network,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Verdict {
    pub bottleneck: Bottleneck,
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
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Cause {
    pub id: String,
    pub evidence: String,
    pub fix: String,
    pub place: Option<Place>,
    /// Of the whole training, from this fix alone.
    pub speedup: Option<f64>,
    /// False where `speedup` is a prediction.
    pub measured: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Stages {
    pub full_step: StageFigures,
    pub loader_only: StageFigures,
    pub cached_batch: StageFigures,
}

impl Stages {
    pub fn each(&self) -> [(Stage, &StageFigures); 3] {
        [
            (Stage::FullStep, &self.full_step),
            (Stage::LoaderOnly, &self.loader_only),
            (Stage::CachedBatch, &self.cached_batch),
        ]
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct StageFigures {
    /// The mean, with the epoch's boundary spread over the epoch.
    pub seconds_per_batch: Option<f64>,
    /// Half the width of its 95% interval.
    pub margin_seconds: Option<f64>,
    /// Of all ranks together.
    pub samples_per_second: Option<f64>,
    /// How many were timed.
    pub batches: u64,
    /// What a fixed piece of CPU work took meanwhile, in a run with a gate or `--precise`.
    pub calibration_seconds: Option<f64>,
    pub load: Load,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Load {
    /// Kept busy by the workload's whole process tree.
    pub cpu_cores: Option<f64>,
    /// Of the usable cores.
    pub cpu_share: Option<f64>,
    /// Kept busy by each of the loader's workers.
    pub worker_cpu_cores: Vec<f64>,
    /// The share of time in which the training thread was ready to run but had no core.
    pub run_queue_share: Option<f64>,
    /// Resident in the tree, with shared pages counted in each process.
    pub memory_bytes: Option<f64>,
    /// Asked for, cached or not.
    pub requested_bytes_per_second: Option<f64>,
    /// From the device.
    pub disk_bytes_per_second: Option<f64>,
    pub disk_busy_share: Option<f64>,
    pub gpu_utilization: Option<f64>,
    pub gpu_memory_bytes: Option<u64>,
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

impl Part {
    pub fn place_beside_name(&self) -> Option<Place> {
        Some(self.place.as_ref()?.beside(&self.name))
    }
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
    /// Of `best` over the script's own settings, from a second measurement of both. 1 where nothing beat them.
    pub measured_speedup: Option<f64>,
    pub best: Option<Settings>,
    /// `best`, as the script's framework spells it.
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
