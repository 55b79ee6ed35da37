//! What the judge found.

use super::Wording;
use crate::diagnosis::speed::{self, Speed};
use crate::recording::change::Effect;
use crate::recording::facts::{Hazard, SharedState};
use crate::report::document::Block;
use crate::report::verify::{Compared, FirstDifference, Verify};
use crate::units::{count, counted, duration, speedup};
use crate::verify::findings::{Difference, Doubt, LoaderName, OfField, OfStep, Results, Value};
use crate::verify::timing::{Failure, Timing};

impl Wording<'_> {
    pub fn verify(&self, results: &Results, timing: Option<&Timing>) -> Verify {
        let timed = timing.filter(|timing| timing.failure.is_none());
        let (gain, seconds) = (timed.and_then(Timing::speedup), timed.and_then(Timing::seconds_per_batch));
        let mut verify = Verify {
            speed: timed.map(Timing::speed).unwrap_or_default(),
            speedup: gain.map(|gain| gain.mean),
            interval: gain.as_ref().and_then(speed::interval),
            results: results.effect(),
            untimed_because: timing.and_then(|timing| timing.failure.as_ref()).map(|failure| self.untimed(failure)),
            first_epoch_speedup: timed.and_then(|timing| timing.first_epoch),
            seconds_per_batch_before: seconds.map(|seconds| seconds.0),
            seconds_per_batch_after: seconds.map(|seconds| seconds.1),
            launches: timed.map_or(0, Timing::launches),
            ..Verify::default()
        };
        match results {
            Results::Same(_, checked) => {
                let (loaders, batches, steps) = (checked.loaders, checked.batches, checked.steps);
                verify.compared = Some(Compared { loaders, batches, steps, ending: checked.has_ended });
            }
            Results::Differs(difference) => verify.first_difference = Some(self.difference(difference)),
            Results::Unchecked(doubt) => verify.unchecked_because = Some(self.doubt(doubt)),
        }
        verify
    }

    fn untimed(&self, failure: &Failure) -> String {
        match failure {
            Failure::Failed(error) => format!("A launch failed: {}", self.quote(error)),
            Failure::NotTimed | Failure::Interrupted => {
                "The script ended too soon. Give it more epochs or steps.".into()
            }
        }
    }

    fn loader(&self, loader: &LoaderName) -> String {
        let role = if loader.trains { "the training loader" } else { "the loader" };
        let located = self.located(loader.place.as_ref().map(|place| place.beside(&place.function)).as_ref());
        format!("{role} of {}{located}", self.quote(&loader.dataset))
    }

    /// `dataset.rng (__getitem__, train.py:9)`.
    pub(super) fn state(&self, state: &SharedState) -> String {
        self.quote(&state.name) + &self.located(state.place.as_ref())
    }

    pub(super) fn difference(&self, difference: &Difference) -> FirstDifference {
        let found =
            |check: &str, summary: String| FirstDifference { check: check.into(), summary, ..Default::default() };
        let figures = |found: FirstDifference, before: String, after: String| FirstDifference {
            before: Some(before),
            after: Some(after),
            ..found
        };
        match difference {
            Difference::Fails { error, resuming } => {
                let when = if *resuming {
                    " after it loads the optimizer's state from a checkpoint of the original"
                } else {
                    ""
                };
                found("ending", format!("The changed script fails{when}: {}", self.quote(error)))
            }
            Difference::State { loader, state } => {
                let (loader, name) = (self.loader(loader), self.state(state));
                let summary = match state.hazard {
                    Hazard::FetchCache => {
                        format!("The cache in {name} is lost after each epoch, with the workers of {loader}.")
                    }
                    Hazard::EpochState => {
                        format!("The loop changes {name}, which the persistent workers of {loader} never see.")
                    }
                    Hazard::StepState => {
                        format!("The loop changes {name} within an epoch, which the workers of {loader} do not see.")
                    }
                    _ => format!("A fetch changes {name}, and each worker of {loader} changes only its own copy."),
                };
                FirstDifference { field: Some(self.quote(&state.name)), ..found("state", summary) }
            }
            Difference::SharedFile { loader, file } => {
                let (loader, file) = (self.loader(loader), self.quote(file));
                found(
                    "state",
                    format!("The workers of {loader} share one position in {file}, and can read each other's data."),
                )
            }
            Difference::SampleCount { loader, before, after, is_least } => {
                let counted = |samples: u64, is_least: bool| {
                    format!("{}{}", if is_least { "at least " } else { "" }, count(samples))
                };
                let (was, is) = (counted(*before, is_least.0), counted(*after, is_least.1));
                let summary = format!("An epoch of {} has {is} samples, and had {was}.", self.loader(loader));
                figures(found("epochs", summary), before.to_string(), after.to_string())
            }
            Difference::DistinctSamples { loader, before, after } => {
                let (loader, was, is) = (self.loader(loader), count(*before), count(*after));
                let summary = format!("An epoch of {loader} has {is} distinct samples, and had {was}.");
                figures(found("epochs", summary), before.to_string(), after.to_string())
            }
            Difference::OtherSamples { loader } => {
                found("epochs", format!("An epoch of {} holds other samples than it did.", self.loader(loader)))
            }
            Difference::RepeatedStream { loader } => {
                let remedy = "Split the stream between them with torch.utils.data.get_worker_info().";
                found("epochs", format!("The workers of {} each yield the same samples. {remedy}", self.loader(loader)))
            }
            Difference::RepeatedDraws { loader, generator, batches, before, after } => {
                let loader = self.loader(loader);
                let summary = match generator {
                    Some(draws) => format!(
                        "Batches of {loader} repeat their random numbers from {}{}: {after} of {batches} had their own, and {before} had before.",
                        self.quote(&draws.name),
                        self.located(draws.place.as_ref())
                    ),
                    None => format!(
                        "The epochs of {loader} are no longer shuffled anew: {batches} of them had {}.",
                        counted(*after as f64, "order")
                    ),
                };
                let field = generator.as_ref().map(|draws| self.quote(&draws.name));
                FirstDifference { field, ..figures(found("epochs", summary), before.to_string(), after.to_string()) }
            }
            Difference::Sample { loader, epoch, batch, value } => {
                let at = format!("In epoch {epoch}, batch {batch} of {}", self.loader(loader));
                FirstDifference {
                    epoch: Some(*epoch as u64),
                    batch: Some(*batch as u64),
                    ..self.value("samples", &at, "batch", value)
                }
            }
            Difference::Input { step, value } => {
                let at = format!("In step {step}, the model gets other inputs");
                FirstDifference { step: Some(*step as u64), ..self.value("step", &at, "input", value) }
            }
            Difference::Step { step, what, before, after } => {
                let (subject, field) = self.of_step(what);
                let summary =
                    format!("In step {step}, from the same weights and batch, {subject} is {after}, and was {before}.");
                FirstDifference {
                    step: Some(*step as u64),
                    field: Some(field),
                    ..figures(found("step", summary), before.clone(), after.clone())
                }
            }
            Difference::StepCount { before, after } => {
                let summary = format!(
                    "Over the same short epochs, the script updates its weights {after} times, and did {before} times."
                );
                figures(found("step", summary), before.to_string(), after.to_string())
            }
            Difference::Checkpoint { key, before, after } => {
                let [was, is] = [before, after]
                    .map(|shape| shape.as_ref().map_or("missing".into(), |shape| format!("of shape {shape:?}")));
                let key = self.quote(key);
                let summary =
                    format!("An earlier checkpoint would not load: in the state_dict, {key} is {is}, and was {was}.");
                FirstDifference { field: Some(key), ..figures(found("ending", summary), was, is) }
            }
            Difference::OptimizerGroups { before, after } => {
                let summary = format!(
                    "An earlier checkpoint would not resume: the optimizer's groups hold {after:?} parameters, and held {before:?}."
                );
                figures(found("ending", summary), format!("{before:?}"), format!("{after:?}"))
            }
        }
    }

    fn value(&self, check: &str, at: &str, whole: &str, value: &Value) -> FirstDifference {
        let field = format!("{whole}{}", self.quote(&value.field));
        let (before, after) = (self.quote(&value.before), self.quote(&value.after));
        let of_sample = value.sample.map(|sample| format!(" of sample {sample}")).unwrap_or_default();
        let subject = match &value.what {
            OfField::Element(index) if index.is_empty() => format!("{field}{of_sample}"),
            OfField::Element(index) => format!("{field}{of_sample}, at {index:?},"),
            OfField::Checksum => format!("the checksum of {field}{of_sample}"),
            OfField::Shape => format!("the shape of {field}"),
        };
        FirstDifference {
            check: check.into(),
            summary: format!("{at}: {subject} is {after}, and was {before}."),
            sample: value.sample,
            field: Some(field),
            before: Some(before),
            after: Some(after),
            ..FirstDifference::default()
        }
    }

    /// Words for it, and its name alone.
    fn of_step(&self, what: &OfStep) -> (String, String) {
        let (words, name) = match what {
            OfStep::Loss => ("the ", "loss"),
            OfStep::Output => ("a value of the model's ", "output"),
            OfStep::TrainedValues => ("the number of trained ", "values"),
            OfStep::Setting(name) => ("the optimizer's ", name.as_str()),
            OfStep::FirstWeights(name) => ("a starting value of ", name.as_str()),
            OfStep::Gradient(name) => ("a gradient of ", name.as_str()),
            OfStep::Update(name) => ("an update to ", name.as_str()),
            OfStep::Buffer(name) => ("a value of ", name.as_str()),
        };
        (format!("{words}{}", self.quote(name)), self.quote(name))
    }

    pub(super) fn doubt(&self, doubt: &Doubt) -> String {
        match doubt {
            Doubt::OriginalFails(error) => {
                format!("The original fails when its epochs are cut short: {}", self.quote(error))
            }
            Doubt::GivenUp(reason) => format!("The check did not finish: {}", self.quote(reason)),
            Doubt::NothingToCompare => "No step of a PyTorch model was seen.".into(),
            Doubt::NotPyTorch => "Only PyTorch scripts can be checked.".into(),
            Doubt::SamplesDoNotRepeat { loader, field } => format!(
                "The original gives other values for batch{} of {} in each launch, even under the same seeds. It may seed from the clock.",
                self.quote(field),
                self.loader(loader)
            ),
            Doubt::StepDoesNotRepeat => {
                "The original's step differs from itself between launches, even under the same seeds.".into()
            }
            Doubt::StreamMayRepeat { loader } => format!(
                "The workers of {} yield the same stream, but for its random draws. If it has an end, each sample comes once from each worker.",
                self.loader(loader)
            ),
            Doubt::OtherBatches => {
                "The two versions make their batches in other ways, so their steps never saw the same one.".into()
            }
            Doubt::OtherParameters => {
                "The two versions keep their weights in other tensors, so they cannot start from the same ones.".into()
            }
            Doubt::EmptySteps => {
                "The loss and the gradients are zero or not finite, so any two steps would agree.".into()
            }
            Doubt::NeedsContiguousWeights(place) => format!(
                "The weights have another memory layout, which can break a line that the check may not have reached{}.",
                self.located(Some(place))
            ),
            Doubt::UnreachedLoader(place) => {
                format!("It also reaches a DataLoader that no launch has made{}.", self.located(Some(place)))
            }
        }
    }
}

/// `1.9x to 2.3x`, with a second decimal where the first would hide on which side of 1 it is.
pub fn interval((low, high): (f64, f64)) -> String {
    format!("{} to {}", factor(low), factor(high))
}

fn factor(value: f64) -> String {
    if value < 1.25 { format!("{value:.2}x") } else { speedup(value) }
}

/// The sentences that follow the speed-up.
pub fn timing(verify: &Verify) -> String {
    let Some((before, after)) = verify.seconds_per_batch_before.zip(verify.seconds_per_batch_after) else {
        return verify.untimed_because.clone().unwrap_or_default();
    };
    let range = verify.interval.map(|range| format!(" The 95% interval is {}.", interval(range)));
    let first = verify.first_epoch_speedup.map(|first| {
        format!(" That is with the cache filled. The first epoch runs {} as fast as it did.", factor(first))
    });
    let (before, after, launches) = (duration(before), duration(after), verify.launches);
    format!(
        "A batch takes {after}, not {before}, over {launches} fresh launches.{}{}",
        range.unwrap_or_default(),
        first.unwrap_or_default()
    )
}

/// `None` where nothing was to be timed.
pub fn speed(verify: &Verify) -> Option<Block> {
    let lead = match (verify.speed, verify.speedup) {
        (Speed::Faster, Some(gain)) => format!("Faster: {} as fast.", factor(gain)),
        (Speed::Slower, Some(gain)) => format!("Slower: {} as fast.", factor(gain)),
        (_, Some(_)) => "No difference in speed was shown.".into(),
        (_, None) => verify.untimed_because.as_ref().map(|_| "The speed was not measured.".into())?,
    };
    Some(Block::Lead(lead, timing(verify)))
}

pub fn results(verify: &Verify) -> Block {
    let lead = match verify.results {
        Effect::Identical => "The results are identical.",
        Effect::Rounding => "The results are the same, up to rounding and random draws.",
        Effect::LowerPrecision => "The results are the same, up to a lower precision.",
        Effect::Differs => "The results DIFFER.",
        Effect::Unchecked => "The results could NOT be checked.",
    };
    let difference = verify.first_difference.as_ref().map(|difference| difference.summary.clone());
    let rest = difference.or(verify.unchecked_because.clone()).or(verify.compared.map(compared));
    Block::Lead(lead.into(), rest.unwrap_or_default())
}

fn compared(Compared { loaders, batches, steps, ending }: Compared) -> String {
    let batches = (loaders > 0).then(|| format!("{batches} batches of {}", counted(loaders as f64, "loader")));
    let steps = (steps > 0).then(|| counted(steps as f64, "step"));
    let ending = if ending { "The script then ran to its end." } else { "The code after the training did not run." };
    format!(
        "Compared under the same seeds: {}. {ending}",
        Vec::from_iter(batches.into_iter().chain(steps)).join(", and ")
    )
}
