//! What a user can do about a cause.

use super::bookkeeping::Cleanup;
use crate::diagnosis::case::resizing::{Draft, ResizedCopy};
use crate::diagnosis::evidence::reading::Format;
use crate::recording::change::Toggle;
use crate::recording::facts::{Hazard, Place};
use crate::recording::inspection::Pool;
use crate::recording::waste::PileKind;

#[derive(Debug, Clone, PartialEq)]
pub enum Remedy {
    /// Settings, which `--tune` can try. The script must be rid of the hazard first.
    Change {
        changes: Vec<Toggle>,
        prerequisite: Option<Hazard>,
    },

    // Work that need not be done.
    ComputeOnce {
        is_constant: bool,
        in_loader: bool,
    },
    /// The call is a library's own, so the user cannot simply move it.
    ReuseInLibrary,
    /// Of a frozen module.
    StoreFeatures,
    SelectFirst {
        in_slices: bool,
    },
    StopPile(PileKind),
    /// What grows could not be counted.
    FindPile {
        in_backward: bool,
    },
    StopCleaningUp(Cleanup),
    MergeGroups,

    // The loader.
    /// In place of the hand-written loader of this name.
    UseDataLoader {
        loader: String,
        workers: u32,
    },
    /// A DataLoader in place of the threads behind a queue.
    ReplaceQueue {
        workers: u32,
    },
    KeepIterator {
        new_loader: bool,
    },
    /// What the loop itself does to each batch.
    MoveIntoLoader {
        has_loader: bool,
        workers: u32,
    },
    ParallelEnvironments,
    /// So that each call of the policy acts in more of them.
    MoreEnvironments,
    ShardStream {
        shards: u32,
    },
    /// `or_draft` where Pillow could decode the JPEGs at a smaller size instead.
    ResizeCopy {
        folder: String,
        copy: ResizedCopy,
        or_draft: Option<Draft>,
    },
    ResizeShards {
        short_side: u32,
    },
    PrepareSamplerOnce {
        at_start: bool,
    },
    SliceBatches(Slicing),
    JoinFields,
    ReadLess(Format),
    StoreUncompressed,
    StoreDecoded {
        bytes: f64,
    },
    ConvertOnGpu,
    Precompute,
    /// It gave the same result in this many second visits to samples.
    StoreResults {
        revisits: u64,
    },
    /// Between these sample rates.
    ResampleOnce {
        stored: u32,
        used: u32,
    },
    /// A warning against precomputing, and where there is one, the way to the GPU.
    KeepRandom {
        on_gpu: bool,
    },
    KeepAfterRandom,

    // The loaders of Keras.
    PyDatasetWorkers {
        workers: u32,
        in_processes: bool,
        prerequisite: Option<Hazard>,
    },
    /// `calls` is `None` where tf.data can choose.
    ParallelMaps {
        maps: Vec<Place>,
        calls: Option<u32>,
        prefetches: bool,
    },
    CachePipeline {
        bytes: f64,
    },
    LeavePython,

    // Storage.
    CopyLocally,
    FewerRoundTrips,
    ShrinkOrRewriteSamples,
    FasterDisk,
    ShrinkDataOrAddMemory,
    StopOtherTraffic,
    CheckDiskHealth,

    // The machine.
    StopNeighbours,
    LeaveCoresToLoader,
    RestoreCpuSpeed,
    RaiseCpuQuota,
    WidenAffinity,
    WidenWorkerAffinity,
    CapPools(Vec<Pool>),
    FreeMemory,
    EnlargeSharedMemory {
        bytes: f64,
        then: Toggle,
    },
    RemoveDatasetCache,

    // The step.
    TurnAutogradOff,
    UseFloat32,
    Vectorise,
    /// `needs_mask` where the model's result was seen to depend on the padding.
    PadToLongest {
        needs_mask: bool,
    },
    GroupByLength,
    KeepResultsOnGpu,
    LogLessOften,
    /// With the metrics of a library that works on the CPU.
    ScoreLessOften,
    WalkModulesLess,
    /// A Python loop outside the model.
    VectoriseOrMove,
    PadToFixedSizes {
        or: Option<Retuning>,
    },
    PinAndCopyInBackground,
    ValidateLessOften {
        saves: bool,
    },
    /// With this setting of the package that does it.
    TurnValidationOff {
        setting: String,
    },
    DoLessOften,

    // The GPU.
    InstallCudaBuild,
    MoveModelToGpu,
    MoveModelToMps,
    LargerBatch {
        size: u64,
    },
    MixedPrecision {
        bfloat16: bool,
    },
    CoolGpu,
    CheckPowerSupply,
    HalveBatch,
    StopOtherGpuUser,

    // Ranks.
    CompareRanksData,
    CompareRanksStep,
    AccumulateGradients,
}

impl Remedy {
    /// Whether it says what not to do, and nothing that would gain.
    pub fn only_warns(&self) -> bool {
        matches!(self, Remedy::KeepRandom { on_gpu: false } | Remedy::KeepAfterRandom)
    }

    /// Whether the model learns from other batches with it.
    pub fn alters_training(&self) -> bool {
        use Remedy::*;
        matches!(
            self,
            ParallelEnvironments
                | MoreEnvironments
                | GroupByLength
                | LargerBatch { .. }
                | AccumulateGradients
                | PadToLongest { needs_mask: true }
        )
    }

    /// Whether it changes the loader's code, as opposed to its settings, its data or the machine.
    pub fn rewrites_loader(&self) -> bool {
        use Remedy::*;
        matches!(
            self,
            UseDataLoader { .. }
                | SliceBatches(_)
                | JoinFields
                | ConvertOnGpu
                | Precompute
                | StoreResults { .. }
                | ResampleOnce { .. }
                | SelectFirst { .. }
                | ComputeOnce { in_loader: true, .. }
                | CachePipeline { .. }
                | LeavePython
                | KeepRandom { on_gpu: true }
        )
    }
}

/// Where the rows come from, which decides what it takes to slice them.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Slicing {
    TensorDataset,
    DataFrame,
    Dataset,
    /// An `IterableDataset`, or a hand-written loader.
    Stream,
}

/// What works anew on each shape, and can be told not to.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Retuning {
    CudnnBenchmark,
    Compile,
}
