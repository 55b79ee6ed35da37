//! What a workload says about itself. Whatever it could not find out is `None`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::periodic::ScheduledWork;
use super::step::{Padding, StepFacts};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Facts {
    pub software: Software,
    pub loader: LoaderFacts,
    pub model: ModelFacts,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Software {
    pub python: Option<String>,
    pub torch: Option<String>,
    /// The CUDA version that PyTorch was built for.
    pub cuda: Option<String>,
    /// A GPU that PyTorch can use, and that NVML does not know.
    pub other_gpu: Option<OtherGpu>,
    /// What drives the loop: `lightning`, `transformers`, `accelerate`, `fastai`, `timm`, `ultralytics`, `keras`
    /// or `jax`.
    pub framework: Option<String>,
    /// The installed package whose command was run, where the user has no script of their own.
    pub package: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LoaderKind {
    /// PyTorch's `DataLoader` over an indexed data set.
    #[default]
    MapStyle,
    /// PyTorch's `DataLoader` over an `IterableDataset`.
    Iterable,
    /// A function, generator, iterator or queue, which was found or which `--loader` named.
    Custom,
    /// None that can be replayed: the loop makes its batches itself.
    Inline,
    /// The loader of the tch engine.
    BuiltIn,
    /// Keras' `PyDataset`.
    PyDataset,
    /// A tf.data pipeline.
    TfData,
    /// Arrays that Keras slices itself.
    Arrays,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LoaderFacts {
    pub kind: LoaderKind,
    /// Such as `DataLoader(ImageFolder)`.
    pub name: String,
    /// Where the script makes it.
    pub place: Option<Place>,
    /// Further loaders that feed each step. They are measured together with this one.
    pub companions: Vec<String>,
    /// Loaders that ran but do not feed the training step.
    pub passed_over: Vec<String>,
    pub workers: Option<u32>,
    pub batch_size: Option<u64>,
    pub batches_per_epoch: Option<u64>,
    /// Batches that the loader may have ready before they are asked for.
    pub queue_depth: u32,
    pub prefetch_factor: Option<u32>,
    pub persistent_workers: Option<bool>,
    pub pin_memory: Option<bool>,
    /// `fork`, `spawn` or `forkserver`.
    pub start_method: Option<String>,
    /// The shape of the largest tensor in a batch.
    pub batch_shape: Vec<u64>,
    pub batch_bytes: Option<u64>,
    pub padding: Option<Padding>,
    /// Whether `--tune` can rebuild this loader with other settings.
    pub tunable: bool,
    pub hazards: Vec<Hazard>,
    /// What is behind those of them that have a name in the source.
    pub shared_state: Vec<SharedState>,
    /// Where that is not one. Sizes, lengths and times are those of the batches that the model takes.
    pub fetches_per_step: Option<f64>,
    /// Where the loop takes its batches from a queue.
    pub queue: Option<Queue>,
    /// Where the script starts the loader anew every few steps.
    pub rebuilding: Option<Rebuilding>,
    /// Whether its iterator goes on from one epoch to the next.
    pub endless: bool,
    /// With the kind `inline`: a generator that `--loader` could name.
    pub generator: Option<String>,
    /// The branches of the loop that come round every so many steps.
    #[serde(rename = "appointments")]
    pub scheduled_work: Vec<ScheduledWork>,
    /// Where a package makes the loader, and takes the number of workers from a setting of its own.
    pub workers_setting: Option<Setting>,
    /// Of a `PyDataset`'s CPU time: the share that can run beside another Python thread.
    pub share_without_gil: Option<f64>,
    /// With the kind `tf_data`.
    pub pipeline: Option<TfPipeline>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Setting {
    pub package: String,
    pub name: String,
    /// Where the package puts a fixed value in place of the user's, on this machine.
    pub overridden_at: Option<Place>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TfPipeline {
    /// The user's functions that `map` or `interleave` calls for one element at a time, from the last to the first.
    pub serial_maps: Vec<Place>,
    pub prefetches: bool,
    /// Whether it has a generator, a `py_function` or a `numpy_function`.
    pub runs_python: bool,
    /// Whether its functions draw random numbers.
    pub draws: bool,
    pub caches: bool,
    /// In one pass. `None` where that is unknown, or it repeats for ever.
    pub batches: Option<u64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Queue {
    /// Of the training process, that fill it. None do where other processes do.
    pub threads: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Rebuilding {
    pub place: Option<Place>,
    /// Whether the loader itself is made anew, and not only its iterator.
    pub new_loader: bool,
}

/// Something that would make a change of loader settings incorrect.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Hazard {
    /// Each worker would yield the whole stream.
    UnshardedStream,
    /// Workers would share one HDF5 handle.
    OpenHdf5Handle,
    /// Workers would run the script again.
    NoMainGuard,
    /// Persistent workers would miss `set_epoch`.
    SetEpoch,
    /// Workers that are not forked cannot import what a notebook defines.
    InNotebook,
    /// The data set lies on the GPU, where workers cannot reach it and have nothing to do.
    DataOnGpu,
    /// A fetch puts its batch on the GPU, which a forked worker cannot.
    GpuInFetch,
    /// Each worker would draw the same numbers from its copy of a generator.
    OwnGenerator,
    /// Forked workers would share one position in a file.
    OpenFile,
    /// A fetch fills a cache, which each worker would fill anew.
    FetchCache,
    /// A fetch changes a cursor, a count or a list, and a worker would change only its own copy.
    FetchState,
    /// The loop changes the dataset between epochs, which persistent workers would miss.
    EpochState,
    /// The loop changes the dataset within an epoch, which any worker would miss.
    StepState,
}

/// Something that a fetch shares with other fetches, or with the loop.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SharedState {
    pub hazard: Hazard,
    /// Such as `dataset.rng`.
    pub name: String,
    /// The line that changes it.
    pub place: Option<Place>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ModelFacts {
    pub name: Option<String>,
    /// Where the parameters are, or are brought for the step: `cpu`, `cuda:0`, `mps`.
    pub devices: Vec<String>,
    /// The one that the model is on, as PyTorch describes it.
    pub gpu: Option<GpuAbilities>,
    /// UUIDs of the GPUs in use, with their `GPU-` prefix.
    pub gpu_uuids: Vec<String>,
    /// `float32`, `float16`, `bfloat16`, `float64` or `mixed`.
    pub precision: Option<String>,
    /// Whether the loop steps an optimizer.
    pub trains: bool,
    /// Threads that PyTorch uses for one operation on the CPU.
    pub threads: Option<u32>,
    pub cudnn_benchmark: Option<bool>,
    pub compiled: bool,
    /// Whether float32 is allowed to run as TF32, on a GPU that has it. The second is null with no convolutions.
    pub tf32_products: Option<bool>,
    pub tf32_convolutions: Option<bool>,
    /// Whether it is written with bare tensors, so that its forward pass cannot be told from other work.
    pub has_no_modules: bool,
    /// Whether the loop goes on while the step is computed, even on the CPU, as with JAX.
    pub runs_ahead: bool,
    pub peak_gpu_bytes: Option<u64>,
    pub step: StepFacts,
}

/// What the GPU in use can do, as PyTorch reports it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct GpuAbilities {
    pub name: String,
    /// Whether it has units that multiply matrices faster in 16 bits.
    pub tensor_cores: bool,
    pub bfloat16: bool,
    pub tf32: bool,
}

/// A line of source code.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Place {
    pub file: String,
    pub line: u32,
    pub function: String,
}

impl Place {
    /// Without the function, where `name` already says it.
    pub fn beside(&self, name: &str) -> Place {
        let function = if self.function.ends_with(name) { String::new() } else { self.function.clone() };
        Place { function, ..self.clone() }
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        // Not `Path`: a report from Windows may be read anywhere.
        let file = self.file.rsplit(['/', '\\']).next().unwrap_or_default();
        match self.function.as_str() {
            "" | "<module>" => write!(formatter, "{file}:{}", self.line),
            function => write!(formatter, "{function}, {file}:{}", self.line),
        }
    }
}

/// An image that the built-in loader left out.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SkippedImage {
    pub path: String,
    pub reason: String,
}

/// Loader settings that `--tune` tries.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Settings {
    pub workers: u32,
    pub prefetch_factor: Option<u32>,
    pub persistent_workers: bool,
    pub pin_memory: bool,
    /// Whether thread pools inside the workers (OpenCV, BLAS, OpenMP) are held to one thread.
    pub cap_threads: bool,
}

impl LoaderFacts {
    pub fn fetches_per_step(&self) -> f64 {
        self.fetches_per_step.unwrap_or(1.0)
    }

    /// Threads of the training process that make batches beside the step.
    pub fn threads(&self) -> u32 {
        self.queue.map_or(0, |queue| queue.threads)
    }

    /// Whether a fetch may only be waiting for the workers of a `DataLoader` behind it.
    pub fn may_hide_workers(&self) -> bool {
        matches!(self.kind, LoaderKind::Custom | LoaderKind::PyDataset) || self.queue.is_some()
    }

    pub fn is_keras(&self) -> bool {
        matches!(self.kind, LoaderKind::PyDataset | LoaderKind::TfData | LoaderKind::Arrays)
    }

    /// Whether the package that makes it would ignore another number of workers.
    pub fn has_fixed_workers(&self) -> bool {
        self.workers_setting.as_ref().is_some_and(|setting| setting.overridden_at.is_some())
    }

    pub fn settings(&self) -> Settings {
        Settings {
            workers: self.workers.unwrap_or(0),
            prefetch_factor: self.prefetch_factor,
            persistent_workers: self.persistent_workers.unwrap_or(false),
            pin_memory: self.pin_memory.unwrap_or(false),
            cap_threads: false,
        }
    }

    /// The width and height of the images in a batch, channels first or last.
    pub fn image_size(&self) -> Option<(u64, u64)> {
        match self.batch_shape[..] {
            [.., 1..=4, height, width] | [.., height, width, 1..=4] if height.min(width) >= 16 => Some((width, height)),
            _ => None,
        }
    }
}

impl Facts {
    /// JAX and TensorFlow take most of a card at the start, whatever they need.
    pub fn reserves_gpu_memory(&self) -> bool {
        matches!(self.software.framework.as_deref(), Some("keras" | "jax")) && self.model.peak_gpu_bytes.is_none()
    }
}

impl ModelFacts {
    pub fn is_on_gpu(&self) -> bool {
        self.devices.iter().any(|device| device != "cpu" && device != "meta")
    }

    pub fn is_in_float32(&self) -> bool {
        !self.step.autocast && self.precision.as_deref() == Some("float32")
    }

    pub fn is_on_cuda(&self) -> bool {
        self.devices.iter().any(|device| device.starts_with("cuda"))
    }

    pub fn is_on_cpu(&self) -> bool {
        !self.devices.is_empty() && !self.is_on_gpu()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OtherGpu {
    /// Apple's.
    Mps,
    /// AMD's.
    Rocm,
}
