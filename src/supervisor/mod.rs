//! Runs a workload through the stages and records it. The workload only carries out and times.

mod collector;
mod data_set;
mod heartbeats;
mod inbox;
pub mod job;
mod nodes;
pub mod progress;
mod schedule;
mod session;
mod startup;
mod stop;
mod sweep;
mod trainers;
mod tuning;
pub mod watch;
mod window_planner;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;

use job::Job;
use progress::Progress;
use session::Session;
use stop::Stop;

use crate::diagnosis::evidence::Evidence;
use crate::diagnosis::verdict::judge;
use crate::recording::ending::Status;
use crate::recording::{Engine, Recording};
use crate::samplers::gpu::Gpus;
use crate::samplers::processes::Neighbours;
use data_set::DataFiles;

/// A pre-training pass and a learning-rate search may each come before the training proper.
const MAX_RESELECTIONS: u32 = 3;
/// A node that follows must not give up before its leader.
const FOLLOWERS_GRACE: Duration = Duration::from_secs(20);

/// `None` on a node that has done its part, since the leading one reports.
pub fn run(job: &Job, progress: &Progress, interrupted: &AtomicBool) -> Result<Option<Recording>> {
    let mut gpus = Gpus::open();
    gpus.look_before_run();
    startup::refuse_busy_gpu(job, gpus.described())?;
    progress.show("starting", "");
    let mut session = Session::start(job, gpus, progress, interrupted)?;
    let mut outcome = startup::await_ready(&mut session.trainers, job, progress);
    let (began, neighbours) = (outcome.is_ok().then(Instant::now), Neighbours::start());
    if outcome.is_ok() {
        outcome = conduct(&mut session, job);
    }
    if let (Some(nodes), Err(stop)) = (&session.nodes, &outcome) {
        outcome = Err(nodes.blame(&mut session.trainers, stop.clone()));
    }
    if let (Err(stop), Some(place)) = (&mut outcome, session.trainers.workload.full_disk())
        && *stop != Stop::Interrupted
    {
        *stop = Stop::ScratchFull(place.display().to_string());
    }
    let busiest = neighbours.busiest(session.trainers.workload.root());
    session.trainers.workload.kill();
    if session.follows() && outcome.is_ok() {
        return Ok(None);
    }

    let (files, follows) = (session.data_files(), session.follows());
    let (trainers, mut recording) = (&mut session.trainers, std::mem::take(&mut session.recording));
    if let Err(stop) = outcome {
        recording.ending = stop.ending(&session.stage, trainers.workload.output.lines());
    }
    if follows {
        recording.ranks.clear();
    }
    recording.ending.seconds = began.map(|began| began.elapsed().as_secs_f64());
    (recording.timeline, recording.neighbours) = (trainers.sampler.timeline(), busiest);
    recording.skipped_images = std::mem::take(&mut trainers.collector.skipped_images).into_values().collect();
    recording.guard = (job.engine() == Engine::Script).then(|| std::mem::take(&mut trainers.collector.guard));
    drop(session);
    if recording.ending.status != Status::Interrupted {
        recording.data = files.map(|files| describe_data(&files, &recording));
    }
    if job.tune && recording.ending.status == Status::Complete {
        recording.sweep = sweep::run(job, &recording, progress, interrupted);
    }
    if interrupted.load(Ordering::Relaxed) {
        recording.ending.status = Status::Interrupted;
    }
    Ok(Some(recording))
}

fn conduct(session: &mut Session, job: &Job) -> Result<(), Stop> {
    for _ in 0..MAX_RESELECTIONS {
        session.begin();
        session.trainers.deadline = Instant::now() + job.budget();
        let outcome = if session.follows() {
            let tuning = if job.tune { job.budget() } else { Duration::ZERO };
            session.trainers.deadline += job.soak.unwrap_or_default() + tuning + FOLLOWERS_GRACE;
            session.follow()
        } else {
            schedule::measure(session, job)
        };
        if outcome != Err(Stop::Reselected) {
            return outcome;
        }
    }
    Err(Stop::Reselected)
}

fn describe_data(files: &DataFiles, recording: &Recording) -> crate::recording::machine::DataSet {
    let Some(evidence) = Evidence::of_job(recording) else { return files.describe(None, None) };
    let ranks = recording.ranks.len() as f64;
    let opens = evidence.boundary.batches_per_epoch.map(|batches| batches * evidence.loading.files * ranks);
    // Timing the tuned decoder takes a moment, and matters only where the loader does.
    let size = evidence.facts.loader.image_size().filter(|_| judge(&evidence).ruling.is_data_side());
    files.describe(opens.filter(|&opens| opens >= 1.0), size.map(|(width, height)| (width * height).isqrt() as u32))
}
