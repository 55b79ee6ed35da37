//! Causes in the loader's code and settings.

use super::{located, named};
use crate::diagnosis::case::Case;
use crate::diagnosis::findings::{Cause, Part};
use crate::diagnosis::thresholds::{LARGE_PART, WORTH_FIXING};
use crate::diagnosis::verdict::Ruling;
use crate::diagnosis::{parts, settings};
use crate::recording::Engine;
use crate::recording::facts::{LoaderKind, Settings};
use crate::units::{counted, duration, percent};

/// The fix for a change of settings: what must come first, then the line.
fn apply(case: &Case, wanted: &Settings) -> String {
    let facts = case.evidence.facts;
    let place = facts.loader.place.as_ref().filter(|_| case.evidence.recording.engine == Engine::Script);
    let line = format!("{}{}", settings::line_to_paste(&case.evidence, wanted), located(place));
    match settings::prerequisite(facts, wanted) {
        Some(first) => format!("First {first}. Then use {line}."),
        None => format!("Use {line}."),
    }
}

/// The settings that `--tune` found and their gain, or a gain of 1 if it tried such a change in vain.
pub(super) fn tuned(case: &Case, changes: impl Fn(&Settings) -> bool) -> (Option<Settings>, Option<f64>) {
    let Some(tuning) = &case.tuning else { return (None, None) };
    match tuning.best.filter(&changes) {
        Some(best) => (Some(best), tuning.measured_speedup),
        None => (None, tuning.trials.iter().any(|row| changes(&row.settings) && row.speedup.is_some()).then_some(1.0)),
    }
}

/// The settings to advise where workers are too few, and their gain if `--tune` measured it.
pub(super) fn more_workers(case: &Case) -> (Settings, Option<f64>) {
    let (best, measured) = tuned(case, |settings| settings.workers > case.evidence.workers());
    (best.unwrap_or(case.with_workers(case.advised_workers())), measured)
}

pub fn too_few_workers(case: &Case) -> Option<Cause> {
    let (evidence, loader) = (&case.evidence, &case.evidence.facts.loader);
    let (now, (wanted, measured)) = (evidence.workers(), more_workers(case));
    if wanted.workers <= now || evidence.active_workers() < now {
        return None;
    }
    let each = if evidence.ranks_on_node() > 1.0 { " for each rank" } else { "" };
    let cores = format!("{}{each}", counted(evidence.cores(), "core"));
    let fetch = duration(evidence.loading.wall);
    let found = match now {
        0 => format!(
            "No workers are running: the training process itself takes {fetch} to load each batch, and the machine has {cores}."
        ),
        _ => format!(
            "A batch takes a worker {fetch}, and there {} only {} on {cores}.",
            if now == 1 { "is" } else { "are" },
            counted(now.into(), "worker")
        ),
    };
    let fix = match loader.kind {
        LoaderKind::Custom => format!(
            "Move the work of {}{} into a Dataset, and load it with DataLoader(..., num_workers={}).",
            loader.name,
            located(loader.place.as_ref().map(|place| place.beside(&loader.name)).as_ref()),
            wanted.workers
        ),
        _ => apply(case, &wanted),
    };
    let gain = case.data_gain(|pipeline| pipeline.set_workers(wanted.workers));
    Some(Cause::new("too_few_workers", found, fix).at(loader.place.as_ref()).predicted(gain).measured(measured))
}

pub fn idle_workers(case: &Case) -> Option<Cause> {
    let (active, all) = (case.evidence.active_workers(), case.evidence.workers());
    let found = format!("Only {active} of the {all} workers make batches, so more would not help.");
    let fix = format!("Split the stream into at least {all} shards, so that each worker has one.");
    let place = case.evidence.facts.loader.place.as_ref();
    (active < all)
        .then(|| Cause::new("idle_workers", found, fix).at(place).predicted(case.data_gain(|p| p.set_workers(all))))
}

pub fn worker_startup(case: &Case) -> Option<Cause> {
    let (evidence, loader) = (&case.evidence, &case.evidence.facts.loader);
    let restart =
        evidence.boundary.restart.filter(|_| evidence.workers() > 0 && loader.persistent_workers == Some(false))?;
    let (best, measured) = tuned(case, |settings| settings.persistent_workers);
    let wanted = best.unwrap_or(Settings { persistent_workers: true, ..loader.settings() });
    let found = format!(
        "The workers start anew at every epoch, which takes {} of an epoch of {}.",
        duration(restart),
        duration(evidence.full.total.mean * evidence.boundary.batches_per_epoch?)
    );
    // Workers that are kept still have to make the first batch.
    let first_batch = evidence.boundary.per_batch(Some(evidence.loading.wall));
    let gain = case.data_gain(|pipeline| pipeline.restart = pipeline.restart.min(first_batch));
    let cause = Cause::new("worker_startup", found, apply(case, &wanted)).at(loader.place.as_ref()).predicted(gain);
    (gain >= WORTH_FIXING).then(|| cause.measured(measured))
}

pub fn oversized_images(case: &Case) -> Option<Cause> {
    let on_disk = case.ruling() == Ruling::Storage;
    let resizing =
        case.resizing().filter(|found| found.oversized && (on_disk || found.decode_and_resize >= LARGE_PART))?;
    let stored = case.evidence.recording.data.as_ref()?.images.as_ref()?;
    let (width, height) = case.evidence.facts.loader.image_size()?;
    let place = case.parts.loader.iter().find(|part| part.name == parts::DECODE).and_then(|part| part.place.as_ref());
    let found = format!(
        "Images are {}x{} on disk and {width}x{height} in the batch. Decoding and resizing are {} of the loader{}.",
        stored.width,
        stored.height,
        percent(resizing.decode_and_resize),
        located(place)
    );
    let fix = format!("Resize a copy of them once, to {} pixels on the short side.", resizing.short_side);
    Some(Cause::new("oversized_images", found, fix).at(place).predicted(resizing.speedup))
}

pub fn slow_preprocessing(case: &Case) -> Option<Cause> {
    let resizes_oversized =
        |part: &Part| part.name.to_lowercase().contains("resize") && oversized_images(case).is_some();
    let collate = case.parts.loader.iter().filter(|part| part.name == parts::COLLATE);
    let candidates = case.parts.transforms().chain(collate).filter(|part| !resizes_oversized(part));
    let largest = candidates.max_by(|a, b| a.share.total_cmp(&b.share)).filter(|part| part.share >= LARGE_PART)?;
    // A function that waits for the disk is not slow code.
    (case.ruling() == Ruling::DataLoading).then(|| slow_part(case, largest))
}

/// Where no rule has fired on a slow loader, its largest part is still the place to start.
pub fn largest_part(case: &Case) -> Option<Cause> {
    case.parts.loader.first().filter(|_| case.ruling() == Ruling::DataLoading).map(|part| slow_part(case, part))
}

fn slow_part(case: &Case, part: &Part) -> Cause {
    let found = format!("{} is {} of the loader's time.", named(part), percent(part.share));
    let fix = match part.name.as_str() {
        parts::READ | parts::DECODE => "Store the samples ready to use, such as arrays in one memory-mapped file.",
        parts::COLLATE | parts::HAND_OVER => {
            "Return a few compact tensors (uint8, not float), and convert them on the GPU."
        }
        _ => "Do it once ahead of training, or on the GPU for the whole batch.",
    };
    Cause::new("slow_preprocessing", found, fix).at(part.place.as_ref()).predicted(case.gain_without(part.share))
}
