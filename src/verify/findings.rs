//! What the judge can find, as data. `report::wording::verify` has the sentences.

use crate::recording::audit::{Loader, Transcript};
use crate::recording::change::Effect;
use crate::recording::facts::{Place, SharedState};

#[derive(Debug, Clone, PartialEq)]
pub enum Results {
    /// Identical, or up to rounding and random draws, or up to a lower precision.
    Same(Effect, Checked),
    Differs(Difference),
    Unchecked(Doubt),
}

/// How much was compared.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Checked {
    pub loaders: usize,
    pub batches: usize,
    pub steps: usize,
    pub has_ended: bool,
    /// Where the inputs may differ, and do: their mean error, as a share of their range.
    pub error: Option<f64>,
}

pub(super) enum Objection {
    Differs(Box<Difference>),
    Unchecked(Doubt),
}

/// Epochs, batches, samples and steps are counted from 1.
#[derive(Debug, Clone, PartialEq)]
pub enum Difference {
    Fails {
        error: String,
        resuming: bool,
    },
    State {
        loader: LoaderName,
        state: SharedState,
    },
    SharedFile {
        loader: LoaderName,
        file: String,
    },
    /// `is_least` for a side that was still counting.
    SampleCount {
        loader: LoaderName,
        before: u64,
        after: u64,
        is_least: (bool, bool),
    },
    DistinctSamples {
        loader: LoaderName,
        before: u64,
        after: u64,
    },
    OtherSamples {
        loader: LoaderName,
    },
    RepeatedStream {
        loader: LoaderName,
    },
    /// Of `batches`, this many had random numbers of their own. The generator is `None` for the shuffle.
    RepeatedDraws {
        loader: LoaderName,
        generator: Option<SharedDraws>,
        batches: usize,
        before: usize,
        after: usize,
    },
    Sample {
        loader: LoaderName,
        epoch: usize,
        batch: usize,
        value: Value,
    },
    /// Of the model, where no DataLoader gave the batch.
    Input {
        step: usize,
        value: Value,
    },
    Step {
        step: usize,
        what: OfStep,
        before: String,
        after: String,
    },
    StepCount {
        before: usize,
        after: usize,
    },
    /// Of a key in a checkpoint: its shape, or `None` where it is missing.
    Checkpoint {
        key: String,
        before: Option<Vec<u64>>,
        after: Option<Vec<u64>>,
    },
    OptimizerGroups {
        before: Vec<usize>,
        after: Vec<usize>,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub struct SharedDraws {
    pub name: String,
    pub place: Option<Place>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum OfStep {
    Loss,
    /// Of a model that is not trained.
    Output,
    Setting(String),
    FirstWeights(String),
    Gradient(String),
    Update(String),
    Buffer(String),
    TrainedValues,
}

/// The first place at which two tensors part.
#[derive(Debug, Clone, PartialEq)]
pub struct Value {
    pub field: String,
    /// Along the first dimension, from 1.
    pub sample: Option<u64>,
    pub what: OfField,
    pub before: String,
    pub after: String,
}

#[derive(Debug, Clone, PartialEq)]
pub enum OfField {
    /// With its index within the sample.
    Element(Vec<u64>),
    Checksum,
    Shape,
}

#[derive(Debug, Clone, PartialEq)]
pub struct LoaderName {
    pub dataset: String,
    pub place: Option<Place>,
    pub trains: bool,
}

/// Why the results could not be checked.
#[derive(Debug, Clone, PartialEq)]
pub enum Doubt {
    /// With its epochs cut short.
    OriginalFails(String),
    GivenUp(String),
    NothingToCompare,
    NotPyTorch,
    /// The original gives other values each time, even under the same seeds.
    SamplesDoNotRepeat {
        loader: LoaderName,
        field: String,
    },
    StepDoesNotRepeat,
    /// The workers' streams differ only in their random draws, and no end was seen.
    StreamMayRepeat {
        loader: LoaderName,
    },
    /// Only one version has its batches from a DataLoader, and they came in another order.
    OtherBatches,
    /// As many values are trained, in other tensors.
    OtherParameters,
    /// Zero or not finite throughout, so any two steps would agree.
    EmptySteps,
    NeedsContiguousWeights(Place),
    UnreachedLoader(Place),
}

impl Difference {
    /// Whether the original might differ from itself in the same way.
    pub(super) fn may_be_noise(&self) -> bool {
        matches!(
            self,
            Difference::Sample { .. }
                | Difference::Input { .. }
                | Difference::Step { .. }
                | Difference::OtherSamples { .. }
        )
    }
}

impl Results {
    pub fn effect(&self) -> Effect {
        match self {
            Results::Same(effect, _) => *effect,
            Results::Differs(_) => Effect::Differs,
            Results::Unchecked(_) => Effect::Unchecked,
        }
    }
}

impl Checked {
    pub(super) fn of(before: &Transcript, after: &Transcript) -> Checked {
        let loaders = super::paired(before, after);
        let epochs = loaders.iter().flat_map(|(before, after)| before.epochs.iter().zip(&after.epochs));
        Checked {
            loaders: loaders.len(),
            batches: epochs.map(|(before, after)| before.batches.len().min(after.batches.len())).sum(),
            steps: super::steps::comparable(before, after),
            has_ended: after.has_ended,
            error: None,
        }
    }
}

impl From<&Loader> for LoaderName {
    fn from(loader: &Loader) -> LoaderName {
        LoaderName { dataset: loader.name.clone(), place: loader.place.clone(), trains: loader.trains() }
    }
}

impl From<Doubt> for Results {
    fn from(doubt: Doubt) -> Results {
        Results::Unchecked(doubt)
    }
}

impl From<Difference> for Objection {
    fn from(difference: Difference) -> Objection {
        Objection::Differs(Box::new(difference))
    }
}

impl From<Doubt> for Objection {
    fn from(doubt: Doubt) -> Objection {
        Objection::Unchecked(doubt)
    }
}
