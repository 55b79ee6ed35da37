//! Answers the questions that people ask about a slow training.

use strum::IntoStaticStr;

use crate::diagnosis::case::Case;
use crate::diagnosis::case::trials::Credit;
use crate::diagnosis::case::verdict::Ruling;
use crate::diagnosis::causes::{Cause, CauseId, Remedy, includes};
use crate::diagnosis::estimate::ratio;
use crate::diagnosis::evidence::soak::Soak;
use crate::diagnosis::thresholds::{CORES_WORTH_COUNTING, GPU_BUSY, MOSTLY, USUAL_CODE, WORTH_FIXING};
use crate::recording::Engine;
use crate::recording::change::Toggle;

/// Of GPU memory. The rest is left for fragmentation.
const USABLE_GPU_MEMORY: f64 = 0.9;

#[derive(Debug, Clone, Copy, PartialEq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Answer {
    CpuOrCode(CpuOrCode),
    DiskHealth(DiskHealth),
    TaskManager { utilization: f64, workers: u32 },
    BatchSize(BatchSize),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct CpuOrCode {
    /// To feed the step.
    pub cores_needed: f64,
    pub cores: f64,
    pub against_tuned: Option<AgainstTuned>,
    /// Once its cores are used.
    pub cpu_is_enough: bool,
    /// By a change to the loader's code that the report names.
    pub code_would_gain: bool,
}

/// CPU seconds for a sample, in this loader and in stallcheck's own on the same files.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct AgainstTuned {
    pub seconds: f64,
    pub tuned_seconds: f64,
    pub factor: f64,
    pub code: Code,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Code {
    Ordinary,
    /// Dearer than is usual, and a change to it that the report names would gain.
    Slow,
    /// As dear, but perhaps only because it does more.
    NoKnownGain,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum DiskHealth {
    Shared,
    /// `alone` is false where other traffic could not be measured.
    Slow {
        alone: bool,
        over_time: OverTime,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum OverTime {
    SlowedDown,
    Steady { seconds: f64 },
    RateUnmeasured,
    NotSoaked,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct BatchSize {
    pub size: u64,
    pub used_bytes: f64,
    pub total_bytes: f64,
    /// The framework has taken that memory whether it needs it or not.
    pub is_reserved: bool,
    /// The largest that should fit, if that is larger.
    pub room_for: Option<u64>,
    pub larger: Option<LargerBatch>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum LargerBatch {
    WaitsForData,
    GpuIsBusy {
        utilization: f64,
    },
    /// From twice the size.
    Gains {
        utilization: f64,
        speedup: f64,
    },
    WouldWaitForLoader {
        utilization: f64,
    },
}

/// `detected` includes the causes that would gain too little to be listed.
pub fn answers(case: &Case, detected: &[Cause], soak: Option<&Soak>) -> Vec<Answer> {
    let answers = [
        cpu_or_code(case, detected).map(Answer::CpuOrCode),
        disk_health(case, detected, soak).map(Answer::DiskHealth),
        task_manager(case),
        batch_size(case).map(Answer::BatchSize),
    ];
    answers.into_iter().flatten().collect()
}

fn cpu_or_code(case: &Case, detected: &[Cause]) -> Option<CpuOrCode> {
    let evidence = &case.evidence;
    let cores_needed = ratio(evidence.loading.total_cpu(), evidence.free_step())?;
    if case.ruling() != Ruling::DataLoading || cores_needed < CORES_WORTH_COUNTING {
        return None;
    }
    // Cores do nothing for what the training thread does alone, or for a wait that nothing explains.
    if evidence.loading.in_training_thread() > MOSTLY * evidence.full.wait || case.unexplained_wait().is_some() {
        return None;
    }
    let cores = evidence.cores();
    let tried = case.tuning.as_ref().map(|tuning| tuning.credit(|change| matches!(change, Toggle::Workers(_))));
    let cpu_is_enough =
        cores_needed < cores && evidence.workers() < cores_needed.ceil() as u32 && tried != Some(Credit::InVain);
    let code_would_gain = detected.iter().any(|cause| {
        cause.remedy.as_ref().is_some_and(Remedy::rewrites_loader) && cause.speedup() >= Some(WORTH_FIXING)
    });
    let against_tuned = against_tuned(case, code_would_gain);
    let is_answered = code_would_gain || cpu_is_enough || against_tuned.is_some_and(|it| it.code != Code::NoKnownGain);
    is_answered.then_some(CpuOrCode { cores_needed, cores, against_tuned, cpu_is_enough, code_would_gain })
}

fn against_tuned(case: &Case, code_would_gain: bool) -> Option<AgainstTuned> {
    let (evidence, recording) = (&case.evidence, case.evidence.recording);
    let images = recording.data.as_ref()?.images.as_ref().filter(|_| recording.engine != Engine::Tch)?;
    let (seconds, tuned_seconds) =
        (evidence.loading.total_cpu() / evidence.batch_size()?, images.tuned_seconds_per_image?);
    let factor = ratio(seconds, tuned_seconds)?;
    let code = match factor > USUAL_CODE {
        false => Code::Ordinary,
        true if code_would_gain => Code::Slow,
        true => Code::NoKnownGain,
    };
    Some(AgainstTuned { seconds, tuned_seconds, factor, code })
}

fn disk_health(case: &Case, detected: &[Cause], soak: Option<&Soak>) -> Option<DiskHealth> {
    let full = &case.evidence.full;
    if case.ruling() != Ruling::Storage || case.evidence.is_remote() {
        return None;
    }
    if includes(detected, &[CauseId::CompetingIo]) {
        return Some(DiskHealth::Shared);
    }
    let over_time = match soak {
        _ if includes(detected, &[CauseId::StorageSlowsDown]) => OverTime::SlowedDown,
        Some(soak) if full.rate(|usage| usage.storage_bytes).is_some() => OverTime::Steady { seconds: soak.seconds },
        Some(_) => OverTime::RateUnmeasured,
        None => OverTime::NotSoaked,
    };
    let alone = full.rate(|usage| Some(usage.device_bytes? - usage.storage_bytes?)).is_some();
    Some(DiskHealth::Slow { alone, over_time })
}

fn task_manager(case: &Case) -> Option<Answer> {
    let evidence = &case.evidence;
    let utilization = evidence.gpu(&evidence.full)?.utilization()?;
    let applies = evidence.recording.machine.windows && evidence.facts.model.is_on_gpu();
    applies.then_some(Answer::TaskManager { utilization, workers: evidence.active_workers() })
}

fn batch_size(case: &Case) -> Option<BatchSize> {
    let (evidence, model) = (&case.evidence, &case.evidence.facts.model);
    let load = evidence.gpu(&evidence.full).filter(|_| model.is_on_gpu())?;
    let (total_bytes, size) = (load.gpu.memory_bytes? as f64, evidence.facts.loader.batch_size?);
    let used_bytes = load.peak_memory_bytes().max(model.peak_gpu_bytes)? as f64;
    // As if all of it grew with the batch, which errs on the safe side.
    let room = (size as f64 * ratio(USABLE_GPU_MEMORY * total_bytes, used_bytes)?).floor() as u64;
    Some(BatchSize {
        size,
        used_bytes,
        total_bytes,
        is_reserved: evidence.facts.reserves_gpu_memory(),
        room_for: (room > size).then_some(room),
        larger: larger_batch(case),
    })
}

fn larger_batch(case: &Case) -> Option<LargerBatch> {
    if case.ruling().is_data_side() {
        return Some(LargerBatch::WaitsForData);
    }
    let utilization = case.evidence.gpu_with_free_data()?.utilization()?;
    let speedup = case.pipeline.speedup(|pipeline| pipeline.scale_step(utilization.max(0.5)));
    Some(if utilization >= GPU_BUSY {
        LargerBatch::GpuIsBusy { utilization }
    } else if speedup >= WORTH_FIXING {
        LargerBatch::Gains { utilization, speedup }
    } else {
        LargerBatch::WouldWaitForLoader { utilization }
    })
}
