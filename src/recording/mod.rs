//! Everything that a run measured, with no judgement in it. The diagnosis reads nothing else.

pub mod audit;
pub mod change;
pub mod edits;
pub mod ending;
pub mod facts;
pub mod inspection;
pub mod machine;
pub mod periodic;
pub mod step;
pub mod storage;
pub mod survey;
pub mod timing;
pub mod usage;
pub mod waste;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use change::Toggle;
use edits::FoundEdits;
use ending::{Ending, GuardLog};
use facts::{Facts, Hazard, Place, SkippedImage};
use machine::{DataSet, Machine, Neighbour};
use periodic::EarlyEnd;
use step::StepTrial;
use timing::{LoaderWork, Profile, Stage, Times};
use usage::{Moment, Usage};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Recording {
    pub format_version: FormatVersion,
    pub engine: Engine,
    pub command: Vec<String>,
    /// The end of a stallcheck command that starts this script: any `--loader`, `--` and the script's own command.
    pub script_arguments: Vec<String>,
    /// The text of the lines that the causes cite.
    pub sources: Vec<(Place, String)>,
    pub machine: Machine,
    /// One for each rank, in order. Empty if no training loader showed up, and for `watch`.
    pub ranks: Vec<RankRecord>,
    pub trials: Vec<Trial>,
    pub step_trials: Vec<StepTrial>,
    /// For `fix`. It holds the user's source, and so is never saved.
    #[serde(skip)]
    pub edits: Option<FoundEdits>,
    /// The batch sizes and precisions that `--tune` tried on a built-in model.
    pub sweep: Vec<SweepPoint>,
    /// What `watch` saw, in consecutive spans.
    pub observed: Vec<Usage>,
    pub timeline: Vec<Moment>,
    pub data: Option<DataSet>,
    pub neighbours: Vec<Neighbour>,
    pub skipped_images: Vec<SkippedImage>,
    pub guard: Option<GuardLog>,
    /// Whether `--cold` managed to drop the data from the cache.
    pub cold: Option<Result<(), String>>,
    pub ending: Ending,
}

/// A number in a saved recording, so that one in another format is refused and not misread.
///
/// A new field needs no new version. One that changes its meaning does, and `tests/corpus` must then be recorded again.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "u32", into = "u32")]
pub struct FormatVersion;

impl From<FormatVersion> for u32 {
    fn from(_: FormatVersion) -> u32 {
        1
    }
}

impl TryFrom<u32> for FormatVersion {
    type Error = String;

    fn try_from(found: u32) -> Result<FormatVersion, String> {
        match u32::from(FormatVersion) {
            current if current == found => Ok(FormatVersion),
            current => Err(format!("the recording has format version {found}, and this build reads only {current}")),
        }
    }
}

/// What runs the training loop.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Engine {
    /// The user's own script.
    #[default]
    Script,
    /// The stock torchvision recipe.
    Python,
    /// stallcheck's own trainer and tuned loader.
    Tch,
    /// Nothing: a running job was watched from outside.
    Observed,
}

/// What one training process measured.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RankRecord {
    pub rank: u32,
    /// How many ranks share this one's machine, itself included.
    pub ranks_on_node: u32,
    pub facts: Facts,
    pub first_batch_seconds: f64,
    pub windows: Vec<Window>,
    pub profile: Profile,
    pub early_end: Option<EarlyEnd>,
    /// In the full step, for a rank on another node, whose GPUs are not in the timeline.
    pub gpu_utilization: Option<f64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Window {
    pub stage: Stage,
    pub role: Role,
    /// Under the settings of this entry in `Recording::trials`.
    pub trial: Option<usize>,
    pub times: Times,
    /// One entry for each worker that finished a batch.
    pub work: Vec<LoaderWork>,
    /// The counters of this rank's machine, and so of all its ranks together.
    pub usage: Usage,
    /// Seconds that the loop stood still while new workers came to rest, which `usage` leaves out.
    #[serde(default)]
    pub held: f64,
    /// Taken just after it, in a run that measures to a fixed precision.
    pub calibration: Option<usage::Calibration>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    WarmUp,
    /// The first steps after a change of stage, while the loader's queue finds its level.
    LeadIn,
    Measured,
    /// Slowed by the profile of the step.
    Profiled,
    Soak,
    /// Further steps, which show whether the step goes on growing.
    Growth,
    /// With no exchange of gradients between ranks.
    Alone,
}

/// One stretch of training under some changes, or as written for comparison.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Trial {
    /// As `Settings::net_changes` lists them. Empty for the script as written.
    pub changes: Vec<Toggle>,
    /// Part of the last round, which measures the winner again so that luck cannot pass for a gain.
    pub confirms: bool,
    /// With the changes to the step that won, too.
    pub with_step: bool,
    pub failure: Option<TrialFailure>,
}

/// Why a trial was skipped or given up.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TrialFailure {
    /// The loader is not a stock `DataLoader`.
    NotTunable,
    /// The script must be rid of this first.
    Needs(Hazard),
    Shortage(Shortage),
    OutOfTime,
    /// With the workload's error.
    Failed(String),
    /// One step gave another result with the change: by these shares of the loss, and of the weights' update.
    Differs {
        loss: f64,
        weights: f64,
    },
    /// The step gives another result each time even without the change, so nothing can be checked.
    Unrepeatable,
}

/// What a change would run out of, in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Shortage {
    SharedMemory { needed: f64, size: f64 },
    Memory { needed: f64, free: f64 },
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SweepPoint {
    pub batch_size: u32,
    pub amp: bool,
    /// With free data.
    pub samples_per_second: Option<f64>,
    /// On the GPU, or of the process when it trains on the CPU.
    pub peak_memory_bytes: Option<u64>,
    pub failure: Option<String>,
}
