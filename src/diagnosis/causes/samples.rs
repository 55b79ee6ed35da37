//! Causes in how each sample is read and prepared.

use super::figures::Excess;
use super::rule::{Priority, Rule, Side};
use super::{Cause, CauseId, Figures, Remedy, discarded, keras, repeated};
use crate::diagnosis::case::Case;
use crate::diagnosis::case::resizing::{ResizedCopy, Resizing, could_draft, is_resizing, loader_resizes};
use crate::diagnosis::case::verdict::Ruling;
use crate::diagnosis::estimate::ratio;
use crate::diagnosis::evidence::Evidence;
use crate::diagnosis::evidence::parts::{LoaderPart, Part};
use crate::diagnosis::evidence::reading::{FileReads, Format};
use crate::diagnosis::evidence::stacks;
use crate::diagnosis::thresholds::*;
use crate::recording::timing::Stack;

pub const RULES: &[Rule] = &[
    Rule::new(CauseId::ReadAmplification, Side::Data, read_amplification).ranked(Priority::Waste),
    Rule::new(CauseId::OversizedImages, Side::Data, oversized_images),
    Rule::new(CauseId::SlowPreprocessing, Side::Data, slow_preprocessing).ranked(Priority::AfterWorkersWithoutRemedy),
];

/// A number takes about this many times its bytes when it is written out.
const TEXT_BLOAT: f64 = 4.0;
/// torchvision's steps from 8-bit pixels to normalised floats.
const TO_FLOATS: [&str; 4] = ["ToTensor", "Normalize", "ToDtype", "ConvertImageDtype"];

/// Whether a rule that knows the data's format explains most of these samples.
pub fn has_specific_cause(case: &Case, samples: &[&Stack]) -> bool {
    let reads = |stack: &Stack| matches!(stacks::loader_part(stack), LoaderPart::Read | LoaderPart::Decode);
    let shrinks = |stack: &Stack| reads(stack) || stacks::resizes(stack);
    (read_amplification(case).is_some() && stacks::mostly(samples, reads))
        || (oversized_images(case).is_some() && stacks::mostly(samples, shrinks))
}

fn samples_of<'a>(case: &Case<'a>, part: &LoaderPart) -> Vec<&'a Stack> {
    stacks::of_fetches(&case.evidence.record.profile).filter(|stack| stacks::loader_part(stack) == *part).collect()
}

fn read_amplification(case: &Case) -> Option<Cause> {
    let (evidence, loading) = (&case.evidence, &case.evidence.loading);
    let reading = FileReads::of(evidence).filter(|reading| reading.seconds >= LARGE_PART * loading.wall)?;
    let seeks = (reading.seeking >= LARGE_PART * loading.wall).then_some(Excess::Seeking);
    let (format, excess) = match surplus_frames(evidence) {
        Some(frames) => (Format::Video, frames),
        None if reading.format == Format::Image => (Format::Image, surplus_pixels(case)?),
        None => (reading.format, surplus_bytes(evidence, reading.format).or(seeks)?),
    };
    let kept = match excess {
        Excess::Bytes { read, used } | Excess::Frames { read, used } | Excess::Pixels { read, used } => used / read,
        Excess::Seeking => 1.0,
    };
    let kept = kept.min(1.0 - reading.seeking / reading.seconds);
    let figures = Figures::ReadAmplification { format, excess, share: reading.seconds / loading.wall };
    let cause = Cause::new(figures, Remedy::ReadLess(format)).at(reading.place.as_ref());
    if case.ruling() == Ruling::Storage && evidence.is_remote() {
        // How much of the wait is for the bytes, and how much for the round trips, is unknown.
        return Some(cause);
    }
    let gain = case.data_gain(|pipeline| {
        case.cut_processing(pipeline, (reading.seconds - loading.storage).max(0.0) * (1.0 - kept));
        pipeline.scale_storage(kept);
    });
    Some(cause.predicted(case, gain))
}

fn surplus_bytes(evidence: &Evidence, format: Format) -> Option<Excess> {
    // Photos and videos are larger than what they become, but no part of them goes unused.
    if format == Format::Video || evidence.stored_images().is_some() {
        return None;
    }
    let inspection = evidence.inspection()?;
    let pace = evidence.loader_only.as_ref().unwrap_or(&evidence.full);
    let requested = pace.per_batch(|usage| usage.requested_bytes).unwrap_or(0.0) / evidence.ranks_on_node();
    let (read, used) = (requested.max(inspection.unpacked_bytes as f64), inspection.bytes as f64);
    let needed = if format == Format::Text { TEXT_BLOAT * used } else { used };
    // A step that takes from several loaders reads for all of them, and only one batch was looked into.
    let is_alone = evidence.facts.loader.companions.is_empty() && evidence.facts.loader.fetches_per_step.is_none();
    (is_alone && used > 0.0 && read >= AMPLIFIED * needed && read >= NOTABLE_READ)
        .then_some(Excess::Bytes { read, used })
}

fn surplus_frames(evidence: &Evidence) -> Option<Excess> {
    let read = evidence.inspection()?.video_frames as f64;
    // Whatever the order of the axes, all but the two largest count frames and their three colours.
    let mut shape = evidence.facts.loader.batch_shape.clone();
    let frame_axes = shape.get(1..).filter(|axes| axes.len() >= 2)?.len() - 2;
    shape[1..].sort_unstable();
    let planes = shape[..=frame_axes].iter().product::<u64>() as f64;
    let used = if shape[1..].contains(&3) { planes / 3.0 } else { planes };
    (used > 0.0 && read >= AMPLIFIED * used).then_some(Excess::Frames { read, used })
}

/// Where images are cropped. Those that are resized are `oversized_images`.
fn surplus_pixels(case: &Case) -> Option<Excess> {
    let stored = case.evidence.stored_images().filter(|_| !loader_resizes(case))?;
    let (width, height) = case.evidence.facts.loader.image_size()?;
    let (read, used) = (f64::from(stored.width) * f64::from(stored.height), (width * height) as f64);
    // Tiles have to be larger than a random crop, by about twice each way.
    (read >= AMPLIFIED * 4.0 * used).then_some(Excess::Pixels { read, used })
}

fn oversized_images(case: &Case) -> Option<Cause> {
    let on_disk = case.ruling() == Ruling::Storage;
    let resizing =
        Resizing::of(case).filter(|found| found.oversized && (on_disk || found.decode_and_resize >= LARGE_PART))?;
    let stored = case.evidence.stored_images()?;
    let figures = Figures::OversizedImages {
        stored: (stored.width, stored.height),
        in_batch: case.evidence.facts.loader.image_size()?,
        decode_and_resize: resizing.decode_and_resize,
    };
    let decode = case.parts.loader.iter().find(|part| part.kind == LoaderPart::Decode);
    let data = case.evidence.recording.data.as_ref()?;
    let remedy = match stored.in_shards {
        true => Remedy::ResizeShards { short_side: resizing.short_side },
        false => Remedy::ResizeCopy {
            folder: data.whole_set.as_ref().unwrap_or(&data.root).clone(),
            copy: ResizedCopy::of_run(case, resizing.short_side)?,
            // A draft still reads the whole file.
            or_draft: could_draft(case, resizing.short_side).filter(|_| !on_disk),
        },
    };
    let cause = Cause::new(figures, remedy);
    Some(cause.at(decode.and_then(|part| part.place.as_ref())).predicted(case, resizing.speedup))
}

fn slow_preprocessing(case: &Case) -> Option<Cause> {
    if case.evidence.facts.loader.pipeline.is_some() {
        return keras::slow_pipeline(case).filter(|cause| cause.remedy.is_some());
    }
    let oversized = oversized_images(case).is_some();
    let collate = case.parts.loader.iter().filter(|part| part.kind == LoaderPart::Collate);
    let candidates =
        case.parts.transforms().chain(collate).filter(|part| !(oversized && is_resizing(case, &part.kind)));
    let largest = candidates.max_by(|a, b| a.share.total_cmp(&b.share)).filter(|part| part.share >= LARGE_PART)?;
    let samples = samples_of(case, &largest.kind);
    let mut waste = repeated::in_loader(case).into_iter().chain(discarded::find(case));
    let is_waste = waste.any(|(_, covered)| stacks::mostly(&samples, |stack| covered.contains(&stack)));
    // A function that waits for the disk is not slow code.
    (case.ruling() == Ruling::DataLoading && !is_waste).then(|| slow_part(case, largest))
}

/// Where no rule has fired on a slow loader, its largest part is still the place to start. A part that workers hide
/// gives way to one that the loop waits for.
pub fn largest_part(case: &Case) -> Option<Cause> {
    let named = case.parts.loader.iter().filter(|part| part.kind != LoaderPart::Rest);
    let mut causes = named.filter(|_| case.ruling() == Ruling::DataLoading).map(|part| slow_part(case, part));
    causes.clone().find(|cause| cause.speedup() >= Some(WORTH_FIXING)).or_else(|| causes.next())
}

fn slow_part(case: &Case, part: &Part<LoaderPart>) -> Cause {
    let remedy = remedy_for(case, part);
    let gain = match remedy {
        Some(Remedy::ConvertOnGpu) => gain_from_bytes(case),
        Some(Remedy::StoreResults { .. }) => {
            case.gain_without(part.seconds_per_batch * repeated::fixed_share(case, &samples_of(case, &part.kind)))
        }
        _ => case.gain_without_part(part),
    };
    Cause::new(Figures::SlowPreprocessing(part.clone()), remedy).at(part.place.as_ref()).predicted(case, gain)
}

/// Only what follows from a measurement of this part.
fn remedy_for(case: &Case, part: &Part<LoaderPart>) -> Option<Remedy> {
    let evidence = &case.evidence;
    let converts = evidence.makes_floats_of_pixels() && evidence.facts.model.is_on_gpu();
    let convert_on_gpu = converts.then_some(Remedy::ConvertOnGpu);
    match &part.kind {
        LoaderPart::Read => FileReads::of(evidence).filter(FileReads::inflates).map(|_| Remedy::StoreUncompressed),
        LoaderPart::Decode => {
            let (data, images) = (evidence.recording.data.as_ref()?, evidence.stored_images()?);
            let bytes = 3.0 * f64::from(images.width) * f64::from(images.height) * data.files as f64;
            let fits = bytes <= MEMORY_SHARE * evidence.recording.machine.usable_memory_bytes as f64;
            (fits && !images.in_shards).then_some(Remedy::StoreDecoded { bytes })
        }
        LoaderPart::Transform(name) if TO_FLOATS.contains(&name.as_str()) => convert_on_gpu,
        LoaderPart::Transform(name) => observed_remedy(case, part).or_else(|| remedy_for_transform(evidence, name)),
        // Where it is the user's own function, the time may go to anything.
        LoaderPart::Collate if part.place.is_some() => None,
        LoaderPart::Collate | LoaderPart::HandOver | LoaderPart::Pinning => convert_on_gpu,
        LoaderPart::Sampler | LoaderPart::Environment | LoaderPart::Rest => None,
    }
}

/// From the results of its costly lines, whatever else the function does with random numbers.
fn observed_remedy(case: &Case, part: &Part<LoaderPart>) -> Option<Remedy> {
    let samples = samples_of(case, &part.kind);
    let resample = repeated::resampling(case, &samples).map(|(stored, used)| Remedy::ResampleOnce { stored, used });
    resample.or_else(|| repeated::same_in_each_epoch(case, &samples).map(|revisits| Remedy::StoreResults { revisits }))
}

fn remedy_for_transform(evidence: &Evidence, name: &str) -> Option<Remedy> {
    let functions = &evidence.inspection()?.functions;
    let seen: Vec<_> = functions.iter().filter(|function| stacks::short(&function.name) == name).collect();
    let loading = &evidence.loading;
    if seen.iter().any(|function| function.draws) {
        let has_gpu_form = stacks::is_torchvision_transform(&evidence.record.profile, name);
        Some(Remedy::KeepRandom { on_gpu: has_gpu_form && evidence.facts.model.is_on_gpu() })
    } else if seen.iter().any(|function| function.follows_draws) {
        // It may be handed a random angle, or a random crop.
        Some(Remedy::KeepAfterRandom)
    } else {
        // A function that mostly waits may be waiting for new data.
        let computes = ratio(loading.cpu + loading.helper_cpu, loading.cpu + loading.idle) >= Some(MOSTLY);
        (!seen.is_empty() && computes).then_some(Remedy::Precompute)
    }
}

/// With 8-bit pixels nothing is converted, and a quarter of the bytes is collated and passed on.
fn gain_from_bytes(case: &Case) -> f64 {
    let saved = case.parts.loader.iter().map(|part| match &part.kind {
        LoaderPart::Transform(name) if TO_FLOATS.contains(&name.as_str()) => 0.75 * part.seconds_per_batch,
        LoaderPart::Collate => 0.75 * part.seconds_per_batch,
        _ => 0.0,
    });
    let saved: f64 = saved.sum();
    case.data_gain(|pipeline| {
        case.cut_processing(pipeline, saved);
        pipeline.pinning /= 4.0;
    })
}
