//! The verdict on a job that was only watched. Counters show which resource is full, and no more.

use super::caveats::{Caveat, Ground};
use super::headline::{Headline, Summary};
use super::stages;
use super::{Diagnosis, Grade, Resource};
use crate::diagnosis::case::verdict::Bottleneck;
use crate::diagnosis::evidence::gpu_load::GpuLoad;
use crate::diagnosis::thresholds::*;
use crate::recording::Recording;
use crate::recording::facts::ModelFacts;
use crate::recording::usage::Usage;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Observation {
    TooBrief,
    GpuBusy {
        utilization: f64,
    },
    Swapping,
    WaitsForFiles {
        bytes_per_second: Option<f64>,
    },
    /// Whether with loading or with the model, counters cannot show.
    CpuBusy {
        cores: f64,
    },
    NothingFull,
}

pub fn diagnose(recording: &Recording) -> Diagnosis {
    let spans: Vec<&Usage> = recording.observed.iter().collect();
    let rate = |field: fn(&Usage) -> Option<f64>| Usage::rate(spans.iter().copied(), field);
    let gpus = GpuLoad::of_each(recording, &ModelFacts::default(), &[(0.0, f64::INFINITY)]);
    // In a container NVML's process ids are the host's, so the job's GPU is known only if one alone is in use.
    let in_use: Vec<&GpuLoad> = gpus.iter().filter(|load| load.gpu.processes_during != Some(0)).collect();
    let sole = in_use.first().copied().filter(|load| in_use.len() == 1 && load.gpu.processes_during <= Some(1));
    let load = stages::load(&spans, &recording.machine, sole);
    let (cores, blocked) = (load.cpu_cores.unwrap_or(0.0), rate(|usage| usage.file_wait).unwrap_or(0.0));
    let remote =
        recording.data.as_ref().and_then(|data| data.mount.as_ref()).is_some_and(|mount| mount.kind.is_remote());
    let gpu_works = in_use.iter().any(|load| load.utilization() >= Some(GPU_STARVED));
    let observation = if spans.iter().map(|span| span.seconds).sum::<f64>() < WATCHED_SECONDS {
        Observation::TooBrief
    } else if let Some(utilization) = load.gpu_utilization.filter(|&busy| busy >= GPU_BUSY && cores > WATCHED_AWAKE) {
        Observation::GpuBusy { utilization }
    } else if blocked >= WATCHED_FILE_WAIT && rate(|usage| usage.swapped_in_bytes) >= Some(SWAPPING) {
        Observation::Swapping
    } else if blocked >= WATCHED_FILE_WAIT && blocked > cores && !gpu_works {
        let bytes_per_second = if remote { load.requested_bytes_per_second } else { load.disk_bytes_per_second };
        Observation::WaitsForFiles { bytes_per_second }
    } else if cores >= CORES_BUSY * recording.machine.usable_cores().min(1.0) && !gpu_works {
        Observation::CpuBusy { cores }
    } else {
        Observation::NothingFull
    };
    let (bottleneck, limited_by) = match observation {
        Observation::TooBrief | Observation::NothingFull => (Bottleneck::Inconclusive, None),
        Observation::GpuBusy { .. } => (Bottleneck::Compute, Some(Resource::Gpu)),
        Observation::Swapping => (Bottleneck::Inconclusive, Some(Resource::Memory)),
        Observation::WaitsForFiles { .. } if remote => (Bottleneck::DiskIo, Some(Resource::Network)),
        Observation::WaitsForFiles { .. } => (Bottleneck::DiskIo, Some(Resource::Storage)),
        Observation::CpuBusy { .. } => (Bottleneck::Inconclusive, Some(Resource::Cpu)),
    };
    let mut caveats = vec![Caveat::OnlyObserved];
    if sole.is_none() && !in_use.is_empty() {
        caveats.push(Caveat::GpusShared);
    }
    let blocked_threads = rate(|usage| usage.file_wait).map(|threads| Ground::BlockedOnFiles { threads });
    let headline = Headline {
        grade: Grade::Observed,
        bottleneck,
        limited_by,
        summary: Summary::Observed(observation),
        caveats,
        grounds: blocked_threads.into_iter().collect(),
        ..Headline::default()
    };
    Diagnosis { headline, observed: Some(load), ..Diagnosis::default() }
}
