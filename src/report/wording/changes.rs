//! How a change is spelled: in each framework's own terms, or as a flag of ours.

use super::{Framework, Wording};
use crate::recording::Engine;
use crate::recording::change::{Change, DebugMode};
use crate::recording::facts::Hazard;

/// Where a change is made.
enum Spelling {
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
    fn spelling(&self, change: Change) -> Spelling {
        let is_ours = self.engine != Engine::Script;
        let is_trainer = self.framework == Framework::Transformers;
        let prefix = if is_trainer { "dataloader_" } else { "" };
        let argument = |name: &str, value: String| Spelling::Argument(format!("{prefix}{name}={value}"));
        let python = |flag: bool| String::from(if flag { "True" } else { "False" });
        match change {
            Change::Workers(workers) if is_ours => Spelling::Flag(format!("--workers {workers}")),
            Change::Workers(workers) if let Some(setting) = &self.workers_setting => {
                Spelling::Argument(format!("{}={workers}", self.quote(&setting.name)))
            }
            Change::Workers(workers) if self.framework == Framework::Ultralytics => {
                argument("workers", workers.to_string())
            }
            Change::Workers(workers) => argument("num_workers", workers.to_string()),
            Change::PersistentWorkers(_) if is_ours => Spelling::Implied,
            Change::PersistentWorkers(keep) => argument("persistent_workers", python(keep)),
            Change::PrefetchFactor(factor) => argument("prefetch_factor", factor.to_string()),
            Change::PinMemory(pin) => argument("pin_memory", python(pin)),
            Change::CapThreads => {
                Spelling::Variable { assignment: "OMP_NUM_THREADS=1", more: " (for OpenCV, cv2.setNumThreads(1))" }
            }
            Change::DebugOff(DebugMode::LaunchBlocking) => {
                Spelling::Variable { assignment: "CUDA_LAUNCH_BLOCKING=0", more: "" }
            }
            Change::DebugOff(DebugMode::Anomaly) if self.framework == Framework::Lightning => {
                Spelling::Line("Trainer(detect_anomaly=False)")
            }
            Change::DebugOff(DebugMode::Anomaly) => Spelling::Line("torch.autograd.set_detect_anomaly(False)"),
            Change::DebugOff(DebugMode::Profiler) => Spelling::Line("no profiler around the loop"),
            Change::FreezeUnheld => Spelling::Line("requires_grad_(False) on the parts that are not trained"),
            Change::FusedOptimizer if is_trainer => {
                Spelling::Line("TrainingArguments(..., optim=\"adamw_torch_fused\")")
            }
            Change::FusedOptimizer => Spelling::Line("fused=True in the optimizer"),
            Change::ChannelsLast => Spelling::Line("model.to(memory_format=torch.channels_last)"),
            Change::CudnnBenchmark => Spelling::Line("torch.backends.cudnn.benchmark = True"),
            Change::Tf32 => Spelling::Line("torch.set_float32_matmul_precision(\"high\")"),
            Change::Autocast => Spelling::Line("torch.autocast in bfloat16 around the model's call"),
            Change::Compile if is_trainer => Spelling::Line("TrainingArguments(..., torch_compile=True)"),
            // torch.compile(model) would rename the keys of its checkpoints.
            Change::Compile => Spelling::Line("model.compile()"),
            Change::TrimPadding => Spelling::Line("padding to the longest sequence"),
        }
    }

    /// Short enough for a table: `num_workers=4, pin_memory=True`.
    pub fn changes(&self, changes: &[Change]) -> String {
        let words = changes.iter().filter_map(|&change| match self.spelling(change) {
            Spelling::Argument(word) | Spelling::Flag(word) => Some(word),
            Spelling::Variable { assignment: words, .. } | Spelling::Line(words) => Some(words.into()),
            Spelling::Implied => None,
        });
        words.collect::<Vec<_>>().join(", ")
    }

    /// As a line of the script, or of the command.
    pub fn line_to_paste(&self, changes: &[Change]) -> String {
        let (mut arguments, mut lines) = (Vec::new(), Vec::new());
        for &change in changes {
            match self.spelling(change) {
                Spelling::Argument(argument) => arguments.push(argument),
                Spelling::Flag(flag) => lines.push(flag),
                Spelling::Line(line) => lines.push(line.into()),
                Spelling::Variable { assignment, more } => lines.push(format!("{assignment} in the environment{more}")),
                Spelling::Implied => {}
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

    pub(super) fn only_sets_variables(&self, changes: &[Change]) -> bool {
        changes.iter().all(|&change| matches!(self.spelling(change), Spelling::Variable { .. }))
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
                "move the data set's class and functions into a .py file and import them, or the workers cannot load them"
            }
            Hazard::DataOnGpu => "keep the data set on the CPU, since workers cannot use the GPU",
            Hazard::GpuInFetch => {
                "move .to(device) from the data set into the training loop, since workers cannot use the GPU"
            }
            Hazard::SetEpoch => "keep the data set's epoch in shared memory, or persistent workers miss set_epoch",
            Hazard::OwnGenerator => &format!(
                "seed {state} anew in a worker_init_fn, from torch.utils.data.get_worker_info().seed, or all workers \
                 draw the same random numbers"
            ),
            Hazard::OpenFile => &format!(
                "open {state} anew in a worker_init_fn, or the workers share its position and read each other's data"
            ),
            Hazard::FetchCache => &format!(
                "fill the cache in {state} before training, or each worker fills its own copy and later epochs are \
                 slower than now"
            ),
            Hazard::FetchState => &format!(
                "stop changing {state} in the data set, and derive it from the index or return it with the sample, or \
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
