//! What a launch that checks results wrote down. The probe's `audit` package makes these, and `verify` compares them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::facts::{Place, SharedState};

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct AuditOptions {
    /// Move the weights by about their rounding error, to see how far that moves a step.
    pub perturbs: bool,
    /// Cut short only the loaders that train.
    pub reads_others_whole: bool,
    /// Of the other version, whose checkpoint this one must be able to resume from.
    pub earlier_optimizers: Vec<OptimizerLayout>,
    /// Whether the code after the training may run.
    pub runs_ending: bool,
    /// Draw integers as shares of their range, so that crops of images of another size can be compared.
    pub approximates: bool,
    /// Only read what Keras' `fit` is given.
    pub keras_input: bool,
    /// A hand-written loader, whose calls each get a seed of their own.
    pub moved_function: Option<Place>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Audit {
    /// One for each rank, in order.
    Done(Vec<Transcript>),
    /// The script failed before it could write anything down.
    Crashed(String),
    /// Through no fault of the script's.
    GivenUp(String),
    Interrupted,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Transcript {
    pub rank: u32,
    /// Whether the script ran to its last line.
    pub has_ended: bool,
    pub error: Option<String>,
    /// Whether that came in the step after loading the other version's optimizer.
    pub was_resuming: bool,
    /// In the order in which they were made.
    pub loaders: Vec<Loader>,
    /// Of each call of `AuditOptions::moved_function`.
    pub call_tickets: Vec<Tickets>,
    pub updates: Vec<Update>,
    /// How many of them came before an epoch was first cut short.
    pub first_cut: Option<usize>,
    /// `autocast` and `tf32`, where they are in use.
    pub lower_precision: Vec<String>,
    /// Of the narrowest parameter.
    pub bits: Option<u32>,
    pub on_gpu: bool,
    /// The names and shapes in each `state_dict` that the script took of a model.
    pub saved: Vec<BTreeMap<String, Vec<u64>>>,
    pub optimizers: Vec<OptimizerLayout>,
    /// Whether the source, or its framework, can load a checkpoint.
    pub may_resume: bool,
    pub weights_are_contiguous: bool,
    /// A line that weights in another memory layout would break.
    pub needs_contiguous_weights: Option<Place>,
    /// A DataLoader call that did not run, and that shares its number of workers with one that did.
    pub unreached_loader: Option<Place>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct OptimizerLayout {
    /// Of each group, in parameters.
    pub sizes: Vec<usize>,
    pub flags: Vec<BTreeMap<String, Option<bool>>>,
    pub is_contiguous: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Loader {
    /// The class of its dataset.
    pub name: String,
    pub place: Option<Place>,
    pub workers: u32,
    pub persistent: bool,
    pub length: Option<u64>,
    /// Those that it trained in, or else its first few.
    pub epochs: Vec<Epoch>,
    pub stream: Option<StreamCount>,
    pub state: Vec<SharedState>,
    pub caches_on_disk: bool,
    /// Where the script had not run it, and it failed when the probe did.
    pub error: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Epoch {
    pub trains: bool,
    /// The first few.
    pub batches: Vec<Batch>,
    /// Of the whole epoch, from its sampler. `None` for a stream, or a sampler that is endless or slow.
    pub count: Option<Count>,
    pub order_tickets: Tickets,
    /// Files of the training process whose position its workers moved.
    pub shared_files: Vec<String>,
}

/// By generator, a digest of the state that it would have drawn from. Two equal ones mean the same draws twice.
pub type Tickets = BTreeMap<String, u64>;

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
pub struct Count {
    pub samples: u64,
    pub distinct: u64,
    /// Of the set of indices.
    pub digest: u64,
}

/// A stream as all its workers give it, read for a few seconds.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StreamCount {
    pub samples: u64,
    pub has_ended: bool,
    /// Whether two workers made the same first batch from the same seed.
    pub workers_start_alike: bool,
    pub tickets: Vec<Tickets>,
    /// By field, a checksum for each sample.
    pub rows: BTreeMap<String, Vec<f64>>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Batch {
    pub fields: Vec<Field>,
    pub tickets: Tickets,
    /// Of the model's first call after it, where that was seen.
    pub inputs: Vec<Field>,
    pub outputs: Vec<Field>,
}

/// A tensor, or a list of strings.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Field {
    /// As Python indexes it: `[0]`, `['image']`.
    pub name: String,
    pub shape: Vec<u64>,
    pub dtype: String,
    pub parts: Vec<Part>,
    pub texts: Vec<String>,
}

/// One row or a few, flattened.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
pub struct Part {
    /// `values` are those at `start`, `start + stride` and so on.
    pub start: u64,
    pub stride: u64,
    pub values: Vec<f64>,
    /// A weighted sum of all of it.
    pub checksum: f64,
    pub norm: f64,
}

/// One call of an optimizer, or one backward pass where there is none.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Update {
    pub loss: Option<f64>,
    pub inputs: Vec<Field>,
    pub parameters: Vec<Parameter>,
    /// Of each group: the learning rate, and the like.
    pub settings: Vec<BTreeMap<String, Vec<f64>>>,
    /// Running statistics.
    pub buffers: Vec<Field>,
}

/// Some of its values, at the same places in every launch.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Parameter {
    pub name: String,
    pub shape: Vec<u64>,
    /// Only in an optimizer's first update.
    pub before: Vec<f64>,
    pub update: Vec<f64>,
    pub gradient: Option<Vec<f64>>,
    /// How far rounding moves one of its values.
    pub rounding: f64,
}

/// What the probe writes in the place of NaN and infinity.
pub const NOT_FINITE: f64 = 1.25e30;

impl Loader {
    pub fn trains(&self) -> bool {
        self.epochs.iter().any(|epoch| epoch.trains)
    }
}
