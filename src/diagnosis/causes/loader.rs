//! Causes in the loader's code and settings.

use super::{Cause, Figures, Remedy};
use crate::diagnosis::case::Case;
use crate::diagnosis::parts::{LoaderPart, Part};
use crate::diagnosis::thresholds::{LARGE_PART, WORTH_FIXING};
use crate::diagnosis::trials::Credit;
use crate::diagnosis::verdict::Ruling;
use crate::recording::change::Change;
use crate::recording::facts::LoaderKind;

pub fn too_few_workers(case: &Case) -> Option<Cause> {
    let (evidence, loader) = (&case.evidence, &case.evidence.facts.loader);
    let (now, wanted) = (evidence.workers(), case.advised_workers());
    let credit = case.credit(|change| matches!(change, Change::Workers(workers) if workers > now));
    if (wanted <= now && !matches!(credit, Credit::Gained(_))) || evidence.active_workers() < now {
        return None;
    }
    let figures = Figures::TooFewWorkers {
        workers: now,
        fetch: evidence.loading.wall,
        cores: evidence.cores(),
        for_each_rank: evidence.ranks_on_node() > 1.0,
    };
    let remedy = match loader.kind {
        LoaderKind::Custom => Remedy::UseDataLoader { loader: loader.name.clone(), workers: wanted },
        _ => Remedy::change(case, vec![Change::Workers(wanted)]),
    };
    let gain = case.data_gain(|pipeline| pipeline.set_workers(wanted));
    Some(Cause::new(figures, remedy).at(loader.place.as_ref()).predicted(case, gain).tried(case, credit))
}

pub fn idle_workers(case: &Case) -> Option<Cause> {
    let (active, workers) = (case.evidence.active_workers(), case.evidence.workers());
    let cause = Cause::new(Figures::IdleWorkers { active, workers }, Remedy::ShardStream { shards: workers });
    let gain = case.data_gain(|pipeline| pipeline.set_workers(workers));
    (active < workers).then(|| cause.at(case.evidence.facts.loader.place.as_ref()).predicted(case, gain))
}

pub fn worker_startup(case: &Case) -> Option<Cause> {
    let (evidence, loader) = (&case.evidence, &case.evidence.facts.loader);
    let restart =
        evidence.boundary.restart.filter(|_| evidence.workers() > 0 && loader.persistent_workers == Some(false))?;
    let epoch = evidence.full.total.mean * evidence.boundary.batches_per_epoch?;
    // Workers that are kept still have to make the first batch.
    let first_batch = evidence.boundary.per_batch(Some(evidence.loading.wall));
    let gain = case.data_gain(|pipeline| pipeline.restart = pipeline.restart.min(first_batch));
    if gain < WORTH_FIXING {
        return None;
    }
    let keep = Change::PersistentWorkers(true);
    let cause = Cause::new(Figures::WorkerStartup { restart, epoch }, Remedy::change(case, vec![keep]));
    Some(cause.at(loader.place.as_ref()).predicted(case, gain).tried(case, case.credit(|change| change == keep)))
}

pub fn oversized_images(case: &Case) -> Option<Cause> {
    let on_disk = case.ruling() == Ruling::Storage;
    let resizing =
        case.resizing().filter(|found| found.oversized && (on_disk || found.decode_and_resize >= LARGE_PART))?;
    let stored = case.evidence.recording.data.as_ref()?.images.as_ref()?;
    let figures = Figures::OversizedImages {
        stored: (stored.width, stored.height),
        in_batch: case.evidence.facts.loader.image_size()?,
        decode_and_resize: resizing.decode_and_resize,
    };
    let decode = case.parts.loader.iter().find(|part| part.kind == LoaderPart::Decode);
    let cause = Cause::new(figures, Remedy::ResizeCopy { short_side: resizing.short_side });
    Some(cause.at(decode.and_then(|part| part.place.as_ref())).predicted(case, resizing.speedup))
}

pub fn slow_preprocessing(case: &Case) -> Option<Cause> {
    let oversized = oversized_images(case).is_some();
    let collate = case.parts.loader.iter().filter(|part| part.kind == LoaderPart::Collate);
    let candidates = case.parts.transforms().chain(collate).filter(|part| !(oversized && part.kind.is_resize()));
    let largest = candidates.max_by(|a, b| a.share.total_cmp(&b.share)).filter(|part| part.share >= LARGE_PART)?;
    // A function that waits for the disk is not slow code.
    (case.ruling() == Ruling::DataLoading).then(|| slow_part(case, largest))
}

/// Where no rule has fired on a slow loader, its largest part is still the place to start.
pub fn largest_part(case: &Case) -> Option<Cause> {
    case.parts.loader.first().filter(|_| case.ruling() == Ruling::DataLoading).map(|part| slow_part(case, part))
}

fn slow_part(case: &Case, part: &Part<LoaderPart>) -> Cause {
    let remedy = match part.kind {
        LoaderPart::Read | LoaderPart::Decode => Remedy::StoreReadyToUse,
        LoaderPart::Collate | LoaderPart::HandOver => Remedy::ReturnCompactTensors,
        LoaderPart::Transform(_) | LoaderPart::Rest => Remedy::PrecomputeOrMoveToGpu,
    };
    let cause = Cause::new(Figures::SlowPreprocessing(part.clone()), remedy);
    cause.at(part.place.as_ref()).predicted(case, case.gain_without(part.share))
}
