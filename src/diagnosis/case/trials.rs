//! Reads the trials of `--tune`.

use crate::diagnosis::estimate::Estimate;
use crate::diagnosis::evidence::Evidence;
use crate::diagnosis::evidence::pace::{Boundary, Pace, mean_of};
use crate::diagnosis::speed::{self, Speed};
use crate::diagnosis::thresholds::AS_GOOD;
use crate::recording::change::Toggle;
use crate::recording::facts::Settings;
use crate::recording::{Role, SweepPoint, TrialFailure, Window};

const NO_GAIN: Estimate = Estimate { mean: 1.0, margin: Some(0.0) };

#[derive(Debug, Clone, PartialEq)]
pub struct Tuning {
    /// The script's own.
    pub settings: Settings,
    /// With the gain from a second measurement, where there was time for one.
    pub best: Option<Measured>,
    /// Of `best` and the step's winners, measured together.
    pub with_step: Option<Estimate>,
    pub trials: Vec<LoaderTrialResult>,
    pub sweep: Vec<SweepPoint>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Measured {
    pub changes: Vec<Toggle>,
    pub speedup: Estimate,
}

#[derive(Debug, Clone, PartialEq)]
pub struct LoaderTrialResult {
    pub changes: Vec<Toggle>,
    pub speedup: Option<Estimate>,
    pub failure: Option<TrialFailure>,
}

/// What the trials say about one setting.
#[derive(Debug, Clone, PartialEq)]
pub enum Credit {
    Untried,
    InVain,
    /// Its own part of the winner's gain, with any change that has no effect without it.
    Gained(Measured),
}

fn pace(evidence: &Evidence, index: usize) -> Option<Estimate> {
    let trial = evidence.recording.trials.get(index).filter(|trial| trial.failure.is_none())?;
    let settings = evidence.facts.loader.settings().with(&trial.changes);
    let windows = |role| evidence.record.windows.iter().filter(move |w| w.trial == Some(index) && w.role == role);
    let restarts: fn(&Window) -> &[f64] = |window| &window.times.restart;
    // Where no epoch ended in the trial, its own start shows what a restart costs.
    let started = mean_of(windows(Role::LeadIn), restarts);
    let keeps_workers = settings.persistent_workers || settings.workers == 0;
    let inferred = started.map(|seconds| if keeps_workers { seconds.min(evidence.loading.wall) } else { seconds });
    let restart = mean_of(windows(Role::Measured), restarts).or(inferred);
    let boundary = Boundary { restart, workers: settings.workers, ..evidence.boundary };
    Some(Pace::of(windows(Role::Measured).collect(), boundary)?.total)
}

/// Against the script as written just before and just after, so that a steady drift cancels.
fn speedup(evidence: &Evidence, index: usize) -> Option<Estimate> {
    let trials = &evidence.recording.trials;
    let baseline = |other: usize| pace(evidence, other).filter(|_| trials[other].changes.is_empty());
    let around = [(0..index).rev().find_map(baseline), (index + 1..trials.len()).find_map(baseline)];
    let found = Estimate::mean_of(around.into_iter().flatten())?.over(&pace(evidence, index)?)?;
    // A short epoch is timed as one window, so only the repeats of the script as written show its noise.
    let repeats = Vec::from_iter((0..trials.len()).filter_map(baseline).map(|pace| (pace.mean, 1.0)));
    let scatter = || Some(Estimate::of_ratio(&repeats)?.relative_margin()? * (repeats.len() as f64).sqrt());
    Some(Estimate { margin: found.margin.or_else(|| Some(scatter()? * found.mean)), ..found })
}

/// The one to measure again. Trials run from cheap to dear, and each must beat all before it.
pub fn winner(evidence: &Evidence) -> Option<Measured> {
    let mut best = Measured { changes: Vec::new(), speedup: NO_GAIN };
    for (index, trial) in evidence.recording.trials.iter().enumerate() {
        let speedup = speedup(evidence, index).filter(|_| !trial.confirms && !trial.changes.is_empty());
        if let Some(speedup) = speedup.filter(|speedup| beats(&best, &trial.changes, speedup)) {
            best = Measured { changes: trial.changes.clone(), speedup };
        }
    }
    (!best.changes.is_empty()).then_some(best)
}

fn beats(best: &Measured, changes: &[Toggle], speedup: &Estimate) -> bool {
    // Most often these add nothing, so a lucky trial would put a needless edit into the user's script.
    let is_extra = |change: &Toggle| matches!(change, Toggle::PersistentWorkers(_) | Toggle::PrefetchFactor(_));
    let adds_only_extras =
        !best.changes.is_empty() && changes.iter().filter(|change| !best.changes.contains(change)).all(is_extra);
    let is_noise = |gain: Estimate| gain.margin.is_some() && speed::decide(&gain) != Speed::Faster;
    speedup.mean > AS_GOOD * best.speedup.mean
        && !(adds_only_extras && speedup.over(&best.speedup).is_some_and(is_noise))
}

pub fn summarise(evidence: &Evidence) -> Option<Tuning> {
    let recording = evidence.recording;
    if recording.trials.is_empty() && recording.sweep.is_empty() {
        return None;
    }
    let (mut trials, mut confirmations, mut with_step) = (Vec::new(), Vec::new(), None);
    for (index, trial) in recording.trials.iter().enumerate() {
        let speedup = speedup(evidence, index).filter(|_| !trial.changes.is_empty());
        if trial.with_step {
            with_step = speedup;
        } else if trial.confirms {
            confirmations.extend(speedup);
        } else if !trial.changes.is_empty() || trial.failure.is_some() {
            trials.push(LoaderTrialResult { changes: trial.changes.clone(), speedup, failure: trial.failure.clone() });
        }
    }
    let confirmed = Estimate::mean_of(confirmations);
    let best = winner(evidence).map(|first| Measured { speedup: confirmed.unwrap_or(first.speedup), ..first });
    Some(Tuning {
        settings: evidence.facts.loader.settings(),
        best: best.filter(|best| speed::is_worthwhile(&best.speedup)),
        with_step,
        trials,
        sweep: recording.sweep.clone(),
    })
}

impl Tuning {
    pub fn credit(&self, is_meant: impl Fn(Toggle) -> bool) -> Credit {
        let measured = || self.trials.iter().filter(|trial| trial.speedup.is_some());
        let won = self.best.as_ref().and_then(|best| Some((best, *best.changes.iter().find(|&&c| is_meant(c))?)));
        let Some((best, change)) = won else {
            let was_tried = measured().any(|trial| trial.changes.iter().any(|&change| is_meant(change)));
            return if was_tried { Credit::InVain } else { Credit::Untried };
        };
        let mut with_change = measured().filter(|trial| trial.changes.contains(&change));
        let Some(own_part) = with_change.find_map(|trial| self.gain_from(change, trial)) else {
            return Credit::Untried;
        };
        // The winner was measured again, so its figure holds for the whole and bounds any part.
        let is_whole = own_part.changes == best.changes || own_part.speedup.mean > best.speedup.mean;
        Credit::Gained(if is_whole { Measured { speedup: best.speedup, ..own_part } } else { own_part })
    }

    /// Sets a trial against the one that lacks only this change. `None` if that was never run.
    fn gain_from(&self, change: Toggle, trial: &LoaderTrialResult) -> Option<Measured> {
        let others: Vec<Toggle> = trial.changes.iter().copied().filter(|&other| other != change).collect();
        let others = self.settings.net_changes(&others);
        let without = match others.is_empty() {
            true => NO_GAIN,
            false => self.trials.iter().find(|earlier| earlier.changes == others)?.speedup?,
        };
        let changes = trial.changes.iter().copied().filter(|one| !others.contains(one)).collect();
        Some(Measured { changes, speedup: trial.speedup?.over(&without)? })
    }
}
