//! Causes in what the training loop does around the model.

use super::{located, named};
use crate::diagnosis::case::Case;
use crate::diagnosis::findings::Cause;
use crate::diagnosis::thresholds::{EPOCH_END, GPU_BUSY, HOST_OVERHEAD, SLOW_TRANSFER};
use crate::diagnosis::verdict::Ruling;
use crate::diagnosis::{parts, settings};
use crate::recording::facts::Settings;
use crate::units::{duration, percent};

pub fn host_overhead(case: &Case) -> Option<Cause> {
    // Work outside the model that keeps the GPU busy is no overhead.
    let utilization = case.evidence.gpu_with_free_data().and_then(|load| load.utilization());
    let gpu_works = case.evidence.facts.model.is_on_gpu() && utilization >= Some(GPU_BUSY);
    let share = Some(case.parts.overhead()).filter(|&share| share >= HOST_OVERHEAD && !gpu_works)?;
    let mut found = format!("{} of the step is spent outside the model", percent(share));
    let largest = case.parts.overheads.first().filter(|part| part.share >= share / 3.0 && part.name != parts::REST);
    let place = largest.and_then(|part| part.place.as_ref());
    found += &largest.map_or(".".into(), |part| format!(", {} in {}.", percent(part.share), named(part)));
    let fix = "Do such work (logging, metrics, progress bars) every 50 steps or so, not at each.";
    let gain = case.pipeline.speedup(|pipeline| pipeline.scale_step(1.0 - largest.map_or(share, |part| part.share)));
    Some(Cause::new("host_overhead", found, fix).at(place).predicted(gain))
}

pub fn varying_shapes(case: &Case) -> Option<Cause> {
    let (evidence, model) = (&case.evidence, &case.evidence.facts.model);
    let cached = evidence.cached.as_ref().filter(|_| case.ruling() == Ruling::NewShapes)?;
    let found = format!(
        "A step takes {} on a batch of a new shape and {} on a known one, with no wait for data.",
        duration(evidence.full.step),
        duration(cached.step)
    );
    let other = match (model.cudnn_benchmark, model.compiled) {
        (Some(true), _) => ", or set torch.backends.cudnn.benchmark = False",
        (_, true) => ", or use torch.compile(dynamic=True)",
        _ => "",
    };
    let gain = case.pipeline.speedup(|pipeline| pipeline.scale_step(cached.step / evidence.full.step));
    Some(Cause::new("varying_shapes", found, format!("Pad batches to a few fixed sizes{other}.")).predicted(gain))
}

pub fn slow_transfer(case: &Case) -> Option<Cause> {
    let facts = case.evidence.facts;
    let part = case.parts.step.iter().find(|part| part.name == parts::TRANSFER && part.share >= SLOW_TRANSFER)?;
    let found =
        format!("Copying the batch to the GPU is {} of the step{}.", percent(part.share), located(part.place.as_ref()));
    let pinned = Settings { pin_memory: true, ..facts.loader.settings() };
    // Pinning about halves a copy, and uint8 is a quarter of float32.
    let (fix, saved) = match facts.loader.pin_memory {
        Some(false) => (format!("Use {} and .to(device, non_blocking=True).", settings::spell(facts, &pinned)), 0.5),
        _ => ("Send uint8 or float16, and convert on the GPU.".into(), 0.75),
    };
    let gain = case.pipeline.speedup(|pipeline| pipeline.scale_step(1.0 - saved * part.share));
    facts.model.is_on_gpu().then(|| Cause::new("slow_transfer", found, fix).at(part.place.as_ref()).predicted(gain))
}

pub fn epoch_end_work(case: &Case) -> Option<Cause> {
    let full = &case.evidence.full;
    let share = Some(full.epoch_end / full.total.mean).filter(|&share| share >= EPOCH_END)?;
    let found = format!(
        "Work between epochs, such as validation and checkpoints, takes {}: {} of an epoch.",
        duration(case.evidence.boundary.epoch_end?),
        percent(share)
    );
    let gain = case.pipeline.speedup(|pipeline| pipeline.epoch_end /= 5.0);
    Some(Cause::new("epoch_end_work", found, "Validate and save every fifth epoch.").predicted(gain))
}
