//! Work that a loop does only now and then, such as evaluating and saving. Steps are counted from the script's first.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::facts::Place;
use super::timing::Stack;

/// A stretch in which the loop was off the call path of an ordinary step.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Pause {
    /// How many steps had been taken.
    pub step: u64,
    pub seconds: f64,
    /// Each begins at the line where it leaves that path. The largest comes first.
    pub stacks: Vec<Stack>,
}

/// A branch of the loop that comes round every so many steps, going by its source.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ScheduledWork {
    /// The function that it calls.
    pub name: String,
    pub place: Place,
    /// In steps.
    pub every: u64,
    /// The step by which it has run.
    pub due: u64,
}

/// What came of ending the epoch early.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EarlyEnd {
    Timed(Gap),
    /// There was no need: the source shows that the next epoch begins at once.
    NothingFollows,
}

/// From an epoch's end to the start of the next.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Gap {
    pub seconds: f64,
    /// False if the script was still at it after `seconds`.
    pub finished: bool,
    pub stacks: Vec<Stack>,
}

/// A loader that the script goes through between its steps.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Evaluated {
    pub name: String,
    /// Where it was made.
    pub place: Option<Place>,
    pub is_training_set: bool,
}
