//! Describes how a long run changed over time.

use super::Evidence;
use super::Process;
use super::gpu_load::GpuLoad;
use super::shift::{Shift, step_time};
use crate::diagnosis::estimate::ratio;
use crate::diagnosis::thresholds::*;
use crate::recording::usage::{Throttle, Usage};
use crate::recording::{RankRecord, Role, Window};

#[derive(Debug, Clone, PartialEq)]
pub struct Soak {
    pub seconds: f64,
    pub epochs_ended: u64,
    pub new_pace: Option<NewPace>,
    /// Seconds into the soak, and seconds per batch.
    pub series: Vec<(f64, f64)>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct NewPace {
    /// Seconds into the soak.
    pub at: f64,
    /// Seconds per batch.
    pub before: f64,
    pub after: f64,
    pub slower: bool,
    pub coincided: Vec<Coincidence>,
}

/// A counter that moved when the pace did.
#[derive(Debug, Clone, PartialEq)]
pub enum Coincidence {
    CacheRanOut,
    /// In bytes a second.
    DiskSlowed {
        before: f64,
        after: f64,
    },
    GpuThrottled,
    MemoryGrew {
        bytes: f64,
    },
    Swapping,
    Neighbour(Option<Process>),
}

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
pub fn disk_slowed(shift: &Shift) -> Option<(f64, f64)> {
    let [before, after] = [&shift.before, &shift.after].map(|side| rate(side, |usage| usage.storage_bytes));
    let waits = rate(&shift.after, |usage| usage.file_wait).is_none_or(|threads| threads >= WATCHED_FILE_WAIT);
    Some((before?, after?)).filter(|&(before, after)| waits && after > 0.0 && before >= SLOWDOWN * after)
}

fn what_moved(evidence: &Evidence, shift: &Shift) -> Vec<Coincidence> {
    let (before, after, recording) = (&shift.before[..], &shift.after[..], evidence.recording);
    let rise = |field: &dyn Fn(&Usage) -> Option<f64>| Some(rate(after, field)? - rate(before, field)?);
    let hot = |windows: &[&Window]| {
        let load = GpuLoad::busiest(recording, &evidence.facts.model, windows)?;
        Some(load.share_throttled_by(Throttle::Heat)? + load.share_throttled_by(Throttle::Hardware)?)
    };
    let held = |windows: &[&Window]| windows.last()?.usage.memory.loader_bytes;
    let growth =
        held(after).zip(held(&before[..1])).map(|(late, early)| late - early).filter(|&more| more >= MEMORY_GROWTH.0);
    let cores = rise(&|usage| Some(usage.machine_cpu? - usage.cpu?));
    let traffic = rise(&|usage| Some(usage.device_bytes? - usage.storage_bytes?));
    let crowded = cores >= Some(NEIGHBOURS * recording.machine.usable_cores())
        || traffic
            .zip(rate(after, |usage| usage.storage_bytes))
            .is_some_and(|(theirs, ours)| theirs > NEIGHBOURS * ours.max(QUIET_DISK));
    let more_misses = missed(after).zip(missed(before)).map(|(late, early)| late - early);
    let throttled = hot(after) >= Some(GPU_THROTTLED) && hot(before) < Some(GPU_THROTTLED);
    let moved = [
        (more_misses >= Some(CACHE_RAN_OUT)).then_some(Coincidence::CacheRanOut),
        disk_slowed(shift).map(|(before, after)| Coincidence::DiskSlowed { before, after }),
        throttled.then_some(Coincidence::GpuThrottled),
        growth.map(|bytes| Coincidence::MemoryGrew { bytes }),
        (rise(&|usage| usage.swapped_in_bytes) >= Some(SWAPPING)).then_some(Coincidence::Swapping),
        crowded.then(|| Coincidence::Neighbour(recording.neighbours.first().map(Process::from))),
    ];
    moved.into_iter().flatten().collect()
}

pub fn summarise(evidence: &Evidence) -> Option<Soak> {
    let windows: Vec<&Window> = evidence.record.windows.iter().filter(|window| window.role == Role::Soak).collect();
    let into = |at| seconds_into(evidence.record, at);
    let seconds = windows.last().map(|last| into(last.usage.at + last.usage.seconds))?;
    let epochs_ended = windows.iter().map(|window| window.times.epoch_end.len() as u64).sum();
    let new_pace = evidence.shift.as_ref().map(|shift| {
        let [before, after] = [&shift.before, &shift.after].map(|side| step_time(side).map_or(0.0, |time| time.mean));
        NewPace { at: into(shift.at()), before, after, slower: shift.slower, coincided: what_moved(evidence, shift) }
    });
    let point =
        |window: &&Window| Some((into(window.usage.at), ratio(window.times.seconds, window.times.batches as f64)?));
    Some(Soak { seconds, epochs_ended, new_pace, series: windows.iter().filter_map(point).collect() })
}
