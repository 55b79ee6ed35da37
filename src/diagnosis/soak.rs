//! Describes how a long run changed over time.

use super::change::{Change, step_time};
use super::estimate::ratio;
use super::evidence::Evidence;
use super::findings::Soak;
use super::gpu_load::GpuLoad;
use super::thresholds::{GPU_THROTTLED, MEMORY_GROWTH, NEIGHBOURS, SLOWDOWN, SWAPPING, WATCHED_FILE_WAIT};
use crate::recording::usage::{Throttle, Usage};
use crate::recording::{RankRecord, Role, Window};
use crate::units::{bytes, bytes_per_second, counted, duration};

fn rate(windows: &[&Window], field: impl Fn(&Usage) -> Option<f64>) -> Option<f64> {
    Usage::rate(windows.iter().map(|window| &window.usage), field)
}

/// The share of the bytes that the cache did not have.
fn missed(windows: &[&Window]) -> Option<f64> {
    let stored = rate(windows, |usage| usage.storage_bytes)?;
    ratio(stored, rate(windows, |usage| usage.requested_bytes)?.max(stored))
}

pub fn seconds_into(record: &RankRecord, at: f64) -> f64 {
    record.windows.iter().find(|window| window.role == Role::Soak).map_or(0.0, |first| (at - first.usage.at).max(0.0))
}

/// The disk's rate before and after, where it fell while the loader waited for it.
pub fn disk_slowed(change: &Change) -> Option<(f64, f64)> {
    let [before, after] = [&change.before, &change.after].map(|side| rate(side, |usage| usage.storage_bytes));
    let waits = rate(&change.after, |usage| usage.file_wait).is_none_or(|threads| threads >= WATCHED_FILE_WAIT);
    Some((before?, after?)).filter(|&(before, after)| waits && after > 0.0 && before >= SLOWDOWN * after)
}

fn what_moved(evidence: &Evidence, change: &Change) -> Vec<String> {
    let (before, after, recording) = (&change.before[..], &change.after[..], evidence.recording);
    let rise = |field: &dyn Fn(&Usage) -> Option<f64>| Some(rate(after, field)? - rate(before, field)?);
    let hot = |windows: &[&Window]| {
        let load = GpuLoad::busiest(recording, &evidence.facts.model, windows)?;
        Some(load.share_throttled_by(Throttle::Heat)? + load.share_throttled_by(Throttle::Hardware)?)
    };
    let held = |windows: &[&Window]| windows.last()?.usage.memory.loader_bytes;
    let growth =
        held(after).zip(held(&before[..1])).map(|(late, early)| late - early).filter(|&more| more >= MEMORY_GROWTH);
    let cores = rise(&|usage| Some(usage.machine_cpu? - usage.cpu?));
    let traffic = rise(&|usage| Some(usage.device_bytes? - usage.storage_bytes?));
    let crowded = cores >= Some(NEIGHBOURS * recording.machine.usable_cores())
        || traffic
            .zip(rate(after, |usage| usage.storage_bytes))
            .is_some_and(|(theirs, ours)| theirs > NEIGHBOURS * ours.max(4e6));
    let who = recording.neighbours.first().map(|other| format!(" ({}, pid {})", other.name, other.pid));
    let moved = [
        missed(after)
            .zip(missed(before))
            .filter(|(late, early)| late - early >= 0.3)
            .map(|_| "the cache ran out".into()),
        disk_slowed(change)
            .map(|(a, b)| format!("the disk slowed from {} to {}", bytes_per_second(a), bytes_per_second(b))),
        (hot(after) >= Some(GPU_THROTTLED) && hot(before) < Some(GPU_THROTTLED))
            .then(|| "the GPU was throttled".into()),
        growth.map(|more| format!("the loader's memory grew by {}", bytes(more))),
        (rise(&|usage| usage.swapped_in_bytes) >= Some(SWAPPING)).then(|| "the machine began to swap".into()),
        crowded.then(|| format!("another process arrived{}", who.unwrap_or_default())),
    ];
    moved.into_iter().flatten().collect()
}

pub fn summarise(evidence: &Evidence) -> Option<Soak> {
    let windows: Vec<&Window> = evidence.record.windows.iter().filter(|window| window.role == Role::Soak).collect();
    let into = |at| seconds_into(evidence.record, at);
    let seconds = windows.last().map(|last| into(last.usage.at + last.usage.seconds))?;
    let epochs_ended = windows.iter().map(|window| window.times.epoch_end.len() as u64).sum();
    let ends =
        if epochs_ended > 0 { format!(" and {}", counted(epochs_ended as f64, "epoch end")) } else { String::new() };
    let mut summary = format!("In {}{ends}, ", duration(seconds));
    match &evidence.change {
        None => summary += "the pace did not change.",
        Some(change) => {
            let [before, after] =
                [&change.before, &change.after].map(|side| step_time(side).map_or(0.0, |time| time.mean));
            summary += &format!(
                "a batch went from {} to {} after {}",
                duration(before),
                duration(after),
                duration(into(change.at()))
            );
            let moved = what_moved(evidence, change);
            summary += &match (change.slower, moved.is_empty()) {
                (false, _) => ".".into(),
                (true, true) => ". No counter moved with it.".into(),
                (true, false) => format!(", when {}.", moved.join(" and ")),
            };
            summary += " The verdict is about the later part.";
        }
    }
    let point =
        |window: &&Window| Some((into(window.usage.at), ratio(window.times.seconds, window.times.batches as f64)?));
    Some(Soak {
        seconds,
        epochs_ended,
        slowed_at: evidence.change.as_ref().filter(|change| change.slower).map(|change| into(change.at())),
        summary,
        series: windows.iter().filter_map(point).collect(),
    })
}
