//! Splits the time of the loader and of the step into parts.

use std::collections::{BTreeMap, HashMap};

use strum::EnumString;

use super::Evidence;
use super::stacks::{self, own_place};
use crate::diagnosis::estimate::ratio;
use crate::diagnosis::thresholds::SMALLEST_PART;
use crate::recording::facts::Place;
use crate::recording::timing::Stack;

#[derive(Debug, Clone, PartialEq)]
pub struct Part<Kind> {
    pub kind: Kind,
    pub share: f64,
    pub seconds_per_batch: f64,
    /// The user's line that takes most of it.
    pub place: Option<Place>,
}

/// Of all the time that goes to a batch, in a worker and in the training process. Parsed from the names in `Profile::loader_parts`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum LoaderPart {
    Sampler,
    Read,
    Decode,
    /// A transform, or any other function that works on a sample, by its name in the user's code or a library.
    #[strum(disabled)]
    Transform(String),
    Collate,
    /// Both ends: sending a batch, and receiving it.
    HandOver,
    Pinning,
    /// Its steps during a rollout.
    #[strum(disabled)]
    Environment,
    Rest,
}

/// Of the step with free data. Parsed from the names in `Profile::step_parts`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum StepPart {
    /// Of the batch, by the loop itself.
    Preparing,
    Transfer,
    Forward,
    Backward,
    Optimizer,
    /// All three in one call, as JAX and TensorFlow run them.
    Compiled,
    Rest,
}

/// Within the step's rest.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Overhead {
    Function(String),
    Rest,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FullStepPart {
    Step,
    Waiting,
    SlowedByLoader,
    Unexplained,
    Restarts,
    BetweenEpochs,
    /// In place of that, where some of it comes every so many steps.
    Periodic,
}

impl Overhead {
    pub fn of(stack: &Stack) -> Overhead {
        stacks::callee(stack).map_or(Overhead::Rest, Overhead::Function)
    }
}

impl LoaderPart {
    pub fn named(name: &str) -> LoaderPart {
        name.parse().unwrap_or_else(|_| LoaderPart::Transform(name.into()))
    }

    pub fn is_resize(&self) -> bool {
        matches!(self, LoaderPart::Transform(name) if name.to_lowercase().contains("resize"))
    }
}

#[derive(Debug, Clone, Default)]
pub struct Parts {
    pub loader: Vec<Part<LoaderPart>>,
    pub step: Vec<Part<StepPart>>,
    /// Of the loader: the time in resizing, inside whichever parts do it.
    pub resizing: f64,
    /// With their shares of the whole step.
    pub overheads: Vec<Part<Overhead>>,
    model_has_no_modules: bool,
}

impl Parts {
    pub fn of(evidence: &Evidence) -> Parts {
        let (loader, resizing) = of_loader(evidence);
        let (step, overheads) = of_step(evidence);
        Parts { loader, step, resizing, overheads, model_has_no_modules: evidence.facts.model.has_no_modules }
    }

    /// The share of the step spent outside the model. Unknown unless the model was recognised.
    pub fn overhead(&self) -> f64 {
        let in_model = [StepPart::Forward, StepPart::Backward, StepPart::Optimizer, StepPart::Compiled];
        let knows_model = self.step.iter().any(|part| in_model.contains(&part.kind));
        if knows_model && !self.model_has_no_modules { share_of(&self.step, &StepPart::Rest) } else { 0.0 }
    }

    /// The same, with the loop's own preparing of the batch.
    pub fn outside_model(&self) -> f64 {
        self.overhead() + share_of(&self.step, &StepPart::Preparing)
    }

    pub fn loader_seconds(&self) -> f64 {
        self.loader.iter().map(|part| part.seconds_per_batch).sum()
    }

    /// The loader's parts that change a sample after it is decoded.
    pub fn transforms(&self) -> impl Iterator<Item = &Part<LoaderPart>> {
        self.loader.iter().filter(|part| matches!(part.kind, LoaderPart::Transform(_)))
    }
}

pub fn share_of<Kind: PartialEq>(parts: &[Part<Kind>], kind: &Kind) -> f64 {
    parts.iter().find(|part| part.kind == *kind).map_or(0.0, |part| part.share)
}

/// With the share that goes to resizing.
fn of_loader(evidence: &Evidence) -> (Vec<Part<LoaderPart>>, f64) {
    let (profile, loading) = (&evidence.record.profile, &evidence.loading);
    let (mut tally, mut resizing) = (Tally::new(), 0.0);
    for (name, seconds) in &profile.loader_parts {
        let kind = LoaderPart::named(name);
        if kind.is_resize() {
            resizing += seconds;
        }
        tally.add(kind, *seconds, None);
    }
    for stack in stacks::of_fetches(profile) {
        let kind = stacks::loader_part(stack);
        if !matches!(kind, LoaderPart::Read | LoaderPart::Decode) && stacks::resizes(stack) {
            resizing += stack.seconds;
        }
        tally.add(kind, stack.seconds, own_place(stack));
    }
    // Samples and a loader's own timings give shares of a fetch, and the clock gives its length.
    let rollouts = evidence.gathering.iter().filter(|chore| chore.is_rollout);
    let in_environment: f64 = rollouts.clone().map(|chore| chore.per_step() * chore.share_on_data()).sum();
    let scale = ratio((loading.wall - in_environment).max(0.0), tally.total());
    tally.scale(scale.unwrap_or(0.0));
    let stepping = rollouts.flat_map(|chore| &chore.stacks).filter(|stack| stacks::steps_environment(stack));
    tally.add(LoaderPart::Environment, in_environment, stacks::busiest_line(stepping.copied()).as_ref());
    if scale.is_none() && loading.wall > 0.0 && evidence.inspection().is_some() {
        tally.add(LoaderPart::Rest, loading.wall, None);
    }
    if profile.loader_parts.is_empty() && tally.total() > 0.0 {
        let sampler = loading.sampler + evidence.boundary.per_batch(Some(evidence.sampler_start()));
        let line = stacks::busiest_line(profile.sampler_stacks.iter().chain(&profile.sampler_start_stacks));
        tally.add(LoaderPart::Sampler, sampler, line.as_ref());
        tally.add(LoaderPart::HandOver, loading.handover_cpu + loading.receiving, None);
        tally.add(LoaderPart::Pinning, loading.pinning, None);
    }
    let seconds = tally.total();
    let resizing = ratio(resizing * scale.unwrap_or(0.0), seconds).unwrap_or(0.0);
    tally.lump_small_parts(LoaderPart::Rest, &[]);
    (tally.parts(1.0, seconds), resizing)
}

fn of_step(evidence: &Evidence) -> (Vec<Part<StepPart>>, Vec<Part<Overhead>>) {
    let profile = &evidence.record.profile;
    let (mut step, mut overheads) = (Tally::new(), Tally::new());
    for stack in stacks::of_step(profile) {
        let kind = stacks::step_part(stack, evidence.facts.model.is_on_gpu());
        step.add(kind, stack.seconds, own_place(stack));
        if kind == StepPart::Rest {
            overheads.add(Overhead::of(stack), stack.seconds, own_place(stack));
        }
    }
    // Timed parts are right about a GPU where samples are not, but only samples know the lines.
    let sampled = |kind| step.0.get(&kind).map_or(0.0, |entry: &Entry| entry.seconds);
    let inline = stacks::seconds(profile.loop_stacks.iter().filter(|stack| stacks::makes_batch(stack)));
    let (preparing, rest) = (sampled(StepPart::Preparing), sampled(StepPart::Rest));
    let is_timed = profile.step_parts.iter().any(|(name, _)| name.parse() == Ok(StepPart::Transfer));
    let transfer = if is_timed { 0.0 } else { sampled(StepPart::Transfer) };
    let of_timed_rest = |seconds| ratio(seconds, preparing + transfer + rest + inline);
    if !profile.step_parts.is_empty() {
        step.0.values_mut().for_each(|entry| entry.seconds = 0.0);
    }
    for (name, seconds) in &profile.step_parts {
        match name.parse().unwrap_or(StepPart::Rest) {
            StepPart::Rest => {
                step.add(StepPart::Preparing, seconds * of_timed_rest(preparing).unwrap_or(0.0), None);
                step.add(StepPart::Transfer, seconds * of_timed_rest(transfer).unwrap_or(0.0), None);
                step.add(StepPart::Rest, seconds * of_timed_rest(rest).unwrap_or(1.0), None);
            }
            kind => step.add(kind, *seconds, None),
        }
    }
    // However short, a forward pass shows that the model was recognised.
    step.lump_small_parts(StepPart::Rest, &[StepPart::Forward, StepPart::Compiled]);
    overheads.lump_small_parts(Overhead::Rest, &[]);
    let seconds = evidence.free_step() - evidence.full.epoch_end;
    let step = step.parts(1.0, seconds);
    let overheads = overheads.parts(share_of(&step, &StepPart::Rest), seconds);
    (step, overheads)
}

struct Tally<Kind>(BTreeMap<Kind, Entry>);

#[derive(Default)]
struct Entry {
    seconds: f64,
    by_line: HashMap<Place, f64>,
}

impl<Kind: Ord> Tally<Kind> {
    fn new() -> Self {
        Tally(BTreeMap::new())
    }

    fn add(&mut self, kind: Kind, seconds: f64, place: Option<&Place>) {
        let entry = self.0.entry(kind).or_default();
        entry.seconds += seconds;
        if let Some(place) = place {
            *entry.by_line.entry(place.clone()).or_default() += seconds;
        }
    }

    fn total(&self) -> f64 {
        self.0.values().map(|entry| entry.seconds).sum()
    }

    fn scale(&mut self, factor: f64) {
        self.0.values_mut().for_each(|entry| entry.seconds *= factor);
    }

    fn lump_small_parts(&mut self, rest: Kind, kept: &[Kind]) {
        let smallest = SMALLEST_PART * self.total();
        let is_small =
            |kind: &Kind, entry: &mut Entry| entry.seconds < smallest && *kind != rest && !kept.contains(kind);
        let small = self.0.extract_if(.., is_small).map(|(_, entry)| entry.seconds).sum();
        self.add(rest, small, None);
    }

    /// Largest first, with shares that add up to `whole`.
    fn parts(self, whole: f64, seconds_per_batch: f64) -> Vec<Part<Kind>> {
        let total = self.total();
        let part = |(kind, entry): (Kind, Entry)| {
            let share = whole * ratio(entry.seconds, total).filter(|&share| share > 0.0)?;
            let line = entry.by_line.into_iter().max_by(|a, b| a.1.total_cmp(&b.1).then(a.0.line.cmp(&b.0.line)));
            Some(Part { kind, share, seconds_per_batch: share * seconds_per_batch, place: line.map(|line| line.0) })
        };
        let mut parts: Vec<Part<Kind>> = self.0.into_iter().filter_map(part).collect();
        parts.sort_by(|a, b| b.share.total_cmp(&a.share));
        parts
    }
}
