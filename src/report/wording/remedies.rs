//! What to do about a cause.

use super::{Framework, Wording, changes};
use crate::diagnosis::causes::remedy::{Remedy, Retuning};
use crate::recording::Engine;
use crate::recording::change::Change;
use crate::recording::facts::{Hazard, Place};

impl Wording<'_> {
    /// `place` is the cause's.
    pub(super) fn remedy(&self, remedy: &Remedy, place: Option<&Place>) -> String {
        let sentence = match remedy {
            Remedy::Change { changes, prerequisite } => &self.make_changes(changes, *prerequisite, place),

            // The loader.
            Remedy::UseDataLoader { loader, workers } => &format!(
                "Move the work of {}{} into a Dataset, and load it with DataLoader(..., num_workers={workers}).",
                self.quote(loader),
                self.located(place.map(|place| place.beside(loader)).as_ref())
            ),
            Remedy::ShardStream { shards } => {
                &format!("Split the stream into at least {shards} shards, so that each worker has one.")
            }
            Remedy::ResizeCopy { short_side } => {
                &format!("Resize a copy of them once, to {short_side} pixels on the short side.")
            }
            Remedy::StoreReadyToUse => "Store the samples ready to use, such as arrays in one memory-mapped file.",
            Remedy::ReturnCompactTensors => {
                "Return a few compact tensors (uint8, not float), and convert them on the GPU."
            }
            Remedy::PrecomputeOrMoveToGpu => "Do it once ahead of training, or on the GPU for the whole batch.",

            // Storage.
            Remedy::CopyLocally => "Copy the data to a local disk first, or pack it into a few large files.",
            Remedy::ShrinkOrRewriteSamples => {
                "Store the samples smaller. stallcheck data DIR --scratch DIR shows whether rewriting them helps."
            }
            Remedy::FasterDisk => "Move the data to a faster disk, such as a local SSD, or store the samples smaller.",
            Remedy::ShrinkDataOrAddMemory => "Store it smaller (float16, uint8, compressed), or add memory.",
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
            Remedy::WidenAffinity => "Widen it: taskset, os.sched_setaffinity, or Slurm's --cpus-per-task.",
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
            Remedy::LogLessOften => "Do such work (logging, metrics, progress bars) every 50 steps or so, not at each.",
            Remedy::PadToFixedSizes { or: None } => "Pad batches to a few fixed sizes.",
            Remedy::PadToFixedSizes { or: Some(Retuning::CudnnBenchmark) } => {
                "Pad batches to a few fixed sizes, or set torch.backends.cudnn.benchmark = False."
            }
            Remedy::PadToFixedSizes { or: Some(Retuning::Compile) } => {
                "Pad batches to a few fixed sizes, or use torch.compile(dynamic=True)."
            }
            Remedy::PinAndCopyInBackground => {
                &format!("Use {} and .to(device, non_blocking=True).", self.changes(&[Change::PinMemory(true)]))
            }
            Remedy::SendSmallerType => "Send uint8 or float16, and convert on the GPU.",
            Remedy::ValidateLessOften => "Validate and save every fifth epoch.",

            // The GPU.
            Remedy::InstallCudaBuild => "This PyTorch was built without CUDA: install a CUDA build of it.",
            Remedy::MoveModelToGpu if self.engine == Engine::Script => {
                "Move the model and each batch with .to(\"cuda\"), and check torch.cuda.is_available()."
            }
            Remedy::MoveModelToGpu => "Use --device cuda, which says why if it cannot work.",
            Remedy::LargerBatch { size } => {
                &format!("Try a batch size of {size}, or torch.compile(mode=\"reduce-overhead\").")
            }
            Remedy::MixedPrecision => self.mixed_precision(),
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
        sentence.into()
    }

    fn make_changes(&self, changes: &[Change], prerequisite: Option<Hazard>, place: Option<&Place>) -> String {
        let line = self.line_to_paste(changes) + &self.located(place.filter(|_| self.engine == Engine::Script));
        match prerequisite {
            Some(hazard) => format!("First {}. Then use {line}.", changes::prerequisite(hazard)),
            None if self.only_sets_variables(changes) => format!("Set {line}."),
            None => format!("Use {line}."),
        }
    }

    fn mixed_precision(&self) -> &'static str {
        match self.framework {
            _ if self.engine != Engine::Script => "Use --amp.",
            Framework::Transformers => "Use TrainingArguments(..., fp16=True).",
            Framework::Lightning => "Use Trainer(precision=\"16-mixed\").",
            Framework::Accelerate => "Use Accelerator(mixed_precision=\"fp16\").",
            Framework::Fastai => "Use learn.to_fp16().",
            Framework::Torch | Framework::Timm | Framework::Ultralytics => {
                "Run the forward pass under torch.autocast(\"cuda\"), with a GradScaler."
            }
        }
    }
}
