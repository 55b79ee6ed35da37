//! Predicts what the things that people think of buying or rebuilding would gain.

use strum::IntoStaticStr;

use crate::diagnosis::case::Case;
use crate::diagnosis::case::resizing::Resizing;
use crate::diagnosis::case::verdict::Bottleneck;
use crate::diagnosis::thresholds::LARGE_PART;

#[derive(Debug, Clone, Copy, PartialEq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Upgrade {
    /// Twice as many, for the loader.
    MoreCores,
    MoreMemory,
    /// For remote data, a local one.
    FasterDisk {
        remote: bool,
    },
    /// One that halves the model's time.
    FasterGpu {
        has_one: bool,
    },
    ResizedImages,
    GpuAugmentation,
}

pub fn predict(case: &Case) -> Vec<(Upgrade, f64)> {
    let evidence = &case.evidence;
    let is_unsure = case.ruling().bottleneck() == Bottleneck::Inconclusive;
    if is_unsure || evidence.growth.is_some() || case.unexplained_wait().is_some() {
        return Vec::new();
    }
    let free_storage = case.data_gain(|pipeline| pipeline.scale_storage(0.0));
    let lacks_memory = evidence.share_beyond_memory() > Some(0.0) || evidence.is_swapping();
    let model = &evidence.facts.model;
    let utilization = evidence.gpu_busy().filter(|_| model.is_on_gpu());
    let exchange = crate::diagnosis::case::ranks::exchange(case).map_or(0.0, |found| found.1);
    let in_model = utilization.unwrap_or(1.0).min(1.0 - exchange).min(1.0 - case.parts.outside_model());
    let gpu_is_unused = model.is_on_cpu()
        && (!evidence.recording.machine.gpus.is_empty() || evidence.facts.software.other_gpu.is_some());
    let faster_gpu =
        case.pipeline.speedup(|pipeline| pipeline.scale_step(if gpu_is_unused { 1.0 } else { 1.0 - in_model / 2.0 }));
    // Against the best use of today's cores, or a missing num_workers would sell a CPU.
    let best_now = case.data_gain(|pipeline| pipeline.set_cores(pipeline.cores));
    let more_cores = case.data_gain(|pipeline| pipeline.set_cores(2.0 * pipeline.cores)) / best_now;
    let augmentation = case.parts.transforms().map(|part| part.share).sum::<f64>();
    // Slices and spectrograms have the shape of images, and often no augmentation to move.
    let is_augmented = evidence.stored_images().is_some() || augmentation >= LARGE_PART;
    let is_images = evidence.facts.loader.image_size().is_some() && !case.parts.loader.is_empty() && is_augmented;
    let resizing = Resizing::of(case);
    // Large images must still be shrunk on the CPU, or the copy would take the time.
    let movable =
        augmentation - if resizing.as_ref().is_some_and(|found| found.oversized) { case.parts.resizing } else { 0.0 };
    let mut gains = vec![
        (Upgrade::MoreCores, more_cores.max(1.0)),
        (Upgrade::MoreMemory, if lacks_memory { free_storage } else { 1.0 }),
        (Upgrade::FasterDisk { remote: evidence.is_remote() }, if evidence.is_swapping() { 1.0 } else { free_storage }),
    ];
    // Without its load, a GPU that is full cannot be told from one that waits for the CPU.
    if utilization.is_some() || !model.is_on_gpu() || case.ruling().is_data_side() {
        gains.push((Upgrade::FasterGpu { has_one: model.is_on_gpu() || gpu_is_unused }, faster_gpu));
    }
    gains.extend(resizing.map(|found| (Upgrade::ResizedImages, found.speedup)));
    gains.extend(
        is_images.then(|| (Upgrade::GpuAugmentation, case.gain_without(movable * case.parts.loader_seconds()))),
    );
    gains
}
