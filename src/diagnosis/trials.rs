//! Reads the trials of `--tune`.

use super::estimate::{Estimate, mean};
use super::evidence::Evidence;
use super::findings::{TrialRow, Tuning};
use super::pace::{Boundary, Pace, mean_of};
use super::settings;
use super::thresholds::AS_GOOD;
use crate::recording::facts::Settings;
use crate::recording::{Role, Window};

fn pace(evidence: &Evidence, index: usize) -> Option<Estimate> {
    let trial = evidence.recording.trials.get(index).filter(|trial| trial.failure.is_none())?;
    let windows = |role| evidence.record.windows.iter().filter(move |w| w.trial == Some(index) && w.role == role);
    let restarts: fn(&Window) -> &[f64] = |window| &window.times.restart;
    // Where no epoch ended in the trial, its own start shows what a restart costs.
    let started = mean_of(windows(Role::LeadIn), restarts);
    let keeps_workers = trial.settings.persistent_workers || trial.settings.workers == 0;
    let inferred = started.map(|seconds| if keeps_workers { seconds.min(evidence.loading.wall) } else { seconds });
    let restart = mean_of(windows(Role::Measured), restarts).or(inferred);
    let boundary = Boundary { restart, workers: trial.settings.workers, ..evidence.boundary };
    Some(Pace::of(windows(Role::Measured).collect(), boundary)?.total)
}

/// Against the script's own settings just before and just after, so that drift cancels.
pub fn speedup(evidence: &Evidence, index: usize) -> Option<f64> {
    let (trials, own) = (&evidence.recording.trials, evidence.facts.loader.settings());
    let baseline = |other: usize| pace(evidence, other).filter(|_| trials[other].settings == own).map(|pace| pace.mean);
    let around = [(0..index).rev().find_map(baseline), (index + 1..trials.len()).find_map(baseline)];
    Some(mean(around.into_iter().flatten())? / pace(evidence, index)?.mean)
}

/// Trials run from cheap to dear, and each must beat all before it by more than noise.
pub fn winner(evidence: &Evidence) -> Option<(Settings, f64)> {
    let own = evidence.facts.loader.settings();
    let tried =
        evidence.recording.trials.iter().enumerate().filter(|(_, trial)| !trial.confirms && trial.settings != own);
    let speedups = tried.filter_map(|(index, trial)| Some((trial.settings, speedup(evidence, index)?)));
    let best = speedups.fold((own, 1.0), |best, next| if next.1 > AS_GOOD * best.1 { next } else { best });
    (best.0 != own).then_some(best)
}

pub fn summarise(evidence: &Evidence) -> Option<Tuning> {
    let (recording, own) = (evidence.recording, evidence.facts.loader.settings());
    if recording.trials.is_empty() && recording.sweep.is_empty() {
        return None;
    }
    let changed = || recording.trials.iter().enumerate().filter(|(_, trial)| trial.settings != own);
    let again = mean(changed().filter(|(_, trial)| trial.confirms).filter_map(|(index, _)| speedup(evidence, index)));
    let best = winner(evidence).map(|(best, first)| (best, again.unwrap_or(first))).filter(|best| best.1 > AS_GOOD);
    let listed =
        recording.trials.iter().enumerate().filter(|(_, t)| !t.confirms && (t.settings != own || t.failure.is_some()));
    let trials: Vec<TrialRow> = listed
        .map(|(index, trial)| TrialRow {
            settings: trial.settings,
            change: if trial.settings == own {
                "any change".into()
            } else {
                settings::spell(evidence.facts, &trial.settings)
            },
            speedup: speedup(evidence, index),
            failure: trial.failure.clone(),
        })
        .collect();
    Some(Tuning {
        measured_speedup: best.map(|best| best.1).or(trials.iter().any(|row| row.speedup.is_some()).then_some(1.0)),
        best: best.map(|best| best.0),
        line_to_paste: best.map(|best| settings::line_to_paste(evidence, &best.0)),
        trials,
        sweep: recording.sweep.clone(),
    })
}
