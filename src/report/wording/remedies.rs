//! What to do about a cause.

use super::{Framework, Wording, keras_and_jax, loops, resizing};
use crate::diagnosis::case::resizing::{Draft, ResizedCopy};
use crate::diagnosis::causes::remedy::{Remedy, Retuning, Slicing};
use crate::diagnosis::evidence::reading::Format;
use crate::recording::Engine;
use crate::recording::change::Toggle;
use crate::recording::facts::{Hazard, Place};
use crate::recording::inspection::Pool;
use crate::units::bytes;

const IS_RANDOM: &str =
    "Do not store its results: it seems to use random numbers, and that would remove the augmentation.";
/// The system keeps this within the cores of the container or the job.
const ALL_CORES: &str = "os.sched_setaffinity(0, range(os.cpu_count()))";

impl Wording<'_> {
    /// `place` is the cause's.
    pub(super) fn remedy(&self, remedy: &Remedy, place: Option<&Place>) -> String {
        if let Some(sentence) = self.outside_pytorch(remedy, place) {
            return sentence;
        }
        let sentence = match remedy {
            Remedy::Change { changes, prerequisite } => &self.make_changes(changes, *prerequisite, place),

            // The loader.
            Remedy::UseDataLoader { loader, workers } => &format!(
                "Move the work of {}{} into a Dataset, and load it with DataLoader(..., num_workers={workers}).",
                self.quote(loader),
                self.located(place.map(|place| place.beside(loader)).as_ref())
            ),
            Remedy::ReplaceQueue { workers } => &format!(
                "Move the work behind the queue into a Dataset, and load it with DataLoader(..., num_workers={workers})."
            ),
            Remedy::KeepIterator { new_loader } => &loops::keep_iterator(*new_loader),
            Remedy::MoveIntoLoader { has_loader, workers } => &loops::move_into_loader(*has_loader, *workers),
            Remedy::ParallelEnvironments => {
                "Step several environments side by side in other processes, as gymnasium.vector.AsyncVectorEnv does. \
                 That changes the order of the experience."
            }
            Remedy::ShardStream { shards } => {
                &format!("Split the stream into at least {shards} shards, so that each worker has one.")
            }
            Remedy::ResizeCopy { folder, copy, or_draft } => &self.resize_copy(folder, copy, *or_draft),
            Remedy::PrepareSamplerOnce { at_start: false } => {
                "Work out what stays the same from batch to batch once, in the sampler's __init__, and only draw from it."
            }
            Remedy::PrepareSamplerOnce { at_start: true } => {
                "Work out what stays the same from epoch to epoch once, in the sampler's __init__, and only shuffle it."
            }
            Remedy::SliceBatches(slicing) => &slice_batches(*slicing),
            Remedy::JoinFields => {
                "In collate_fn, join each field of all the samples into one tensor (torch.cat, beside a list of \
                 their lengths), and split it again in the training loop."
            }
            Remedy::ReadLess(format) => read_less(*format),
            Remedy::StoreUncompressed => "The time goes to inflating: store an uncompressed copy, and read that.",
            Remedy::StoreDecoded { bytes: size } => &format!(
                "Decoded, the images would take about {}, which fits in memory: store them in one memory-mapped array.",
                bytes(*size)
            ),
            Remedy::ConvertOnGpu => {
                "The images become floats in the loader, at four times the bytes. Keep them uint8 (with torchvision, \
                 PILToTensor in place of ToTensor), and divide by 255 and normalise the batch on the GPU."
            }
            Remedy::Precompute => {
                "It drew no random numbers. If its result for a sample is the same in every epoch, \
                 compute that ahead of training and store it."
            }
            Remedy::KeepRandom { on_gpu: false } => IS_RANDOM,
            Remedy::KeepRandom { on_gpu: true } => &format!(
                "{IS_RANDOM} torchvision.transforms.v2 can run it on the GPU: call it for each image, \
                 since one call draws only once for a whole batch."
            ),
            Remedy::KeepAfterRandom => {
                "It comes after a random step, so storing its results could change what the model learns."
            }

            // The loaders of Keras.
            Remedy::PyDatasetWorkers { workers, in_processes, prerequisite } => {
                &self.py_dataset_workers(*workers, *in_processes, *prerequisite, place)
            }
            Remedy::ParallelMaps { maps, calls, prefetches } => &self.parallel_maps(maps, *calls, *prefetches),
            Remedy::CachePipeline { bytes } => &keras_and_jax::cache_pipeline(*bytes),
            Remedy::LeavePython => {
                "It computes in Python, which runs on one core whatever num_parallel_calls is. Write that part with \
                 TensorFlow's operations, or move it into a keras.utils.PyDataset with use_multiprocessing=True."
            }

            // Storage.
            Remedy::CopyLocally => "Copy the data to a local disk first, or pack it into a few large files.",
            Remedy::FewerRoundTrips => {
                "Each request waits for the server. Copy the data to this machine first, pack many samples into each \
                 object, or request a whole batch at once from threads, in the Dataset's __getitems__."
            }
            Remedy::ShrinkOrRewriteSamples => {
                "Store the samples smaller. stallcheck data DIR --scratch DIR shows whether rewriting them helps."
            }
            Remedy::FasterDisk => "Move the data to a faster disk, such as a local SSD, or store the samples smaller.",
            Remedy::ShrinkDataOrAddMemory => "Store it smaller, such as compressed, or add memory.",
            Remedy::StopOtherTraffic => "Stop it, or give it another disk.",
            Remedy::CheckDiskHealth => {
                "Check its temperature and health (SMART), or a cloud volume's burst credits. \
                 stallcheck data DIR --scratch DIR shows whether fresh copies read faster."
            }

            // The machine.
            Remedy::StopNeighbours => "Stop them, or train when they are done.",
            Remedy::LeaveCoresToLoader => {
                "Make the loader cheaper, or leave it cores of its own with torch.set_num_threads."
            }
            Remedy::RestoreCpuSpeed => "Plug the machine in, choose the performance mode, and check its cooling.",
            Remedy::RaiseCpuQuota => "Raise it: docker run --cpus, or the pod's CPU limit.",
            Remedy::WidenAffinity => &format!(
                "Widen it: taskset, Slurm's --cpus-per-task, or {ALL_CORES} in the script or its worker_init_fn."
            ),
            Remedy::WidenWorkerAffinity => {
                &format!("Undo it in each worker: give the DataLoader a worker_init_fn that calls {ALL_CORES}.")
            }
            Remedy::CapPools(pools) => &format!(
                "Give the DataLoader a worker_init_fn that calls {}.",
                pools.iter().map(|&pool| cap_pool(pool)).collect::<Vec<_>>().join(" and ")
            ),
            Remedy::FreeMemory => "Close other programs, hold less data in memory, or use fewer workers.",
            Remedy::EnlargeSharedMemory { bytes, then } => &format!(
                "Enlarge it (docker run --shm-size={}g), then use {}.",
                (bytes / 1e9).ceil(),
                self.line_to_paste(&[*then])
            ),
            Remedy::RemoveDatasetCache => {
                "Look for a cache in the Dataset, and keep long lists in NumPy arrays, which workers do not copy."
            }

            // The step.
            Remedy::TurnAutogradOff => "Run the loop under torch.inference_mode().",
            Remedy::UseFloat32 => {
                "Unless it needs that precision, use model.float() and make the batches float32. Look for \
                 .double(), torch.set_default_dtype and NumPy arrays, which are float64 by default."
            }
            Remedy::Vectorise => "Replace its Python loop with operations on whole tensors.",
            Remedy::PadToLongest { needs_mask: false } => {
                "In collate_fn, pad each batch only to its longest sequence (with a tokenizer, padding=\"longest\"). \
                 If the data is stored padded, cut each batch to that length, and any masks and labels that are as long."
            }
            Remedy::PadToLongest { needs_mask: true } => {
                "The model's result depends on the padding, so first mask it out. Then pad each batch only to its longest \
                 sequence."
            }
            Remedy::GroupByLength => {
                "Put sequences of like length into each batch, with a batch sampler. That mixes the samples less."
            }
            Remedy::KeepResultsOnGpu => {
                "Each .item(), .cpu(), print or if on a tensor waits. Add results up on the GPU, and read them every 50 \
                 steps or so."
            }
            Remedy::LogLessOften => "Do such work (logging, metrics, progress bars) every 50 steps or so, not at each.",
            Remedy::PadToFixedSizes { or: None } => "Pad batches to a few fixed sizes.",
            Remedy::PadToFixedSizes { or: Some(Retuning::CudnnBenchmark) } => {
                "Pad batches to a few fixed sizes, or set torch.backends.cudnn.benchmark = False."
            }
            Remedy::PadToFixedSizes { or: Some(Retuning::Compile) } => {
                "Pad batches to a few fixed sizes, or use torch.compile(dynamic=True)."
            }
            Remedy::PinAndCopyInBackground => {
                &format!("Use {} and .to(device, non_blocking=True).", self.changes(&[Toggle::PinMemory(true)]))
            }
            Remedy::ValidateLessOften => match self.framework {
                Framework::Keras => "Validate and save every fifth epoch: model.fit(..., validation_freq=5).",
                Framework::Lightning => "Validate and save every fifth epoch: Trainer(check_val_every_n_epoch=5).",
                _ => "Validate and save every fifth epoch.",
            },
            Remedy::TurnValidationOff { setting } => &format!(
                "The setting {0} governs it: use {0}=False, and validate once the training is done. Nothing then picks \
                 the best epoch or stops early.",
                self.quote(setting)
            ),
            Remedy::DoLessOften if self.framework == Framework::Transformers => {
                "Do it a fifth as often: in TrainingArguments, eval_steps governs evaluating and save_steps saving."
            }
            Remedy::DoLessOften => "Do it a fifth as often.",

            // The GPU.
            Remedy::InstallCudaBuild => "This PyTorch was built without CUDA: install a CUDA build of it.",
            Remedy::MoveModelToMps => "Move the model and each batch with .to(\"mps\"). A Mac has no \"cuda\" device.",
            Remedy::MoveModelToGpu if self.engine == Engine::Script => {
                "Move the model and each batch with .to(\"cuda\"), and check torch.cuda.is_available()."
            }
            Remedy::MoveModelToGpu => "Use --device cuda, which says why if it cannot work.",
            Remedy::LargerBatch { size } => {
                &format!("Try a batch size of {size}, or torch.compile(mode=\"reduce-overhead\").")
            }
            Remedy::MixedPrecision { bfloat16 } => &self.mixed_precision(*bfloat16),
            Remedy::CoolGpu => "Clean its fans and give it more air.",
            Remedy::CheckPowerSupply => "Check the power supply and its cables, and plug a laptop in.",
            Remedy::HalveBatch => "Halve the batch size, and accumulate gradients to make up for it.",
            Remedy::StopOtherGpuUser => "Find it with nvidia-smi, and stop it or use another GPU.",

            // Ranks.
            Remedy::CompareRanksData => {
                "The other causes here are that rank's. Look at what differs in its data and its machine."
            }
            Remedy::CompareRanksStep => {
                "Look for work that only it does, such as logging, for larger samples, or for a slower GPU."
            }
            Remedy::AccumulateGradients => {
                "Accumulate gradients over 4 steps under no_sync(), or use a faster link between the GPUs."
            }
        };
        let evaluates_less =
            matches!(remedy, Remedy::ValidateLessOften | Remedy::DoLessOften | Remedy::TurnValidationOff { .. });
        match self.plateau_scheduler.as_ref() {
            Some(place) if evaluates_less => format!(
                "{sentence} But the score drives ReduceLROnPlateau{}, so the learning rate would fall at other times. To \
                 keep the training as it is, make the evaluation itself faster.",
                self.located(Some(place))
            ),
            None if evaluates_less && !matches!(remedy, Remedy::TurnValidationOff { .. }) => {
                format!("{sentence} Early stopping and the choice of the best checkpoint then see fewer scores.")
            }
            _ => sentence.into(),
        }
    }

    fn resize_copy(&self, folder: &str, copy: &ResizedCopy, or_draft: Option<Draft>) -> String {
        let (side, command) = (copy.short_side, resizing::command(&self.quote(folder), copy));
        let draft = or_draft.map(|place| format!(" {}", resizing::draft(place, side))).unwrap_or_default();
        format!(
            "Resize a copy of them once, to {side} pixels on the short side, and train on it. {} {command}{draft}",
            resizing::CHANGES_PIXELS
        )
    }

    fn make_changes(&self, changes: &[Toggle], prerequisite: Option<Hazard>, place: Option<&Place>) -> String {
        let line = self.line_to_paste(changes) + &self.located(place.filter(|_| self.engine == Engine::Script));
        // A DataLoader refuses these two without workers.
        let without =
            if changes.contains(&Toggle::Workers(0)) { ", with no persistent_workers or prefetch_factor" } else { "" };
        let line = line + without;
        match prerequisite {
            Some(hazard) => format!("First {}. Then use {line}.", self.prerequisite(hazard)),
            None if self.only_sets_variables(changes) => format!("Set {line}."),
            None => format!("Use {line}."),
        }
    }

    /// bfloat16 has float32's range, and so needs no scaling of the loss.
    fn mixed_precision(&self, bfloat16: bool) -> String {
        let [short, in_lightning, long] =
            if bfloat16 { ["bf16", "bf16", "bfloat16"] } else { ["fp16", "16", "float16"] };
        match self.framework {
            _ if self.engine != Engine::Script => "Use --amp.".into(),
            Framework::Transformers => format!("Use TrainingArguments(..., {short}=True)."),
            Framework::Lightning => format!("Use Trainer(precision=\"{in_lightning}-mixed\")."),
            Framework::Accelerate => format!("Use Accelerator(mixed_precision=\"{short}\")."),
            Framework::Fastai => format!("Use learn.to_{short}()."),
            Framework::Keras => {
                format!("Call keras.mixed_precision.set_global_policy(\"mixed_{long}\") before building it.")
            }
            Framework::Jax => "Compute in jnp.bfloat16, and keep the weights in float32.".into(),
            _ if bfloat16 => "Run the forward pass under torch.autocast(\"cuda\", dtype=torch.bfloat16).".into(),
            Framework::Torch | Framework::Timm | Framework::Ultralytics => {
                "Run the forward pass under torch.autocast(\"cuda\"), with a GradScaler.".into()
            }
        }
    }
}

fn slice_batches(slicing: Slicing) -> String {
    let first = match slicing {
        Slicing::Stream => return "Keep the rows in tensors, and make each batch with one slice of them.".into(),
        Slicing::TensorDataset => "Have the data set slice each batch at once",
        Slicing::DataFrame => {
            "Turn the DataFrame into tensors once, in __init__, and let __getitem__ index them with a list of rows. \
             Then fetch each batch at once"
        }
        Slicing::Dataset => {
            "Keep the data in tensors, and let __getitem__ index them with a list of rows. Then fetch each batch at once"
        }
    };
    format!("{first}: loader = DataLoader(loader.dataset, sampler=loader.batch_sampler, batch_size=None).")
}

fn read_less(format: Format) -> &'static str {
    match format {
        Format::Stream => "Store an uncompressed copy, in which a seek costs nothing, or a file for each sample.",
        Format::ZipMember => "Save each array as an .npy file, and open it with np.load(path, mmap_mode=\"r\").",
        Format::Hdf5 => {
            "If the code has [:] before the sample's index, remove it. Otherwise write a copy with one sample to a chunk: \
             create_dataset(..., chunks=(1, *sample.shape))."
        }
        Format::Parquet => {
            "Load the table once, in __init__. If it is too large, read each row group once in an IterableDataset \
             and shuffle in a buffer, which mixes the samples less."
        }
        Format::Video => {
            "Store the frames or short clips as files of their own, or encode with more key frames and seek."
        }
        Format::Image => {
            "Cut the images into overlapping tiles once, and crop from those. Crops then stay within a tile."
        }
        Format::Npy => "Open the file with np.load(path, mmap_mode=\"r\"), and copy only the part that is needed.",
        Format::TorchFile => "Open the file with torch.load(path, mmap=True), and clone only the part that is needed.",
        Format::Text | Format::Other => "Load each file once, in __init__, or store a file for each sample.",
    }
}

fn cap_pool(pool: Pool) -> &'static str {
    match pool {
        Pool::Torch => "torch.set_num_threads(1)",
        Pool::Cv2 => "cv2.setNumThreads(1)",
        Pool::Pyarrow => "pyarrow.set_cpu_count(1)",
        Pool::Blas => "threadpoolctl.threadpool_limits(1)",
    }
}
