//! The trials of `--tune`.

use super::*;
use crate::diagnosis::case::step_trials::StepTuning;
use crate::diagnosis::case::trials::{LoaderTrialResult, Tuning};
use crate::recording::{Shortage, TrialFailure};
use crate::report::findings::{self, TrialRow};

impl Wording<'_> {
    pub(super) fn tuning(&self, tuning: &Tuning, on_step: Option<&StepTuning>) -> findings::Tuning {
        let row = |trial: &LoaderTrialResult| TrialRow {
            settings: tuning.settings.with(&trial.changes),
            change: if trial.changes.is_empty() { "any change".into() } else { self.changes(&trial.changes) },
            speedup: trial.speedup.map(|speedup| speedup.mean),
            failure: trial.failure.as_ref().map(|failure| self.trial_failure(failure)),
        };
        let best = tuning.best.as_ref();
        let measured_any = tuning.trials.iter().any(|trial| trial.speedup.is_some())
            || on_step.is_some_and(|step| step.outcomes.iter().any(|outcome| outcome.speedup.is_some()));
        // Where the loader won too, only a trial of both says what they gain.
        let together = if best.is_some() { tuning.with_step } else { on_step.and_then(|step| step.together) };
        let mut winners = best.map(|best| best.changes.clone()).unwrap_or_default();
        winners.extend(on_step.iter().filter(|_| together.is_some()).flat_map(|step| &step.winners));
        let gain = together.or(best.map(|best| best.speedup));
        findings::Tuning {
            measured_speedup: gain.map(|gain| gain.mean).or(measured_any.then_some(1.0)),
            best: best.map(|best| tuning.settings.with(&best.changes)),
            line_to_paste: (!winners.is_empty()).then(|| self.line_to_paste(&winners)),
            trials: tuning.trials.iter().map(row).collect(),
            sweep: tuning.sweep.clone(),
        }
    }

    pub(super) fn trial_failure(&self, failure: &TrialFailure) -> String {
        match *failure {
            TrialFailure::NotTunable => "this loader is not a stock DataLoader, so it cannot be rebuilt".into(),
            TrialFailure::Needs(hazard) => format!("skipped: first {}", self.prerequisite(hazard)),
            TrialFailure::Shortage(Shortage::SharedMemory { needed, size }) => {
                format!("skipped: its batches need {} of /dev/shm, which has {}", bytes(needed), bytes(size))
            }
            TrialFailure::Shortage(Shortage::Memory { needed, free }) => {
                format!("skipped: it may need {} more memory, of {} free", bytes(needed), bytes(free))
            }
            TrialFailure::Differs { loss, weights } => {
                let [loss, weights] = [loss, weights].map(|share| percent(share.min(9.99)));
                format!("not applicable: it changed the loss by {loss} and the weight update by {weights}")
            }
            TrialFailure::Unrepeatable => {
                "not applicable: the step is not deterministic, so it cannot be checked".into()
            }
            TrialFailure::OutOfTime => "skipped: the budget ran out".into(),
            TrialFailure::Failed(ref error) => format!("failed: {}", self.quote(error)),
        }
    }
}
