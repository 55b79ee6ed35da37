//! The hardware, the data on it, and whatever else was using it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::storage::Mount;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Machine {
    pub os: String,
    /// True under WSL too, where Task Manager is at hand.
    pub windows: bool,
    pub cpu: String,
    pub logical_cores: u32,
    /// Fewer where each runs two threads.
    pub physical_cores: Option<u32>,
    /// The cores that the workload's affinity allows.
    pub affinity_cores: Option<u32>,
    pub quota_cores: Option<f64>,
    /// Why the CPU runs below its speed, such as a power-saving mode.
    pub cpu_slowed_by: Option<String>,
    pub memory_bytes: u64,
    /// What was left for caching files while the workload ran, within any container limit.
    pub usable_memory_bytes: u64,
    pub shared_memory_bytes: Option<u64>,
    pub gpu_driver: Option<String>,
    pub gpus: Vec<Gpu>,
    /// What could not be read here, each with its reason.
    pub unavailable: Vec<String>,
}

impl Machine {
    pub fn usable_cores(&self) -> f64 {
        let allowed = f64::from(self.affinity_cores.unwrap_or(self.logical_cores).max(1));
        self.quota_cores.map_or(allowed, |quota| quota.min(allowed))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Gpu {
    /// As nvidia-smi numbers it.
    pub index: u32,
    pub name: String,
    /// Left out of reports unless `--no-redact` is given.
    pub uuid: Option<String>,
    pub memory_bytes: Option<u64>,
    pub max_clock_mhz: Option<u32>,
    pub power_limit_watts: Option<f64>,
    pub tensor_cores: Option<bool>,
    /// Whether it computes in bfloat16 and TF32, as cards do from Ampere on.
    pub bfloat16: Option<bool>,
    pub memory_used_before: Option<u64>,
    /// Its utilisation before the run began.
    pub utilization_before: Option<f64>,
    /// Compute processes that were on it before the run began, without those that also draw.
    pub processes_before: Option<u32>,
    /// The most compute processes that it had at one time during the run, the workload's included.
    pub processes_during: Option<u32>,
}

/// The files that the loader was seen to read, and the set that they belong to.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DataSet {
    pub root: String,
    /// The folder above `root` that also holds the other splits, or the labels. Null if there is none.
    pub whole_set: Option<String>,
    pub mount: Option<Mount>,
    /// Estimated from a sample in a large set.
    pub files: u64,
    pub bytes: u64,
    pub images: Option<Images>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Images {
    /// Of the median image.
    pub width: u32,
    pub height: u32,
    /// The CPU time that stallcheck's tuned loader takes for one of them.
    pub tuned_seconds_per_image: Option<f64>,
    /// Whether they lie inside tar files.
    pub in_shards: bool,
}

/// Another process that was busy during the run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Neighbour {
    pub name: String,
    pub pid: u32,
    pub cpu_cores: f64,
    pub disk_bytes_per_second: f64,
}
