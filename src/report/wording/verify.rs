//! What the judge found.

use super::*;
use crate::diagnosis::speed::{self, Speed};
use crate::report::verify::{Compared, FirstDifference, Verify};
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
                verify.input_error = checked.error;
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
            Failure::NotTimed | Failure::Interrupted => "The script ended too soon. Give it more steps.".into(),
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
        use Difference::*;
        let found = |check: &str, summary| FirstDifference { check: check.into(), summary, ..Default::default() };
        match difference {
            Fails { error, resuming } => {
                let when = if *resuming { " when it resumes from the original's optimizer state" } else { "" };
                found("ending", format!("The changed script fails{when}: {}", self.quote(error)))
            }
            State { loader, state } => {
                let (loader, name) = (self.loader(loader), self.state(state));
                let summary = match state.hazard {
                    Hazard::FetchCache => format!("The workers of {loader} lose the cache in {name} after each epoch."),
                    Hazard::EpochState => {
                        format!("The loop changes {name}, which the persistent workers of {loader} never see.")
                    }
                    Hazard::StepState => {
                        format!("The loop changes {name} mid-epoch, which the workers of {loader} miss.")
                    }
                    _ => format!("Loading changes {name}, and each worker of {loader} changes only its own copy."),
                };
                FirstDifference { field: Some(self.quote(&state.name)), ..found("state", summary) }
            }
            SharedFile { loader, file } => {
                let (loader, file) = (self.loader(loader), self.quote(file));
                found("state", format!("The workers of {loader} share one offset in {file}, and can read wrong data."))
            }
            SampleCount { loader, before, after, is_least } => {
                let [was, is] = [is_least.0, is_least.1].map(|is_least| if is_least { "at least " } else { "" });
                let (loader, had, has) = (self.loader(loader), count(*before), count(*after));
                found("epochs", format!("An epoch of {loader} has {is}{has} samples, and had {was}{had}."))
                    .with(before, after)
            }
            DistinctSamples { loader, before, after } => {
                let (loader, was, is) = (self.loader(loader), count(*before), count(*after));
                found("epochs", format!("An epoch of {loader} has {is} distinct samples, and had {was}."))
                    .with(before, after)
            }
            OtherSamples { loader } => {
                found("epochs", format!("An epoch of {} has other samples.", self.loader(loader)))
            }
            RepeatedStream { loader } => {
                let remedy = "Split the stream between them with torch.utils.data.get_worker_info().";
                found("epochs", format!("The workers of {} each yield the same samples. {remedy}", self.loader(loader)))
            }
            RepeatedDraws { loader, generator, batches, before, after } => {
                let (loader, field) = (self.loader(loader), generator.as_ref().map(|draws| self.quote(&draws.name)));
                let summary = match field.as_ref().zip(generator.as_ref()) {
                    Some((name, draws)) => format!(
                        "Batches of {loader} repeat their random numbers from {name}{}: {after} of {batches} are distinct, and {before} were.",
                        self.located(draws.place.as_ref())
                    ),
                    None => format!(
                        "The epochs of {loader} are no longer reshuffled: {batches} had {}.",
                        counted(*after as f64, "order")
                    ),
                };
                FirstDifference { field, ..found("epochs", summary).with(before, after) }
            }
            Sample { loader, epoch, batch, value } => {
                let at = format!("In epoch {epoch}, batch {batch} of {}", self.loader(loader));
                let (epoch, batch) = (Some(*epoch as u64), Some(*batch as u64));
                FirstDifference { epoch, batch, ..self.value("samples", &at, "batch", value) }
            }
            Input { step, value } => {
                let at = format!("In step {step}, the model gets other inputs");
                FirstDifference { step: Some(*step as u64), ..self.value("step", &at, "input", value) }
            }
            Step { step, what, before, after } => {
                let (what, field) = self.of_step(what);
                let summary =
                    format!("In step {step}, from the same weights and batch, {what} is {after}, and was {before}.");
                FirstDifference {
                    step: Some(*step as u64),
                    field: Some(field),
                    ..found("step", summary).with(before, after)
                }
            }
            StepCount { before, after } => {
                let summary =
                    format!("In the same epochs, the script updates its weights {after} times, not {before}.");
                found("step", summary).with(before, after)
            }
            Checkpoint { key, before, after } => {
                let shape =
                    |shape: &Option<_>| shape.as_ref().map_or("missing".into(), |size| format!("of shape {size:?}"));
                let (key, was, is) = (self.quote(key), shape(before), shape(after));
                let summary = format!("An earlier checkpoint would not load: {key} is {is}, and was {was}.");
                FirstDifference { field: Some(key), ..found("ending", summary).with(was, is) }
            }
            OptimizerGroups { before, after } => {
                let [was, is] = [before, after].map(|sizes| format!("{sizes:?}"));
                let sizes = format!("the optimizer's groups hold {is} parameters, and held {was}");
                found("ending", format!("An earlier checkpoint would not resume: {sizes}.")).with(was, is)
            }
        }
    }

    fn value(&self, check: &str, at: &str, whole: &str, value: &Value) -> FirstDifference {
        let field = format!("{whole}{}", self.quote(&value.field));
        let (before, after) = (self.quote(&value.before), self.quote(&value.after));
        let of_sample = if_some(value.sample, |sample| format!(" of sample {sample}"));
        let subject = match &value.what {
            OfField::Element(index) if index.is_empty() => format!("{field}{of_sample}"),
            OfField::Element(index) => format!("{field}{of_sample}, at {index:?},"),
            OfField::Checksum => format!("the checksum of {field}{of_sample}"),
            OfField::Shape => format!("the shape of {field}"),
        };
        let (check, summary) = (check.into(), format!("{at}: {subject} is {after}, and was {before}."));
        FirstDifference { check, summary, sample: value.sample, field: Some(field), ..Default::default() }
            .with(before, after)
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
        use Doubt::*;
        match doubt {
            OriginalFails(error) => format!("The original fails when its epochs are cut short: {}", self.quote(error)),
            GivenUp(reason) => format!("The check did not finish: {}", self.quote(reason)),
            NothingToCompare => "No step of a PyTorch model was seen.".into(),
            NotPyTorch => "Only PyTorch scripts can be checked.".into(),
            SamplesDoNotRepeat { loader, field } => {
                let batch = format!("batch{} of {}", self.quote(field), self.loader(loader));
                format!("In the original, {batch} varies under fixed seeds. It may seed from the clock.")
            }
            StepDoesNotRepeat => "The original's step varies between launches, even under fixed seeds.".into(),
            StreamMayRepeat { loader } => format!(
                "The workers of {} read the same stream. If it is finite, each sample comes once per worker.",
                self.loader(loader)
            ),
            OtherBatches => "The two versions build their batches differently, so no step could be compared.".into(),
            OtherParameters => "The two versions have different parameters, so they cannot share weights.".into(),
            EmptySteps => "The loss and the gradients are zero or not finite, so any two steps would agree.".into(),
            NeedsContiguousWeights(at) => {
                format!("The new memory layout can break a line that may not have run{}.", self.located(Some(at)))
            }
            UnreachedLoader(at) => format!("It also affects a DataLoader that never ran{}.", self.located(Some(at))),
        }
    }
}

impl FirstDifference {
    fn with(self, before: impl ToString, after: impl ToString) -> FirstDifference {
        FirstDifference { before: Some(before.to_string()), after: Some(after.to_string()), ..self }
    }
}

/// With a second decimal where the first would hide on which side of 1 it is.
fn factor(value: f64) -> String {
    if value < 1.25 { format!("{value:.2}x") } else { speedup(value) }
}

/// The sentences that follow the speed-up.
pub fn timing(verify: &Verify) -> String {
    let Some((before, after)) = verify.seconds_per_batch_before.zip(verify.seconds_per_batch_after) else {
        return verify.untimed_because.clone().unwrap_or_default();
    };
    let range =
        if_some(verify.interval, |(low, high)| format!(" The 95% interval is {} to {}.", factor(low), factor(high)));
    let first = if_some(verify.first_epoch_speedup, |gain| {
        format!(" That is with the cache filled. The first epoch runs {} as fast.", factor(gain))
    });
    let (before, after, launches) = (duration(before), duration(after), verify.launches);
    format!("A batch takes {after} instead of {before}, over {launches} fresh launches.{range}{first}")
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
        Effect::Approximate => "The labels are exact, and the inputs are close.",
        Effect::Differs => "The results DIFFER.",
        Effect::Unchecked => "The results could NOT be checked.",
    };
    let difference = verify.first_difference.as_ref().map(|difference| difference.summary.clone());
    let rest = difference.or(verify.unchecked_because.clone()).or(verify.compared.map(compared));
    let error = verify.input_error.map(|error| format!("They differ by {}. ", input_error(error)));
    Block::Lead(lead.into(), error.unwrap_or_default() + &rest.unwrap_or_default())
}

pub(super) fn input_error(share: f64) -> String {
    format!("{:.1}% of their range on average", 100.0 * share)
}

fn compared(Compared { loaders, batches, steps, ending }: Compared) -> String {
    let batches = (loaders > 0).then(|| format!("{batches} batches of {}", counted(loaders as f64, "loader")));
    let steps = (steps > 0).then(|| counted(steps as f64, "step"));
    let ending = if ending { "The script then ran to its end." } else { "The code after the training did not run." };
    let compared = Vec::from_iter(batches.into_iter().chain(steps)).join(", and ");
    format!("Compared under the same seeds: {compared}. {ending}")
}
