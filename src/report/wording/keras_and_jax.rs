//! Advice in the terms of Keras and of JAX.

use super::{Framework, Wording};
use crate::diagnosis::causes::remedy::Remedy;
use crate::recording::facts::{Hazard, LoaderKind, Place};
use crate::units::bytes;

impl Wording<'_> {
    /// For the remedies whose usual words are PyTorch's. A `DataLoader` keeps those, whatever it feeds.
    pub(super) fn outside_pytorch(&self, remedy: &Remedy, place: Option<&Place>) -> Option<String> {
        if !matches!(self.framework, Framework::Keras | Framework::Jax) {
            return None;
        }
        let has_data_loader = matches!(self.loader, LoaderKind::MapStyle | LoaderKind::Iterable);
        let sentence = match remedy {
            Remedy::InstallCudaBuild | Remedy::MoveModelToGpu if self.framework == Framework::Jax => {
                "Install JAX with CUDA (pip install \"jax[cuda12]\"), and check jax.devices()."
            }
            Remedy::InstallCudaBuild | Remedy::MoveModelToGpu => {
                "Install Keras' backend with CUDA: tensorflow[and-cuda], jax[cuda12] or a CUDA build of PyTorch. On \
                 Windows the first two use a GPU only under WSL2."
            }
            Remedy::LargerBatch { size } => &format!("Try a batch size of {size}."),
            Remedy::LeaveCoresToLoader => "Make the loader cheaper, or give the machine more cores.",
            _ if has_data_loader => return None,
            Remedy::UseDataLoader { loader, workers } => {
                let located = self.located(place.map(|place| place.beside(loader)).as_ref());
                &self.move_to_workers(&format!("the work of {}{located}", self.quote(loader)), *workers)
            }
            Remedy::ReplaceQueue { workers } => &self.move_to_workers("the work behind the queue", *workers),
            Remedy::MoveIntoLoader { workers, .. } => &self.move_to_workers("that", *workers),
            Remedy::ConvertOnGpu => {
                "The images become floats in the loader, at four times the bytes. Keep them uint8, and let the model \
                 divide them by 255."
            }
            Remedy::FewerRoundTrips => {
                "Each request waits for the server. Copy the data to this machine first, pack many samples into each \
                 object, or request a batch's samples at once from threads."
            }
            Remedy::WidenAffinity | Remedy::WidenWorkerAffinity => "Widen it: taskset, or Slurm's --cpus-per-task.",
            Remedy::CapPools(_) => "Set OMP_NUM_THREADS=1 in the environment (for OpenCV, cv2.setNumThreads(1)).",
            _ => return None,
        };
        Some(sentence.into())
    }

    fn move_to_workers(&self, what: &str, workers: u32) -> String {
        match self.framework {
            Framework::Keras => format!(
                "Move {what} into the __getitem__ of a keras.utils.PyDataset, with workers={} and \
                 use_multiprocessing=True.",
                workers.max(2)
            ),
            _ => format!(
                "Move {what} into a data source, and load it in other processes with \
                 grain.DataLoader(..., worker_count={workers})."
            ),
        }
    }

    pub(super) fn py_dataset_workers(
        &self,
        workers: u32,
        in_processes: bool,
        prerequisite: Option<Hazard>,
        place: Option<&Place>,
    ) -> String {
        let processes = if in_processes { ", use_multiprocessing=True" } else { "" };
        let line = format!("super().__init__(workers={workers}{processes}) in the PyDataset{}", self.located(place));
        match prerequisite {
            Some(hazard) => format!("First {}. Then call {line}.", self.prerequisite(hazard)),
            None => format!("Call {line}."),
        }
    }

    pub(super) fn parallel_maps(&self, maps: &[Place], calls: Option<u32>, prefetches: bool) -> String {
        let named = |place: &Place| self.quote(&place.function) + &self.located(Some(&place.beside(&place.function)));
        format!(
            "Add num_parallel_calls={} where the pipeline maps {}{}.",
            calls.map_or("tf.data.AUTOTUNE".into(), |calls| calls.to_string()),
            maps.iter().rev().map(named).collect::<Vec<_>>().join(" and "),
            if prefetches { "" } else { ", and end it with .prefetch(tf.data.AUTOTUNE)" }
        )
    }
}

pub(super) fn cache_pipeline(size: f64) -> String {
    format!(
        "Its functions draw no random numbers, and an epoch's batches take {}: put .cache() after the last map, and \
         shuffle after that. The gain starts with the second epoch.",
        bytes(size)
    )
}
