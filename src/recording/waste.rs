//! What the probe saw when it compared the costly calls with each other, after the verdict was settled.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::facts::Place;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Comparisons {
    pub calls: Vec<Calls>,
    pub outputs: Vec<Outputs>,
    pub frozen: Vec<FrozenModule>,
    /// Whether every batch was the same, as with stand-in data. All work then repeats, and that shows nothing.
    pub batches_are_constant: bool,
    /// Whether samples that were fetched again came out the same, with no random draw.
    pub samples_are_fixed: bool,
    pub piles: Vec<Pile>,
    pub lines: Vec<LineOverTime>,
}

/// A function, or one of the user's lines in it.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Site {
    pub file: String,
    /// As in `Place::function`.
    pub function: String,
    pub line: Option<u32>,
}

/// Of one site.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Calls {
    pub site: Site,
    pub per_batch: f64,
    /// How many were compared, and how many different inputs and results those had.
    pub count: u64,
    pub inputs: u64,
    pub results: u64,
    /// Calls that had the input of an earlier one, and another result.
    pub conflicts: u64,
    /// Calls that had no result, had one that could not be read well enough, or changed their object's counters.
    pub unreadable: u64,
    /// Whether the results are arrays with so many different values that two could not be equal by chance.
    pub are_detailed: bool,
    /// Whether a call advanced a random generator.
    pub draws: bool,
    /// Samples that were fetched a second time, as in a later epoch, and for how many of them the results changed.
    pub revisits: u64,
    pub changed_on_revisit: u64,
    /// The sample rates before and after, where it resamples audio.
    pub rates: Option<(u32, u32)>,
}

/// The arrays or images that a site returns when it is called from one place. Some were altered, to see whether the
/// sample depends on them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Outputs {
    pub site: Site,
    /// The user's lines that lead to it, outermost first.
    pub path: Vec<Place>,
    pub per_sample: f64,
    pub are_images: bool,
    /// The share of them that left the sample as it was.
    pub unused: f64,
    /// Whether that is a share of each array, and not of the arrays.
    pub in_slices: bool,
}

/// A module whose weights did not change while it was watched.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FrozenModule {
    pub name: String,
    /// The line that calls it.
    pub place: Option<Place>,
    /// Of the step.
    pub share: f64,
    /// How many rows of batches it was given, and how many different ones.
    pub rows: u64,
    pub inputs: u64,
    /// Rows that it had seen before, and gave another result for.
    pub conflicts: u64,
    pub draws: bool,
    /// Whether its inputs come straight from the loader.
    pub takes_batch: bool,
}

/// Something that grew from each count to the next.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Pile {
    pub kind: PileKind,
    /// A Python expression, for a list or a tensor.
    pub name: String,
    pub size: f64,
    pub per_step: f64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PileKind {
    /// Behind the loss.
    GraphNodes,
    Hooks,
    /// Of a list or another container.
    #[default]
    Items,
    /// Of a tensor or an array.
    Values,
}

/// One of the user's lines, with its share of the step in the first and in the last third of the run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LineOverTime {
    pub place: Place,
    /// The text of the user's lines that lead to it, and of the loops that they are directly in.
    pub sources: Vec<String>,
    pub early: f64,
    pub late: f64,
}
