//! What storing the images smaller would do.

use super::case::Case;
use super::estimate::ratio;
use super::parts::{self, LoaderPart};
use super::stacks;
use super::thresholds::OVERSIZED;
use crate::recording::inspection::Inspection;
use crate::recording::timing::{Frame, Stack};

/// Random crops need this much more than the crop: 256 for 224.
const RESIZED_MARGIN: f64 = 8.0 / 7.0;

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
        let short_side = (width.min(height) as f64 * RESIZED_MARGIN).round();
        let kept = (short_side / f64::from(stored.width.min(stored.height).max(1))).powi(2).min(1.0);
        let decode_and_resize = parts::share_of(&case.parts.loader, &LoaderPart::Decode) + case.parts.resizing;
        let shrinks = seconds_at_full_size(case).unwrap_or(decode_and_resize * case.parts.loader_seconds());
        let speedup = case.data_gain(|pipeline| {
            case.cut_processing(pipeline, shrinks * (1.0 - kept));
            // On a share the cost is in opening each file, whatever its size.
            pipeline.scale_storage(if evidence.is_remote() { 1.0 } else { kept });
        });
        let oversized = f64::from(stored.width) * f64::from(stored.height) >= OVERSIZED * (width * height) as f64;
        Some(Resizing { short_side: short_side as u32, decode_and_resize, speedup, oversized })
    }
}

/// A resize to the nearest pixel can be too quick for any stack sample to meet it.
pub fn loader_resizes(case: &Case) -> bool {
    let mut called = case.evidence.inspection().into_iter().flat_map(|found| &found.functions);
    case.parts.resizing > 0.0 || called.any(|function| stacks::names_resizing(&function.name))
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
