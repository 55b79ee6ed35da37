//! Every cause, with what was measured about it. `docs/causes.md` describes them.

use strum::{EnumDiscriminants, EnumIter, IntoStaticStr};

use super::bookkeeping::Cleanup;
use super::discarded::Discard;
use super::repeated::Repetition;
use super::slowdown::Slowdown;
use crate::diagnosis::case::ranks::Lag;
use crate::diagnosis::case::verdict::Bottleneck;
use crate::diagnosis::evidence::Process;
use crate::diagnosis::evidence::parts::{LoaderPart, Overhead, Part};
use crate::diagnosis::evidence::periodic::{Beat, Rollout, Whereabouts};
use crate::diagnosis::evidence::reading::Format;
use crate::recording::change::DebugMode;
use crate::recording::step::{Padding, Untrained};
use crate::recording::storage::StorageKind;

/// A variant's name, in snake case, is the cause's public id. Of two causes that gain the same, the earlier is listed first.
///
/// Times are in seconds, sizes in bytes, and rates for one second.
#[derive(Debug, Clone, PartialEq, EnumDiscriminants)]
#[strum_discriminants(name(CauseId), derive(EnumIter, IntoStaticStr), strum(serialize_all = "snake_case"))]
pub enum Figures {
    StepSlowsDown(Slowdown),

    SlowStorage(Supply),
    RemoteStorage(Supply),
    CompetingIo {
        process: Option<Process>,
        rate: f64,
        share: f64,
    },
    StorageSlowsDown {
        rate_before: f64,
        rate_after: f64,
        seconds_into_soak: f64,
    },

    /// `every` is in steps.
    LoaderRebuilt {
        new_loader: bool,
        every: f64,
        restart: f64,
    },
    LoadingInStep {
        what: Preparing,
        seconds: f64,
        share: f64,
    },
    /// `seconds` is for each epoch where the time goes `at_start`, else for each batch.
    SlowSampler {
        name: Option<String>,
        seconds: f64,
        at_start: bool,
    },
    PerSampleOverhead {
        rows: f64,
        seconds: f64,
        sample_bytes: f64,
    },
    ManySmallTensors {
        count: u64,
        are_tensors: bool,
        bytes: f64,
        seconds: f64,
    },
    ReadAmplification {
        format: Format,
        excess: Excess,
        share: f64,
    },
    DiscardedWork(Discard),
    RepeatedWork(Repetition),
    TooFewWorkers {
        workers: u32,
        fetch: f64,
        cores: f64,
        for_each_rank: bool,
        /// Of the training process, that load in place of workers.
        threads: u32,
    },
    TooManyWorkers {
        workers: u32,
        cores: f64,
        surplus: Surplus,
    },
    IdleWorkers {
        active: u32,
        workers: u32,
    },
    WorkerStartup {
        restart: f64,
        epoch: f64,
    },
    OversizedImages {
        stored: (u32, u32),
        in_batch: (u64, u64),
        decode_and_resize: f64,
    },
    SlowPreprocessing(Part<LoaderPart>),

    CpuContention(Contention),
    ThreadOversubscription {
        workers: u32,
        cores: f64,
    },
    SharedMemoryLimit {
        size: f64,
        needed: f64,
        workers: u32,
    },
    Swapping {
        rate: f64,
    },

    DebugMode {
        mode: DebugMode,
    },
    UnusedGradients {
        untrained: Untrained,
        trains: bool,
    },
    Housekeeping {
        calls: Cleanup,
        share: f64,
    },
    /// `settings` is how many different ones the groups have.
    ManyOptimizerGroups {
        name: String,
        groups: u64,
        settings: u64,
        share: f64,
    },
    DoublePrecision,
    /// `explained` is by its arithmetic and its tensors' sizes. `operations` is for one call, where those are many.
    SlowModule {
        name: String,
        seconds: f64,
        share: f64,
        explained: f64,
        operations: Option<f64>,
    },
    PaddingWaste(Padding),
    FrequentSync {
        per_step: f64,
        at_one_line: f64,
        idle: f64,
    },
    SlowOptimizer {
        name: String,
        share: f64,
    },
    MemoryLayout,
    NoTf32 {
        gpu: String,
    },
    /// `repaid_in` is in steps.
    NotCompiled {
        seconds: f64,
        repaid_in: u64,
    },
    HostOverhead {
        share: f64,
        largest: Option<Part<Overhead>>,
    },
    VaryingShapes {
        new_shape: f64,
        known_shape: f64,
    },
    SlowTransfer {
        share: f64,
    },
    SmallBatches {
        utilization: f64,
    },
    NoMixedPrecision {
        gpu: String,
        uses_tf32: bool,
    },
    GpuThrottled {
        by: Brake,
        clock: Option<Clock>,
    },
    GpuMemoryFull {
        used: f64,
        total: f64,
    },
    GpuShared {
        utilization: f64,
    },
    Communication {
        exchange: f64,
        share: f64,
    },

    DatasetExceedsMemory {
        data: f64,
        memory: f64,
        share_beyond: f64,
    },
    CpuLimit(CpuLimit),
    MemoryGrowth {
        growth: f64,
        within: f64,
        runs_out_in: f64,
    },
    /// `seconds` is for each time, and the least that it takes unless it `finished`. `every` is in steps.
    EpochEndWork {
        seconds: f64,
        share: f64,
        every: f64,
        beat: Beat,
        finished: bool,
        whereabouts: Whereabouts,
    },
    NotOnGpu {
        gpu: String,
    },
    Straggler {
        lag: Lag,
        bottleneck: Bottleneck,
    },
}

/// What a loop does for its batches itself.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Preparing {
    WithNoLoader,
    AfterFetch,
    Environment,
    Rollout(Rollout),
}

/// What storage gives, beside what the step could take.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Supply {
    pub source: Source,
    pub delivered: Rates,
    pub needed: Rates,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Source {
    Sockets,
    Mount(StorageKind),
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rates {
    pub bytes: Option<f64>,
    pub files: Option<f64>,
    pub batches: f64,
}

/// What is read beside what is used: for a batch, but pixels for an image.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Excess {
    Bytes {
        read: f64,
        used: f64,
    },
    Frames {
        read: f64,
        used: f64,
    },
    Pixels {
        read: f64,
        used: f64,
    },
    /// The time goes to seeks, and how much they skip is unknown.
    Seeking,
}

/// Why fewer workers would be faster.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Surplus {
    SlowToStart {
        restart: f64,
    },
    HandOver {
        fetch: f64,
        receiving: f64,
    },
    /// Only `--tune` showed it.
    Measured,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Contention {
    Neighbours { cores: f64, busiest: Option<Process> },
    Workers { step_beside_them: f64, step_without: f64 },
}

#[derive(Debug, Clone, PartialEq)]
pub enum CpuLimit {
    Speed { slowed_by: String },
    Quota { usable: f64, all: u32 },
    Affinity { usable: f64, all: u32 },
    WorkerAffinity { workers: u32, shared: f64, usable: f64 },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Brake {
    Heat,
    Hardware,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Clock {
    pub mhz: f64,
    /// What it was seen to run at under load, before or between the throttling.
    pub unthrottled_mhz: f64,
}
