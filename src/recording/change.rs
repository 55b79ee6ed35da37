//! What can be changed about a training run. Each change has its file in `fixes`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::IntoStaticStr;

use super::facts::Settings;

/// What PyTorch uses where a loader with workers names no `prefetch_factor`.
pub const DEFAULT_PREFETCH_FACTOR: u32 = 2;

/// Such as `{"id": "workers", "value": 4}`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub id: String,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub value: Value,
}

/// A change that a running loop can switch on and off, or that a cause advises. In JSON it is that `Change`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, IntoStaticStr)]
#[serde(tag = "id", content = "value", rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Toggle {
    Workers(u32),
    PersistentWorkers(bool),
    PrefetchFactor(u32),
    PinMemory(bool),
    /// Holds the thread pools inside the workers (OpenCV, BLAS, OpenMP) to one thread.
    CapThreads,
    DebugOff(DebugMode),
    /// Stops the gradients of parameters that no optimizer holds.
    #[serde(rename = "freeze_unheld")]
    #[strum(serialize = "freeze_unheld")]
    FreezeUntrained,
    FusedOptimizer,
    ChannelsLast,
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
    /// The inputs are resampled once more, within a measured error. Labels are exact.
    Approximate,
    /// Nothing has compared them.
    #[default]
    Unchecked,
    /// The model learns something else.
    Differs,
}

impl Change {
    pub fn new(id: &str, value: impl Serialize) -> Change {
        Change { id: id.into(), value: serde_json::json!(value) }
    }

    pub fn toggle(&self) -> Option<Toggle> {
        Toggle::deserialize(serde_json::json!(self)).ok()
    }

    /// Another number of workers takes the place of the first. A second debug mode does not.
    pub fn overrides(&self, earlier: &Change) -> bool {
        self.id == earlier.id && (self.value.is_number() || self.value == earlier.value)
    }
}

impl From<Toggle> for Change {
    fn from(toggle: Toggle) -> Change {
        Change::new(toggle.into(), &serde_json::json!(toggle)["value"])
    }
}

impl std::fmt::Display for Change {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let value = Some(&self.value).filter(|value| value.is_number()).map(|value| format!(" {value}"));
        write!(formatter, "{}{}", self.id.replace('_', " "), value.unwrap_or_default())
    }
}

impl Settings {
    /// The loader's settings once these changes are made. Of two of the same kind, the later holds.
    pub fn with(mut self, changes: &[Toggle]) -> Settings {
        use Toggle::*;
        for &change in changes {
            match change {
                Workers(workers) => self.workers = workers,
                PersistentWorkers(keep) => self.persistent_workers = keep,
                PrefetchFactor(factor) => self.prefetch_factor = Some(factor),
                PinMemory(pin) => self.pin_memory = pin,
                CapThreads => self.cap_threads = true,
                DebugOff(_) | FreezeUntrained | FusedOptimizer | ChannelsLast | Tf32 | Autocast | Compile
                | TrimPadding => {}
            }
        }
        self
    }

    /// The last change of each kind, in a fixed order, without those that would alter nothing.
    /// Two lists that come to the same give equal results, and the script as written gives an empty one.
    pub fn net_changes(self, changes: &[Toggle]) -> Vec<Toggle> {
        let own = Settings { prefetch_factor: self.prefetch_factor.or(Some(DEFAULT_PREFETCH_FACTOR)), ..self };
        let has_workers = self.with(changes).workers > 0;
        let mut net: Vec<Toggle> = Vec::new();
        for &change in changes {
            net.retain(|earlier| std::mem::discriminant(earlier) != std::mem::discriminant(&change));
            let is_moot = !has_workers && matches!(change, Toggle::PersistentWorkers(_) | Toggle::PrefetchFactor(_));
            net.extend((!is_moot && own.with(&[change]) != own).then_some(change));
        }
        net.sort_unstable();
        net
    }
}

#[cfg(test)]
mod tests {
    use super::Toggle::*;
    use super::*;

    #[test]
    fn net_changes_keep_the_last_of_each_kind_and_drop_what_alters_nothing() {
        let own = Settings { workers: 2, ..Settings::default() };
        assert_eq!(own.net_changes(&[CapThreads, Workers(8), Workers(4)]), [Workers(4), CapThreads]);
        assert_eq!(own.net_changes(&[Workers(4), Workers(2), PrefetchFactor(2), PinMemory(false)]), []);
        assert_eq!(own.net_changes(&[PersistentWorkers(true), PrefetchFactor(4), Workers(0)]), [Workers(0)]);
    }
}
