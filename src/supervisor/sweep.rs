//! `--tune` on a built-in model: other batch sizes and mixed precision.
//!
//! Each gets a launch of its own, since a process that ran out of memory is in no state to be timed.

use std::time::Duration;

use super::job::{Job, Training};
use super::progress::Progress;
use super::session::{Command, Session};
use super::startup;
use super::stop::Stop;
use super::window_planner::Block;
use super::workload::Host;
use crate::diagnosis::estimate::ratio;
use crate::protocol::Fault;
use crate::recording::timing::Stage;
use crate::recording::{Recording, Role, SweepPoint};
use crate::trainer::Options;

const WINDOW: f64 = 0.5;

/// The run's own settings come first.
pub fn run(host: &dyn Host, job: &Job, recording: &Recording, progress: &Progress) -> Vec<SweepPoint> {
    let (Training::Images { options, engine }, Some(record)) = (&job.training, recording.ranks.first()) else {
        return Vec::new();
    };
    let (own, model) = (options.batch_size, &record.facts.model);
    let mut wanted = vec![(own, options.amp)];
    wanted
        .extend((!options.amp && model.devices.iter().any(|device| device.starts_with("cuda"))).then_some((own, true)));
    wanted.extend([own / 2, 2 * own, 4 * own].into_iter().filter(|&size| size > 1).map(|size| (size, options.amp)));
    let (deadline, mut points) = (host.now() + job.budget(), Vec::<SweepPoint>::new());
    for (batch_size, amp) in wanted.into_iter().take_while(|_| !host.is_interrupted()) {
        let mut point = SweepPoint { batch_size, amp, ..SweepPoint::default() };
        // A GPU refuses memory that it lacks. The system would swap, or kill some other program.
        let needed = points
            .first()
            .and_then(|first| first.peak_memory_bytes)
            .map(|bytes| bytes * u64::from(batch_size) / u64::from(own));
        point.failure = if points
            .iter()
            .any(|other| other.failure.is_some() && other.amp == amp && other.batch_size < batch_size)
        {
            Some("skipped: a smaller batch did not work".into())
        } else if !model.is_on_gpu() && needed > Some(recording.machine.usable_memory_bytes) {
            Some("skipped: it would not fit in memory".into())
        } else {
            let training =
                Training::Images { options: Options { batch_size, amp, ..options.clone() }, engine: *engine };
            measure(host, &Job { training, ..job.clone() }, &mut point, deadline, progress).err()
        };
        points.push(point);
    }
    points
}

fn measure(
    host: &dyn Host,
    job: &Job,
    point: &mut SweepPoint,
    deadline: Duration,
    progress: &Progress,
) -> Result<(), String> {
    if host.now() > deadline {
        return Err("skipped: the budget ran out".into());
    }
    let label = format!("batch size {}{}", point.batch_size, if point.amp { " with --amp" } else { "" });
    progress.begin(&label);
    let mut session = Session::start(host, job, progress).map_err(|error| error.to_string())?;
    session.trainers.deadline = deadline;
    let block = |role| Block { label: &label, ..Block::of(Stage::CachedBatch, role, WINDOW) };
    let mut time = || {
        startup::await_ready(&mut session.trainers, job, progress)?;
        session.begin();
        session.command(Command::Introduce)?;
        session.window(&block(Role::LeadIn), 2, 0)?;
        session.let_workers_rest()?;
        session.block(&block(Role::Measured), 3)
    };
    time().map_err(|stop| match stop {
        Stop::Failed { fault: Fault::OutOfMemory, .. } | Stop::Exited { signal: Some(9), .. } => "out of memory".into(),
        Stop::OutOfTime(_) | Stop::Hung(_) => "skipped: the budget ran out".into(),
        other => other.ending(&label, Vec::new()).message.unwrap_or_default(),
    })?;
    let (record, timeline) = (session.record(), session.trainers.workload.timeline());
    let timed = || record.windows.iter().filter(|window| window.role == Role::Measured);
    let batches: u64 = timed().map(|window| window.times.batches).sum();
    point.samples_per_second =
        ratio((batches * u64::from(point.batch_size)) as f64, timed().map(|window| window.times.seconds).sum());
    let ours =
        session.recording.machine.gpus.iter().position(|gpu| gpu.uuid.as_ref() == record.facts.model.gpu_uuids.first());
    let on_gpu = || timeline.iter().filter_map(|moment| moment.gpus.get(ours?)?.memory_used_bytes).max();
    point.peak_memory_bytes = match record.facts.model.is_on_gpu() {
        true => on_gpu().or(record.facts.model.peak_gpu_bytes),
        false => session.trainers.workload.peak_memory_bytes(session.trainers.members[0].pid),
    };
    Ok(())
}
