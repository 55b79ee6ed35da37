//! The trials of `--tune`.

use super::{Wording, changes};
use crate::diagnosis::trials::{Outcome, Tuning};
use crate::recording::{Shortage, TrialFailure};
use crate::report::findings::{self, TrialRow};
use crate::units::bytes;

impl Wording<'_> {
    pub(super) fn tuning(&self, tuning: &Tuning) -> findings::Tuning {
        let row = |trial: &Outcome| TrialRow {
            settings: tuning.settings.with(&trial.changes),
            change: if trial.changes.is_empty() { "any change".into() } else { self.changes(&trial.changes) },
            speedup: trial.speedup.map(|speedup| speedup.mean),
            failure: trial.failure.as_ref().map(|failure| self.trial_failure(failure)),
        };
        let best = tuning.best.as_ref();
        let measured_any = tuning.trials.iter().any(|trial| trial.speedup.is_some());
        findings::Tuning {
            measured_speedup: best.map(|best| best.speedup.mean).or(measured_any.then_some(1.0)),
            best: best.map(|best| tuning.settings.with(&best.changes)),
            line_to_paste: best.map(|best| self.line_to_paste(&best.changes)),
            trials: tuning.trials.iter().map(row).collect(),
            sweep: tuning.sweep.clone(),
        }
    }

    fn trial_failure(&self, failure: &TrialFailure) -> String {
        match *failure {
            TrialFailure::NotTunable => {
                "this loader is not a stock DataLoader, so it cannot be rebuilt with other settings".into()
            }
            TrialFailure::Needs(hazard) => format!("skipped: first {}", changes::prerequisite(hazard)),
            TrialFailure::Shortage(Shortage::SharedMemory { needed, size }) => {
                format!("skipped: its batches need {} of /dev/shm, which has {}", bytes(needed), bytes(size))
            }
            TrialFailure::Shortage(Shortage::Memory { needed, free }) => {
                format!("skipped: it may need {} more memory, of {} free", bytes(needed), bytes(free))
            }
            TrialFailure::OutOfTime => "skipped: the budget ran out".into(),
            TrialFailure::Failed(ref error) => format!("failed: {}", self.quote(error)),
        }
    }
}
