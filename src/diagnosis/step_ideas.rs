//! Which changes to the step are worth a trial.

use super::case::Case;
use super::findings::Bottleneck;
use super::parts::{StepPart, share_of};
use super::thresholds::{AS_GOOD, MOSTLY, NEARLY_AS_GOOD, OPTIMIZER, PADDING};
use super::verdict::{Doubt, Ruling};
use crate::recording::change::{Change, DebugMode};
use crate::recording::usage::Usage;

/// In the order of their trials. Without `--tune`, only those against a fault that has been seen.
pub fn of(case: &Case, tunes: bool) -> Vec<Change> {
    let (evidence, facts) = (&case.evidence, case.evidence.facts);
    let (model, step) = (&facts.model, &facts.model.step);
    let loader_gain = case.tuning.as_ref().and_then(|tuning| tuning.best.as_ref()).map(|best| best.speedup.mean);
    let is_fed_now = loader_gain.zip(case.max_speedup()).is_some_and(|(gain, most)| NEARLY_AS_GOOD * gain >= most);
    let is_close_call = tunes && case.ruling() == Ruling::Unsure(Doubt::Noisy);
    if !step.has_modules || !(case.ruling().bottleneck() == Bottleneck::Compute || is_fed_now || is_close_call) {
        return Vec::new();
    }
    // No kernel makes a step faster that mostly sleeps. Waiting for a core is not sleep.
    let awake = |usage: &Usage| Some(usage.cpu? + usage.trainer_run_queue.unwrap_or(0.0));
    let cores = evidence.step_alone().and_then(|pace| pace.rate(awake));
    let tunes = tunes && model.trains && (model.is_on_gpu() || cores.is_none_or(|cores| cores >= MOSTLY));
    let gpu = evidence.gpu_abilities().unwrap_or_default();
    let is_float32 = !Change::Autocast.is_in_force(facts);
    let wanted = [
        (Change::DebugOff(DebugMode::Anomaly), true),
        (Change::DebugOff(DebugMode::Profiler), true),
        // A wrapper waits for the gradient of every parameter that it was built with.
        (Change::FreezeUnheld, !step.is_wrapped),
        (Change::FusedOptimizer, tunes || share_of(&case.parts.step, &StepPart::Optimizer) >= OPTIMIZER),
        (Change::TrimPadding, !evidence.is_sampled() && is_worth_trimming(case)),
        (Change::ChannelsLast, tunes && !model.compiled),
        (
            Change::CudnnBenchmark,
            tunes && model.is_on_cuda() && model.tf32_convolutions.is_some() && !step.deterministic,
        ),
        (Change::Tf32, tunes && gpu.tf32 && is_float32),
        (Change::Autocast, tunes && !model.compiled && (model.is_on_cpu() || gpu.bfloat16)),
        (Change::Compile, tunes),
    ];
    wanted
        .into_iter()
        .filter(|(change, is_wanted)| *is_wanted && !change.is_in_force(facts))
        .map(|idea| idea.0)
        .collect()
}

/// Whether a change that only fresh launches can show is worth them. Each such change makes only convolutions faster.
pub fn is_worth_launches(case: &Case) -> bool {
    let Some(anatomy) = case.anatomy.as_ref().filter(|anatomy| !anatomy.operators.is_empty()) else { return true };
    let convolutions = anatomy.operators.iter().filter(|(name, _)| name.contains("conv"));
    let seconds: f64 = convolutions.map(|(_, seconds)| seconds).sum();
    // At best they take half of the time.
    case.pipeline.speedup(|pipeline| pipeline.scale_step(1.0 - seconds / anatomy.step / 2.0)) > AS_GOOD
}

pub fn is_worth_trimming(case: &Case) -> bool {
    let padding = case.evidence.facts.loader.padding;
    padding.is_some_and(|padding| padding.share >= PADDING && NEARLY_AS_GOOD * padding.longest <= padding.width)
}
