//! Sorts stack samples into the parts of the loader and of the step.

use std::collections::HashMap;

use super::estimate::ratio;
use super::evidence::Evidence;
use super::findings::Part;
use crate::recording::facts::Place;
use crate::recording::timing::{Frame, Stack};

pub const READ: &str = "read";
pub const DECODE: &str = "decode";
pub const COLLATE: &str = "collate";
pub const HAND_OVER: &str = "hand-over";
pub const TRANSFER: &str = "transfer";
pub const FORWARD: &str = "forward";
pub const REST: &str = "the rest";

/// Smaller parts are lumped together.
const SMALLEST_PART: f64 = 0.01;
const READING_CALLS: [&str; 9] =
    [".read(", "open(", "readinto(", "read(self", "fromfile(", "np.load(", "read_file(", "read_bytes(", "memmap"];
const READING_FILES: [&str; 5] = ["/h5py/", "/numpy/lib/format", "/numpy/lib/_format", "npyio", "/socket.py"];
const DECODING_CALLS: [&str; 4] = ["imread(", "imdecode(", "decode_image(", "decode_jpeg("];
const DECODING_FILES: [&str; 4] = ["PIL/ImageFile.py", "ImagePlugin.py", "torchvision/io/", "/imageio/"];
const ENTRY_POINTS: [&str; 4] = ["__getitem__", "__getitems__", "__iter__", "__next__"];

#[derive(Debug, Clone, Default)]
pub struct Parts {
    pub loader: Vec<Part>,
    pub step: Vec<Part>,
    /// Of the loader: the time in resizing, inside whichever parts do it.
    pub resizing: f64,
    /// The functions within the step's rest, with their shares of the step.
    pub overheads: Vec<Part>,
}

impl Parts {
    pub fn of(evidence: &Evidence) -> Parts {
        let (profile, loading) = (&evidence.record.profile, &evidence.loading);
        let mut loader = Tally::timed(&profile.loader_parts);
        let mut resizing = loader.sum(|name| name.to_lowercase().contains("resize"));
        for stack in &profile.loader_stacks {
            let name = loader_part(stack);
            resizing += if name != READ && name != DECODE && resizes(stack) { stack.seconds } else { 0.0 };
            loader.add(&name, stack.seconds, own_place(stack));
        }
        if !profile.loader_stacks.is_empty() {
            loader.add(
                HAND_OVER,
                loader.sum(|_| true) * ratio(loading.handover_cpu, loading.wall).unwrap_or(0.0),
                None,
            );
        }

        let (mut sampled, mut overheads) = (Tally::default(), Tally::default());
        for stack in &profile.step_stacks {
            let name = step_part(stack, evidence.facts.model.is_on_gpu());
            sampled.add(name, stack.seconds, own_place(stack));
            if name == REST {
                overheads.add(&callee(stack), stack.seconds, own_place(stack));
            }
        }
        let mut step = if profile.step_parts.is_empty() { Tally::default() } else { Tally::timed(&profile.step_parts) };
        for (name, (seconds, places)) in sampled.0 {
            // Timed parts are right about a GPU where samples are not, but only samples know the lines.
            let entry = step.0.entry(name).or_default();
            *entry = (if profile.step_parts.is_empty() { seconds } else { entry.0 }, places);
        }
        let step_seconds = evidence.free_step() - evidence.full.epoch_end;
        let step = step.parts(1.0, step_seconds);
        Parts {
            resizing: ratio(resizing, loader.sum(|_| true)).unwrap_or(0.0),
            loader: loader.parts(1.0, loading.wall + loading.handover_cpu),
            overheads: overheads.parts(share_of(&step, REST), step_seconds),
            step,
        }
    }

    /// The share of the step spent outside the model. Unknown unless the model was recognised.
    pub fn overhead(&self) -> f64 {
        let knows_model = self.step.iter().any(|part| [FORWARD, "backward", "optimizer"].contains(&part.name.as_str()));
        if knows_model { share_of(&self.step, REST) } else { 0.0 }
    }

    /// The loader's parts that change a sample after it is decoded.
    pub fn transforms(&self) -> impl Iterator<Item = &Part> {
        self.loader.iter().filter(|part| ![READ, DECODE, COLLATE, HAND_OVER, REST].contains(&part.name.as_str()))
    }
}

pub fn share_of(parts: &[Part], name: &str) -> f64 {
    parts.iter().find(|part| part.name == name).map_or(0.0, |part| part.share)
}

/// Seconds for each part, and for each of the user's lines within it.
#[derive(Default)]
struct Tally(HashMap<String, (f64, HashMap<Place, f64>)>);

impl Tally {
    fn timed(parts: &[(String, f64)]) -> Tally {
        let mut tally = Tally::default();
        parts.iter().for_each(|(name, seconds)| tally.add(if name == "rest" { REST } else { name }, *seconds, None));
        tally
    }

    fn add(&mut self, name: &str, seconds: f64, place: Option<&Place>) {
        let (total, places) = self.0.entry(name.to_owned()).or_default();
        *total += seconds;
        if let Some(place) = place {
            *places.entry(place.clone()).or_default() += seconds;
        }
    }

    fn sum(&self, wanted: impl Fn(&str) -> bool) -> f64 {
        self.0.iter().filter(|(name, _)| wanted(name)).map(|(_, entry)| entry.0).sum()
    }

    /// Largest first, with shares that add up to `whole`.
    fn parts(mut self, whole: f64, seconds_per_batch: f64) -> Vec<Part> {
        let total = self.sum(|_| true);
        let is_small = |name: &String, seconds: f64| seconds < SMALLEST_PART * total && name != REST && name != FORWARD;
        let small: f64 = self.0.extract_if(|name, entry| is_small(name, entry.0)).map(|(_, entry)| entry.0).sum();
        self.add(REST, small, None);
        let part = |(name, (seconds, places)): (String, (f64, HashMap<Place, f64>))| {
            let share = whole * ratio(seconds, total).filter(|&share| share > 0.0)?;
            let place = places.into_iter().max_by(|a, b| a.1.total_cmp(&b.1).then(a.0.line.cmp(&b.0.line)));
            Some(Part { name, share, seconds_per_batch: share * seconds_per_batch, place: place.map(|found| found.0) })
        };
        let mut parts: Vec<Part> = self.0.into_iter().filter_map(part).collect();
        parts.sort_by(|a, b| b.share.total_cmp(&a.share).then_with(|| a.name.cmp(&b.name)));
        parts
    }
}

fn is_in(frame: &Frame, files: &[&str]) -> bool {
    let file = frame.place.file.replace('\\', "/");
    !frame.own_code && files.iter().any(|part| file.contains(part))
}

/// Comprehensions and lambdas are lines of the function around them.
fn is_named(frame: &Frame) -> bool {
    !frame.place.function.ends_with('>') || frame.place.function == "<module>"
}

fn own_place(stack: &Stack) -> Option<&Place> {
    let own = || stack.frames.iter().rev().filter(|frame| frame.own_code);
    own().find(|frame| is_named(frame)).or_else(|| own().next()).map(|frame| &frame.place)
}

fn short_name(frame: &Frame) -> String {
    let name = frame.place.function.rsplit("<locals>.").next().unwrap_or_default();
    name.trim_end_matches(".forward").trim_end_matches(".__call__").to_owned()
}

/// The user's innermost helper, else the library function that their code calls, else their function.
fn callee(stack: &Stack) -> String {
    let frames: Vec<&Frame> =
        stack.frames.iter().filter(|f| is_named(f) && !is_in(f, &["torch/nn/modules/module.py"])).collect();
    let Some(own) = frames.iter().rposition(|frame| frame.own_code) else {
        let named = frames.last().filter(|frame| !is_in(frame, &["torch/utils/data/_utils/fetch.py"]));
        return named.map_or(REST.into(), |frame| short_name(frame));
    };
    let is_entry = ENTRY_POINTS.iter().any(|name| frames[own].place.function.ends_with(name));
    let is_outermost = !frames[..own].iter().any(|frame| frame.own_code);
    short_name(frames.get(own + 1).filter(|_| is_entry || is_outermost).unwrap_or(&frames[own]))
}

fn loader_part(stack: &Stack) -> String {
    let calls = |names: &[&str]| names.iter().any(|name| stack.source.contains(name));
    let passes = |files: &[&str]| stack.frames.iter().any(|frame| is_in(frame, files));
    let is_compose = |frame: &Frame| frame.place.function.contains("Compose.");
    let below_compose = stack.frames.iter().rposition(is_compose).map(|at| &stack.frames[at + 1..]).unwrap_or_default();
    let opens_image =
        stack.frames.iter().any(|frame| is_in(frame, &["PIL/Image.py"]) && frame.place.function == "open");
    let is_loaders_own = stack.frames.last().is_some_and(|frame| frame.place.function == "pil_loader");
    if calls(&READING_CALLS) || stack.frames.last().is_some_and(|frame| is_in(frame, &READING_FILES)) {
        READ.into()
    } else if calls(&DECODING_CALLS) || passes(&DECODING_FILES) || opens_image {
        DECODE.into()
    } else if let Some(transform) = below_compose.iter().find(|frame| !is_in(frame, &["torch/nn/modules/"])) {
        short_name(transform)
    } else if stack.frames.iter().any(|frame| frame.place.function.to_lowercase().contains("collat")) {
        COLLATE.into()
    } else if is_loaders_own || passes(&READING_FILES) {
        READ.into()
    } else if stack.frames.iter().any(|frame| frame.place.function == "pil_loader") {
        DECODE.into()
    } else {
        callee(stack)
    }
}

fn resizes(stack: &Stack) -> bool {
    let names = stack.frames.iter().map(|frame| &frame.place.function).chain([&stack.source]);
    names
        .map(|name| name.to_lowercase())
        .any(|name| ["resize", "thumbnail", "interpolate"].iter().any(|w| name.contains(w)))
}

fn step_part(stack: &Stack, on_gpu: bool) -> &'static str {
    let last = |matches: &dyn Fn(&Frame) -> bool| stack.frames.iter().rposition(matches);
    let is_forward = |frame: &Frame| {
        frame.place.function.ends_with("forward") || is_in(frame, &["torch/nn/modules/", "torch/nn/functional.py"])
    };
    // Lightning runs the whole step inside the optimizer's closure.
    let closure = last(&|frame| frame.place.function.to_lowercase().contains("closure"));
    if last(&|frame| is_in(frame, &["torch/autograd/"]) && frame.place.function.contains("backward")).is_some() {
        "backward"
    } else if last(&is_forward).is_some() {
        FORWARD
    } else if last(&|frame| is_in(frame, &["torch/optim/", "torch/amp/grad_scaler", "clip_grad.py"])) > closure {
        "optimizer"
    } else if on_gpu && [".to(", ".cuda("].iter().any(|call| stack.source.contains(call)) {
        TRANSFER
    } else {
        REST
    }
}
