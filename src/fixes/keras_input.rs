//! Gives Keras' input the workers, or the parallel maps and the prefetch, that its cause advises.

use serde::{Deserialize, Serialize};

use super::{Candidate, Context, Fix, Trait, Trial};
use crate::diagnosis::causes::{CauseId, Remedy};
use crate::recording::change::Effect;
use crate::recording::facts::{Facts, Place};

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum KerasInput {
    PyDataset {
        workers: u32,
        in_processes: bool,
    },
    /// With no `calls`, tf.data chooses.
    TfData {
        maps: Vec<Place>,
        calls: Option<u32>,
        prefetches: bool,
    },
}

impl Fix for KerasInput {
    const ID: &str = "keras_input";

    fn propose(context: &Context) -> impl IntoIterator<Item = Self> {
        context.remedies().find_map(|remedy| match remedy.clone() {
            Remedy::PyDatasetWorkers { workers, in_processes, prerequisite: None } => {
                Some(KerasInput::PyDataset { workers, in_processes })
            }
            // What Python code shares between its calls is not in the graph, and the check makes them in turn.
            Remedy::ParallelMaps { maps, calls, prefetches }
                if !context.facts.loader.pipeline.as_ref()?.runs_python =>
            {
                Some(KerasInput::TfData { maps, calls, prefetches })
            }
            _ => None,
        })
    }

    fn candidate(&self, facts: &Facts) -> Candidate {
        Candidate {
            cause: Some(CauseId::TooFewWorkers),
            is_in_force: match self {
                KerasInput::PyDataset { in_processes: true, .. } if facts.loader.start_method.is_none() => Some(false),
                KerasInput::PyDataset { workers, .. } => Some(facts.loader.workers == Some(*workers)),
                KerasInput::TfData { .. } => facts.loader.pipeline.as_ref().map(|found| found.serial_maps.is_empty()),
            },
            trial: Trial::Estimated,
            // Parallel calls share their random numbers in no fixed order.
            effect: Effect::Rounding,
            traits: &[Trait::OnlySavesWaiting, Trait::OnlyKerasInput],
        }
    }
}
