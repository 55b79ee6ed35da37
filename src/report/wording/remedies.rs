//! What to do about a cause.

use super::resizing::CHANGES_PIXELS;
use super::*;
use crate::diagnosis::case::resizing::{Draft, ResizedCopy};
use crate::diagnosis::causes::remedy::{Remedy, Retuning, Slicing};
use crate::diagnosis::evidence::reading::Format;
use crate::recording::inspection::Pool;

const IS_RANDOM: &str =
    "Do not store its results: it seems to use random numbers, and that would remove the augmentation.";
/// The system keeps this within the cores of the container or the job.
const ALL_CORES: &str = "os.sched_setaffinity(0, range(os.cpu_count()))";

impl Wording<'_> {
    /// `place` is the cause's.
    pub(super) fn remedy(&self, remedy: &Remedy, place: Option<&Place>) -> String {
        if let Some(sentence) = self.outside_pytorch(remedy) {
            return sentence;
        }
        use Remedy::*;
        let sentence = match remedy {
            Change { changes, prerequisite } => &self.make_changes(changes, *prerequisite, place),

            // Work that need not be done.
            ComputeOnce { is_constant, in_loader } => &waste::compute_once(*is_constant, *in_loader),
            ReuseInLibrary => {
                "A library works this out anew at each call. Build its object once and reuse that, or update the library, or \
                 wrap the function in functools.lru_cache."
            }
            StoreFeatures => {
                "Unless you train for only one epoch, run it once over the dataset, and train on the stored results."
            }
            SelectFirst { in_slices: false } => {
                "Choose the columns, frames or files that the sample needs first, and load only those."
            }
            SelectFirst { in_slices: true } => {
                "Choose the part that the sample needs first, and process only that part."
            }
            StopPile(kind) => waste::stop_pile(*kind),
            FindPile { in_backward } => waste::find_pile(*in_backward),
            StopCleaningUp(calls) => {
                &format!("Call {} only every 100 steps or so, or not at all.", waste::cleanup(*calls))
            }
            MergeGroups => "Put all parameters that have the same settings into one group.",

            // The loader.
            UseDataLoader { loader, workers } => {
                &self.move_to_workers(&format!("the work of {}", self.placed(loader, place)), *workers)
            }
            ReplaceQueue { workers } => &self.move_to_workers("the work behind the queue", *workers),
            MoveIntoLoader { has_loader: false, workers } => &self.move_to_workers("that", *workers),
            MoveIntoLoader { workers, .. } => {
                &format!("Move that into collate_fn or the Dataset, and use num_workers={workers}.")
            }
            KeepIterator { new_loader } => &format!(
                "{} all batches from one iterator, as in: for batch in loader. Use shuffle=True, since samples then no longer \
                 repeat within an epoch.",
                if *new_loader { "Make the DataLoader once, before the loop, and take" } else { "Take" }
            ),
            MoreEnvironments => {
                "Use more environments for fewer steps each, so that one call of the policy acts in all of them."
            }
            ParallelEnvironments => {
                "Run environments in parallel, with gymnasium.vector.AsyncVectorEnv. That reorders the experience."
            }
            ShardStream { shards } => &format!("Split the stream into at least {shards} shards, one per worker."),
            ResizeCopy { folder, copy, or_draft } => &self.resize_copy(folder, copy, *or_draft),
            ResizeShards { short_side } => &format!(
                "Write the shards again, with each image resized to {short_side} pixels on the short side. Scale any \
                 masks and boxes with them. {}",
                resizing::CHANGES_PIXELS
            ),
            PrepareSamplerOnce { at_start } => &format!(
                "Compute what stays the same once, in the sampler's __init__, and only {} it.",
                if *at_start { "shuffle" } else { "draw from" }
            ),
            SliceBatches(slicing) => &slice_batches(*slicing),
            JoinFields => {
                "In collate_fn, join each field with torch.cat and keep the lengths. Split it again in the loop."
            }
            ReadLess(format) => read_less(*format),
            StoreUncompressed => "The time goes to decompression: read an uncompressed copy instead.",
            StoreDecoded { bytes: size } => &format!(
                "Decoded, the images would take about {}, which fits in memory: store them in one memory-mapped array.",
                bytes(*size)
            ),
            ConvertOnGpu => {
                "Float images are four times as large. Keep them uint8 (PILToTensor instead of ToTensor), and divide by 255 \
                 and normalise the batch on the GPU."
            }
            Precompute => {
                "It used no random numbers. If its output is the same in every epoch, precompute and store it."
            }
            StoreResults { revisits } => &format!(
                "That work gave the same result for all {revisits} samples that were fetched twice, so precompute and store \
                 it. Keep any random step that follows it in the loader."
            ),
            ResampleOnce { stored, used } => {
                let [stored, used] = [*stored, *used].map(waste::kilohertz);
                &format!("Each fetch resamples the audio from {stored} to {used}. Convert the files to {used} once.")
            }
            KeepRandom { on_gpu: false } => IS_RANDOM,
            KeepRandom { on_gpu: true } => &format!(
                "{IS_RANDOM} torchvision.transforms.v2 can run it on the GPU: call it for each image, \
                 or the whole batch gets the same augmentation."
            ),
            KeepAfterRandom => "It follows a random step, so caching it could change what the model learns.",

            // The loaders of Keras.
            PyDatasetWorkers { workers, in_processes, prerequisite } => {
                let more = if *in_processes { ", use_multiprocessing=True" } else { "" };
                let line = format!("super().__init__(workers={workers}{more}) in the PyDataset{}", self.located(place));
                &self.advise(&line, *prerequisite)
            }
            ParallelMaps { maps, calls, prefetches } => &self.parallel_maps(maps, *calls, *prefetches),
            CachePipeline { bytes: size } => &format!(
                "It uses no random numbers, and an epoch takes {} of memory: put .cache() after the last map, and shuffle \
                 after that. The gain starts with the second epoch.",
                bytes(*size)
            ),
            LeavePython => {
                "It computes in Python, which runs on one core whatever num_parallel_calls is. Write that part with \
                 TensorFlow's operations, or move it into a keras.utils.PyDataset with use_multiprocessing=True."
            }

            // Storage.
            CopyLocally => "Copy the data to a local disk first, or pack it into a few large files.",
            FewerRoundTrips => {
                "Each request waits for the server. Copy the data here, pack it into shards, or request a whole batch from \
                 threads in the Dataset's __getitems__."
            }
            ShrinkOrRewriteSamples => {
                "Store the samples smaller. stallcheck data DIR --scratch DIR shows whether rewriting them helps."
            }
            FasterDisk => "Move the data to a faster disk, such as a local SSD, or store the samples smaller.",
            ShrinkDataOrAddMemory => "Store it smaller, such as compressed, or add memory.",
            StopOtherTraffic => "Stop it, or give it another disk.",
            CheckDiskHealth => {
                "Check its temperature and health (SMART), or a cloud volume's burst credits. \
                 stallcheck data DIR --scratch DIR shows whether fresh copies read faster."
            }

            // The machine.
            StopNeighbours => "Stop them, or train when they are done.",
            LeaveCoresToLoader => "Make the loader cheaper, or free cores for it with torch.set_num_threads.",
            RestoreCpuSpeed => "Plug the machine in, choose the performance mode, and check its cooling.",
            RaiseCpuQuota => "Raise it: docker run --cpus, or the pod's CPU limit.",
            WidenAffinity => &format!(
                "Widen it: taskset, Slurm's --cpus-per-task, or {ALL_CORES} in the script or its worker_init_fn."
            ),
            WidenWorkerAffinity => {
                &format!("Undo it in each worker: give the DataLoader a worker_init_fn that calls {ALL_CORES}.")
            }
            CapPools(pools) => &format!(
                "Give the DataLoader a worker_init_fn that calls {}.",
                pools.iter().map(|&pool| cap_pool(pool)).collect::<Vec<_>>().join(" and ")
            ),
            FreeMemory => "Close other programs, hold less data in memory, or use fewer workers.",
            EnlargeSharedMemory { bytes, then } => &format!(
                "Enlarge it (docker run --shm-size={}g), then use {}.",
                (bytes / 1e9).ceil(),
                self.line_to_paste(&[*then])
            ),
            RemoveDatasetCache => "Look for a cache in the Dataset, and keep long lists in NumPy arrays.",

            // The step.
            TurnAutogradOff => "Run the loop under torch.inference_mode().",
            UseFloat32 => {
                "Unless it needs that precision, use model.float() and make the batches float32. Look for \
                 .double(), torch.set_default_dtype and NumPy arrays, which are float64 by default."
            }
            Vectorise => "Replace its Python loop with operations on whole tensors.",
            PadToLongest { needs_mask: false } => {
                "In collate_fn, pad each batch only to its longest sequence (with a tokenizer, padding=\"longest\"). \
                 If the data is stored padded, cut each batch to that length, and any masks and labels that are as long."
            }
            PadToLongest { needs_mask: true } => {
                "The output depends on the padding, so first mask it out. Then pad each batch to its longest sequence."
            }
            GroupByLength => "Group sequences by length with a batch sampler. That shuffles them less.",
            KeepResultsOnGpu => {
                "Each .item(), .cpu(), print or if on a tensor waits. Sum metrics on the GPU, and read them every 50 steps."
            }
            ScoreLessOften => {
                "Compute that metric once an epoch, or from counts that you sum with tensor operations on the model's device."
            }
            WalkModulesLess => "That call visits every module of the model. Make it only when something has changed.",
            VectoriseOrMove => {
                "Replace that Python loop with operations on whole tensors. If it needs only the batch, move it into \
                 collate_fn, where workers run it."
            }
            LogLessOften => "Update logs, metrics and progress bars only every 50 steps or so.",
            PadToFixedSizes { or: None } => "Pad batches to a few fixed sizes.",
            PadToFixedSizes { or: Some(Retuning::CudnnBenchmark) } => {
                "Pad batches to a few fixed sizes, or set torch.backends.cudnn.benchmark = False."
            }
            PadToFixedSizes { or: Some(Retuning::Compile) } => {
                "Pad batches to a few fixed sizes, or use torch.compile(dynamic=True)."
            }
            PinAndCopyInBackground => {
                &format!("Use {} and .to(device, non_blocking=True).", self.changes(&[Toggle::PinMemory(true)]))
            }
            ValidateLessOften { saves } => {
                let how = match self.framework {
                    Framework::Keras => ": model.fit(..., validation_freq=5)",
                    Framework::Lightning => ": Trainer(check_val_every_n_epoch=5)",
                    _ => "",
                };
                &format!("Validate{} every fifth epoch{how}.", if *saves { " and save" } else { "" })
            }
            TurnValidationOff { setting } => &format!(
                "Use {}=False, and validate after training. Nothing then picks the best epoch or stops early.",
                self.quote(setting)
            ),
            DoLessOften if self.framework == Framework::Transformers => {
                "Do it a fifth as often: raise eval_steps or save_steps in TrainingArguments."
            }
            DoLessOften => "Do it a fifth as often.",

            // The GPU.
            InstallCudaBuild => "This PyTorch was built without CUDA: install a CUDA build of it.",
            MoveModelToMps => "Move the model and each batch with .to(\"mps\"). A Mac has no \"cuda\" device.",
            MoveModelToGpu if self.engine == Engine::Script => {
                "Move the model and each batch with .to(\"cuda\"), and check torch.cuda.is_available()."
            }
            MoveModelToGpu => "Use --device cuda, which says why if it cannot work.",
            LargerBatch { size } => &format!("Try a batch size of {size}, or torch.compile(mode=\"reduce-overhead\")."),
            MixedPrecision { bfloat16 } => &self.mixed_precision(*bfloat16),
            CoolGpu => "Clean its fans and give it more air.",
            CheckPowerSupply => "Check the power supply and its cables, and plug a laptop in.",
            HalveBatch => "Halve the batch size, and accumulate gradients to make up for it.",
            StopOtherGpuUser => "Find it with nvidia-smi, and stop it or use another GPU.",

            // Ranks.
            CompareRanksData => "The other causes here are that rank's. Check its data and its machine.",
            CompareRanksStep => "Check it for extra work such as logging, larger samples, or a slower GPU.",
            AccumulateGradients => "Accumulate gradients over 4 steps under no_sync(), or use a faster interconnect.",
        };
        let evaluates_less = matches!(remedy, ValidateLessOften { .. } | DoLessOften | TurnValidationOff { .. });
        match self.plateau_scheduler.as_ref() {
            Some(place) if evaluates_less => format!(
                "{sentence} But the score drives ReduceLROnPlateau{}, so the schedule would change. To avoid that, make the \
                 evaluation itself faster.",
                self.located(Some(place))
            ),
            None if evaluates_less && !matches!(remedy, TurnValidationOff { .. }) => {
                format!("{sentence} Early stopping and the choice of the best checkpoint then see fewer scores.")
            }
            _ => sentence.into(),
        }
    }

    fn resize_copy(&self, folder: &str, copy: &ResizedCopy, or_draft: Option<Draft>) -> String {
        let (side, command) = (copy.short_side, resizing::command(&self.quote(folder), copy));
        let draft = if_some(or_draft, |place| format!(" {}", resizing::draft(place, side)));
        format!("Train on a copy resized to {side} pixels on the short side. {CHANGES_PIXELS} {command}{draft}")
    }

    fn make_changes(&self, changes: &[Toggle], prerequisite: Option<Hazard>, place: Option<&Place>) -> String {
        let line = self.line_to_paste(changes) + &self.located(place.filter(|_| self.engine == Engine::Script));
        // A DataLoader refuses these two without workers.
        let without =
            if changes.contains(&Toggle::Workers(0)) { ", with no persistent_workers or prefetch_factor" } else { "" };
        let is_variable = prerequisite.is_none() && self.only_sets_variables(changes);
        if is_variable { format!("Set {line}.") } else { self.advise(&(line + without), prerequisite) }
    }

    fn advise(&self, line: &str, first: Option<Hazard>) -> String {
        first.map_or(format!("Use {line}."), |hazard| format!("First {}. Then use {line}.", self.prerequisite(hazard)))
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
        Slicing::TensorDataset => "Have the dataset slice each batch at once",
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
        Format::Stream => "Store an uncompressed copy, which can be seeked, or one file per sample.",
        Format::ZipMember => "Save each array as an .npy file, and open it with np.load(path, mmap_mode=\"r\").",
        Format::Hdf5 => {
            "If the code has [:] before the sample's index, remove it. Otherwise write a copy with one sample to a chunk: \
             create_dataset(..., chunks=(1, *sample.shape))."
        }
        Format::Parquet => {
            "Load the table once, in __init__. If it is too large, read each row group once in an IterableDataset \
             and shuffle in a buffer, which mixes the samples less."
        }
        Format::Video => "Store frames or short clips as separate files, or add key frames and seek.",
        Format::Image => "Cut the images into overlapping tiles once. Each crop then stays within a tile.",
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
