//! Where the step's time goes inside the model, and how far that is from what the device can do.

use crate::diagnosis::estimate::ratio;
use crate::diagnosis::evidence::Evidence;
use crate::diagnosis::thresholds::NEARLY_AS_GOOD;
use crate::recording::step::{Arithmetic, Module, Sync};

/// Times are in seconds, and scaled to the step with free data.
#[derive(Debug, Clone, PartialEq)]
pub struct Anatomy {
    pub step: f64,
    /// Largest first. With `optimizer` and `rest` they sum to the step. Counts are for one step.
    pub modules: Vec<Module>,
    /// How many times as long the step is as the modules' own clock showed, which stops while they wait for a core.
    pub stretch: f64,
    pub optimizer: f64,
    pub rest: f64,
    pub operators: Vec<(String, f64)>,
    /// Shares of the step.
    pub in_operators: Option<f64>,
    pub in_counted: Option<f64>,
    pub device_idle: Option<f64>,
    /// Of the device, in kernels that no operator of PyTorch's launched.
    pub in_other_kernels: f64,
    pub flops: Option<f64>,
    /// With its precision.
    pub peak: Option<(f64, String)>,
    pub syncs: Vec<Sync>,
}

pub fn of(evidence: &Evidence) -> Option<Anatomy> {
    let profile = &evidence.record.profile;
    if profile.modules.is_none() && profile.operators.is_none() && profile.syncs.is_empty() {
        return None;
    }
    let step = evidence.free_step() - evidence.full.epoch_end;
    let timed = profile.modules.clone().unwrap_or_default();
    let in_modules: f64 = timed.rows.iter().map(|row| row.forward + row.backward).sum();
    let scale = ratio(step, timed.seconds.max(in_modules + timed.optimizer)).unwrap_or(0.0);
    let each = timed.steps_counted.and_then(|steps| ratio(1.0, steps)).unwrap_or(0.0);
    let scaled = |row: Module| Module {
        forward: scale * row.forward,
        backward: scale * row.backward,
        asleep: scale * row.asleep.max(0.0),
        cpu: scale * row.cpu,
        kernels: each * row.kernels,
        calls: each * row.calls,
        flops: each * row.flops,
        operations: each * row.operations,
        bytes: each * row.bytes,
        ..row
    };
    let operators = profile.operators.as_ref();
    // The profiler slows the host and not the device.
    let busy = operators.and_then(|found| found.device_busy);
    let whole = busy.map(|busy| busy.max(step)).or(operators.map(|found| found.seconds)).unwrap_or(0.0);
    let share = |seconds: f64| ratio(seconds, whole).map(|share| share.min(1.0));
    let largest = operators.iter().flat_map(|found| &found.largest);
    let by_nvml = evidence.gpu_with_free_data().and_then(|load| load.utilization());
    let arithmetic = profile.arithmetic.as_ref();
    // A step cannot beat the peak, so one that seems to shows that the peak's measurement was disturbed.
    let is_credible = |found: &&Arithmetic| found.peak.is_some_and(|peak| found.flops <= NEARLY_AS_GOOD * peak * step);
    Some(Anatomy {
        step,
        stretch: scale.max(1.0),
        optimizer: scale * timed.optimizer,
        rest: (step - scale * (in_modules + timed.optimizer)).max(0.0),
        modules: timed.rows.into_iter().map(scaled).collect(),
        operators: largest.filter_map(|(name, seconds)| Some((name.clone(), step * share(*seconds)?))).collect(),
        in_operators: operators.and_then(|found| share(found.in_operators)),
        in_counted: operators.and_then(|found| share(found.in_counted?)),
        device_idle: busy
            .and_then(share)
            .or(by_nvml)
            .filter(|_| evidence.facts.model.is_on_cuda())
            .map(|busy| 1.0 - busy),
        in_other_kernels: operators
            .and_then(|found| share(found.device_busy? - found.in_operators))
            .map_or(0.0, |share| step * share.max(0.0)),
        flops: arithmetic.map(|found| found.flops),
        peak: arithmetic.filter(is_credible).and_then(|found| found.peak.zip(found.precision.clone())),
        syncs: profile.syncs.clone(),
    })
}
