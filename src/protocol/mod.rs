//! How the supervisor and the processes of a workload talk: one JSON object a line.
//!
//! Both ends ship in one binary, so the protocol has no versions. A workload sends [`Event`]s, and
//! after `Ready`, `Hold` and each answer to an order it waits for one [`Order`]. There is no order to stop: the
//! supervisor kills the workload.
//!
//! The probe's types for these messages are generated. After a change here, or to a type that a message holds, run
//! `UPDATE_MESSAGES=1 cargo test --test messages`.

pub mod channel;
pub mod strict;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::recording::TrialFailure;
use crate::recording::change::{Change, Toggle};
use crate::recording::edits::FoundEdits;
use crate::recording::facts::{Facts, Place, SkippedImage};
use crate::recording::periodic::Gap;
use crate::recording::step::Span;
use crate::recording::timing::{LoaderWork, Profile, Stage, Times};
use crate::recording::waste::Site;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    /// First on the connection of every process.
    Hello {
        pid: u32,
    },
    /// First on a second connection, which carries only heartbeats, so that they go on while a rank waits for an order.
    HelloForHeartbeats {
        pid: u32,
    },
    /// The training loader is known and a batch of it is in hand. Sent again if another takes over.
    Ready {
        facts: Box<Facts>,
        /// From starting the loader to its first batch.
        first_batch_seconds: f64,
        rank: Option<Rank>,
    },
    /// The ordered window is done. `facts` is there when they have changed.
    Window {
        times: Times,
        facts: Option<Box<Facts>>,
    },
    /// New workers started during replay. The answer, `Resume`, comes when they are at rest.
    Hold,
    /// The answer to `Configure`. After an error the script runs as written again.
    Configured {
        error: Option<String>,
    },
    /// The answer to `ChangeStep`, or to a `Run` in which a change failed. After a failure no change is in force.
    StepChanged {
        failure: Option<TrialFailure>,
        first_step: f64,
        #[serde(default)]
        is_unchecked: bool,
    },
    /// The answer to `Dissect`, `Trace` and `Compare`, after their `Profile`s.
    Profiled,
    /// The answer to `FindEdits`.
    FoundEdits(FoundEdits),
    /// The answer to `Publish` and `Collect`. No value means that there is none yet.
    Relayed {
        value: Option<String>,
        error: Option<String>,
    },
    /// Every second, a sign of life of this rank, or one passed on from a rank on another node.
    Heartbeat(Heartbeat),
    /// These processes now work for the training loader.
    Workers {
        pids: Vec<u32>,
    },
    Work(LoaderWork),
    Profile(Box<Profile>),
    /// For `--trace`.
    Spans {
        spans: Vec<Span>,
    },
    SkippedImage(SkippedImage),
    /// What the write guard did about a path.
    Guard {
        action: GuardAction,
        path: String,
    },
    /// No loader has shown up; these functions look like one.
    Candidates {
        candidates: Vec<Candidate>,
        /// The script's own line that is running.
        at: Option<Place>,
    },
    /// An answer to `EndEpoch`, after which the workload takes no more orders.
    EpochEnded(Gap),
    /// The other answer to `EndEpoch`, and the one to `ForeseeEpochEnd`.
    EpochNotEnded {
        /// Whether that is because nothing comes between two epochs, and not because it might be unsafe.
        is_bare: bool,
    },
    /// A launch that checks results is under way in this process.
    Auditing {
        has_trained: bool,
    },
    /// Its `Transcript` is in this file. A process that has trained then waits to be killed.
    Audited {
        path: String,
        has_trained: bool,
    },
    /// A process that is about to exit has taken this many steps.
    Stepped {
        steps: u64,
    },
    /// The workload cannot go on, and waits to be killed.
    Failed {
        fault: Fault,
        message: String,
    },
    /// The script came to its end.
    Finished,
    /// From the keeper: the command could not be started.
    NotStarted {
        reason: String,
    },
    /// From the keeper: the command that it started has exited.
    Exited {
        code: Option<i32>,
        signal: Option<i32>,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "order", rename_all = "snake_case")]
pub enum Order {
    Run(Run),
    /// Undo any earlier changes, make these, and restart the loader.
    Configure {
        changes: Vec<Toggle>,
    },
    /// Put exactly these changes to the step into force.
    ChangeStep {
        changes: Vec<Toggle>,
        /// Of the last of them.
        check: Option<Check>,
    },
    /// Time the modules for this many steps, then count the arithmetic and profile the operators.
    Dissect {
        steps: u64,
    },
    Trace {
        steps: u64,
    },
    Compare(Compare),
    /// Find the flags, variables and edits that would make these changes.
    FindEdits {
        changes: Vec<Change>,
    },
    Resume,
    /// End the epoch here if that is safe, and wait this many seconds at most for the next to begin.
    EndEpoch {
        patience: f64,
    },
    /// Answer as if the epoch could not be ended.
    ForeseeEpochEnd,
    /// Put this in torch.distributed's store, for the supervisors of other nodes.
    Publish {
        key: String,
        value: String,
    },
    /// Wait a moment for this key in that store.
    Collect {
        key: String,
    },
}

/// Compare the inputs and results of the costly calls with each other, and send the `Comparisons` in a `Profile`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Compare {
    pub scope: Scope,
    pub sites: Vec<Site>,
    /// The most to spend, and the steps that fit into that.
    pub seconds: f64,
    pub steps: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Loader,
    /// The loop, and its frozen modules.
    Step,
    /// Count what grows from step to step.
    Piles,
}

/// One step with a change, held against the same step without it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Check {
    pub allowed: Tolerance,
    /// Seconds for the first step with it.
    pub patience: f64,
}

/// Shares of the loss, and of the weights' update. `noise` is how far the step may be from a repeat of itself.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tolerance {
    pub loss: f64,
    pub weights: f64,
    pub loss_noise: f64,
    pub weights_noise: f64,
}

/// One window to time.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Run {
    pub stage: Stage,
    /// The window closes after this many steps, or at the first update of the weights after that.
    pub batches: u64,
    /// Batches to fetch and throw away before the clock starts, because they had queued up.
    pub discard: u32,
    /// Also send a `Profile`: of the loader in `loader_only`, and otherwise of the step.
    pub profile: bool,
    /// Start the clock at the last edge, so that what workers did since is not had for free.
    pub continues: bool,
    /// Leave out the exchange of gradients between ranks.
    pub alone: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Rank {
    pub rank: u32,
    /// How many ranks have this supervisor.
    pub ranks_here: u32,
    /// How many share this machine, which under `srun` has a supervisor for each.
    pub ranks_on_node: u32,
    pub supervisors: u32,
    /// This supervisor's number, from 1, told to just one of its ranks.
    pub ticket: Option<u32>,
    /// Whether `Run::alone` has any effect.
    pub exchanges_gradients: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Heartbeat {
    pub rank: u32,
    /// Counts the heartbeats.
    pub beat: u64,
    /// From any loader, so that validation is progress too.
    pub fetches: u64,
    /// Whether it is in a collective, or waits for an order.
    pub waits_for_others: bool,
    /// The user's line that the main thread is on.
    pub place: Option<Place>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// The options cannot work: an absent device, a folder with no readable image.
    Usage,
    /// The training code raised.
    Script,
    OutOfMemory,
    /// A fault in stallcheck's own code.
    Probe,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum GuardAction {
    /// A write went to the scratch folder.
    Diverted,
    /// The script believes that it deleted or renamed this.
    Kept,
    /// An upload to this repository or object store did not happen.
    UploadSuppressed,
    /// This line of a notebook did not run.
    Skipped,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Candidate {
    /// A value for `--loader`.
    pub name: String,
    pub place: Place,
    /// Its share of the sampled time.
    pub share: f64,
}
