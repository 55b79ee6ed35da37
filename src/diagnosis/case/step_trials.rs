//! Reads the trials on the step.

use super::Case;
use crate::diagnosis::estimate::{Estimate, mean, ratio};
use crate::diagnosis::speed;
use crate::diagnosis::thresholds::{AS_GOOD, TRIAL_MARGIN};
use crate::recording::change::{Effect, Toggle};
use crate::recording::step::StepTrial;
use crate::recording::{Recording, TrialFailure};

#[derive(Debug, Clone, PartialEq)]
pub struct StepTuning {
    pub outcomes: Vec<StepTrialResult>,
    pub winners: Vec<Toggle>,
    /// Of the whole training, with all of them.
    pub together: Option<Estimate>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct StepTrialResult {
    pub change: Toggle,
    /// Of the step, on top of the changes that won before it. Those of the winners multiply to their joint gain.
    pub speedup: Option<Estimate>,
    pub wins: bool,
    pub stands_apart: bool,
    pub effect: Effect,
    pub failure: Option<TrialFailure>,
    /// Seconds, and the steps that repay them.
    pub compiling: Option<(f64, Option<u64>)>,
}

fn speedup(trial: &StepTrial) -> Option<Estimate> {
    Estimate::of_ratio(&trial.pairs).filter(|_| trial.failure.is_none())
}

pub fn wins(trial: &StepTrial) -> bool {
    speedup(trial).is_some_and(|gain| speed::is_worthwhile(&gain))
}

/// Whether more pairs would tell nothing new: the change clearly loses, or its gain is known well.
pub fn is_settled(trial: &StepTrial) -> bool {
    let Some(gain) = speedup(trial) else { return false };
    let loses = gain.mean + gain.margin.unwrap_or(1.0 / 3.0) < AS_GOOD;
    loses || (trial.pairs.len() >= 4 && gain.relative_margin().is_some_and(|margin| margin <= TRIAL_MARGIN))
}

/// The second measurement, of all that won.
fn confirmation(recording: &Recording) -> Option<Estimate> {
    recording.step_trials.iter().rfind(|trial| trial.confirms).and_then(speedup)
}

/// Of several trials one may win by luck, and then gains nothing when it is measured again.
fn was_luck(recording: &Recording) -> bool {
    confirmation(recording).is_some_and(|again| again.mean <= AS_GOOD)
}

pub fn winners(recording: &Recording) -> Vec<Toggle> {
    let won = recording.step_trials.iter().filter(|trial| !trial.confirms && wins(trial) && !was_luck(recording));
    won.filter(|trial| !trial.stands_apart).flat_map(|trial| trial.changes.iter().copied()).collect()
}

pub fn summarise(case: &Case) -> Option<StepTuning> {
    let recording = case.evidence.recording;
    let (tried, winners) = (recording.step_trials.iter().filter(|trial| !trial.confirms), winners(recording));
    let mut outcomes: Vec<StepTrialResult> = tried.filter_map(outcome).collect();
    let was_picked = |outcome: &StepTrialResult| outcome.wins && !outcome.stands_apart;
    let product: f64 = outcomes.iter().filter(|o| was_picked(o)).filter_map(|o| Some(o.speedup?.mean)).product();
    let again = confirmation(recording);
    // The second measurement holds, since the first picked its winners partly by luck.
    let scale = again.and_then(|again| ratio(again.mean.ln(), product.ln())).unwrap_or(1.0);
    for outcome in outcomes.iter_mut().filter(|outcome| was_picked(outcome)) {
        outcome.speedup = outcome.speedup.map(|gain| Estimate { mean: gain.mean.powf(scale), ..gain });
        outcome.wins = winners.contains(&outcome.change);
        outcome.compiling = outcome.compiling.map(|(seconds, steps)| (seconds, steps.filter(|_| outcome.wins)));
    }
    let together = again.unwrap_or(Estimate { mean: product, margin: None });
    let together = (!winners.is_empty()).then(|| for_the_whole(case, together));
    (!outcomes.is_empty()).then_some(StepTuning { outcomes, winners, together })
}

fn outcome(trial: &StepTrial) -> Option<StepTrialResult> {
    let change = *trial.changes.first()?;
    let saved = mean(trial.pairs.iter().map(|(without, with)| without - with));
    let compiling = saved.filter(|_| change == Toggle::Compile).map(|saved| {
        let seconds = (trial.first_step - trial.pairs[0].1).max(0.0);
        (seconds, ratio(seconds, saved).filter(|_| wins(trial)).map(|steps| steps.ceil() as u64))
    });
    let effect = if trial.is_unchecked && !trial.stands_apart { Effect::Unchecked } else { trial.allowed };
    Some(StepTrialResult {
        change,
        effect,
        speedup: speedup(trial),
        wins: wins(trial),
        stands_apart: trial.stands_apart,
        failure: trial.failure.clone(),
        compiling,
    })
}

/// A faster step gains the training less, where the loader or the work between epochs takes time too.
pub fn for_the_whole(case: &Case, of_step: Estimate) -> Estimate {
    let mean = case.pipeline.speedup(|pipeline| pipeline.scale_step(1.0 / of_step.mean));
    Estimate { mean, margin: of_step.relative_margin().map(|margin| margin * mean) }
}

impl StepTuning {
    pub fn outcome(&self, change: Toggle) -> Option<&StepTrialResult> {
        self.outcomes.iter().find(|outcome| outcome.change == change)
    }
}
