//! What can be changed about a training run. Advice and trials are both made of these.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::facts::Settings;

/// What PyTorch uses where a loader with workers names no `prefetch_factor`.
pub const DEFAULT_PREFETCH_FACTOR: u32 = 2;

/// In JSON, `{"id": "workers", "value": 4}`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "id", content = "value", rename_all = "snake_case")]
pub enum Change {
    Workers(u32),
    PersistentWorkers(bool),
    PrefetchFactor(u32),
    PinMemory(bool),
    /// Holds the thread pools inside the workers (OpenCV, BLAS, OpenMP) to one thread.
    CapThreads,
}

/// What a change does to the results of training, from the least to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    Identical,
    /// Other rounding, or another, equally random draw of samples and augmentations.
    Rounding,
    LowerPrecision,
}

impl Change {
    pub fn effect(self) -> Effect {
        match self {
            // Each worker has a random generator of its own, which is seeded when it starts.
            Change::Workers(_) | Change::PersistentWorkers(_) => Effect::Rounding,
            // A sum depends on how many threads share it.
            Change::CapThreads => Effect::Rounding,
            Change::PrefetchFactor(_) | Change::PinMemory(_) => Effect::Identical,
        }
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
