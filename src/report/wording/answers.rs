//! The questions that people ask, their answers, and the upgrades that they think of.

use crate::diagnosis::findings::questions::{Answer, BatchSize, Code, CpuOrCode, DiskHealth, LargerBatch, OverTime};
use crate::diagnosis::findings::upgrades::Upgrade;
use crate::report::findings;
use crate::units::{bytes, counted, decimal, duration, percent, speedup};

pub fn upgrade(upgrade: Upgrade, speedup: f64) -> findings::Remedy {
    let change = match upgrade {
        Upgrade::MoreCores => "Twice the cores for the loader",
        Upgrade::MoreMemory => "More memory",
        Upgrade::FasterDisk { remote: false } => "A faster disk",
        Upgrade::FasterDisk { remote: true } => "A local copy of the data",
        Upgrade::FasterGpu { has_one: true } => "A GPU twice as fast",
        Upgrade::FasterGpu { has_one: false } => "A GPU that halves the model's time",
        Upgrade::ResizedImages => "Images resized on disk",
        Upgrade::GpuAugmentation => "Augmentation on the GPU",
    };
    findings::Remedy { id: <&str>::from(upgrade).into(), change: change.into(), speedup }
}

pub fn answer(answer: &Answer) -> findings::Answer {
    let (question, text) = match answer {
        Answer::CpuOrCode(found) => ("Weak CPU or slow code?", cpu_or_code(found)),
        Answer::DiskHealth(found) => ("Is the disk shared, failing or too slow?", disk_health(found)),
        Answer::TaskManager { utilization, workers } => {
            ("Task Manager or nvidia-smi?", task_manager(*utilization, *workers))
        }
        Answer::BatchSize(found) => ("Which batch size?", batch_size(found)),
    };
    findings::Answer { id: <&str>::from(answer).into(), question: question.into(), answer: text }
}

fn cpu_or_code(found: &CpuOrCode) -> String {
    let verb = if found.cores == 1.0 { "is" } else { "are" };
    let (needed, cores) = (counted(found.cores_needed, "core"), decimal(found.cores));
    let mut answer = format!("Feeding this step takes {needed} of loading, and there {verb} {cores}.");
    if let Some(sample) = found.against_tuned {
        answer += &format!(
            " A sample takes {} of CPU, and {} in a tuned loader on the same files ({}){}.",
            duration(sample.seconds),
            duration(sample.tuned_seconds),
            speedup(sample.factor),
            match sample.code {
                Code::Ordinary => ": the code is ordinary",
                Code::Slow => ": the code is slow",
                Code::NoKnownGain => ". That loader may do less, so the gap alone says nothing against your code",
            }
        );
    } else if found.code_would_gain {
        answer += " Change the code as above before you look for a faster CPU.";
    } else if found.cores_needed > found.cores {
        answer += " It needs more cores, or less work for each sample.";
    }
    if found.cpu_is_enough {
        answer += " This CPU is enough, once its cores are used.";
    }
    answer
}

fn disk_health(found: &DiskHealth) -> String {
    let (alone, over_time) = match *found {
        DiskHealth::Shared => return "Shared: other traffic takes a large part of it.".into(),
        DiskHealth::Slow { alone, over_time } => (alone, over_time),
    };
    let others = if alone { "No other process uses it much." } else { "Other traffic on it could not be measured." };
    let pace = match over_time {
        OverTime::SlowedDown if alone => "It slowed down by itself, as a hot, worn or rationed disk does.",
        OverTime::SlowedDown => "It slowed down, as a shared, hot, worn or rationed disk does.",
        OverTime::Steady { seconds } => {
            &format!("It did not slow down in {}, so it is simply too slow for this step.", duration(seconds))
        }
        OverTime::RateUnmeasured => "It is too slow for this step. Its own rate could not be measured.",
        OverTime::NotSoaked => "It is too slow for this step. --soak 10m shows whether it gets worse with time.",
    };
    format!("{others} {pace}")
}

fn task_manager(utilization: f64, workers: u32) -> String {
    format!(
        "nvidia-smi: the GPU was busy {} of the time. Task Manager's default graphs show 3D work and can miss CUDA. \
         The loader has {} running.",
        percent(utilization),
        counted(workers.into(), "worker")
    )
}

fn batch_size(found: &BatchSize) -> String {
    let room =
        found.room_for.map_or("a larger one may not fit".into(), |size| format!("up to about {size} should fit"));
    let (used, total) = (bytes(found.used_bytes), bytes(found.total_bytes));
    let fits = match found.is_reserved {
        true => {
            format!("JAX and TensorFlow reserve memory at the start, so {used} of {total} says nothing of what fits.")
        }
        false => format!("Batches of {} use {used} of {total} at most, so {room}.", found.size),
    };
    let memory =
        format!("{fits} Memory in use is not work done: an idle GPU can be full, and a busy one nearly empty.");
    let twice = |busy: f64| format!("The GPU is busy {} of the time, and twice the batch", percent(busy));
    let outlook = match found.larger {
        None => return memory,
        Some(LargerBatch::WaitsForData) => "A larger batch gains nothing while the GPU waits for data.".into(),
        Some(LargerBatch::GpuIsBusy { utilization }) => {
            format!(
                "The GPU is already busy {} of the time, so expect little from a larger batch.",
                percent(utilization)
            )
        }
        Some(LargerBatch::Gains { utilization, speedup: gain }) => {
            format!("{} may gain {}.", twice(utilization), speedup(gain))
        }
        Some(LargerBatch::WouldWaitForLoader { utilization }) => {
            format!("{} would only wait for the loader.", twice(utilization))
        }
    };
    format!("{memory} {outlook}")
}
