//! The inside of the step, and the trials on it.

use super::*;
use crate::diagnosis::case::anatomy::Anatomy;
use crate::diagnosis::case::step_trials::{StepTrialResult, StepTuning};
use crate::diagnosis::estimate::ratio;
use crate::diagnosis::thresholds::{AS_GOOD, NEARLY_AS_GOOD};
use crate::recording::TrialFailure;
use crate::recording::change::DebugMode;
use crate::recording::step::{Module, Sync, Untrained};
use crate::report::findings::Part;
use crate::report::step::{Arithmetic, Model, ModuleRow, StepTrialRow, StepTrials};

const NAMES_LISTED: usize = 4;
const NOTABLE_FLOPS: f64 = 1e6;

pub(super) fn debug_mode(mode: DebugMode) -> &'static str {
    match mode {
        DebugMode::Anomaly => "Autograd's anomaly detection is on, and checks every operation.",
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
        let names = names.join(", ") + if untrained.names.len() > NAMES_LISTED { " and more" } else { "" };
        format!(
            "{share} of the parameters (in {names}) belong to no optimizer, yet each step computes their gradients."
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
        Effect::Approximate => "slightly different inputs",
        Effect::Unchecked => "results that were not checked",
        Effect::Differs => "different results",
    }
}

pub fn trial(row: &StepTrialRow) -> String {
    let compiling = if_some(row.compile_seconds, |seconds| format!(" Compiling took {}.", duration(seconds)));
    let repaid = if_some(row.steps_to_repay, |steps| format!(" That pays off after {} steps.", count(steps)));
    let outcome = match row.step_speedup {
        _ if row.wins => effect(row.effect),
        Some(gain) if gain > AS_GOOD => "too noisy to count as a gain",
        Some(gain) if NEARLY_AS_GOOD * gain < 1.0 => "slower",
        _ => "no gain",
    };
    format!("{}: {outcome}.{compiling}{repaid}", row.change)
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
    let of_peak = if_some(found.peak_flops_per_second.zip(found.precision.as_ref()), |(peak, precision)| {
        let (share, peak) = (percent(found.flops_per_second / peak), flops(peak));
        format!(" That is {share} of the {peak}/s that a large {precision} matrix product reached here.")
    });
    let other =
        if_some(found.uncounted_share, |share| format!("; {} of the step's time is other work", percent(share)));
    let [work, rate] = [found.flops_per_step, found.flops_per_second].map(flops);
    format!(
        "A step is {work}, at {rate}/s.{of_peak} Only matrix products, convolutions and attention are counted{other}."
    )
}

pub fn device(model: &Model) -> String {
    let place = |sync: &Sync| sync.place.as_ref().map_or("no line of yours".into(), ToString::to_string);
    let syncs = Vec::from_iter(model.syncs.iter().map(|sync| format!("{} at {}", decimal(sync.per_step), place(sync))));
    let syncs = if syncs.is_empty() { "none seen".into() } else { syncs.join("; ") };
    if_some(model.device_idle_share, |idle| {
        format!("The GPU idles {} of the step. CPU-GPU syncs per step: {syncs}.", percent(idle))
    })
}
