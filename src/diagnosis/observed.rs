//! The verdict on a job that was only watched. Counters show which resource is full, and no more.

use super::figures;
use super::findings::{Bottleneck, Findings, Resource, Verdict};
use super::gpu_load::GpuLoad;
use super::thresholds::{CORES_BUSY, GPU_BUSY, GPU_STARVED, SWAPPING, WATCHED_FILE_WAIT};
use crate::recording::Recording;
use crate::recording::facts::ModelFacts;
use crate::recording::usage::Usage;
use crate::units::{bytes_per_second, counted, percent};

/// CPU time is counted in hundredths of a second, and the GPU's over up to a whole one.
const MIN_SECONDS: f64 = 1.5;
const STAGED_RUN: &str = "stallcheck run can tell.";

pub fn diagnose(recording: &Recording) -> Findings {
    let spans: Vec<&Usage> = recording.observed.iter().collect();
    let rate = |field: fn(&Usage) -> Option<f64>| Usage::rate(spans.iter().copied(), field);
    let gpus = GpuLoad::of_each(recording, &ModelFacts::default(), &[(0.0, f64::INFINITY)]);
    // In a container NVML's process ids are the host's, so the job's GPU is known only if one alone is in use.
    let in_use: Vec<&GpuLoad> = gpus.iter().filter(|load| load.gpu.processes_during != Some(0)).collect();
    let sole = in_use.first().copied().filter(|load| in_use.len() == 1 && load.gpu.processes_during <= Some(1));
    let load = figures::load(&spans, &recording.machine, sole);
    let (cores, blocked) = (load.cpu_cores.unwrap_or(0.0), rate(|usage| usage.file_wait).unwrap_or(0.0));
    let remote = recording.data.as_ref().and_then(|data| data.mount.as_ref()).is_some_and(|mount| mount.is_remote());
    let gpu_works = in_use.iter().any(|load| load.utilization() >= Some(GPU_STARVED));
    let unsure = |resource, summary: String| (Bottleneck::Inconclusive, resource, summary);
    let (bottleneck, limited_by, summary) = if spans.iter().map(|span| span.seconds).sum::<f64>() < MIN_SECONDS {
        unsure(None, "The job was watched too briefly to tell.".into())
    } else if let Some(busy) = load.gpu_utilization.filter(|&busy| busy >= GPU_BUSY && cores > 0.05) {
        (Bottleneck::Compute, Some(Resource::Gpu), format!("The GPU is busy {} of the time.", percent(busy)))
    } else if blocked >= WATCHED_FILE_WAIT && rate(|usage| usage.swapped_in_bytes) >= Some(SWAPPING) {
        unsure(Some(Resource::Memory), "The job waits while the machine swaps. Free some memory.".into())
    } else if blocked >= WATCHED_FILE_WAIT && blocked > cores && !gpu_works {
        let delivered = if remote { load.requested_bytes_per_second } else { load.disk_bytes_per_second };
        let delivered =
            delivered.map(|rate| format!(", which arrive at {}", bytes_per_second(rate))).unwrap_or_default();
        let resource = if remote { Resource::Network } else { Resource::Storage };
        (
            Bottleneck::DiskIo,
            Some(resource),
            format!("The job spends more time waiting for files{delivered}, than on the CPU."),
        )
    } else if cores >= CORES_BUSY * recording.machine.usable_cores().min(1.0) && !gpu_works {
        let busy = counted(cores, "core");
        unsure(
            Some(Resource::Cpu),
            format!(
                "The job keeps {busy} busy. Counters cannot show whether with loading or with the model: {STAGED_RUN}"
            ),
        )
    } else {
        unsure(None, format!("No resource is clearly full. {STAGED_RUN}"))
    };
    let mut caveats = vec![
        "Observed, not staged: the job was not touched, so there is no stall share and no gain to predict.".into(),
    ];
    if sole.is_none() && !in_use.is_empty() {
        caveats.push("Several processes use the GPUs, so their load cannot be put down to this job.".into());
    }
    let waits = rate(|usage| usage.file_wait)
        .map(|threads| format!("On average {threads:.1} of its threads were blocked on files."));
    let verdict = Verdict {
        bottleneck,
        limited_by,
        summary,
        caveats,
        evidence: waits.into_iter().collect(),
        ..Verdict::default()
    };
    Findings { verdict, observed: Some(load), ..Findings::default() }
}
