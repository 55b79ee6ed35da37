//! Runs a workload through the stages and records it. The workload only carries out and times.

mod audit;
mod busy_gpu;
mod cold;
mod data_set;
mod inside_step;
pub mod job;
mod nodes;
mod periodic;
pub mod progress;
mod real;
mod schedule;
mod session;
mod sources;
mod startup;
mod stop;
mod sweep;
mod trainers;
mod tuning;
mod waste;
pub mod watch;
mod window_planner;
pub mod workload;

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Result, bail};

use job::Job;
use progress::Progress;
use real::RealHost;
use session::Session;
use stop::Stop;
use workload::Host;

use crate::recording::audit::Audit;
use crate::recording::ending::Status;
use crate::recording::{Engine, Recording};
use crate::samplers::gpu::Gpus;

/// A pre-training pass and a learning-rate search may each come before the training proper.
const MAX_RESELECTIONS: u32 = 3;
/// A node that follows must not give up before its leader.
const FOLLOWERS_GRACE: Duration = Duration::from_secs(20);

const FIX_NEEDS_ONE_NODE: &str = "fix and verify launch the job several times, so they need all ranks under one stallcheck; \
     run it on one machine with torchrun, or use: stallcheck run --tune";

/// `None` on a node that has done its part, since the leading one reports.
pub fn run(job: &Job, progress: &Progress, interrupted: &AtomicBool) -> Result<Option<Recording>> {
    let mut gpus = Gpus::open();
    gpus.look_before_run();
    if let Some(objection) = busy_gpu::before_start(job, gpus.described()) {
        bail!(objection);
    }
    supervise(&RealHost::new(gpus, progress, interrupted), job, progress)
}

/// For a job whose probe options ask for an audit.
pub fn audit(job: &Job, progress: &Progress, interrupted: &AtomicBool) -> Audit {
    progress.begin("checking the results");
    audit::run(&RealHost::new(Gpus::open(), progress, interrupted), job)
}

/// As [`run`], on any host.
pub fn supervise(host: &dyn Host, job: &Job, progress: &Progress) -> Result<Option<Recording>> {
    progress.show("starting", "");
    let mut session = Session::start(host, job, progress)?;
    let launched = session.now();
    let mut outcome = startup::await_ready(&mut session.trainers, job, progress);
    if let Some(named) = startup::with_generator_named(&session.trainers, job, session.now() - launched) {
        drop(session);
        progress.say("The batches come from a generator, which must be wrapped before it runs. Starting again.");
        return supervise(host, &named, progress);
    }
    let began = outcome.is_ok().then(|| session.now());
    if outcome.is_ok() {
        outcome = conduct(&mut session, job);
    }
    if let (Some(nodes), Err(stop)) = (&session.nodes, &outcome) {
        outcome = Err(nodes.blame(&mut session.trainers, stop.clone()));
    }
    if outcome == Err(Stop::Finished) && session.trainers.steps_at_exit > 0 {
        outcome = Err(Stop::FinishedAfter(session.trainers.steps_at_exit));
    }
    let aftermath = session.trainers.workload.kill();
    if let (Err(stop), Some(place)) = (&mut outcome, aftermath.full_disk)
        && *stop != Stop::Interrupted
    {
        *stop = Stop::ScratchFull(place);
    }
    if session.follows() && outcome.is_ok() {
        return Ok(None);
    }

    let (ended, follows) = (session.now(), session.follows());
    let (trainers, mut recording) = (&mut session.trainers, std::mem::take(&mut session.recording));
    if let Err(stop) = outcome {
        recording.ending = stop.ending(&session.stage, aftermath.output);
        let held_back = &trainers.collector.guard.uploads_suppressed;
        let hint = stop.about_guard(&session.stage, held_back, aftermath.training_line.as_deref());
        recording.ending.message = recording.ending.message.map(|message| message + &hint);
    }
    if follows {
        recording.ranks.clear();
    }
    recording.ending.seconds = began.map(|began| ended - began);
    (recording.timeline, recording.neighbours) = (trainers.workload.timeline(), aftermath.neighbours);
    recording.skipped_images = std::mem::take(&mut trainers.collector.skipped_images).into_values().collect();
    trainers.collector.guard.kernel_backed = aftermath.was_locked;
    recording.guard = (job.engine() == Engine::Script).then(|| std::mem::take(&mut trainers.collector.guard));
    if recording.ending.status != Status::Interrupted {
        recording.data = data_set::describe(&*trainers.workload, &recording);
    }
    drop(session);
    sources::note(job, &mut recording);
    if job.tunes() && recording.ending.status == Status::Complete {
        recording.sweep = sweep::run(host, job, &recording, progress);
    }
    if host.is_interrupted() {
        recording.ending.status = Status::Interrupted;
    }
    Ok(Some(recording))
}

fn conduct(session: &mut Session, job: &Job) -> Result<(), Stop> {
    for _ in 0..MAX_RESELECTIONS {
        session.begin();
        let used = session.trainers.members.iter().flat_map(|member| member.facts.model.gpu_uuids.clone());
        if let Some(objection) = busy_gpu::among_those_used(job, &session.recording.machine.gpus, &Vec::from_iter(used))
        {
            return Err(Stop::usage(objection));
        }
        if !matches!(job.goal, job::Goal::Diagnose | job::Goal::Tune) && session.nodes.is_some() {
            return Err(Stop::usage(FIX_NEEDS_ONE_NODE.into()));
        }
        session.trainers.deadline = session.trainers.now() + job.budget();
        let outcome = if session.follows() {
            // For trials on the loader, and on the step.
            let tuning = job.budget() * (1 + u32::from(job.tunes()));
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
