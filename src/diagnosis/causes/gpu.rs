//! Causes in how the GPU is used, or is not.

use super::figures::{Brake, Clock};
use super::rule::{Priority, Rule, Side};
use super::{Cause, CauseId, Figures, Remedy};
use crate::diagnosis::case::Case;
use crate::diagnosis::estimate::{median, ratio};
use crate::diagnosis::evidence::gpu_load::GpuLoad;
use crate::diagnosis::thresholds::*;
use crate::recording::Engine;
use crate::recording::change::Toggle;
use crate::recording::facts::OtherGpu;
use crate::recording::usage::Throttle;

pub const RULES: &[Rule] = &[
    Rule::new(CauseId::SmallBatches, Side::Compute, small_batches),
    Rule::new(CauseId::NoMixedPrecision, Side::Compute, no_mixed_precision),
    Rule::new(CauseId::GpuThrottled, Side::Compute, throttled),
    Rule::new(CauseId::GpuMemoryFull, Side::Compute, memory_full),
    Rule::new(CauseId::GpuShared, Side::Compute, shared),
    Rule::new(CauseId::NotOnGpu, Side::Either, not_on_gpu).ranked(Priority::First),
];

fn load<'a>(case: &Case<'a>) -> Option<GpuLoad<'a>> {
    case.evidence.gpu(&case.evidence.full).filter(|_| case.evidence.facts.model.is_on_gpu())
}

fn utilization_with_free_data(case: &Case) -> Option<f64> {
    case.evidence.gpu_busy().filter(|_| case.evidence.facts.model.is_on_gpu())
}

/// The best rate of the sweep's points that pass, over that of the run's own settings.
fn swept(case: &Case, passes: impl Fn(u32, bool) -> bool) -> Option<f64> {
    let sweep = &case.evidence.recording.sweep;
    let rates =
        sweep.iter().filter(|point| passes(point.batch_size, point.amp)).filter_map(|point| point.samples_per_second);
    let factor = ratio(sweep.first()?.samples_per_second?, rates.reduce(f64::max)?)?;
    Some(case.pipeline.speedup(|pipeline| pipeline.scale_step(factor)))
}

fn not_on_gpu(case: &Case) -> Option<Cause> {
    let (facts, recording) = (case.evidence.facts, case.evidence.recording);
    if let Some(other) = facts.software.other_gpu.filter(|_| facts.model.is_on_cpu()) {
        let (gpu, remedy) = match other {
            OtherGpu::Mps => ("MPS", Remedy::MoveModelToMps),
            OtherGpu::Rocm => ("ROCm", Remedy::MoveModelToGpu),
        };
        return Some(Cause::new(Figures::NotOnGpu { gpu: gpu.into() }, remedy));
    }
    let gpu = recording.machine.gpus.first().filter(|_| facts.model.is_on_cpu())?;
    let lacks_cuda = recording.engine != Engine::Tch && facts.software.cuda.is_none();
    let remedy = if lacks_cuda { Remedy::InstallCudaBuild } else { Remedy::MoveModelToGpu };
    Some(Cause::new(Figures::NotOnGpu { gpu: gpu.name.clone() }, remedy))
}

fn small_batches(case: &Case) -> Option<Cause> {
    let utilization = utilization_with_free_data(case).filter(|&share| share < GPU_STARVED)?;
    let size = case.evidence.facts.loader.batch_size.filter(|_| case.parts.overhead() < HOST_OVERHEAD)?;
    let cause = Cause::new(Figures::SmallBatches { utilization }, Remedy::LargerBatch { size: 2 * size });
    Some(match swept(case, |batch_size, amp| u64::from(batch_size) > size && !amp) {
        Some(gain) => cause.measured(gain, None),
        None => cause.predicted(case, case.pipeline.speedup(|pipeline| pipeline.scale_step(utilization.max(0.5)))),
    })
}

fn no_mixed_precision(case: &Case) -> Option<Cause> {
    let (facts, gpu) = (case.evidence.facts, case.evidence.gpu_abilities()?);
    let applies = gpu.tensor_cores && facts.model.precision.as_deref() == Some("float32");
    if !applies || utilization_with_free_data(case) < Some(GPU_BUSY) {
        return None;
    }
    let uses_tf32 = gpu.tf32 && [facts.model.tf32_products, facts.model.tf32_convolutions].contains(&Some(true));
    let figures = Figures::NoMixedPrecision { gpu: gpu.name, uses_tf32 };
    let cause = Cause::new(figures, Remedy::MixedPrecision { bfloat16: gpu.bfloat16 });
    Some(match swept(case, |batch_size, amp| amp && Some(u64::from(batch_size)) == facts.loader.batch_size) {
        Some(gain) => cause.measured(gain, None),
        None => super::step::credited(cause, case, Toggle::Autocast),
    })
}

fn throttled(case: &Case) -> Option<Cause> {
    let load = load(case)?;
    let reasons = [
        (Throttle::Heat, Brake::Heat, Remedy::CoolGpu),
        (Throttle::Hardware, Brake::Hardware, Remedy::CheckPowerSupply),
    ];
    let (_, by, remedy) =
        reasons.into_iter().find(|reason| load.share_throttled_by(reason.0) >= Some(GPU_THROTTLED))?;
    let clock =
        load.clock_mhz().zip(unthrottled_mhz(case, &load)).map(|(mhz, unthrottled_mhz)| Clock { mhz, unthrottled_mhz });
    let clock = clock.filter(|clock| clock.mhz < clock.unthrottled_mhz);
    let cause = Cause::new(Figures::GpuThrottled { by, clock }, remedy);
    let Some(clock) = clock else { return Some(cause) };
    let lost = (1.0 - ratio(clock.mhz, clock.unthrottled_mhz)?) * load.utilization().unwrap_or(1.0);
    Some(cause.predicted(case, case.pipeline.speedup(|pipeline| pipeline.scale_step(1.0 - lost))))
}

/// The top clock that NVML states is one that a card under load need never reach.
fn unthrottled_mhz(case: &Case, throttled: &GpuLoad) -> Option<f64> {
    let evidence = &case.evidence;
    let loads = GpuLoad::of_each(evidence.recording, &evidence.facts.model, &[(0.0, f64::INFINITY)]);
    let readings = loads.into_iter().find(|load| load.gpu.index == throttled.gpu.index)?.readings.into_iter();
    let free = readings.filter(|reading| matches!(reading.throttle, Some(Throttle::None | Throttle::PowerCap)));
    median(free.filter(|reading| reading.utilization >= Some(GPU_STARVED)).filter_map(|r| r.clock_mhz.map(f64::from)))
}

fn memory_full(case: &Case) -> Option<Cause> {
    let load = load(case).filter(|_| !case.evidence.facts.reserves_gpu_memory())?;
    let total = load.gpu.memory_bytes? as f64;
    let used = load.peak_memory_bytes().max(case.evidence.facts.model.peak_gpu_bytes)? as f64;
    // Elsewhere a GPU that runs out of memory stops the script, and one that is nearly full is no slower.
    let spills = used > total || (case.evidence.recording.machine.windows && used >= GPU_MEMORY_FULL * total);
    spills.then(|| Cause::new(Figures::GpuMemoryFull { used, total }, Remedy::HalveBatch))
}

fn shared(case: &Case) -> Option<Cause> {
    let gpu = load(case)?.gpu;
    let while_resting = case.evidence.loader_only.as_ref().and_then(|pace| case.evidence.gpu(pace)?.utilization());
    let before = gpu.utilization_before.filter(|_| gpu.processes_before != Some(0));
    let during = while_resting.filter(|_| gpu.processes_during > Some(1));
    let theirs = before.into_iter().chain(during).reduce(f64::max).filter(|&share| share >= GPU_IN_USE)?;
    let gain = case.pipeline.speedup(|pipeline| pipeline.scale_step(1.0 / (1.0 + theirs)));
    Some(Cause::new(Figures::GpuShared { utilization: theirs }, Remedy::StopOtherGpuUser).predicted(case, gain))
}
