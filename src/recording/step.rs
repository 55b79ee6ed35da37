//! What the probe saw inside the step. Times are in seconds for one step.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::TrialFailure;
use super::change::{DebugMode, Effect, Toggle};
use super::facts::Place;

/// How a PyTorch script has set its step up.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct StepFacts {
    /// Whether the modules that the loop calls are known.
    pub has_modules: bool,
    pub parameter_bytes: u64,
    pub debug_switches: Vec<DebugSwitch>,
    #[serde(rename = "unheld")]
    pub untrained: Option<Untrained>,
    pub optimizer: Option<Optimizer>,
    /// Where the script makes a `ReduceLROnPlateau`, which the validation score drives.
    pub plateau_scheduler: Option<Place>,
    /// Whether an optimizer has a fused form, and the script has chosen none.
    pub can_fuse: bool,
    /// Null with no 2D convolution.
    pub channels_last: Option<bool>,
    pub autocast: bool,
    /// Whether the script asks for kernels that repeat exactly.
    pub deterministic: bool,
    /// By DistributedDataParallel or its like.
    pub is_wrapped: bool,
    /// Whether `DataParallel` runs it on several GPUs.
    pub in_several_threads: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DebugSwitch {
    pub mode: DebugMode,
    pub place: Option<Place>,
}

/// Parameters that get gradients, and that no optimizer holds.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Untrained {
    /// Of all the model's values.
    pub share: f64,
    /// The model's parts that they are in.
    pub names: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Optimizer {
    pub name: String,
    pub place: Option<Place>,
    /// How many parameter groups it has, and how many different settings those have.
    pub groups: Option<u64>,
    pub distinct_groups: Option<u64>,
}

/// Of a batch of sequences, as a mean over the first few.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Padding {
    pub share: f64,
    pub width: f64,
    pub longest: f64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Modules {
    /// Of the whole step, while they were timed.
    pub seconds: f64,
    pub optimizer: f64,
    pub rows: Vec<Module>,
    /// How many steps the rows' counts are of. None were counted without it.
    pub steps_counted: Option<f64>,
}

/// The modules of one class, without the modules that they call.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Module {
    pub name: String,
    /// For one of PyTorch's layers, the class of the module that it is in.
    pub within: Option<String>,
    /// The line that calls a layer, or where another module's `forward` is defined.
    pub place: Option<Place>,
    /// Whether the user wrote it, or the module that it is in.
    pub own_code: bool,
    pub instances: f64,
    pub forward: f64,
    pub backward: f64,
    /// The part of those two in which its thread was off the CPU.
    pub asleep: f64,
    /// Its thread's time on the CPU. On a GPU, `forward` and `backward` are the device's.
    pub cpu: f64,
    pub calls: f64,
    pub flops: f64,
    pub operations: f64,
    /// Those operations that compute, and do not only view or allocate a tensor.
    pub kernels: f64,
    /// That it takes and returns.
    pub bytes: f64,
}

/// Of matrix products, convolutions and attention.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Arithmetic {
    pub flops: f64,
    /// Of most of them: a dtype, or `tf32`.
    pub precision: Option<String>,
    /// A second, in a large matrix product of that precision.
    pub peak: Option<f64>,
    /// The same in float32, beside float64.
    pub float32_peak: Option<f64>,
}

/// From PyTorch's profiler, in the device's time where it gave any.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Operators {
    /// Of the whole step, under the profiler.
    pub seconds: f64,
    pub largest: Vec<(String, f64)>,
    pub in_operators: f64,
    /// In those whose arithmetic was counted.
    pub in_counted: Option<f64>,
    pub device_busy: Option<f64>,
}

/// A line at which the host waits for the GPU.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Sync {
    pub place: Option<Place>,
    pub per_step: f64,
}

/// One bar of `--trace`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Span {
    pub lane: String,
    pub name: String,
    /// On the machine's clock.
    pub start: f64,
    pub seconds: f64,
}

/// Changes to the step, timed on replayed batches in turn with the step that lacks them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StepTrial {
    /// One, except where all that won are measured again together.
    pub changes: Vec<Toggle>,
    /// In force on both sides.
    pub base: Vec<Toggle>,
    pub confirms: bool,
    /// The most that its check allows it to do to the results.
    pub allowed: Effect,
    /// Whether it is only listed, since it costs precision or takes more than a setting.
    pub stands_apart: bool,
    /// Without, and with.
    pub pairs: Vec<(f64, f64)>,
    /// With whatever the change has to prepare, such as compiling.
    pub first_step: f64,
    /// Whether the step was all zeros or not finite, so that its check showed nothing.
    pub is_unchecked: bool,
    pub failure: Option<TrialFailure>,
}
