//! Advice in the terms of Keras and of JAX.

use super::*;
use crate::diagnosis::causes::remedy::Remedy;

impl Wording<'_> {
    /// For the remedies whose usual words are PyTorch's. A `DataLoader` keeps those, whatever it feeds.
    pub(super) fn outside_pytorch(&self, remedy: &Remedy) -> Option<String> {
        if !matches!(self.framework, Framework::Keras | Framework::Jax) {
            return None;
        }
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
            _ if self.has_data_loader() => return None,
            Remedy::ConvertOnGpu => {
                "Float images are four times as large. Keep them uint8, and divide by 255 in the model."
            }
            Remedy::FewerRoundTrips => {
                "Each request waits for the server. Copy the data here, pack it into shards, or request it from threads."
            }
            Remedy::WidenAffinity | Remedy::WidenWorkerAffinity => "Widen it: taskset, or Slurm's --cpus-per-task.",
            Remedy::CapPools(_) => "Set OMP_NUM_THREADS=1 in the environment (for OpenCV, cv2.setNumThreads(1)).",
            _ => return None,
        };
        Some(sentence.into())
    }

    fn has_data_loader(&self) -> bool {
        matches!(self.loader, LoaderKind::MapStyle | LoaderKind::Iterable)
    }

    pub(super) fn move_to_workers(&self, what: &str, workers: u32) -> String {
        match Some(self.framework).filter(|_| !self.has_data_loader()) {
            Some(Framework::Keras) => format!(
                "Move {what} into a keras.utils.PyDataset, with workers={} and use_multiprocessing=True.",
                workers.max(2)
            ),
            Some(Framework::Jax) => format!(
                "Move {what} into a data source, and load it with grain.DataLoader(..., worker_count={workers})."
            ),
            _ => format!("Move {what} into a Dataset, and load it with DataLoader(..., num_workers={workers})."),
        }
    }

    pub(super) fn parallel_maps(&self, maps: &[Place], calls: Option<u32>, prefetches: bool) -> String {
        let named = |place: &Place| self.placed(&place.function, Some(place));
        format!(
            "Add num_parallel_calls={} where the pipeline maps {}{}.",
            calls.map_or("tf.data.AUTOTUNE".into(), |calls| calls.to_string()),
            maps.iter().rev().map(named).collect::<Vec<_>>().join(" and "),
            if prefetches { "" } else { ", and end it with .prefetch(tf.data.AUTOTUNE)" }
        )
    }
}
