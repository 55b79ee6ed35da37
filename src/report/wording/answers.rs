//! The questions that people ask, their answers, and the upgrades that they think of.

use super::*;
use crate::diagnosis::findings::questions::{Answer, BatchSize, Code, CpuOrCode, DiskHealth, LargerBatch, OverTime};
use crate::diagnosis::findings::upgrades::Upgrade;

pub fn upgrade(&(upgrade, speedup): &(Upgrade, f64)) -> findings::Remedy {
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
        Answer::TaskManager { utilization: busy, workers } => ("Task Manager or nvidia-smi?", windows(*busy, *workers)),
        Answer::BatchSize(found) => ("Which batch size?", batch_size(found)),
    };
    findings::Answer { id: <&str>::from(answer).into(), question: question.into(), answer: text }
}

fn cpu_or_code(found: &CpuOrCode) -> String {
    let (needed, cores) = (counted(found.cores_needed, "core"), decimal(found.cores));
    let mut answer = format!("To keep up with the model, loading needs {needed}, and you have {cores}.");
    if let Some(sample) = found.against_tuned {
        let verdict = match sample.code {
            Code::Ordinary => ": the code is ordinary",
            Code::Slow => ": the code is slow",
            Code::NoKnownGain => ". That loader may do less, so your code may be fine",
        };
        let (own, tuned, gap) = (duration(sample.seconds), duration(sample.tuned_seconds), speedup(sample.factor));
        answer += &format!(" A sample takes {own} of CPU, and {tuned} in stallcheck's tuned loader ({gap}){verdict}.");
    } else if found.code_would_gain {
        answer += " Change the code as above before you look for a faster CPU.";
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
        OverTime::SlowedDown if alone => "It slowed down by itself, as a hot, worn or throttled disk does.",
        OverTime::SlowedDown => "It slowed down, as a shared, hot, worn or throttled disk does.",
        OverTime::Steady { seconds } => {
            &format!("It did not slow down in {}, so it is simply too slow for this step.", duration(seconds))
        }
        OverTime::RateUnmeasured => "It is too slow for this step. Its own rate could not be measured.",
        OverTime::NotSoaked => "It is too slow for this step. --soak 10m shows whether it gets worse with time.",
    };
    format!("{others} {pace}")
}

fn windows(utilization: f64, workers: u32) -> String {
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
    let memory = match found.is_reserved {
        true => format!("JAX and TensorFlow reserve memory up front, so {used} of {total} does not show what fits."),
        false => format!("Batches of {} use at most {used} of {total}, so {room}.", found.size),
    };
    let busy = |share| format!(" The GPU is busy {} of the time,", percent(share));
    let outlook = if_some(found.larger, |larger| match larger {
        LargerBatch::WaitsForData => " A larger batch gains nothing while the GPU waits for data.".into(),
        LargerBatch::GpuIsBusy { utilization } => busy(utilization) + " so expect little from a larger batch.",
        LargerBatch::Gains { utilization, speedup } => {
            busy(utilization) + " and twice the batch may gain " + &gains::predicted(speedup, None) + "."
        }
        LargerBatch::WouldWaitForLoader { utilization } => {
            busy(utilization) + " but a larger batch would wait for data."
        }
    });
    format!("{memory} Memory use does not show how busy a GPU is.{outlook}")
}
