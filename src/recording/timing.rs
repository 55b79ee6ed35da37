//! What a workload times. All times are in seconds.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::facts::Place;
use super::inspection::Inspection;
use super::periodic::{Evaluated, Pause};
use super::step::{Arithmetic, Modules, Operators, Span, Sync};
use super::waste::Comparisons;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    FullStep,
    CachedBatch,
    LoaderOnly,
}

impl Stage {
    pub fn label(self) -> &'static str {
        match self {
            Stage::FullStep => "full step",
            Stage::CachedBatch => "cached batch",
            Stage::LoaderOnly => "loader only",
        }
    }
}

/// A run of consecutive batches between two edges.
///
/// An edge lies just after a fetch, with every device synchronised. Put before the fetch, it would
/// stop that fetch from overlapping the device's work and so invent a stall.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Times {
    /// That the model took, however many fetches made them.
    pub batches: u64,
    pub samples: Option<u64>,
    /// From edge to edge, without `epoch_end`, `pauses`, `restart` and `head_wait`.
    pub seconds: f64,
    /// The part of `seconds` spent waiting for a batch.
    pub wait: f64,
    /// Batches that came first from freshly started workers. Their wait is in `head_wait` alone.
    pub head_batches: u64,
    pub head_wait: f64,
    /// For each epoch boundary passed: the time that the script spent between the two epochs.
    pub epoch_end: Vec<f64>,
    /// For each loader start that was seen whole: stopping and starting the workers, and the wait
    /// for their first batches.
    pub restart: Vec<f64>,
    pub pauses: Vec<Pause>,
    /// How many steps the script has taken at the end.
    pub step: u64,
    /// Batches whose shapes had not occurred before.
    pub new_shapes: u64,
    /// How many batches of its epoch the loop has had at the end.
    pub position: Option<u64>,
    pub dispatch: Dispatch,
    /// What a fixed piece of Python took in the training thread at the end. It follows the machine's speed.
    pub fixed_work: Option<f64>,
}

/// The training process's own part in a `DataLoader`, which no number of workers takes over.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Dispatch {
    /// How many times the sampler was asked for a batch's indices, and the time that it took.
    pub draws: f64,
    pub sampler: f64,
    /// For each epoch begun: the sampler's time up to its first batch of indices, which is not in `sampler`.
    pub sampler_starts: Vec<f64>,
    /// How many batches were taken off the workers' queue, and the time from their first byte until they were whole.
    pub received: f64,
    pub receiving: f64,
    /// Of the thread that pins the workers' batches.
    pub pinning: f64,
}

/// Work done to make batches, in one worker or in the training thread, since its last such message.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LoaderWork {
    /// The worker's number. `None` for the training thread.
    pub worker: Option<u32>,
    pub batches: f64,
    /// Time inside the fetches, without the sampler's.
    pub seconds: f64,
    /// CPU time of the fetching thread.
    pub cpu: f64,
    /// CPU time of thread pools and child processes.
    pub helper_cpu: f64,
    /// CPU time that a worker spends passing batches on.
    pub handover_cpu: f64,
    /// Time that the fetching thread was ready to run but had no core.
    pub run_queue: Option<f64>,
    /// Time in `time.sleep`.
    pub slept: f64,
    /// Time off the CPU inside file reads, where the loader does its own reading and so knows.
    pub file_wait: Option<f64>,
    /// The cores that the fetching thread may run on. Empty where the system does not say.
    pub cores: Vec<u32>,
    pub uses_network: bool,
    pub files_opened: u64,
    /// Some of those files.
    pub files: Vec<String>,
}

impl LoaderWork {
    pub fn add(&mut self, other: &LoaderWork) {
        let sum = |a: Option<f64>, b: Option<f64>| if a.is_some() { a.map(|a| a + b.unwrap_or(0.0)) } else { b };
        self.batches += other.batches;
        self.seconds += other.seconds;
        self.cpu += other.cpu;
        self.helper_cpu += other.helper_cpu;
        self.handover_cpu += other.handover_cpu;
        self.run_queue = sum(self.run_queue, other.run_queue);
        self.slept += other.slept;
        self.file_wait = sum(self.file_wait, other.file_wait);
        if !other.cores.is_empty() {
            self.cores.clone_from(&other.cores);
        }
        self.uses_network |= other.uses_network;
        self.files_opened += other.files_opened;
    }
}

/// Where time went during a profiled window.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Profile {
    /// Totals for `transfer`, `forward`, `backward`, `optimizer` and `rest`.
    pub step_parts: Vec<(String, f64)>,
    /// Totals for `read`, `decode`, each transform, `collate` and `hand-over`, from a loader that times itself.
    pub loader_parts: Vec<(String, f64)>,
    pub step_stacks: Vec<Stack>,
    pub loader_stacks: Vec<Stack>,
    /// Of the full step, where nothing can be replayed.
    pub loop_stacks: Vec<Stack>,
    /// Between epochs. Each begins at the line where it leaves the route of a step.
    pub epoch_end_stacks: Vec<Stack>,
    /// Of a slow sampler: in its draws, and at an epoch's start.
    pub sampler_stacks: Vec<Stack>,
    pub sampler_start_stacks: Vec<Stack>,
    pub inspection: Option<Inspection>,
    pub modules: Option<Modules>,
    pub arithmetic: Option<Arithmetic>,
    pub operators: Option<Operators>,
    pub syncs: Vec<Sync>,
    pub comparisons: Option<Comparisons>,
    /// For `--trace`, and too many to save.
    #[serde(skip)]
    pub spans: Vec<Span>,
}

impl Profile {
    pub fn add(&mut self, other: Profile) {
        self.step_parts.extend(other.step_parts);
        self.loader_parts.extend(other.loader_parts);
        self.modules = other.modules.or(self.modules.take());
        self.arithmetic = other.arithmetic.or(self.arithmetic.take());
        self.operators = other.operators.or(self.operators.take());
        self.comparisons = other.comparisons.or(self.comparisons.take());
        self.syncs.extend(other.syncs);
        self.spans.extend(other.spans);
        // A named function that wraps a `DataLoader` only waits for the workers.
        if other.inspection.as_ref().is_some_and(|found| found.in_worker || self.inspection.is_none()) {
            self.inspection = other.inspection;
        }
        for (ours, theirs) in [
            (&mut self.step_stacks, other.step_stacks),
            (&mut self.loader_stacks, other.loader_stacks),
            (&mut self.loop_stacks, other.loop_stacks),
            (&mut self.epoch_end_stacks, other.epoch_end_stacks),
            (&mut self.sampler_stacks, other.sampler_stacks),
            (&mut self.sampler_start_stacks, other.sampler_start_stacks),
        ] {
            for stack in theirs {
                match ours
                    .iter_mut()
                    .find(|known| known.frames == stack.frames && known.before_model == stack.before_model)
                {
                    Some(known) => known.seconds += stack.seconds,
                    None => ours.push(stack),
                }
            }
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Stack {
    /// Outermost first.
    pub frames: Vec<Frame>,
    /// The source text of the innermost line, which names the C function that it calls.
    pub source: String,
    /// That of the innermost line in the user's own code.
    pub own_source: String,
    /// Whether the user's code is making something here, earlier in the step than the model's call.
    pub before_model: bool,
    /// Whether it is in a method of an object that has `reset`, and a `step` that takes an action.
    pub in_environment: bool,
    /// The innermost line of the package that was started, where the user has no script of their own.
    pub in_package: Option<Place>,
    /// In periodic work: the setting of a package that has to be on for the outermost line to run.
    pub switch: Option<String>,
    /// In periodic work: the loader that it last took a batch from.
    pub reads: Option<Evaluated>,
    pub seconds: f64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Frame {
    pub place: Place,
    /// False in the standard library, installed packages and their commands.
    pub own_code: bool,
}
