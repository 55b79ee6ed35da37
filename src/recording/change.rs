//! What can be changed about a training run. Advice and trials are both made of these.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use strum::IntoStaticStr;

use super::facts::{Facts, Settings};

/// What PyTorch uses where a loader with workers names no `prefetch_factor`.
pub const DEFAULT_PREFETCH_FACTOR: u32 = 2;

/// In JSON, `{"id": "workers", "value": 4}`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, IntoStaticStr)]
#[serde(tag = "id", content = "value", rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Change {
    Workers(u32),
    PersistentWorkers(bool),
    PrefetchFactor(u32),
    PinMemory(bool),
    /// Holds the thread pools inside the workers (OpenCV, BLAS, OpenMP) to one thread.
    CapThreads,
    DebugOff(DebugMode),
    /// Stops the gradients of parameters that no optimizer holds.
    FreezeUnheld,
    FusedOptimizer,
    ChannelsLast,
    CudnnBenchmark,
    /// For matrix products.
    Tf32,
    /// To bfloat16.
    Autocast,
    Compile,
    /// Cuts each batch to its longest sequence.
    TrimPadding,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DebugMode {
    Anomaly,
    LaunchBlocking,
    Profiler,
}

/// What a change does to the results of training, from the least to the most.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    Identical,
    /// Other rounding, or another, equally random draw of samples and augmentations.
    Rounding,
    LowerPrecision,
    /// Nothing has compared them.
    #[default]
    Unchecked,
    /// The model learns something else.
    Differs,
}

impl Change {
    /// The most that a check allows it. Only a check shows what it has.
    pub fn allowed_effect(self) -> Effect {
        match self {
            // Each worker has a random generator of its own, which is seeded when it starts.
            Change::Workers(_) | Change::PersistentWorkers(_) => Effect::Rounding,
            // A sum depends on how many threads share it.
            Change::CapThreads => Effect::Rounding,
            Change::PrefetchFactor(_) | Change::PinMemory(_) => Effect::Identical,
            Change::DebugOff(_) | Change::FreezeUnheld => Effect::Identical,
            Change::FusedOptimizer | Change::ChannelsLast | Change::CudnnBenchmark | Change::Compile => {
                Effect::Rounding
            }
            Change::TrimPadding => Effect::Rounding,
            Change::Tf32 | Change::Autocast => Effect::LowerPrecision,
        }
    }

    /// Whether a trial in the running loop would miss its gain.
    pub fn needs_fresh_launch(self, facts: &Facts) -> bool {
        match self {
            // PyTorch keeps the plan that it has found for a shape, whatever the flag says later.
            Change::CudnnBenchmark => true,
            // DDP has laid out its buckets, and would copy each gradient into the old layout.
            Change::ChannelsLast => facts.model.step.is_wrapped,
            _ => false,
        }
    }

    /// As opposed to the loader.
    pub fn is_of_step(self) -> bool {
        use Change::*;
        !matches!(self, Workers(_) | PersistentWorkers(_) | PrefetchFactor(_) | PinMemory(_) | CapThreads)
    }

    /// Whether the script runs so already, or has nothing for this to work on.
    pub fn is_in_force(self, facts: &Facts) -> bool {
        let (model, step, loader) = (&facts.model, &facts.model.step, &facts.loader);
        match self {
            Change::DebugOff(mode) => step.debug_switches.iter().all(|switch| switch.mode != mode),
            Change::FreezeUnheld => step.unheld.is_none(),
            Change::FusedOptimizer => !step.can_fuse,
            Change::ChannelsLast => step.channels_last != Some(false),
            Change::CudnnBenchmark => model.cudnn_benchmark != Some(false),
            Change::Tf32 => model.tf32_products != Some(false),
            Change::Autocast => step.autocast || model.precision.as_deref() != Some("float32"),
            Change::Compile => model.compiled,
            Change::TrimPadding => loader.padding.is_none_or(|padding| padding.longest >= padding.width),
            _ => !loader.settings().is_altered_by(self, true),
        }
    }

    /// The same for a launch that is meant to have it. No fact shows the threads inside a worker.
    pub fn has_taken(self, facts: &Facts) -> bool {
        self == Change::CapThreads || self.is_in_force(facts)
    }

    /// Whether both set the same thing, to whatever value.
    pub fn is_same_kind(self, other: Change) -> bool {
        std::mem::discriminant(&self) == std::mem::discriminant(&other)
    }
}

impl Settings {
    /// The loader's settings once these changes are made. Of two of the same kind, the later holds.
    pub fn with(mut self, changes: &[Change]) -> Settings {
        for &change in changes {
            match change {
                Change::Workers(workers) => self.workers = workers,
                Change::PersistentWorkers(keep) => self.persistent_workers = keep,
                Change::PrefetchFactor(factor) => self.prefetch_factor = Some(factor),
                Change::PinMemory(pin) => self.pin_memory = pin,
                Change::CapThreads => self.cap_threads = true,
                _ => {}
            }
        }
        self
    }

    /// Whether a loader with these settings would run differently for this change.
    fn is_altered_by(self, change: Change, has_workers: bool) -> bool {
        match change {
            Change::Workers(workers) => workers != self.workers,
            Change::PersistentWorkers(keep) => has_workers && keep != self.persistent_workers,
            Change::PrefetchFactor(factor) => {
                has_workers && factor != self.prefetch_factor.unwrap_or(DEFAULT_PREFETCH_FACTOR)
            }
            Change::PinMemory(pin) => pin != self.pin_memory,
            Change::CapThreads => !self.cap_threads,
            _ => true,
        }
    }

    /// The last change of each kind, in a fixed order, without those that would alter nothing.
    /// Two lists that come to the same give equal results, and the script as written gives an empty one.
    pub fn net_changes(self, changes: &[Change]) -> Vec<Change> {
        let has_workers = self.with(changes).workers > 0;
        let mut net: Vec<Change> = Vec::new();
        for &change in changes {
            net.retain(|earlier| !earlier.is_same_kind(change));
            if self.is_altered_by(change, has_workers) {
                net.push(change);
            }
        }
        net.sort_unstable();
        net
    }
}

#[cfg(test)]
mod tests {
    use super::Change::*;
    use super::*;

    #[test]
    fn net_changes_keep_the_last_of_each_kind_and_drop_what_alters_nothing() {
        let own = Settings { workers: 2, ..Settings::default() };
        assert_eq!(own.net_changes(&[CapThreads, Workers(8), Workers(4)]), [Workers(4), CapThreads]);
        assert_eq!(own.net_changes(&[Workers(4), Workers(2), PrefetchFactor(2), PinMemory(false)]), []);
        assert_eq!(own.net_changes(&[PersistentWorkers(true), PrefetchFactor(4), Workers(0)]), [Workers(0)]);
    }
}
