//! Tells which part of the loader or of the step a stack sample belongs to.

use std::collections::HashMap;

use super::parts::{LoaderPart, StepPart};
use crate::diagnosis::thresholds::MOSTLY;
use crate::recording::facts::Place;
use crate::recording::timing::{Frame, Profile, Stack};

const READING_CALLS: [&str; 16] = [
    ".read(",
    "open(",
    "readinto(",
    "read(self",
    "readlines(",
    "fromfile(",
    "np.load(",
    "pickle.load(",
    "read_file(",
    "read_bytes(",
    "memmap",
    "read_row_group",
    "read_table(",
    "read_parquet(",
    "read_csv(",
    "CAP_PROP_POS_",
];
const READING_FILES: [&str; 16] = [
    "/h5py/",
    "/numpy/lib/format",
    "/numpy/lib/_format",
    "npyio",
    "/zipfile",
    "/tarfile.py",
    "/pyarrow/parquet/",
    "pandas/io/",
    "/scipy/io/",
    "torch/serialization.py",
    "/nibabel/",
    "/zarr/",
    "/socket.py",
    "/ssl.py",
    "/http/client.py",
    "/botocore/",
];
pub const INFLATING_FILES: [&str; 5] = ["/gzip.py", "/bz2.py", "/lzma.py", "/_compression.py", "/compression/"];
const DECODING_CALLS: [&str; 4] = ["imread(", "imdecode(", "decode_image(", "decode_jpeg("];
const DECODING_FILES: [&str; 4] = ["PIL/ImageFile.py", "ImagePlugin.py", "torchvision/io/", "/imageio/"];
const LOADING_FILES: [&str; 8] = [
    "torch/utils/data/",
    "/PIL/",
    "/tokenization_",
    "/datasets/",
    "/albumentations/",
    "/librosa/",
    "/soundfile",
    "/nltk/",
];
/// Their transforms are modules, and yet no part of the model.
const TRANSFORM_FILES: [&str; 3] = ["torchvision/transforms/", "torchaudio/transforms/", "kornia/augmentation/"];
const ENVIRONMENT_FILES: [&str; 7] =
    ["/gym/", "/gymnasium/", "/dm_control/", "/pettingzoo/", "/ale_py/", "/vec_env/", "torchrl/envs/"];
const ENVIRONMENT_WORDS: [&str; 6] = ["env", "envs", "environment", "sim", "simulator", "game"];
const LOGGING_FILES: [&str; 9] = [
    "/tqdm/",
    "/rich/",
    "/logging/",
    "/wandb/",
    "/tensorboard",
    "/mlflow/",
    "/matplotlib/",
    "/fastprogress/",
    "/loguru/",
];
const LOGGING_WORDS: [&str; 12] =
    ["log", "logger", "logging", "print", "plot", "report", "write", "writer", "dump", "progress", "show", "imwrite"];
const EVALUATING_WORDS: [&str; 12] = [
    "eval",
    "evaluate",
    "evaluation",
    "val",
    "valid",
    "validate",
    "validation",
    "test",
    "estimate",
    "save",
    "checkpoint",
    "savefig",
];
const KERAS_OPTIMIZER_FILES: [&str; 2] = ["keras/src/optimizers/", "keras/src/backend/torch/optimizers/"];
const FORWARD_FILES: [&str; 4] =
    ["torch/nn/modules/", "torch/nn/functional.py", "torch/distributions/", "keras/src/losses/"];
const WALKING_METHODS: [&str; 6] = ["train", "eval", "state_dict", "load_state_dict", "requires_grad_", "apply"];
const ENTRY_POINTS: [&str; 4] = ["__getitem__", "__getitems__", "__iter__", "__next__"];

pub fn is_in(frame: &Frame, files: &[&str]) -> bool {
    let file = frame.place.file.replace('\\', "/");
    !frame.own_code && files.iter().any(|part| file.contains(part))
}

pub fn passes(stack: &Stack, files: &[&str]) -> bool {
    stack.frames.iter().any(|frame| is_in(frame, files))
}

pub fn is_module_call(frame: &Frame) -> bool {
    is_in(frame, &["torch/nn/modules/module.py"])
}

pub fn seconds<'a>(stacks: impl IntoIterator<Item = &'a Stack>) -> f64 {
    stacks.into_iter().map(|stack| stack.seconds).sum()
}

/// Whether the samples that pass the test take most of the time.
pub fn mostly(stacks: &[&Stack], is_meant: impl Fn(&Stack) -> bool) -> bool {
    let all = || stacks.iter().copied();
    seconds(all().filter(|stack| is_meant(stack))) > MOSTLY * seconds(all())
}

/// Without the sampler, which a loader with no workers runs inside its fetches, and which has a clock of its own.
pub fn of_fetches(profile: &Profile) -> impl Iterator<Item = &Stack> {
    let draws = |stack: &Stack| stack.frames.iter().any(|frame| frame.place.function.ends_with("._next_index"));
    let inline = profile.loop_stacks.iter().filter(|stack| makes_batch(stack));
    profile.loader_stacks.iter().filter(move |stack| !draws(stack)).chain(inline)
}

/// Without a loader's starts and stops, which a loop may have in each step, and which have a clock of their own.
pub fn of_step(profile: &Profile) -> impl Iterator<Item = &Stack> {
    let replayed = profile.step_stacks.iter().filter(|stack| !passes(stack, &["torch/utils/data/dataloader.py"]));
    replayed.chain(profile.loop_stacks.iter().filter(|stack| !makes_batch(stack)))
}

/// The words of a name in any of Python's styles, in lower case.
fn words(name: &str) -> Vec<String> {
    let mut words = vec![String::new()];
    let mut was_lower = false;
    for letter in name.chars() {
        if !letter.is_alphabetic() || (letter.is_uppercase() && was_lower) {
            words.push(String::new());
        }
        was_lower = letter.is_lowercase();
        if let Some(word) = words.last_mut().filter(|_| letter.is_alphabetic()) {
            word.extend(letter.to_lowercase());
        }
    }
    words
}

fn has_word(name: &str, any_of: &[&str]) -> bool {
    words(name).iter().any(|word| any_of.contains(&word.as_str()))
}

pub fn runs_model(stack: &Stack) -> bool {
    matches!(part_of_model(stack), Some(StepPart::Forward | StepPart::Backward | StepPart::Compiled))
}

pub fn steps_environment(stack: &Stack) -> bool {
    // Both `CartPoleEnv.step` and a line with `env.step(`.
    let is_its_step = |text: &str| {
        let owner = [".step", ".reset"].iter().find_map(|method| Some(text.split_once(method)?.0));
        owner.and_then(|owner| words(owner).pop()).is_some_and(|last| ENVIRONMENT_WORDS.contains(&last.as_str()))
    };
    stack.in_environment
        || passes(stack, &ENVIRONMENT_FILES)
        || is_its_step(&stack.own_source)
        || stack.frames.iter().any(|frame| is_its_step(&frame.place.function))
}

/// Going by the names of the user's innermost function and of what it calls, and by the libraries.
pub fn logs(stack: &Stack) -> bool {
    // A progress bar that wraps a generator is on the stack while that makes a batch.
    let own = stack.frames.iter().rposition(|frame| frame.own_code && is_named(frame)).unwrap_or(0);
    let callee = stack.own_source.split('(').next().unwrap_or_default();
    let is_statement = !callee.contains(['=', ' ']);
    stack.frames.iter().skip(own).any(|frame| is_in(frame, &LOGGING_FILES) || frame.place.function == "save")
        || own_place(stack).is_some_and(|place| {
            // But not `log_mel`, which has a result.
            has_word(&place.function, &LOGGING_WORDS) && !stack.before_model
        })
        || (is_statement && has_word(callee, &LOGGING_WORDS))
}

pub fn names_validation(name: &str) -> bool {
    has_word(name, &EVALUATING_WORDS) && !has_word(name, &["save", "checkpoint", "no", "skip", "only"])
}

pub fn saves(stack: &Stack) -> bool {
    let is_named_so = |frame: &Frame| has_word(&frame.place.function, &["save", "checkpoint", "savez"]);
    stack.frames.iter().skip(1).any(is_named_so) || stack.source.contains("save(")
}

pub fn is_named_evaluation(stack: &Stack) -> bool {
    stack.frames.iter().skip(1).any(|frame| has_word(&frame.place.function, &EVALUATING_WORDS))
}

pub fn evaluates_or_saves(stack: &Stack) -> bool {
    // Lightning runs the model inside the optimizer, and that is training, however slow this step was.
    !passes(stack, &["torch/optim/optimizer.py"])
        && (is_named_evaluation(stack) || (runs_model(stack) && !steps_environment(stack) && is_scoring(stack)))
}

/// A model that runs between steps, in a function whose name does not say that it gathers data.
fn is_scoring(stack: &Stack) -> bool {
    let gathering = ["collect", "rollout", "rollouts", "mine", "mining", "act", "action", "play", "label", "refresh"];
    !stack.frames.iter().any(|frame| has_word(&frame.place.function, &gathering))
}

pub fn transforms_or_decodes(stack: &Stack) -> bool {
    let works = ["/PIL/", "/tokenization_", "/albumentations/", "/librosa/", "/nltk/", "/scipy/signal/"];
    passes(stack, &works)
        || passes(stack, &TRANSFORM_FILES)
        || matches!(loader_part(stack), LoaderPart::Read | LoaderPart::Decode)
}

pub fn reads_data(stack: &Stack) -> bool {
    let is_loading = passes(stack, &LOADING_FILES) || passes(stack, &TRANSFORM_FILES);
    let reads = matches!(loader_part(stack), LoaderPart::Read | LoaderPart::Decode);
    (is_loading || reads) && !logs(stack) && !stack.frames.iter().any(|frame| frame.place.function.contains("save"))
}

/// Whether a sample of a loop with no loader is one of making the batch, wherever in the step that is done.
pub fn makes_batch(stack: &Stack) -> bool {
    match step_part(stack, true) {
        StepPart::Preparing => true,
        StepPart::Rest => reads_data(stack),
        // The line that makes the batch may also copy it.
        StepPart::Transfer => stack.before_model && stack.source.matches('(').count() > 2,
        _ => false,
    }
}

/// The first function that a stack's outermost line calls, looking through decorators.
pub fn first_call(stack: &Stack) -> Option<String> {
    let is_wrapper = |frame: &Frame| {
        is_in(frame, &["contextlib.py", "autocast_mode.py"])
            || (!frame.own_code && frame.place.function.contains("<locals>"))
    };
    stack
        .frames
        .iter()
        .skip(1)
        .find(|frame| is_named(frame) && !is_wrapper(frame) && !is_module_call(frame))
        .map(short_name)
}

/// The user's line that most of these samples pass through last.
pub fn busiest_line<'a>(stacks: impl IntoIterator<Item = &'a Stack>) -> Option<Place> {
    let mut by_line: HashMap<&Place, f64> = HashMap::new();
    for stack in stacks {
        if let Some(place) = own_place(stack) {
            *by_line.entry(place).or_default() += stack.seconds;
        }
    }
    let busiest = by_line.into_iter().max_by(|a, b| a.1.total_cmp(&b.1).then(a.0.line.cmp(&b.0.line)));
    busiest.map(|(place, _)| place.clone())
}

/// The class of the innermost sampler.
pub fn sampler_name(stack: &Stack) -> Option<String> {
    let mut functions = stack.frames.iter().rev().map(|frame| &frame.place.function);
    functions.find_map(|function| function.strip_suffix(".__iter__")).map(|class| short(class).to_owned())
}

pub fn is_torchvision_transform(profile: &Profile, name: &str) -> bool {
    let mut frames = profile.loader_stacks.iter().flat_map(|stack| &stack.frames);
    frames.any(|frame| short(&frame.place.function) == name && is_in(frame, &["torchvision/transforms/"]))
}

/// Comprehensions and lambdas are lines of the function around them.
pub fn is_named(frame: &Frame) -> bool {
    !frame.place.function.ends_with('>') || frame.place.function == "<module>"
}

pub fn own_place(stack: &Stack) -> Option<&Place> {
    let own = || stack.frames.iter().rev().filter(|frame| frame.own_code);
    own().find(|frame| is_named(frame)).or_else(|| own().next()).map(|frame| &frame.place).or(stack.in_package.as_ref())
}

/// A function's name as a part has it.
pub fn short(function: &str) -> &str {
    let name = function.rsplit("<locals>.").next().unwrap_or_default();
    name.trim_end_matches(".forward").trim_end_matches(".__call__")
}

fn short_name(frame: &Frame) -> String {
    short(&frame.place.function).to_owned()
}

fn is_entry_point(frame: &Frame) -> bool {
    ENTRY_POINTS.iter().any(|name| frame.place.function.ends_with(name))
}

/// The user's innermost helper, else the library function that their code calls, else their function.
pub fn callee(stack: &Stack) -> Option<String> {
    let frames: Vec<&Frame> = stack.frames.iter().filter(|f| is_named(f) && !is_module_call(f)).collect();
    let Some(own) = frames.iter().rposition(|frame| frame.own_code) else {
        let named = frames.last().filter(|frame| !is_in(frame, &["torch/utils/data/_utils/fetch.py"]));
        let place = stack.in_package.as_ref().or(named.map(|frame| &frame.place));
        return place.map(|place| short(&place.function).to_owned());
    };
    let is_entry = is_entry_point(frames[own]);
    let is_outermost = !frames[..own].iter().any(|frame| frame.own_code);
    Some(short_name(frames.get(own + 1).filter(|_| is_entry || is_outermost).unwrap_or(&frames[own])))
}

pub fn loader_part(stack: &Stack) -> LoaderPart {
    let calls = |names: &[&str]| names.iter().any(|name| stack.source.contains(name));
    let reads = |frame: &Frame| is_in(frame, &READING_FILES) || is_in(frame, &INFLATING_FILES);
    let is_compose = |frame: &Frame| frame.place.function.contains("Compose.");
    let below_compose = stack.frames.iter().rposition(is_compose).map(|at| &stack.frames[at + 1..]).unwrap_or_default();
    let opens_image =
        stack.frames.iter().any(|frame| is_in(frame, &["PIL/Image.py"]) && frame.place.function == "open");
    let is_loaders_own = stack.frames.last().is_some_and(|frame| frame.place.function == "pil_loader");
    if calls(&READING_CALLS) || stack.frames.last().is_some_and(reads) {
        LoaderPart::Read
    } else if calls(&DECODING_CALLS) || passes(stack, &DECODING_FILES) || opens_image {
        LoaderPart::Decode
    } else if stack.frames.iter().any(reads) || stack.own_source.contains("json.load(") {
        LoaderPart::Read
    } else if below_compose.is_empty() && converts_opened_image(stack) {
        LoaderPart::Decode
    } else if passes(stack, &["torch/utils/data/_utils/pin_memory.py"]) {
        LoaderPart::Pinning
    } else if let Some(transform) = transform_among(below_compose) {
        LoaderPart::named(&short_name(transform))
    } else if stack.frames.iter().any(|frame| frame.place.function.to_lowercase().contains("collat")) {
        LoaderPart::Collate
    } else if is_loaders_own {
        LoaderPart::Read
    } else if stack.frames.iter().any(|frame| frame.place.function == "pil_loader") {
        LoaderPart::Decode
    } else if stack.frames.last().is_some_and(is_dataloaders_own) && own_place(stack).is_none() {
        LoaderPart::Rest
    } else {
        callee(stack).map_or(LoaderPart::Rest, |name| LoaderPart::named(&name))
    }
}

/// Its iterator, and the marks that it sets for PyTorch's profiler.
fn is_dataloaders_own(frame: &Frame) -> bool {
    is_in(frame, &["torch/utils/data/dataloader.py", "torch/autograd/profiler.py", "torch/_ops.py"])
}

/// A library's `Compose` may go through helpers of its own on the way to the transform.
fn transform_among(below_compose: &[Frame]) -> Option<&Frame> {
    let called = || below_compose.iter().filter(|frame| !is_in(frame, &["torch/nn/modules/"]));
    let is_object = |frame: &Frame| [".__call__", ".forward"].iter().any(|end| frame.place.function.ends_with(end));
    called().find(|frame| frame.own_code || is_object(frame)).or_else(|| called().next())
}

/// `convert("RGB")` is how PIL is told to decode, and then it copies or converts the whole image.
fn converts_opened_image(stack: &Stack) -> bool {
    let is_pil = |frame: &Frame, name| is_in(frame, &["PIL/Image.py"]) && frame.place.function.ends_with(name);
    stack.frames.windows(2).any(|pair| {
        (is_entry_point(&pair[0]) && is_pil(&pair[1], "convert"))
            || (is_pil(&pair[0], "convert") && is_pil(&pair[1], "copy"))
    })
}

pub fn resizes(stack: &Stack) -> bool {
    // The default collate function resizes the batch's storage.
    let source = Some(&stack.source).filter(|_| !passes(stack, &["torch/utils/data/_utils/collate.py"]));
    stack.frames.iter().map(|frame| &frame.place.function).chain(source).any(|name| names_resizing(name))
}

pub fn names_resizing(name: &str) -> bool {
    ["resize", "thumbnail", "interpolate"].iter().any(|word| name.to_lowercase().contains(word))
}

pub fn step_part(stack: &Stack, on_gpu: bool) -> StepPart {
    let copies = on_gpu && [".to(", ".cuda("].iter().any(|call| stack.source.contains(call));
    match part_of_model(stack) {
        Some(StepPart::Forward) if stack.before_model && passes(stack, &TRANSFORM_FILES) => StepPart::Preparing,
        Some(part) => part,
        None if copies => StepPart::Transfer,
        None if walks_modules(stack) || stack.source.contains("autocast") => StepPart::Rest,
        None if steps_environment(stack) || (stack.before_model && !logs(stack)) => StepPart::Preparing,
        None => StepPart::Rest,
    }
}

/// Whether it is in a method such as `train` or `state_dict`, which visits every module and runs none.
pub fn walks_modules(stack: &Stack) -> bool {
    let outermost = stack.frames.iter().find(|frame| is_module_call(frame));
    outermost
        .is_some_and(|frame| WALKING_METHODS.contains(&frame.place.function.rsplit('.').next().unwrap_or_default()))
}

fn part_of_model(stack: &Stack) -> Option<StepPart> {
    let last = |matches: &dyn Fn(&Frame) -> bool| stack.frames.iter().rposition(matches);
    let walks = walks_modules(stack);
    let is_forward =
        |frame: &Frame| frame.place.function.ends_with("forward") || (is_in(frame, &FORWARD_FILES) && !walks);
    // Lightning runs the whole step inside the optimizer's closure.
    let closure = last(&|frame| frame.place.function.to_lowercase().contains("closure"));
    if passes(stack, &["stallcheck_probe/frameworks/compiled.py"]) {
        Some(StepPart::Compiled)
    } else if passes(stack, &KERAS_OPTIMIZER_FILES) {
        Some(StepPart::Optimizer)
    } else if last(&|frame| is_in(frame, &["torch/autograd/"]) && frame.place.function.contains("backward")).is_some() {
        Some(StepPart::Backward)
    } else if last(&is_forward).is_some() {
        Some(StepPart::Forward)
    } else if last(&|frame| is_in(frame, &["torch/optim/", "torch/amp/grad_scaler", "clip_grad.py"])) > closure {
        Some(StepPart::Optimizer)
    } else {
        None
    }
}
