//! What the diagnosis finds. The serialised types are part of the JSON report, so they may grow but not change.

pub mod caveats;
pub mod headline;
pub mod observed;
pub mod questions;
pub mod stages;
pub mod upgrades;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::diagnosis::case::anatomy::Anatomy;
use crate::diagnosis::case::ranks::RankRow;
use crate::diagnosis::case::step_trials::StepTuning;
use crate::diagnosis::case::trials::Tuning;
use crate::diagnosis::causes::Cause;
use crate::diagnosis::evidence::parts::{FullStepPart, LoaderPart, Part, StepPart};
use crate::diagnosis::evidence::soak::Soak;
use crate::recording::timing::Stage;
use headline::Headline;
use questions::Answer;
use upgrades::Upgrade;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Diagnosis {
    pub headline: Headline,
    /// In the order in which to deal with them.
    pub causes: Vec<Cause>,
    pub stages: Stages,
    pub breakdown: Breakdown,
    /// Each with its predicted gain.
    pub upgrades: Vec<(Upgrade, f64)>,
    pub answers: Vec<Answer>,
    pub tuning: Option<Tuning>,
    pub step_tuning: Option<StepTuning>,
    pub anatomy: Option<Anatomy>,
    pub soak: Option<Soak>,
    pub ranks: Vec<RankRow>,
    /// From `watch`, which has no stages.
    pub observed: Option<Load>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Breakdown {
    pub full_step: Vec<Part<FullStepPart>>,
    pub loader: Vec<Part<LoaderPart>>,
    pub step: Vec<Part<StepPart>>,
}

/// What a verdict rests on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Grade {
    /// The full step against one on replayed batches.
    #[default]
    Staged,
    /// Stack samples of the full step, where nothing can be replayed.
    Sampled,
    /// The counters of a job that was only watched.
    Observed,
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
