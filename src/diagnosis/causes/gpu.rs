//! Causes in how the GPU is used, or is not.

use crate::diagnosis::case::Case;
use crate::diagnosis::estimate::ratio;
use crate::diagnosis::findings::Cause;
use crate::diagnosis::gpu_load::GpuLoad;
use crate::diagnosis::thresholds::*;
use crate::recording::Engine;
use crate::recording::usage::Throttle;
use crate::units::{bytes, percent};

fn load<'a>(case: &Case<'a>) -> Option<GpuLoad<'a>> {
    case.evidence.gpu(&case.evidence.full).filter(|_| case.evidence.facts.model.is_on_gpu())
}

fn utilization_with_free_data(case: &Case) -> Option<f64> {
    load(case).and(case.evidence.gpu_with_free_data())?.utilization()
}

/// The best rate of the sweep's points that pass, over that of the run's own settings.
fn swept(case: &Case, passes: impl Fn(u32, bool) -> bool) -> Option<f64> {
    let sweep = &case.evidence.recording.sweep;
    let rates =
        sweep.iter().filter(|point| passes(point.batch_size, point.amp)).filter_map(|point| point.samples_per_second);
    let factor = ratio(sweep.first()?.samples_per_second?, rates.reduce(f64::max)?)?;
    Some(case.pipeline.speedup(|pipeline| pipeline.scale_step(factor)))
}

pub fn not_on_gpu(case: &Case) -> Option<Cause> {
    let (facts, recording) = (case.evidence.facts, case.evidence.recording);
    let gpu = recording.machine.gpus.first().filter(|_| facts.model.is_on_cpu())?;
    let fix = match recording.engine {
        Engine::Script | Engine::Python if facts.software.cuda.is_none() => {
            "This PyTorch was built without CUDA: install a CUDA build of it."
        }
        Engine::Script => "Move the model and each batch with .to(\"cuda\"), and check torch.cuda.is_available().",
        _ => "Use --device cuda, which says why if it cannot work.",
    };
    Some(Cause::new(
        "not_on_gpu",
        format!("The model is on the CPU, although this machine has a GPU ({}).", gpu.name),
        fix,
    ))
}

pub fn small_batches(case: &Case) -> Option<Cause> {
    let utilization = utilization_with_free_data(case).filter(|&share| share < GPU_STARVED)?;
    let size = case.evidence.facts.loader.batch_size.filter(|_| case.parts.overhead() < HOST_OVERHEAD)?;
    let found = format!(
        "Even with free data the GPU is busy only {} of the time: the CPU cannot send it such small pieces of work fast enough.",
        percent(utilization)
    );
    let fix = format!("Try a batch size of {}, or torch.compile(mode=\"reduce-overhead\").", 2 * size);
    let gain = case.pipeline.speedup(|pipeline| pipeline.scale_step(utilization.max(0.5)));
    let measured = swept(case, |batch_size, amp| u64::from(batch_size) > size && !amp);
    Some(Cause::new("small_batches", found, fix).predicted(gain).measured(measured))
}

pub fn no_mixed_precision(case: &Case) -> Option<Cause> {
    let facts = case.evidence.facts;
    let gpu = load(case)?.gpu;
    let applies = gpu.tensor_cores == Some(true) && facts.model.precision.as_deref() == Some("float32");
    let fix = match facts.software.framework.as_deref() {
        _ if case.evidence.recording.engine != Engine::Script => "Use --amp.",
        Some("transformers") => "Use TrainingArguments(..., fp16=True).",
        Some("lightning") => "Use Trainer(precision=\"16-mixed\").",
        Some("accelerate") => "Use Accelerator(mixed_precision=\"fp16\").",
        Some("fastai") => "Use learn.to_fp16().",
        _ => "Run the forward pass under torch.autocast(\"cuda\"), with a GradScaler.",
    };
    let found = format!("The model runs in float32, which leaves the tensor cores of the {} mostly unused.", gpu.name);
    let measured = swept(case, |batch_size, amp| amp && Some(u64::from(batch_size)) == facts.loader.batch_size);
    (applies && utilization_with_free_data(case) >= Some(GPU_BUSY))
        .then(|| Cause::new("no_mixed_precision", found, fix).measured(measured))
}

pub fn throttled(case: &Case) -> Option<Cause> {
    let load = load(case)?;
    let reasons = [
        (Throttle::Heat, "heat", "Clean its fans and give it more air."),
        (Throttle::Hardware, "its hardware brake", "Check the power supply and its cables, and plug a laptop in."),
    ];
    let (_, why, fix) = reasons.into_iter().find(|reason| load.share_throttled_by(reason.0) >= Some(GPU_THROTTLED))?;
    let Some((clock, top)) = load.clock_mhz().zip(load.gpu.max_clock_mhz) else {
        return Some(Cause::new("gpu_throttled", format!("The GPU is slowed by {why}."), fix));
    };
    let found = format!("The GPU is slowed by {why}, to {clock:.0} of its {top} MHz.");
    let lost = (1.0 - ratio(clock, top.into())?) * load.utilization().unwrap_or(1.0);
    Some(
        Cause::new("gpu_throttled", found, fix)
            .predicted(case.pipeline.speedup(|pipeline| pipeline.scale_step(1.0 - lost))),
    )
}

pub fn memory_full(case: &Case) -> Option<Cause> {
    let load = load(case)?;
    let (total, ours) = (load.gpu.memory_bytes?, case.evidence.facts.model.peak_gpu_bytes);
    let used = load.peak_memory_bytes().max(ours)?;
    // Elsewhere a GPU that runs out of memory stops the script, and one that is nearly full is no slower.
    let spills =
        used > total || (case.evidence.recording.machine.windows && used as f64 >= GPU_MEMORY_FULL * total as f64);
    let found = format!(
        "GPU memory is full ({} of {}), and the driver then spills into far slower system memory.",
        bytes(used as f64),
        bytes(total as f64)
    );
    spills.then(|| {
        Cause::new("gpu_memory_full", found, "Halve the batch size, and accumulate gradients to make up for it.")
    })
}

pub fn shared(case: &Case) -> Option<Cause> {
    let gpu = load(case)?.gpu;
    let while_resting = case.evidence.loader_only.as_ref().and_then(|pace| case.evidence.gpu(pace)?.utilization());
    let before = gpu.utilization_before.filter(|_| gpu.processes_before != Some(0));
    let during = while_resting.filter(|_| gpu.processes_during > Some(1));
    let theirs = before.into_iter().chain(during).reduce(f64::max).filter(|&share| share >= GPU_IN_USE)?;
    let found = format!("Another program keeps the GPU busy {} of the time.", percent(theirs));
    let gain = case.pipeline.speedup(|pipeline| pipeline.scale_step(1.0 / (1.0 + theirs)));
    Some(Cause::new("gpu_shared", found, "Find it with nvidia-smi, and stop it or use another GPU.").predicted(gain))
}
