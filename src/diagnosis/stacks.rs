//! Tells which part of the loader or of the step a stack sample belongs to.

use super::parts::{LoaderPart, StepPart};
use crate::recording::facts::Place;
use crate::recording::timing::{Frame, Stack};

const READING_CALLS: [&str; 9] =
    [".read(", "open(", "readinto(", "read(self", "fromfile(", "np.load(", "read_file(", "read_bytes(", "memmap"];
const READING_FILES: [&str; 5] = ["/h5py/", "/numpy/lib/format", "/numpy/lib/_format", "npyio", "/socket.py"];
const DECODING_CALLS: [&str; 4] = ["imread(", "imdecode(", "decode_image(", "decode_jpeg("];
const DECODING_FILES: [&str; 4] = ["PIL/ImageFile.py", "ImagePlugin.py", "torchvision/io/", "/imageio/"];
const ENTRY_POINTS: [&str; 4] = ["__getitem__", "__getitems__", "__iter__", "__next__"];

fn is_in(frame: &Frame, files: &[&str]) -> bool {
    let file = frame.place.file.replace('\\', "/");
    !frame.own_code && files.iter().any(|part| file.contains(part))
}

/// Comprehensions and lambdas are lines of the function around them.
fn is_named(frame: &Frame) -> bool {
    !frame.place.function.ends_with('>') || frame.place.function == "<module>"
}

pub fn own_place(stack: &Stack) -> Option<&Place> {
    let own = || stack.frames.iter().rev().filter(|frame| frame.own_code);
    own().find(|frame| is_named(frame)).or_else(|| own().next()).map(|frame| &frame.place)
}

fn short_name(frame: &Frame) -> String {
    let name = frame.place.function.rsplit("<locals>.").next().unwrap_or_default();
    name.trim_end_matches(".forward").trim_end_matches(".__call__").to_owned()
}

/// The user's innermost helper, else the library function that their code calls, else their function.
pub fn callee(stack: &Stack) -> Option<String> {
    let frames: Vec<&Frame> =
        stack.frames.iter().filter(|f| is_named(f) && !is_in(f, &["torch/nn/modules/module.py"])).collect();
    let Some(own) = frames.iter().rposition(|frame| frame.own_code) else {
        let named = frames.last().filter(|frame| !is_in(frame, &["torch/utils/data/_utils/fetch.py"]));
        return named.map(|frame| short_name(frame));
    };
    let is_entry = ENTRY_POINTS.iter().any(|name| frames[own].place.function.ends_with(name));
    let is_outermost = !frames[..own].iter().any(|frame| frame.own_code);
    Some(short_name(frames.get(own + 1).filter(|_| is_entry || is_outermost).unwrap_or(&frames[own])))
}

pub fn loader_part(stack: &Stack) -> LoaderPart {
    let calls = |names: &[&str]| names.iter().any(|name| stack.source.contains(name));
    let passes = |files: &[&str]| stack.frames.iter().any(|frame| is_in(frame, files));
    let is_compose = |frame: &Frame| frame.place.function.contains("Compose.");
    let below_compose = stack.frames.iter().rposition(is_compose).map(|at| &stack.frames[at + 1..]).unwrap_or_default();
    let opens_image =
        stack.frames.iter().any(|frame| is_in(frame, &["PIL/Image.py"]) && frame.place.function == "open");
    let is_loaders_own = stack.frames.last().is_some_and(|frame| frame.place.function == "pil_loader");
    if calls(&READING_CALLS) || stack.frames.last().is_some_and(|frame| is_in(frame, &READING_FILES)) {
        LoaderPart::Read
    } else if calls(&DECODING_CALLS) || passes(&DECODING_FILES) || opens_image {
        LoaderPart::Decode
    } else if let Some(transform) = below_compose.iter().find(|frame| !is_in(frame, &["torch/nn/modules/"])) {
        LoaderPart::named(&short_name(transform))
    } else if stack.frames.iter().any(|frame| frame.place.function.to_lowercase().contains("collat")) {
        LoaderPart::Collate
    } else if is_loaders_own || passes(&READING_FILES) {
        LoaderPart::Read
    } else if stack.frames.iter().any(|frame| frame.place.function == "pil_loader") {
        LoaderPart::Decode
    } else {
        callee(stack).map_or(LoaderPart::Rest, |name| LoaderPart::named(&name))
    }
}

pub fn resizes(stack: &Stack) -> bool {
    let names = stack.frames.iter().map(|frame| &frame.place.function).chain([&stack.source]);
    names
        .map(|name| name.to_lowercase())
        .any(|name| ["resize", "thumbnail", "interpolate"].iter().any(|w| name.contains(w)))
}

pub fn step_part(stack: &Stack, on_gpu: bool) -> StepPart {
    let last = |matches: &dyn Fn(&Frame) -> bool| stack.frames.iter().rposition(matches);
    let is_forward = |frame: &Frame| {
        frame.place.function.ends_with("forward") || is_in(frame, &["torch/nn/modules/", "torch/nn/functional.py"])
    };
    // Lightning runs the whole step inside the optimizer's closure.
    let closure = last(&|frame| frame.place.function.to_lowercase().contains("closure"));
    if last(&|frame| is_in(frame, &["torch/autograd/"]) && frame.place.function.contains("backward")).is_some() {
        StepPart::Backward
    } else if last(&is_forward).is_some() {
        StepPart::Forward
    } else if last(&|frame| is_in(frame, &["torch/optim/", "torch/amp/grad_scaler", "clip_grad.py"])) > closure {
        StepPart::Optimizer
    } else if on_gpu && [".to(", ".cuda("].iter().any(|call| stack.source.contains(call)) {
        StepPart::Transfer
    } else {
        StepPart::Rest
    }
}
