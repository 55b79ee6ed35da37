//! How a change is written: in each framework's own terms, or as a flag of ours.

use super::{Framework, Wording};
use crate::recording::Engine;
use crate::recording::change::{Change, DebugMode, Toggle};
use crate::recording::facts::Hazard;
use crate::units::counted;

/// Where a change is made.
enum Site {
    /// Of the call that makes the loader.
    Argument(String),
    /// Of `stallcheck run`.
    Flag(String),
    /// In the environment. `more` is what the variable does not reach.
    Variable { assignment: &'static str, more: &'static str },
    /// A line of the script, or the words for one.
    Line(&'static str),
    /// It comes with another change.
    Implied,
}

impl Wording<'_> {
    fn site(&self, change: Toggle) -> Site {
        let is_ours = self.engine != Engine::Script;
        let is_trainer = self.framework == Framework::Transformers;
        let prefix = if is_trainer { "dataloader_" } else { "" };
        let argument = |name: &str, value: String| Site::Argument(format!("{prefix}{name}={value}"));
        let python = |flag: bool| String::from(if flag { "True" } else { "False" });
        match change {
            Toggle::Workers(workers) if is_ours => Site::Flag(format!("--workers {workers}")),
            Toggle::Workers(workers) if let Some(setting) = &self.workers_setting => {
                Site::Argument(format!("{}={workers}", self.quote(&setting.name)))
            }
            Toggle::Workers(workers) if self.framework == Framework::Ultralytics => {
                argument("workers", workers.to_string())
            }
            Toggle::Workers(workers) => argument("num_workers", workers.to_string()),
            Toggle::PersistentWorkers(_) if is_ours => Site::Implied,
            Toggle::PersistentWorkers(keep) => argument("persistent_workers", python(keep)),
            Toggle::PrefetchFactor(factor) => argument("prefetch_factor", factor.to_string()),
            Toggle::PinMemory(pin) => argument("pin_memory", python(pin)),
            Toggle::CapThreads => {
                Site::Variable { assignment: "OMP_NUM_THREADS=1", more: " (for OpenCV, cv2.setNumThreads(1))" }
            }
            Toggle::DebugOff(DebugMode::LaunchBlocking) => {
                Site::Variable { assignment: "CUDA_LAUNCH_BLOCKING=0", more: "" }
            }
            Toggle::DebugOff(DebugMode::Anomaly) if self.framework == Framework::Lightning => {
                Site::Line("Trainer(detect_anomaly=False)")
            }
            Toggle::DebugOff(DebugMode::Anomaly) => Site::Line("torch.autograd.set_detect_anomaly(False)"),
            Toggle::DebugOff(DebugMode::Profiler) => Site::Line("no profiler around the loop"),
            Toggle::FreezeUntrained => Site::Line("requires_grad_(False) on the parts that are not trained"),
            Toggle::FusedOptimizer if is_trainer => Site::Line("TrainingArguments(..., optim=\"adamw_torch_fused\")"),
            Toggle::FusedOptimizer => Site::Line("fused=True in the optimizer"),
            Toggle::ChannelsLast => Site::Line("model.to(memory_format=torch.channels_last)"),
            Toggle::Tf32 => Site::Line("torch.set_float32_matmul_precision(\"high\")"),
            Toggle::Autocast => Site::Line("torch.autocast in bfloat16 around the model's call"),
            Toggle::Compile if is_trainer => Site::Line("TrainingArguments(..., torch_compile=True)"),
            // torch.compile(model) would rename the keys of its checkpoints.
            Toggle::Compile => Site::Line("model.compile()"),
            Toggle::TrimPadding => Site::Line("padding to the longest sequence"),
        }
    }

    pub fn change(&self, change: &Change) -> String {
        match change.id.as_str() {
            "housekeeping" => "no full gc.collect() or empty_cache() in each step".into(),
            "merge_groups" => "one optimizer group for each distinct setting".into(),
            "cudnn_benchmark" => "torch.backends.cudnn.benchmark = True".into(),
            "cache_samples" => "a disk cache for the part of each sample that never changes".into(),
            "memoise" => "one call in place of many that give the same result".into(),
            "prefetch" => format!("{} for your loader", counted(change.value.as_f64().unwrap_or(0.0), "worker")),
            "cache_dataset" => "MONAI's CacheDataset in the place of its Dataset".into(),
            "cache_pipeline" => "a .cache() after the maps that draw no random numbers".into(),
            "smaller_copy" => match change.value.get("sample_rate") {
                Some(rate) => format!("a copy of the audio at {rate} Hz"),
                None => format!("a copy of the images with a short side of {} pixels", change.value["short_side"]),
            },
            "keras_input" => match change.value["workers"].as_u64() {
                Some(workers) if change.value["in_processes"] == true => {
                    format!("workers={workers}, use_multiprocessing=True")
                }
                Some(workers) => format!("workers={workers}"),
                None => "num_parallel_calls and prefetch".into(),
            },
            "draft_decoding" => "decoding the JPEGs at a reduced size".into(),
            "model_threads" => "fewer threads for the model, beside the loader's workers".into(),
            "keep_freed_memory" => "keeping freed memory for the next step".into(),
            _ => change.toggle().map_or_else(|| change.to_string(), |toggle| self.changes(&[toggle])),
        }
    }

    /// Short enough for a table: `num_workers=4, pin_memory=True`.
    pub fn changes(&self, changes: &[Toggle]) -> String {
        let words = changes.iter().filter_map(|&change| match self.site(change) {
            Site::Argument(word) | Site::Flag(word) => Some(word),
            Site::Variable { assignment: words, .. } | Site::Line(words) => Some(words.into()),
            Site::Implied => None,
        });
        words.collect::<Vec<_>>().join(", ")
    }

    /// As a line of the script, or of the command.
    pub fn line_to_paste(&self, changes: &[Toggle]) -> String {
        let (mut arguments, mut lines) = (Vec::new(), Vec::new());
        for &change in changes {
            match self.site(change) {
                Site::Argument(argument) => arguments.push(argument),
                Site::Flag(flag) => lines.push(flag),
                Site::Line(line) => lines.push(line.into()),
                Site::Variable { assignment, more } => lines.push(format!("{assignment} in the environment{more}")),
                Site::Implied => {}
            }
        }
        if !arguments.is_empty() {
            lines.insert(0, self.call_with(&arguments.join(", ")));
        }
        lines.join(" and ")
    }

    fn call_with(&self, arguments: &str) -> String {
        let maker = self.workers_setting.as_ref().map(|setting| &setting.package);
        let call = match self.framework {
            _ if let Some(package) = &self.package => return self.among_settings_of(package, arguments),
            Framework::Transformers => "TrainingArguments",
            Framework::Ultralytics => "model.train",
            Framework::Fastai => "dataloaders",
            Framework::Timm => "create_loader",
            _ if let Some(package) = maker => return self.among_settings_of(package, arguments),
            Framework::Torch | Framework::Lightning | Framework::Accelerate | Framework::Keras | Framework::Jax => {
                "DataLoader"
            }
        };
        format!("{call}(..., {arguments})")
    }

    fn among_settings_of(&self, package: &str, arguments: &str) -> String {
        format!("{arguments} in the settings that you give {}", self.quote(package))
    }

    pub(super) fn only_sets_variables(&self, changes: &[Toggle]) -> bool {
        changes.iter().all(|&change| matches!(self.site(change), Site::Variable { .. }))
    }
}

impl Wording<'_> {
    /// Reads on from "first".
    pub(super) fn prerequisite(&self, hazard: Hazard) -> String {
        let named =
            self.shared_state.iter().filter(|state| state.hazard == hazard).take(2).map(|state| self.state(state));
        let state = Vec::from_iter(named).join(" and ");
        let sentence = match hazard {
            Hazard::UnshardedStream => {
                "split the stream between workers with torch.utils.data.get_worker_info(), or each yields every sample"
            }
            Hazard::OpenHdf5Handle => {
                "open the HDF5 file in __getitem__, not in __init__, or the workers share one handle"
            }
            Hazard::NoMainGuard => {
                "put the training code under if __name__ == \"__main__\":, or each worker runs the script again"
            }
            Hazard::InNotebook => {
                "move the dataset's class and functions into a .py file and import them, or the workers cannot load them"
            }
            Hazard::DataOnGpu => "keep the dataset on the CPU, since workers cannot use the GPU",
            Hazard::GpuInFetch => {
                "move .to(device) from the dataset into the training loop, since workers cannot use the GPU"
            }
            Hazard::SetEpoch => "keep the dataset's epoch in shared memory, or persistent workers miss set_epoch",
            Hazard::OwnGenerator => &format!(
                "reseed {state} in a worker_init_fn, from torch.utils.data.get_worker_info().seed, or all workers \
                 draw the same random numbers"
            ),
            Hazard::OpenFile => &format!(
                "reopen {state} in a worker_init_fn, or the workers share its position and read each other's data"
            ),
            Hazard::FetchCache => &format!(
                "fill the cache in {state} before training, or each worker fills its own copy and later epochs are \
                 slower than now"
            ),
            Hazard::FetchState => &format!(
                "stop changing {state} in the dataset, and derive it from the index or return it with the sample, or \
                 each worker changes only its own copy"
            ),
            Hazard::EpochState => {
                &format!("keep {state} in shared memory, or persistent workers miss the loop's changes to it")
            }
            Hazard::StepState => {
                &format!("keep {state} in shared memory, or the workers miss the loop's changes to it")
            }
        };
        sentence.into()
    }
}
