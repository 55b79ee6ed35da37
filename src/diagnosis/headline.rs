//! Puts the verdict into words, with its limiting resource, its caveats and its evidence.

use super::case::Case;
use super::findings::{Bottleneck, Cause, Resource, Verdict};
use super::thresholds::{GPU_STARVED, HOST_OVERHEAD, READ_AGAIN, STORAGE, WORTH_FIXING};
use super::verdict::{self, Doubt, Ruling};
use crate::recording::Engine;
use crate::recording::facts::{Hazard, LoaderKind};
use crate::units::{bytes, counted, duration, percent};

pub fn verdict(case: &Case, causes: Vec<Cause>) -> Verdict {
    let (evidence, stall) = (&case.evidence, case.judgement.stall);
    let limited_by = limited_by(case, &causes);
    let epoch_seconds = evidence.boundary.batches_per_epoch.map(|batches| batches * evidence.full.total.mean);
    Verdict {
        bottleneck: case.ruling().bottleneck(),
        limited_by,
        stall_share: stall.map(|stall| stall.mean),
        stall_share_margin: stall.and_then(|stall| stall.margin),
        max_speedup: case.max_speedup(),
        epoch_seconds,
        epoch_seconds_with_free_data: epoch_seconds.zip(case.max_speedup()).map(|(now, gain)| now / gain),
        summary: summary(case, limited_by),
        caveats: caveats(case),
        evidence: grounds(case),
        will_not_help: will_not_help(case, &causes),
        causes,
    }
}

fn limited_by(case: &Case, causes: &[Cause]) -> Option<Resource> {
    let (evidence, loading) = (&case.evidence, &case.evidence.loading);
    let has = |id: &str| causes.iter().any(|cause| cause.id == id);
    match case.ruling() {
        Ruling::Unsure(_) => None,
        Ruling::Storage => Some(if evidence.is_remote() { Resource::Network } else { Resource::Storage }),
        Ruling::DataLoading if evidence.is_swapping() => Some(Resource::Memory),
        // A loader that sleeps or waits for a lock is short of no resource.
        Ruling::DataLoading if loading.idle - loading.helper_cpu > STORAGE * loading.wall => None,
        Ruling::DataLoading => Some(Resource::Cpu),
        _ if causes.first().is_some_and(|cause| cause.id == "communication") => Some(Resource::Network),
        _ if has("gpu_memory_full") => Some(Resource::Memory),
        Ruling::Compute | Ruling::NewShapes => {
            let model = &evidence.facts.model;
            let utilization =
                evidence.gpu_with_free_data().and_then(|load| load.utilization()).filter(|_| !model.is_on_cpu());
            let cores = evidence.cached.as_ref()?.rate(|usage| usage.cpu).map(|cores| cores / evidence.ranks_on_node());
            match utilization {
                Some(busy) if busy >= GPU_STARVED => Some(Resource::Gpu),
                Some(_) => Some(Resource::Cpu),
                None if case.parts.overhead() >= 2.0 * HOST_OVERHEAD => Some(Resource::Cpu),
                // Without its utilisation, a GPU that is full cannot be told from one that waits for the CPU.
                None if model.is_on_gpu() => None,
                None => (cores >= Some(0.5 * evidence.cores().min(1.0))).then_some(Resource::Cpu),
            }
        }
    }
}

fn summary(case: &Case, limited_by: Option<Resource>) -> String {
    let (evidence, stall) = (&case.evidence, case.judgement.stall);
    let share = percent(stall.map_or(0.0, |stall| stall.mean));
    let who = if evidence.facts.model.is_on_gpu() { "The GPU" } else { "Training" };
    let slowed_by_loader = evidence.step_slowed_by().min(evidence.most_contention());
    match case.ruling() {
        Ruling::Storage => {
            let source = if evidence.is_remote() { "remote storage" } else { "the disk" };
            format!("{who} waits for {source} {share} of each step.")
        }
        Ruling::DataLoading if slowed_by_loader > evidence.full.wait + evidence.full.restart => {
            format!("The loader takes the step's cores, which costs {share} of each step.")
        }
        Ruling::DataLoading => format!("{who} waits for data {share} of each step."),
        Ruling::Compute | Ruling::NewShapes => {
            let limit = match limited_by {
                Some(Resource::Gpu) => "The GPU is the limit, and a faster one would help.",
                Some(Resource::Network) => "The link between the ranks is the limit, and a faster GPU would help little.",
                Some(Resource::Memory) => "GPU memory is the limit.",
                Some(_) if evidence.facts.model.is_on_gpu() || case.parts.overhead() >= 2.0 * HOST_OVERHEAD => {
                    "The CPU's part of the step is the limit, so a faster GPU would help little."
                }
                Some(_) if evidence.recording.machine.gpus.is_empty() => "The model runs on the CPU: no NVIDIA GPU was found.",
                Some(_) => "The model runs on the CPU, so a faster GPU would not help.",
                None => "The step is the limit. With no GPU reading, it is not known whether a faster GPU would help.",
            };
            format!("{limit} Data costs {share} of each step.")
        }
        Ruling::Unsure(Doubt::TooFewSteps) => TOO_FEW_STEPS.into(),
        Ruling::Unsure(Doubt::Noisy) => {
            let (mean, margin) = stall.map_or((0.0, 0.0), |stall| (stall.mean, stall.margin.unwrap_or(0.0)));
            let (low, high) = (percent((mean - margin).max(0.0)), percent((mean + margin).min(1.0)));
            format!("Step times vary too much: data costs between {low} and {high} of a step. Close other programs, or give a longer --budget.")
        }
        Ruling::Unsure(Doubt::Unexplained) => format!(
            "A replayed batch is {share} faster than real ones, yet the loader is not why. The step's time may depend on what is in a batch: profile the model."
        ),
        Ruling::Unsure(Doubt::Conflict) => {
            "The loader alone was slower than the full step that contains it, so something changed during the run. Try --soak 5m.".into()
        }
        Ruling::Unsure(Doubt::OnlyCached) => {
            "The data does not fit in memory, but the samples measured came from the cache. Run again with --cold.".into()
        }
    }
}

pub const TOO_FEW_STEPS: &str =
    "Too few steps were timed to tell. Let the script train longer, or give a longer --budget.";

fn caveats(case: &Case) -> Vec<String> {
    let (evidence, recording, loader) = (&case.evidence, case.evidence.recording, &case.evidence.facts.loader);
    let engine = match recording.engine {
        Engine::Tch => Some("stallcheck's tuned loader"),
        Engine::Python => Some("the stock torchvision loader"),
        _ => None,
    };
    let warmed_up = evidence
        .change
        .as_ref()
        .filter(|change| !change.slower)
        .and_then(|change| super::change::step_time(&change.before));
    let duplicates = loader.hazards.contains(&Hazard::UnshardedStream) && evidence.workers() > 1;
    let caveats = [
        engine.map(|whose| format!("This was {whose}, not yours. For yours: stallcheck run -- python train.py")),
        later_epochs(case),
        warmed_up.map(|early| {
            format!("At first a batch took {}. The verdict is about the time after that.", duration(early.mean))
        }),
        recording
            .cold
            .clone()
            .and_then(Result::err)
            .map(|why| format!("--cold did not work, so cached files may flatter the disk: {why}.")),
        (case.ruling() == Ruling::DataLoading && verdict::saw_only_cached_samples(evidence)).then(|| {
            "The data does not fit in memory, but these samples were cached. Check the disk with --cold.".into()
        }),
        duplicates.then(|| {
            "The stream never calls get_worker_info(), so each worker may be yielding the same samples.".into()
        }),
    ];
    caveats.into_iter().flatten().collect()
}

fn later_epochs(case: &Case) -> Option<String> {
    let evidence = &case.evidence;
    let data = evidence.recording.data.as_ref().filter(|_| case.ruling() == Ruling::Storage)?;
    let (size, beyond) = (bytes(data.bytes as f64), evidence.share_beyond_memory()?);
    let epoch = |missed: f64| {
        let gain = case.data_gain(|pipeline| pipeline.scale_storage(missed));
        let seconds = evidence.full.total.mean / gain;
        evidence.boundary.batches_per_epoch.map_or(format!("{} a batch", duration(seconds)), |n| duration(seconds * n))
    };
    let from_storage: f64 = evidence.record.windows.iter().filter_map(|window| window.usage.storage_bytes).sum();
    Some(if beyond > 0.0 {
        format!("Later epochs will be slow too ({} at best): the data, {size}, does not fit in memory.", epoch(beyond))
    } else if evidence.recording.cold.is_none() && from_storage >= READ_AGAIN * data.bytes as f64 {
        "Later epochs will be slow too: files that were read before came from storage again.".into()
    } else if evidence.is_remote() {
        format!(
            "If this mount lets files be cached, later epochs will take about {}: the data, {size}, fits in memory.",
            epoch(0.0)
        )
    } else {
        format!(
            "This is a first epoch. The data, {size}, fits in memory, so later ones should take about {}.",
            epoch(0.0)
        )
    })
}

fn grounds(case: &Case) -> Vec<String> {
    let (evidence, loading, full) = (&case.evidence, &case.evidence.loading, &case.evidence.full);
    let mut grounds =
        vec![format!("In the full step, the loop waits {} for each batch.", duration(full.wait + full.restart))];
    if loading.wall > 0.0 {
        let queued = loading.run_queue.map(|seconds| format!(", {} waiting for a core", duration(seconds)));
        grounds.push(format!(
            "Making a batch takes {}: {} on the CPU, {} waiting for storage{}.",
            duration(loading.wall),
            duration(loading.cpu),
            duration(loading.storage),
            queued.unwrap_or_default()
        ));
    }
    if evidence.facts.loader.kind != LoaderKind::BuiltIn {
        grounds.push(match (evidence.boundary.epoch_end, evidence.boundary.restart) {
            (Some(between), restart) => format!(
                "Between two epochs the script takes {}{}. The times above include that.",
                duration(between),
                restart
                    .map(|seconds| format!(", and the loader {} to start again", duration(seconds)))
                    .unwrap_or_default()
            ),
            (None, _) => {
                "No epoch ended, so validation and checkpoints are unmeasured. --soak runs through them.".into()
            }
        });
    }
    grounds
}

fn will_not_help(case: &Case, causes: &[Cause]) -> Vec<String> {
    let evidence = &case.evidence;
    let has = |ids: &[&str]| causes.iter().any(|cause| ids.contains(&cause.id.as_str()));
    let more_workers = case.data_gain(|pipeline| pipeline.set_workers(case.pipeline.best_workers(u32::MAX)));
    let workers_in_vain = !has(&["too_few_workers", "idle_workers"]) && more_workers < WORTH_FIXING;
    let mut lines = Vec::new();
    match case.ruling().bottleneck() {
        Bottleneck::Compute => lines.push("More workers or a faster disk will not help.".into()),
        Bottleneck::DiskIo if workers_in_vain && evidence.workers() > 1 => {
            lines.push("More workers are unlikely to help: they would share the same storage.".into());
        }
        Bottleneck::DataLoading => {
            if workers_in_vain && evidence.cores_are_full(&evidence.full) {
                let cores = counted(evidence.recording.machine.usable_cores(), "usable core");
                let taken = counted(evidence.cores_taken(&evidence.full), "core");
                lines.push(match evidence.has_busy_neighbours() {
                    true => format!("More workers will not help while other processes keep {taken} busy."),
                    false => format!("More workers will not help: the CPU is full ({cores})."),
                });
            }
            if !has(&["slow_storage", "remote_storage", "swapping"]) {
                lines.push("The disk is not the limit.".into());
            }
        }
        _ => {}
    }
    lines
}
