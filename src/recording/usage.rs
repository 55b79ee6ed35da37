//! What the samplers read. A reading that could not be had is `None`, never zero.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Counters over a span of time. CPU times are in core-seconds.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// When the span began, on the clock of `Moment::at`.
    pub at: f64,
    pub seconds: f64,
    /// Of the workload's whole process tree.
    pub cpu: Option<f64>,
    /// Of every process, on the cores that the workload may use.
    pub machine_cpu: Option<f64>,
    /// Of the busiest process's main thread for `watch`, else of the training thread.
    pub trainer_cpu: Option<f64>,
    /// Time that the training thread was ready to run but had no core.
    pub trainer_run_queue: Option<f64>,
    /// Time that a CPU quota held the workload back.
    pub throttled: Option<f64>,
    /// Time that the loader's threads were blocked on files, added over the threads.
    pub file_wait: Option<f64>,
    /// Bytes that the tree asked for, cached or not.
    pub requested_bytes: Option<f64>,
    /// Bytes that had to come from storage for the tree.
    pub storage_bytes: Option<f64>,
    /// Bytes read and written by every process on the device under the data.
    pub device_bytes: Option<f64>,
    pub device_busy: Option<f64>,
    pub swapped_in_bytes: Option<f64>,
    /// The levels at the span's end.
    pub memory: Memory,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    /// Resident in the tree. Pages that processes share count in each.
    pub tree_bytes: Option<f64>,
    /// Private to the loader's workers, or to the training process where there are none.
    pub loader_bytes: Option<f64>,
}

/// How fast the CPU was just after a window.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Calibration {
    /// On the core that the training thread had, with the others at rest.
    pub own_core: FixedWork,
    pub all_cores: FixedWork,
}

/// Seconds for each of two kinds, since a neighbour on the same physical core slows them by different factors.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct FixedWork {
    /// On vectors, like a model's.
    pub arithmetic: f64,
    /// Full of branches, like decoding and filtering.
    pub sorting: f64,
}

impl Usage {
    /// Applies `combine` to each pair of counters that both have.
    pub fn zip(&self, other: &Usage, combine: impl Fn(f64, f64) -> f64) -> Usage {
        let both = |field: fn(&Usage) -> Option<f64>| Some(combine(field(self)?, field(other)?));
        Usage {
            at: self.at.min(other.at),
            seconds: combine(self.seconds, other.seconds),
            cpu: both(|usage| usage.cpu),
            machine_cpu: both(|usage| usage.machine_cpu),
            trainer_cpu: both(|usage| usage.trainer_cpu),
            trainer_run_queue: both(|usage| usage.trainer_run_queue),
            throttled: both(|usage| usage.throttled),
            file_wait: both(|usage| usage.file_wait),
            requested_bytes: both(|usage| usage.requested_bytes),
            storage_bytes: both(|usage| usage.storage_bytes),
            device_bytes: both(|usage| usage.device_bytes),
            device_busy: both(|usage| usage.device_busy),
            swapped_in_bytes: both(|usage| usage.swapped_in_bytes),
            memory: if self.at >= other.at { self.memory } else { other.memory },
        }
    }

    /// The span between two readings of the running totals.
    pub fn since(&self, earlier: &Usage) -> Usage {
        self.zip(earlier, |now, then| (now - then).max(0.0))
    }

    /// A counter per second over several spans, leaving out those that lack it.
    pub fn rate<'a>(spans: impl IntoIterator<Item = &'a Usage>, field: impl Fn(&Usage) -> Option<f64>) -> Option<f64> {
        let known = spans.into_iter().filter_map(|span| Some((field(span)?, span.seconds)));
        let (total, seconds) = known.fold((0.0, 0.0), |(total, seconds), span| (total + span.0, seconds + span.1));
        (seconds > 0.0).then(|| total / seconds)
    }
}

/// One point of the timeline.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Moment {
    /// Seconds since the run began.
    pub at: f64,
    pub cpu_cores: Option<f64>,
    pub disk_bytes_per_second: Option<f64>,
    /// In the order of the machine's GPUs.
    pub gpus: Vec<GpuReading>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct GpuReading {
    /// The share of time in which any kernel ran. It says nothing about memory.
    pub utilization: Option<f64>,
    pub memory_used_bytes: Option<u64>,
    pub clock_mhz: Option<u32>,
    pub power_watts: Option<f64>,
    pub temperature_celsius: Option<u32>,
    pub throttle: Option<Throttle>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Throttle {
    None,
    /// Normal at full load.
    PowerCap,
    Heat,
    /// The hardware's own brake, as for a weak power supply.
    Hardware,
}
