//! One small rule for each cause. Each file lists its own in `RULES`, with their priority and what they supersede.

mod batching;
pub mod bookkeeping;
pub mod citation;
mod compute;
pub mod discarded;
pub mod figures;
mod gpu;
mod keras;
mod loops;
mod machine;
mod ranks;
pub mod remedy;
pub mod repeated;
mod rule;
mod samples;
pub mod slowdown;
mod step;
mod storage;
mod workers;

pub use figures::{CauseId, Figures};
pub use remedy::Remedy;
pub use rule::{detect, worth_fixing};

use crate::diagnosis::case::step_trials::StepTrialResult;
use crate::diagnosis::case::trials::Credit;
use crate::diagnosis::case::{Case, settings};
use crate::recording::change::{Effect, Toggle};
use crate::recording::facts::Place;
use citation::Citation;

#[derive(Debug, Clone, PartialEq)]
pub struct Cause {
    pub figures: Figures,
    pub place: Option<Place>,
    /// `None` where nothing specific is known.
    pub remedy: Option<Remedy>,
    pub gain: Option<Gain>,
    /// Of its remedy on the results of training, where anything is known of that.
    pub effect: Option<Effect>,
    pub citation: Citation,
}

/// For the whole training, from one remedy alone.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Gain {
    pub speedup: f64,
    /// Half the width of its 95% interval.
    pub margin: Option<f64>,
    pub measured: bool,
}

pub fn includes(causes: &[Cause], any_of: &[CauseId]) -> bool {
    causes.iter().any(|cause| any_of.contains(&cause.id()))
}

impl Cause {
    pub fn id(&self) -> CauseId {
        CauseId::from(&self.figures)
    }

    pub fn speedup(&self) -> Option<f64> {
        self.gain.map(|gain| gain.speedup)
    }

    /// Whether it takes work away, where other remedies only get through the work sooner.
    pub fn removes_work(&self) -> bool {
        rule::is_waste(self.id()) && !matches!(self.remedy, Some(Remedy::Change { .. }))
    }

    /// Whether someone has to rewrite its line, in a way that `verify` can then check.
    pub fn needs_edit(&self) -> bool {
        let is_otherwise_met = |remedy: &Remedy| {
            use Remedy::*;
            matches!(remedy, Change { .. } | PyDatasetWorkers { .. } | ResizeCopy { .. } | TurnValidationOff { .. })
        };
        self.citation.source.is_some()
            && self.effect != Some(Effect::Differs)
            && !self.remedy.as_ref().is_some_and(is_otherwise_met)
    }

    /// "The same results" is said only of what a trial on the step has compared.
    fn with_effect(self, case: &Case) -> Cause {
        let of_change = |change: Toggle| {
            let trial = case.step_tuning.as_ref().and_then(|tuning| tuning.outcome(change));
            let is_known = |trial: &&StepTrialResult| trial.failure.is_none() || trial.effect == Effect::LowerPrecision;
            trial.filter(is_known).map_or(Effect::Unchecked, |trial| trial.effect)
        };
        let follows_score = case.evidence.facts.model.step.plateau_scheduler.is_some();
        let effect = self.remedy.as_ref().and_then(|remedy| match remedy {
            Remedy::Change { changes, .. } => changes.iter().map(|&change| of_change(change)).max(),
            Remedy::MixedPrecision { .. } | Remedy::UseFloat32 => Some(Effect::LowerPrecision),
            Remedy::PadToLongest { needs_mask: false } => Some(of_change(Toggle::TrimPadding)),
            Remedy::TurnAutogradOff => Some(of_change(Toggle::FreezeUntrained)),
            Remedy::ValidateLessOften { .. } | Remedy::DoLessOften | Remedy::TurnValidationOff { .. } => {
                follows_score.then_some(Effect::Differs)
            }
            _ => remedy.alters_training().then_some(Effect::Differs),
        });
        Cause { effect: self.effect.or(effect), ..self }
    }

    fn new(figures: Figures, remedy: impl Into<Option<Remedy>>) -> Cause {
        Cause { figures, place: None, remedy: remedy.into(), gain: None, effect: None, citation: Citation::default() }
    }

    fn at(self, place: Option<&Place>) -> Cause {
        Cause { place: place.cloned(), ..self }
    }

    /// A prediction sets the full step against a time built from the cached one, so it is as noisy as their ratio.
    fn predicted(self, case: &Case, speedup: f64) -> Cause {
        let (full, cached) = (&case.evidence.full, case.evidence.cached.as_ref());
        let noise = cached.and_then(|cached| full.total.over(&cached.total)?.relative_margin());
        Cause { gain: Some(Gain { speedup, margin: noise.map(|noise| noise * speedup), measured: false }), ..self }
    }

    fn measured(self, speedup: f64, margin: Option<f64>) -> Cause {
        Cause { gain: Some(Gain { speedup, margin, measured: true }), ..self }
    }

    /// What `--tune` found out about a setting takes the place of the predicted gain and of the advised value.
    fn tried(self, case: &Case, credit: Credit) -> Cause {
        match credit {
            Credit::Untried => self,
            Credit::InVain => self.measured(1.0, None),
            Credit::Gained(found) => {
                let remedy = Some(Remedy::change(case, found.changes));
                Cause { remedy, ..self }.measured(found.speedup.mean, found.speedup.margin)
            }
        }
    }
}

impl Remedy {
    fn change(case: &Case, changes: Vec<Toggle>) -> Remedy {
        Remedy::Change { prerequisite: settings::prerequisite(case.evidence.facts, &changes), changes }
    }
}
