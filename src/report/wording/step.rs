//! The inside of the step, and the trials on it.

use super::Wording;
use crate::diagnosis::case::anatomy::Anatomy;
use crate::diagnosis::case::step_trials::{StepTrialResult, StepTuning};
use crate::diagnosis::estimate::ratio;
use crate::diagnosis::thresholds::{AS_GOOD, NEARLY_AS_GOOD};
use crate::recording::TrialFailure;
use crate::recording::change::{DebugMode, Effect, Toggle};
use crate::recording::step::{Module, Untrained};
use crate::report::findings::Part;
use crate::report::step::{Arithmetic, Model, ModuleRow, StepTrialRow, StepTrials};
use crate::units::{count, decimal, duration, percent, rounded};

const NAMES_LISTED: usize = 4;
const NOTABLE_FLOPS: f64 = 1e6;

pub(super) fn debug_mode(mode: DebugMode) -> &'static str {
    match mode {
        DebugMode::Anomaly => {
            "Autograd's anomaly detection is on: it keeps a traceback of every operation, and checks each gradient."
        }
        DebugMode::LaunchBlocking => "CUDA_LAUNCH_BLOCKING is 1, so the CPU waits for every kernel.",
        DebugMode::Profiler => "A profiler is on, and records every operation.",
    }
}

impl Wording<'_> {
    pub(super) fn unused_gradients(&self, untrained: &Untrained, trains: bool) -> String {
        if !trains {
            return "The loop does not train, yet autograd records each step.".into();
        }
        let names: Vec<String> = untrained.names.iter().take(NAMES_LISTED).map(|name| self.quote(name)).collect();
        let share = match percent(untrained.share).as_str() {
            _ if untrained.share >= 1.0 => "All".into(),
            "100%" => "Nearly all".into(),
            "0%" => "A few".into(),
            share => share.to_owned(),
        };
        format!(
            "{share} of the parameters (in {}{}) belong to no optimizer, yet each step computes their gradients.",
            names.join(", "),
            if untrained.names.len() > NAMES_LISTED { " and more" } else { "" }
        )
    }

    pub(super) fn model(&self, anatomy: &Anatomy) -> Model {
        let share = |seconds: f64| ratio(seconds, anatomy.step).unwrap_or(0.0);
        let module = |module: &Module| ModuleRow {
            name: self.quote(&module.name),
            within: module.within.as_ref().map(|within| self.quote(within)),
            place: module.place.clone(),
            share: share(module.forward + module.backward),
            forward_seconds: module.forward,
            backward_seconds: module.backward,
        };
        let operator = |(name, seconds): &(String, f64)| Part {
            name: self.quote(name),
            share: share(*seconds),
            seconds_per_batch: *seconds,
            place: None,
        };
        let arithmetic = |flops_per_step: f64| Arithmetic {
            flops_per_step,
            flops_per_second: share(flops_per_step),
            peak_flops_per_second: anatomy.peak.as_ref().map(|peak| peak.0),
            precision: anatomy.peak.as_ref().map(|peak| peak.1.clone()),
            uncounted_share: anatomy.in_counted.map(|counted| 1.0 - counted),
        };
        Model {
            modules: anatomy.modules.iter().map(module).collect(),
            optimizer_seconds: anatomy.optimizer,
            rest_seconds: anatomy.rest,
            operators: anatomy.operators.iter().map(operator).collect(),
            arithmetic: anatomy.flops.map(arithmetic),
            device_idle_share: anatomy.device_idle,
            syncs: anatomy.syncs.clone(),
        }
    }

    pub(super) fn step_trials(&self, tuning: &StepTuning) -> StepTrials {
        let row = |outcome: &StepTrialResult| StepTrialRow {
            id: <&str>::from(outcome.change).into(),
            change: self.changes(&[outcome.change]),
            effect: outcome.effect,
            step_speedup: outcome.speedup.map(|gain| gain.mean),
            step_speedup_margin: outcome.speedup.and_then(|gain| gain.margin),
            wins: outcome.wins,
            failure: outcome.failure.as_ref().map(|failure| match failure {
                TrialFailure::Failed(error) => format!("not applicable: {}", self.quote(error)),
                TrialFailure::OutOfTime if outcome.change == Toggle::Compile => {
                    "skipped: compiling needs a larger --budget".into()
                }
                other => self.trial_failure(other),
            }),
            compile_seconds: outcome.compiling.map(|compiling| compiling.0),
            steps_to_repay: outcome.compiling.and_then(|compiling| compiling.1),
        };
        let (lower_precision, trials) =
            tuning.outcomes.iter().map(row).partition(|row| row.effect == Effect::LowerPrecision);
        StepTrials { measured_speedup: tuning.together.map(|gain| gain.mean), trials, lower_precision }
    }
}

pub fn effect(effect: Effect) -> &'static str {
    match effect {
        Effect::Identical => "identical results",
        Effect::Rounding => "the same results, up to rounding and random draws",
        Effect::LowerPrecision => "lower precision",
        Effect::Unchecked => "results that were not checked",
        Effect::Differs => "other results",
    }
}

pub fn trial(row: &StepTrialRow) -> String {
    let compiling = row.compile_seconds.map(|seconds| {
        let repaid = row.steps_to_repay.map(|steps| format!(", which {} steps repay", count(steps)));
        format!(". Compiling took {}{}", duration(seconds), repaid.unwrap_or_default())
    });
    let outcome = match row.step_speedup {
        _ if row.wins => effect(row.effect),
        Some(gain) if gain > AS_GOOD => "too noisy to count as a gain",
        Some(gain) if NEARLY_AS_GOOD * gain < 1.0 => "slower",
        _ => "no gain",
    };
    format!("{}: {outcome}{}.", row.change, compiling.unwrap_or_default())
}

pub fn module_name(row: &ModuleRow) -> String {
    row.within.as_ref().map_or(row.name.clone(), |within| format!("{} in {within}", row.name))
}

/// `34 GFLOP`.
fn flops(flops: f64) -> String {
    let (scale, prefix) = [(1e12, "T"), (1e9, "G")].into_iter().find(|unit| flops >= unit.0).unwrap_or((1e6, "M"));
    format!("{} {prefix}FLOP", rounded(flops / scale))
}

/// Nothing for a step that has next to none.
pub fn arithmetic(found: &Arithmetic) -> String {
    if found.flops_per_step < NOTABLE_FLOPS {
        return String::new();
    }
    let of_peak = found.peak_flops_per_second.zip(found.precision.as_ref()).map(|(peak, precision)| {
        let (share, peak) = (percent(found.flops_per_second / peak), flops(peak));
        format!(" That is {share} of the {peak}/s that a large {precision} matrix product reached here.")
    });
    let uncounted = found.uncounted_share.map(|share| format!("; {} of the step's time is other work", percent(share)));
    format!(
        "A step is {}, at {}/s.{} Only products, convolutions and attention are counted{}.",
        flops(found.flops_per_step),
        flops(found.flops_per_second),
        of_peak.unwrap_or_default(),
        uncounted.unwrap_or_default()
    )
}

pub fn device(model: &Model) -> String {
    let Some(idle) = model.device_idle_share else { return String::new() };
    let line = |sync: &crate::recording::step::Sync| {
        format!(
            "{} at {}",
            decimal(sync.per_step),
            sync.place.as_ref().map_or("no line of yours".into(), ToString::to_string)
        )
    };
    let waits = match model.syncs.is_empty() {
        true => "The CPU was not seen to wait for it.".into(),
        false => format!(
            "The CPU's waits for it in a step: {}.",
            model.syncs.iter().map(line).collect::<Vec<_>>().join("; ")
        ),
    };
    format!("The GPU idles {} of the step. {waits}", percent(idle))
}
