//! What storing the images smaller would do.

use super::Case;
use crate::diagnosis::estimate::ratio;
use crate::diagnosis::evidence::parts::{self, LoaderPart};
use crate::diagnosis::evidence::stacks;
use crate::diagnosis::thresholds::{MOSTLY, OVERSIZED};
use crate::images::augment::side_for_sharp_crops;
use crate::recording::Engine;
use crate::recording::inspection::Inspection;
use crate::recording::survey::Survey;
use crate::recording::timing::{Frame, Stack};

/// A fixed crop usually follows a resize to this much more: 256 for 224.
const MARGIN_FOR_FIXED_CROP: f64 = 8.0 / 7.0;
/// A file shrinks more slowly than its pixels, since each then holds more detail. With this power of the share that
/// is kept, a photo of 1440x1080 and 350 kB comes to the 30 kB that is usual at 341x256.
const BYTES_BY_PIXELS: f64 = 0.85;
/// What Pillow takes to open, decode and resize even a JPEG of 16x12 pixels.
const SECONDS_FOR_ANY_IMAGE: f64 = 1e-4;
/// Half of a disk's block is lost at the end of each file.
const SLACK_BYTES: f64 = 2048.0;
/// Of the pixels. A copy that keeps more is not worth its space.
const MOST_KEPT: f64 = 0.7;
/// A JPEG can be decoded at a half, a quarter or an eighth of its size.
const LEAST_DRAFT: u32 = 2;

pub struct Resizing {
    pub short_side: u32,
    /// Of the loader.
    pub decode_and_resize: f64,
    pub speedup: f64,
    pub oversized: bool,
}

impl Resizing {
    /// `None` unless the data is images that the loader resizes. One that only crops needs them as they are.
    pub fn of(case: &Case) -> Option<Resizing> {
        let evidence = &case.evidence;
        let stored = evidence.recording.data.as_ref()?.images.as_ref()?;
        let (width, height) = evidence.facts.loader.image_size().filter(|_| loader_resizes(case))?;
        let short_side = f64::from(needed_short_side(case, width.max(height) as u32));
        let kept = (short_side / f64::from(stored.width.min(stored.height).max(1))).powi(2).min(1.0);
        let decode_and_resize = parts::share_of(&case.parts.loader, &LoaderPart::Decode) + case.parts.resizing;
        let at_full_size = seconds_at_full_size(case).unwrap_or(decode_and_resize * case.parts.loader_seconds());
        let shrinks = (at_full_size - evidence.batch_size().unwrap_or(0.0) * SECONDS_FOR_ANY_IMAGE).max(0.0);
        let speedup = case.data_gain(|pipeline| {
            case.cut_processing(pipeline, shrinks * (1.0 - kept));
            // On a share the cost is in opening each file, whatever its size.
            pipeline.scale_storage(if evidence.is_remote() { 1.0 } else { kept });
        });
        let oversized = kept <= MOST_KEPT
            && f64::from(stored.width) * f64::from(stored.height) >= OVERSIZED * (width * height) as f64;
        Some(Resizing { short_side: short_side as u32, decode_and_resize, speedup, oversized })
    }
}

/// As the probe saw it, or else by the names of the transforms. `side` is the size in the batch.
fn needed_short_side(case: &Case, side: u32) -> u32 {
    let inspection = case.evidence.inspection();
    let calls = |word: &str| inspection.is_some_and(|seen| seen.functions.iter().any(|each| each.name.contains(word)));
    match inspection.and_then(|seen| seen.needed_short_side) {
        Some(needed) => needed,
        None if case.evidence.recording.engine != Engine::Script || calls("ResizedCrop") => side_for_sharp_crops(side),
        None if calls("Crop") || calls("crop") => (f64::from(side) * MARGIN_FOR_FIXED_CROP).round() as u32,
        None => side,
    }
}

/// Where a script would call Pillow's `draft`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Draft {
    AfterOpen,
    InLoaderOfImageFolder,
}

/// What `stallcheck resize` would take. Its time is mostly that of decoding each image once, or else of reading it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ResizedCopy {
    pub short_side: u32,
    pub seconds: Option<f64>,
    pub bytes: f64,
    /// There are more files than were counted.
    pub is_lower_bound: bool,
}

impl ResizedCopy {
    pub fn of_run(case: &Case, short_side: u32) -> Option<ResizedCopy> {
        let (evidence, loading) = (&case.evidence, &case.evidence.loading);
        let (data, stored) = (evidence.recording.data.as_ref()?, evidence.stored_images()?);
        let per_image = |per_batch: f64| ratio(per_batch, evidence.batch_size()?);
        let decoding = stored.tuned_seconds_per_image.or_else(|| per_image(loading.total_cpu()));
        let on_all_cores = decoding.map(|seconds| seconds / evidence.recording.machine.usable_cores());
        // The loader's workers wait for the disk side by side.
        let reading =
            per_image(loading.storage / f64::from(evidence.facts.loader.workers.unwrap_or(1).max(1))).unwrap_or(0.0);
        let files = data.files as f64;
        Some(ResizedCopy {
            short_side,
            seconds: on_all_cores.map(|seconds| files * seconds.max(reading)),
            bytes: data.bytes as f64 * bytes_kept(stored.width.min(stored.height), short_side) + files * SLACK_BYTES,
            is_lower_bound: data.whole_set.is_some(),
        })
    }

    /// `None` where the images are inside containers, which the command only copies.
    pub fn of_survey(survey: &Survey, short_side: u32) -> Option<ResizedCopy> {
        let images = survey.images.as_ref().filter(|_| survey.containers.is_none())?;
        let (files, total) = (survey.files.count as f64, survey.files.total_bytes as f64);
        let reading = survey.storage.best_pass().map_or(0.0, |pass| total / pass.bytes_per_second);
        let sizes = || images.resolutions.iter();
        let kept = sizes().map(|size| size.share * bytes_kept(size.width.min(size.height), short_side)).sum();
        Some(ResizedCopy {
            short_side,
            seconds: images.decoded_per_second.map(|rate| (images.count as f64 / rate).max(reading)),
            bytes: total * ratio(kept, sizes().map(|size| size.share).sum())? + files * SLACK_BYTES,
            is_lower_bound: !survey.files.listed_all,
        })
    }
}

fn bytes_kept(stored_side: u32, short_side: u32) -> f64 {
    (f64::from(short_side) / f64::from(stored_side.max(1))).powf(2.0 * BYTES_BY_PIXELS).min(1.0)
}

/// `None` unless the script decodes JPEGs with Pillow, at a full size of which a half would do.
pub fn could_draft(case: &Case, short_side: u32) -> Option<Draft> {
    let evidence = &case.evidence;
    let calls = |name: &str| {
        let mut called = evidence.inspection().into_iter().flat_map(|found| &found.functions);
        called.any(|function| function.name.rsplit('.').next() == Some(name))
    };
    let in_plugin = |stack| stacks::passes(stack, &["PIL/JpegImagePlugin.py"]);
    let opens_jpegs = calls("jpeg_factory") || stacks::of_fetches(&evidence.record.profile).any(in_plugin);
    let is_large = evidence.stored_images().is_some_and(|size| size.width.min(size.height) >= LEAST_DRAFT * short_side);
    let draft = match evidence.inspection()?.script_opens_images {
        true => Some(Draft::AfterOpen),
        false => calls("pil_loader").then_some(Draft::InLoaderOfImageFolder),
    };
    draft.filter(|_| evidence.recording.engine == Engine::Script && opens_jpegs && is_large && !calls("draft"))
}

/// Whether most of the images are JPEGs of which a half would do.
pub fn survey_could_draft(survey: &Survey, short_side: u32) -> bool {
    let Some(images) = survey.images.as_ref().filter(|_| survey.containers.is_none()) else { return false };
    let jpegs = survey.files.formats.iter().filter(|format| matches!(format.extension.as_str(), "jpg" | "jpeg"));
    let is_large =
        images.resolutions.first().is_some_and(|size| size.width.min(size.height) >= LEAST_DRAFT * short_side);
    is_large && 2 * jpegs.map(|format| format.count).sum::<u64>() > images.count
}

/// A resize to the nearest pixel can be too quick for any stack sample to meet it.
pub fn loader_resizes(case: &Case) -> bool {
    let mut called = case.evidence.inspection().into_iter().flat_map(|found| &found.functions);
    case.parts.resizing > 0.0 || called.any(|function| stacks::names_resizing(&function.name))
}

/// By its name, or by where most of its time goes, as in a function that both opens an image and resizes it.
pub fn is_resizing(case: &Case, kind: &LoaderPart) -> bool {
    let own = || stacks::of_fetches(&case.evidence.record.profile).filter(|stack| stacks::loader_part(stack) == *kind);
    let resizing = stacks::seconds(own().filter(|stack| stacks::resizes(stack)));
    kind.is_resize() || ratio(resizing, stacks::seconds(own())) >= Some(MOSTLY)
}

/// For one batch: the work on images of the stored size, which is all that comes before the resize, and the resize.
fn seconds_at_full_size(case: &Case) -> Option<f64> {
    let (profile, loading) = (&case.evidence.record.profile, &case.evidence.loading);
    let all = || stacks::of_fetches(profile);
    let resize = all().filter(|stack| stacks::resizes(stack)).max_by(|a, b| a.seconds.total_cmp(&b.seconds))?;
    let at_full_size = all().filter(|stack| {
        matches!(stacks::loader_part(stack), LoaderPart::Read | LoaderPart::Decode)
            || stacks::resizes(stack)
            || comes_before(stack, resize, profile.inspection.as_ref())
    });
    let share = ratio(stacks::seconds(at_full_size), stacks::seconds(all()))?;
    Some((share * loading.wall - loading.storage).max(0.0))
}

fn comes_before(stack: &Stack, resize: &Stack, inspection: Option<&Inspection>) -> bool {
    let is_telling = |frame: &&Frame| !stacks::is_module_call(frame);
    let mut pairs = stack.frames.iter().filter(is_telling).zip(resize.frames.iter().filter(is_telling));
    // Time on the very line that leads to the resize goes to freeing the large image.
    let Some((ours, theirs)) = pairs.find(|(ours, theirs)| ours.place != theirs.place) else { return true };
    let (ours, theirs) = (&ours.place, &theirs.place);
    if (&ours.file, &ours.function) == (&theirs.file, &theirs.function) {
        return ours.line < theirs.line;
    }
    let turn = |function: &str| inspection?.turn_of(function);
    turn(&ours.function).zip(turn(&theirs.function)).is_some_and(|(ours, theirs)| ours < theirs)
}
