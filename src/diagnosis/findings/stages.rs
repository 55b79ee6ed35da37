//! The plain figures of each stage.

use super::{Load, StageFigures, Stages};
use crate::diagnosis::case::verdict::Ruling;
use crate::diagnosis::estimate::{mean, ratio};
use crate::diagnosis::evidence::Evidence;
use crate::diagnosis::evidence::gpu_load::GpuLoad;
use crate::diagnosis::evidence::pace::{Pace, work_by_worker};
use crate::diagnosis::evidence::parts::{FullStepPart, Part};
use crate::diagnosis::thresholds::ONE_THREAD;
use crate::recording::machine::Machine;
use crate::recording::timing::Stage;
use crate::recording::usage::{FixedWork, Usage};

pub fn load(spans: &[&Usage], machine: &Machine, gpu: Option<&GpuLoad>) -> Load {
    let rate = |field: fn(&Usage) -> Option<f64>| Usage::rate(spans.iter().copied(), field);
    let cpu_cores = rate(|usage| usage.cpu);
    Load {
        cpu_cores,
        cpu_share: cpu_cores.and_then(|cores| ratio(cores, machine.usable_cores())).map(|share| share.min(1.0)),
        worker_cpu_cores: Vec::new(),
        run_queue_share: rate(|usage| usage.trainer_run_queue),
        memory_bytes: spans.iter().filter_map(|usage| usage.memory.tree_bytes).reduce(f64::max),
        requested_bytes_per_second: rate(|usage| usage.requested_bytes),
        disk_bytes_per_second: rate(|usage| usage.storage_bytes),
        disk_busy_share: rate(|usage| usage.device_busy).map(|share| share.min(1.0)),
        gpu_utilization: gpu.and_then(GpuLoad::utilization),
        gpu_memory_bytes: gpu.and_then(GpuLoad::peak_memory_bytes),
    }
}

/// From the stage's own windows and cores where it has any, since a shared host changes from second to second.
fn calibration(evidence: &Evidence, stage: Stage, pace: &Pace) -> Option<f64> {
    // Beside a busy neighbour, these mixes slow down about as much as decoding and convolutions do.
    let arithmetic = match stage {
        Stage::LoaderOnly => 0.0,
        Stage::FullStep => 0.4,
        Stage::CachedBatch => 0.6,
    };
    let likest = |work: FixedWork| arithmetic * work.arithmetic + (1.0 - arithmetic) * work.sorting;
    let is_one_thread = pace.rate(|usage| usage.cpu).is_some_and(|cores| cores < ONE_THREAD);
    let beside = pace.windows.iter().filter_map(|window| window.calibration);
    let at_any_time = evidence.record.windows.iter().filter_map(|window| window.calibration);
    mean(beside.map(|found| likest(if is_one_thread { found.own_core } else { found.all_cores })))
        .or_else(|| mean(at_any_time.map(|found| likest(found.all_cores))))
}

pub fn of(evidence: &Evidence) -> Stages {
    let figures = |stage: Stage, pace: &Pace| {
        let spans: Vec<&Usage> = pace.windows.iter().map(|window| &window.usage).collect();
        let workers = work_by_worker(pace.windows.iter().copied()).into_iter().filter(|(worker, _)| worker.is_some());
        let cores =
            workers.filter_map(|(_, work)| ratio(work.cpu + work.helper_cpu + work.handover_cpu, pace.seconds()));
        let ranks = evidence.recording.ranks.len() as f64;
        StageFigures {
            seconds_per_batch: Some(pace.total.mean),
            margin_seconds: pace.total.margin,
            samples_per_second: pace.samples_per_batch().and_then(|samples| ratio(samples * ranks, pace.total.mean)),
            batches: pace.batches(),
            calibration_seconds: calibration(evidence, stage, pace),
            load: Load {
                worker_cpu_cores: cores.collect(),
                ..load(&spans, &evidence.recording.machine, evidence.gpu(pace).as_ref())
            },
        }
    };
    Stages {
        full_step: figures(Stage::FullStep, &evidence.full),
        loader_only: evidence.loader_only.as_ref().map(|pace| figures(Stage::LoaderOnly, pace)).unwrap_or_default(),
        cached_batch: evidence.cached.as_ref().map(|pace| figures(Stage::CachedBatch, pace)).unwrap_or_default(),
    }
}

/// Splits the full step by what the stall costs. The wait alone would mislead: a GPU may be working meanwhile.
pub fn full_step_parts(evidence: &Evidence, ruling: Ruling, stall_share: f64) -> Vec<Part<FullStepPart>> {
    let (full, total) = (&evidence.full, evidence.full.total.mean);
    let stall = (stall_share * total).min(total - full.epoch_end);
    let restart = if evidence.workers() > 0 { full.restart.min(stall) } else { 0.0 };
    let wait = (full.wait + full.restart - restart).min(stall - restart);
    let slowed = stall - restart - wait;
    let by_loader = if matches!(ruling, Ruling::Unsure(_)) { 0.0 } else { slowed.min(evidence.most_contention()) };
    let periodic = if evidence.boundary.periodic > 0.0 { FullStepPart::Periodic } else { FullStepPart::BetweenEpochs };
    let parts = [
        (FullStepPart::Step, total - stall - full.epoch_end),
        (FullStepPart::Waiting, wait),
        (FullStepPart::SlowedByLoader, by_loader),
        (FullStepPart::Unexplained, slowed - by_loader),
        (FullStepPart::Restarts, restart),
        (periodic, full.epoch_end),
    ];
    let part = |(kind, seconds): (FullStepPart, f64)| Part {
        kind,
        share: seconds / total,
        seconds_per_batch: seconds,
        place: None,
    };
    parts.into_iter().map(part).filter(|part| part.share > 1e-9).collect()
}
