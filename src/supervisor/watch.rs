//! `stallcheck watch`: samples a job that is already running, without touching it.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::data_set::DataFiles;
use super::progress::Progress;
use crate::recording::ending::{Ending, Status};
use crate::recording::usage::Usage;
use crate::recording::{Engine, Recording};
use crate::samplers::gpu::Gpus;
use crate::samplers::processes::{Neighbours, Processes, command_of, is_alive};
use crate::samplers::{Sampler, machine};
use crate::units::{bytes_per_second, counted, percent};

const SPAN: Duration = Duration::from_millis(500);
/// Beyond this, neighbouring spans are joined.
const MAX_SPANS: usize = 1024;

pub fn watch(pid: u32, length: Duration, progress: &Progress, interrupted: &AtomicBool) -> Result<Recording> {
    let command = Processes::with_commands().living(pid).map(command_of);
    let command =
        command.with_context(|| format!("no process has the id {pid}; find it with ps, nvidia-smi or Task Manager"))?;
    let mut recording =
        Recording { engine: Engine::Observed, command, machine: machine::describe(), ..Recording::default() };
    let (sampler, neighbours, began) = (Sampler::start(pid, Gpus::open()), Neighbours::start(), Instant::now());
    let (mut last, mut files) = (sampler.totals(), None);
    sampler.update(&mut recording.machine);
    while began.elapsed() < length {
        std::thread::sleep(SPAN.min(length.saturating_sub(began.elapsed())));
        let now = sampler.totals();
        // The counters of a tree that has gone say nothing.
        if !is_alive(pid) {
            let message = Some("the job ended while it was being watched.".into());
            recording.ending = Ending { status: Status::ScriptEnded, message, ..Ending::default() };
            break;
        }
        let span = now.since(&std::mem::replace(&mut last, now.clone()));
        progress.show("watching", &live_line(&span, &sampler));
        recording.observed.push(span);
        if recording.observed.len() >= MAX_SPANS {
            recording.observed =
                recording.observed.chunks_exact(2).map(|pair| pair[0].zip(&pair[1], |a, b| a + b)).collect();
        }
        if files.is_none() {
            files = DataFiles::find(&sampler.sightings(), Path::new("/proc"));
            sampler.retarget(|targets| {
                targets.device = files.as_ref().and_then(|files| files.mount.as_ref()?.device.clone())
            });
        }
        if interrupted.load(Ordering::Relaxed) {
            recording.ending.status = Status::Interrupted;
            break;
        }
    }
    if is_alive(pid) {
        sampler.update(&mut recording.machine);
    }
    recording.ending.seconds = Some(began.elapsed().as_secs_f64());
    (recording.timeline, recording.neighbours) = (sampler.timeline(), neighbours.busiest(pid));
    recording.data = DataFiles::find(&sampler.sightings(), Path::new("/proc")).map(|files| files.describe(None, None));
    Ok(recording)
}

fn live_line(span: &Usage, sampler: &Sampler) -> String {
    let cpu = Usage::rate([span], |usage| usage.cpu).map(|cores| format!("CPU {}", counted(cores, "core")));
    let disk = Usage::rate([span], |usage| usage.storage_bytes.or(usage.requested_bytes));
    let gpus = sampler.timeline().pop().map(|moment| moment.gpus).unwrap_or_default();
    let gpus = gpus.iter().filter_map(|gpu| Some(format!("GPU {}", percent(gpu.utilization?))));
    cpu.into_iter()
        .chain(disk.map(|rate| format!("disk {}", bytes_per_second(rate))))
        .chain(gpus)
        .collect::<Vec<_>>()
        .join(", ")
}
