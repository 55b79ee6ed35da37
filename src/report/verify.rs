//! What the judge found, as the JSON report has it. Its fields may grow but not change.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::diagnosis::speed::Speed;
use crate::recording::change::Effect;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Verify {
    /// `faster` where all of `interval` is above 1, and `slower` where all of it is below.
    pub speed: Speed,
    /// Of the changed version over the original, for the same number of samples.
    pub speedup: Option<f64>,
    /// At 95%.
    pub interval: Option<(f64, f64)>,
    pub results: Effect,
    /// Where `results` is `approximate`: the inputs' mean error, as a share of their range.
    pub input_error: Option<f64>,
    pub first_difference: Option<FirstDifference>,
    /// Where `results` is `unchecked`.
    pub unchecked_because: Option<String>,
    /// Where the launches could not be timed.
    pub untimed_because: Option<String>,
    /// Where a cache makes the first epoch differ. `speedup` is then that of the later ones.
    pub first_epoch_speedup: Option<f64>,
    pub seconds_per_batch_before: Option<f64>,
    pub seconds_per_batch_after: Option<f64>,
    /// That were timed.
    pub launches: usize,
    /// Where the results are the same.
    pub compared: Option<Compared>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FirstDifference {
    /// `samples`, `epochs`, `state`, `step` or `ending`.
    pub check: String,
    pub summary: String,
    /// These four count from 1. `sample` is the place in the batch.
    pub epoch: Option<u64>,
    pub batch: Option<u64>,
    pub sample: Option<u64>,
    pub step: Option<u64>,
    /// A field of the batch, a parameter, a setting of the optimizer, or an attribute of the dataset.
    pub field: Option<String>,
    pub before: Option<String>,
    pub after: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Compared {
    pub loaders: usize,
    pub batches: usize,
    pub steps: usize,
    /// Whether the code after the training ran too.
    pub ending: bool,
}

impl Verify {
    /// Whether the change should be turned down.
    pub fn fails(&self) -> bool {
        self.results == Effect::Differs || self.speed == Speed::Slower
    }
}
