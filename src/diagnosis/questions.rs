//! Answers the questions that people ask about a slow training.

use super::case::Case;
use super::estimate::ratio;
use super::findings::{Answer, Bottleneck, Remedy};
use super::thresholds::{GPU_BUSY, WORTH_FIXING};
use super::verdict::Ruling;
use super::{causes, soak};
use crate::recording::Engine;
use crate::units::{bytes, counted, duration, percent, speedup};

/// The stock torchvision recipe takes two to three times as long as the tuned loader.
const USUAL_CODE: f64 = 3.5;

pub fn what_would_help(case: &Case) -> Vec<Remedy> {
    let evidence = &case.evidence;
    if case.ruling().bottleneck() == Bottleneck::Inconclusive {
        return Vec::new();
    }
    let free_storage = case.data_gain(|pipeline| pipeline.scale_storage(0.0));
    let lacks_memory = evidence.share_beyond_memory() > Some(0.0) || evidence.is_swapping();
    let model = &evidence.facts.model;
    let utilization = evidence.gpu_with_free_data().and_then(|load| load.utilization()).filter(|_| model.is_on_gpu());
    let exchange = super::ranks::exchange(case).map_or(0.0, |found| found.1);
    let in_model = utilization.unwrap_or(1.0).min(1.0 - exchange).min(1.0 - case.parts.overhead());
    let gpu_is_unused = model.is_on_cpu() && !evidence.recording.machine.gpus.is_empty();
    let faster_gpu =
        case.pipeline.speedup(|pipeline| pipeline.scale_step(if gpu_is_unused { 1.0 } else { 1.0 - in_model / 2.0 }));
    // Against the best use of today's cores, or a missing num_workers would sell a CPU.
    let best_now = case.data_gain(|pipeline| pipeline.set_cores(pipeline.cores));
    let more_cores = case.data_gain(|pipeline| pipeline.set_cores(2.0 * pipeline.cores)) / best_now;
    let is_images = evidence.facts.loader.image_size().is_some() && !case.parts.loader.is_empty();
    let augmentation = case.parts.transforms().map(|part| part.share).sum::<f64>();
    let resizing = case.resizing();
    // Large images must still be shrunk on the CPU, or the copy would take the time.
    let movable =
        augmentation - if resizing.as_ref().is_some_and(|found| found.oversized) { case.parts.resizing } else { 0.0 };
    let remedies = [
        ("more_cores", "Twice the cores for the loader", Some(more_cores.max(1.0))),
        ("more_memory", "More memory", Some(if lacks_memory { free_storage } else { 1.0 })),
        ("faster_disk", "A faster disk", Some(if evidence.is_swapping() { 1.0 } else { free_storage })),
        (
            "faster_gpu",
            if model.is_on_gpu() || gpu_is_unused {
                "A GPU twice as fast"
            } else {
                "A GPU that halves the model's time"
            },
            Some(faster_gpu),
        ),
        ("resized_images", "Images resized on disk", resizing.map(|found| found.speedup)),
        ("gpu_augmentation", "Augmentation on the GPU", is_images.then(|| case.gain_without(movable.max(0.0)))),
    ];
    let remedy = |(id, change, gain): (&str, &str, Option<f64>)| {
        Some(Remedy { id: id.into(), change: change.into(), speedup: gain? })
    };
    remedies.into_iter().filter_map(remedy).collect()
}

pub fn answers(case: &Case) -> Vec<Answer> {
    let answers = [
        ("cpu_or_code", "Weak CPU or slow code?", cpu_or_code(case)),
        ("disk_health", "Is the disk shared, failing or too slow?", disk_health(case)),
        ("task_manager", "Task Manager or nvidia-smi?", task_manager(case)),
        ("batch_size", "Which batch size?", batch_size(case)),
    ];
    let answer = |(id, question, text): (&str, &str, Option<String>)| {
        Some(Answer { id: id.into(), question: question.into(), answer: text? })
    };
    answers.into_iter().filter_map(answer).collect()
}

fn cpu_or_code(case: &Case) -> Option<String> {
    let evidence = &case.evidence;
    let cpu = evidence.loading.total_cpu();
    let needed =
        ratio(cpu, evidence.free_step()).filter(|&cores| case.ruling() == Ruling::DataLoading && cores >= 0.2)?;
    let mut answer = format!(
        "Feeding this step takes {} of loading, and there {}.",
        counted(needed, "core"),
        match evidence.cores() {
            1.0 => "is 1".into(),
            cores => format!("are {}", crate::units::decimal(cores)),
        }
    );
    let images = evidence.recording.data.as_ref().and_then(|data| data.images.as_ref());
    let tuned =
        images.and_then(|images| images.tuned_seconds_per_image).filter(|_| evidence.recording.engine != Engine::Tch);
    if let Some((tuned, batch_size)) = tuned.zip(evidence.batch_size()) {
        let (ours, factor) = (cpu / batch_size, ratio(cpu / batch_size, tuned)?);
        let conclusion = if factor > USUAL_CODE { "the code is slow" } else { "the code is ordinary" };
        answer += &format!(
            " A sample takes {} of CPU, and {} in a tuned loader on the same files ({}): {conclusion}.",
            duration(ours),
            duration(tuned),
            speedup(factor)
        );
    }
    if needed < evidence.cores() && evidence.workers() < needed.ceil() as u32 {
        answer += " This CPU is enough, once its cores are used.";
    }
    Some(answer)
}

/// From the rules themselves and not the list of causes, which leaves out what would gain little.
fn disk_health(case: &Case) -> Option<String> {
    let evidence = &case.evidence;
    if case.ruling() != Ruling::Storage || evidence.is_remote() {
        return None;
    }
    if causes::competing_io(case).is_some() {
        return Some("Shared: other traffic takes a large part of it.".into());
    }
    let counted = evidence.full.rate(|usage| Some(usage.device_bytes? - usage.storage_bytes?)).is_some();
    let others = if counted { "No other process uses it much." } else { "Other traffic on it could not be measured." };
    let pace = match soak::summarise(evidence) {
        _ if causes::slows_down(case).is_some() => match counted {
            true => "It slowed down by itself, as a hot, worn or rationed disk does.".into(),
            false => "It slowed down, as a shared, hot, worn or rationed disk does.".into(),
        },
        Some(soak) if evidence.full.rate(|usage| usage.storage_bytes).is_some() => {
            format!("It did not slow down in {}, so it is simply too slow for this step.", duration(soak.seconds))
        }
        Some(_) => "It is too slow for this step. Its own rate could not be measured.".into(),
        None => "It is too slow for this step. --soak 10m shows whether it gets worse with time.".to_owned(),
    };
    Some(format!("{others} {pace}"))
}

fn task_manager(case: &Case) -> Option<String> {
    let evidence = &case.evidence;
    let busy = evidence
        .gpu(&evidence.full)?
        .utilization()
        .filter(|_| evidence.recording.machine.windows && evidence.facts.model.is_on_gpu())?;
    Some(format!(
        "nvidia-smi: the GPU was busy {} of the time. Task Manager's default graphs show 3D work and can miss CUDA. \
         The loader has {} running.",
        percent(busy),
        counted(evidence.active_workers().into(), "worker")
    ))
}

fn batch_size(case: &Case) -> Option<String> {
    let (evidence, model) = (&case.evidence, &case.evidence.facts.model);
    let load = evidence.gpu(&evidence.full).filter(|_| model.is_on_gpu())?;
    let (total, size) = (load.gpu.memory_bytes? as f64, evidence.facts.loader.batch_size?);
    let used = load.peak_memory_bytes().max(model.peak_gpu_bytes)? as f64;
    // As if all of it grew with the batch, which errs on the safe side.
    let room = (size as f64 * ratio(0.9 * total, used)?).floor() as u64;
    let room = if room > size { format!("up to about {room} should fit") } else { "a larger one may not fit".into() };
    let busy = evidence.gpu_with_free_data().and_then(|load| load.utilization());
    let gain = match busy {
        _ if case.ruling().is_data_side() => "A larger batch gains nothing while the GPU waits for data.".into(),
        Some(busy) if busy >= GPU_BUSY => {
            format!("The GPU is already busy {} of the time, so expect little from a larger batch.", percent(busy))
        }
        Some(busy) => {
            let gain = case.pipeline.speedup(|pipeline| pipeline.scale_step(busy.max(0.5)));
            let outlook = if gain >= WORTH_FIXING {
                format!("may gain {}", speedup(gain))
            } else {
                "would only wait for the loader".into()
            };
            format!("The GPU is busy {} of the time, and twice the batch {outlook}.", percent(busy))
        }
        None => String::new(),
    };
    let memory = format!("Batches of {size} use {} of {} at most, so {room}.", bytes(used), bytes(total));
    Some(
        format!(
            "{memory} Memory in use is not work done: an idle GPU can be full, and a busy one nearly empty. {gain}"
        )
        .trim_end()
        .into(),
    )
}
