//! What a user can do about a cause.

use crate::recording::change::Change;
use crate::recording::facts::Hazard;

#[derive(Debug, Clone, PartialEq)]
pub enum Remedy {
    /// Settings, which `--tune` can try. The script must be rid of the hazard first.
    Change {
        changes: Vec<Change>,
        prerequisite: Option<Hazard>,
    },

    // The loader.
    /// In place of the hand-written loader of this name.
    UseDataLoader {
        loader: String,
        workers: u32,
    },
    ShardStream {
        shards: u32,
    },
    ResizeCopy {
        short_side: u32,
    },
    StoreReadyToUse,
    ReturnCompactTensors,
    PrecomputeOrMoveToGpu,

    // Storage.
    CopyLocally,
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
    FreeMemory,
    EnlargeSharedMemory {
        bytes: f64,
        then: Change,
    },
    RemoveDatasetCache,

    // The step.
    LogLessOften,
    PadToFixedSizes {
        or: Option<Retuning>,
    },
    PinAndCopyInBackground,
    SendSmallerType,
    ValidateLessOften,

    // The GPU.
    InstallCudaBuild,
    MoveModelToGpu,
    LargerBatch {
        size: u64,
    },
    MixedPrecision,
    CoolGpu,
    CheckPowerSupply,
    HalveBatch,
    StopOtherGpuUser,

    // Ranks.
    CompareRanksData,
    CompareRanksStep,
    AccumulateGradients,
}

/// What works anew on each shape, and can be told not to.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Retuning {
    CudnnBenchmark,
    Compile,
}
