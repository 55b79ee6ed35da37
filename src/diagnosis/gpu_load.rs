//! What the GPUs did during some windows.

use super::estimate::mean;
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
}

impl<'a> GpuLoad<'a> {
    /// The GPUs that the model is known to use, else all that it might.
    pub fn of_each(recording: &'a Recording, model: &ModelFacts, spans: &[(f64, f64)]) -> Vec<GpuLoad<'a>> {
        let is_used = |gpu: &Gpu| match &gpu.uuid {
            Some(uuid) if !model.gpu_uuids.is_empty() => model.gpu_uuids.contains(uuid),
            _ => true,
        };
        let within = |at: f64| spans.iter().any(|&(start, end)| start <= at && at <= end);
        let gpus = recording.machine.gpus.iter().enumerate().filter(|(_, gpu)| is_used(gpu));
        let load = |(position, gpu)| {
            let moments = recording.timeline.iter().filter(|moment| within(moment.at));
            GpuLoad { gpu, readings: moments.filter_map(|moment| moment.gpus.get(position)).copied().collect() }
        };
        gpus.map(load).collect()
    }

    pub fn busiest(recording: &'a Recording, model: &ModelFacts, windows: &[&Window]) -> Option<GpuLoad<'a>> {
        let loads = GpuLoad::of_each(recording, model, &settled_spans(windows)).into_iter().rev();
        loads.max_by(|a, b| a.utilization().unwrap_or(-1.0).total_cmp(&b.utilization().unwrap_or(-1.0)))
    }

    pub fn utilization(&self) -> Option<f64> {
        mean(self.readings.iter().filter_map(|reading| reading.utilization))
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

/// The stretches that these windows cover, each without its first second.
pub fn settled_spans(windows: &[&Window]) -> Vec<(f64, f64)> {
    let mut stretches: Vec<(f64, f64)> = Vec::new();
    for usage in windows.iter().map(|window| &window.usage) {
        match stretches.last_mut() {
            Some(last) if usage.at - last.1 < SAME_STRETCH => last.1 = usage.at + usage.seconds,
            _ => stretches.push((usage.at, usage.at + usage.seconds)),
        }
    }
    stretches.into_iter().map(|(start, end)| (start + SETTLING_SECONDS, end)).collect()
}
