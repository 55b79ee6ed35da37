//! What the GPUs did during some windows.

use crate::diagnosis::estimate::{mean, ratio};
use crate::recording::facts::ModelFacts;
use crate::recording::machine::Gpu;
use crate::recording::usage::{GpuReading, Throttle};
use crate::recording::{Recording, Window};

/// NVML averages over up to a second, so earlier readings still show the stage before.
const SETTLING_SECONDS: f64 = 1.0;
/// Windows that are this close belong to one stretch.
const SAME_STRETCH: f64 = 0.1;

pub struct GpuLoad<'a> {
    pub gpu: &'a Gpu,
    pub readings: Vec<GpuReading>,
    /// Of the time: in which the GPU reads as busy though it only waits for other ranks.
    pub waiting: f64,
    /// Of the time: what is no part of the stage, and is left out of the utilisation.
    pub left_out: f64,
}

impl<'a> GpuLoad<'a> {
    /// The GPUs that the model is known to use, else all that it might.
    pub fn of_each(recording: &'a Recording, model: &ModelFacts, spans: &[(f64, f64)]) -> Vec<GpuLoad<'a>> {
        let all = || recording.machine.gpus.iter().enumerate();
        // PyTorch has no UUIDs before 2.5, and sysfs has none. The model's memory then shows where it is.
        let has_grown = |position: usize, gpu: &Gpu| {
            let used = recording.timeline.iter().filter_map(|moment| moment.gpus.get(position)?.memory_used_bytes);
            let growth = used.max().zip(gpu.memory_used_before).map(|(most, before)| most.saturating_sub(before));
            model.peak_gpu_bytes.is_some() && growth >= model.peak_gpu_bytes.map(|bytes| bytes / 2)
        };
        let any_has_grown = all().any(|(position, gpu)| has_grown(position, gpu));
        let is_used = |&(position, gpu): &(usize, &Gpu)| match &gpu.uuid {
            Some(uuid) if !model.gpu_uuids.is_empty() => model.gpu_uuids.contains(uuid),
            _ => !any_has_grown || has_grown(position, gpu),
        };
        let within = |at: f64| spans.iter().any(|&(start, end)| start <= at && at <= end);
        let gpus = all().filter(is_used);
        let load = |(position, gpu)| {
            let moments = recording.timeline.iter().filter(|moment| within(moment.at));
            let readings = moments.filter_map(|moment| moment.gpus.get(position)).copied().collect();
            GpuLoad { gpu, readings, waiting: 0.0, left_out: 0.0 }
        };
        gpus.map(load).collect()
    }

    pub fn busiest(recording: &'a Recording, model: &ModelFacts, windows: &[&Window]) -> Option<GpuLoad<'a>> {
        let loads = GpuLoad::of_each(recording, model, &settled_spans(windows)).into_iter().rev();
        loads.max_by(|a, b| a.utilization().unwrap_or(-1.0).total_cmp(&b.utilization().unwrap_or(-1.0)))
    }

    pub fn utilization(&self) -> Option<f64> {
        let read = mean(self.readings.iter().filter_map(|reading| reading.utilization))?;
        Some(ratio(read - self.waiting, 1.0 - self.left_out)?.clamp(0.0, 1.0))
    }

    pub fn peak_memory_bytes(&self) -> Option<u64> {
        self.readings.iter().filter_map(|reading| reading.memory_used_bytes).max()
    }

    pub fn clock_mhz(&self) -> Option<f64> {
        mean(self.readings.iter().filter_map(|reading| reading.clock_mhz.map(f64::from)))
    }

    pub fn share_throttled_by(&self, reason: Throttle) -> Option<f64> {
        mean(self.readings.iter().filter_map(|reading| Some(f64::from(reading.throttle? == reason))))
    }
}

/// Of the time that these windows cover: in which a replaying loop waited for workers that it does not need.
pub fn share_idle_at_restarts(windows: &[&Window]) -> f64 {
    let span = |window: &&Window| window.usage.seconds + window.held;
    let worked = |Window { times, .. }: &&Window| {
        times.seconds + times.epoch_end.iter().chain(times.pauses.iter().map(|pause| &pause.seconds)).sum::<f64>()
    };
    let held = windows.iter().filter(|window| window.held > 0.0);
    let idle: f64 = held.map(|window| (span(window) - worked(window)).max(0.0)).sum();
    ratio(idle, windows.iter().map(span).sum()).unwrap_or(0.0)
}

/// The stretches that these windows cover, each without its first second.
pub fn settled_spans(windows: &[&Window]) -> Vec<(f64, f64)> {
    let mut stretches: Vec<(f64, f64)> = Vec::new();
    for window in windows {
        let (start, end) = (window.usage.at, window.usage.at + window.usage.seconds + window.held);
        match stretches.last_mut() {
            Some(last) if start - last.1 < SAME_STRETCH => last.1 = end,
            _ => stretches.push((start, end)),
        }
    }
    stretches.into_iter().map(|(start, end)| (start + SETTLING_SECONDS, end)).collect()
}
