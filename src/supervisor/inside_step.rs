//! What comes after the verdict is settled: trials on the step, and the profilers, which disturb what follows them.

use std::time::Duration;

use super::job::Job;
use super::session::{Command, Session};
use super::stop::Stop;
use super::tuning;
use super::window_planner::Block;
use crate::diagnosis::case::step_trials;
use crate::diagnosis::case::verdict::Bottleneck;
use crate::diagnosis::case::verdict::judge;
use crate::diagnosis::evidence::Evidence;
use crate::protocol::Order;
use crate::recording::timing::Stage;
use crate::recording::{Engine, Role};

/// Seconds of steps for the modules' clock, and the most steps.
const MODULE_TIMING: (f64, f64) = (0.4, 50.0);
/// One step alone is noisy, so it takes this many if they fit into these seconds.
const SEVERAL_STEPS: (f64, f64) = (5.0, 1.5);
/// The profilers are given up after these seconds, on top of this many steps. Under them a step takes up to twice as long.
const PROFILERS_PATIENCE: (f64, f64) = (5.0, 6.0);
/// Seconds of steps in a trace, the fewest steps and the most, and the seconds for reading its events.
const TRACE: (f64, f64, f64, f64) = (1.0, 3.0, 8.0, 60.0);

/// False if the script did not get through it, and takes no more orders. The verdict stands either way.
pub fn look(session: &mut Session, job: &Job) -> Result<bool, Stop> {
    if job.searched().is_some() {
        tuning::find_edits(session)?;
    }
    match tuning::try_step_changes(session, job).and_then(|()| dissect(session, job)).and_then(|()| trace(session, job))
    {
        Ok(()) => Ok(true),
        Err(Stop::Interrupted) => Err(Stop::Interrupted),
        Err(_) => Ok(false),
    }
}

fn dissect(session: &mut Session, job: &Job) -> Result<(), Stop> {
    // The next launch looks at the step as it is with these.
    if job.searched().is_some() && !step_trials::winners(&session.recording).is_empty() {
        return Ok(());
    }
    let evidence = Evidence::of_job(&session.recording);
    let is_compute = evidence.is_some_and(|evidence| judge(&evidence).ruling.bottleneck() == Bottleneck::Compute);
    let step = session.step_seconds().max(1e-6);
    let patience = PROFILERS_PATIENCE.0 + PROFILERS_PATIENCE.1 * step * session.steps_per_update();
    if !(is_compute && session.record().facts.model.step.has_modules) || 3.0 * step > session.time_left() {
        return Ok(());
    }
    session.let_workers_rest()?;
    let several = SEVERAL_STEPS.0.min(SEVERAL_STEPS.1 / step);
    let steps = (MODULE_TIMING.0 / step).max(several).clamp(1.0, MODULE_TIMING.1) as u64;
    within(session, "inside the model", patience, Order::Dissect { steps })
}

fn trace(session: &mut Session, job: &Job) -> Result<(), Stop> {
    if !job.trace || job.engine() == Engine::Tch {
        return Ok(());
    }
    let (seconds, fewest, most, reading) = TRACE;
    let step = session.seconds_per_batch(Stage::FullStep, None);
    // The first batches were made ahead, so the loader shows only after them.
    let block = Block::of(Stage::FullStep, Role::LeadIn, 0.0);
    session.lead_in(&block, false)?;
    let steps = (seconds / step).clamp(fewest, most);
    within(session, "trace", reading + 2.0 * steps * step, Order::Trace { steps: steps as u64 }).inspect_err(|stop| {
        // The report will not say it, since the verdict stands.
        stop.ending("the trace", Vec::new()).message.iter().for_each(|why| session.progress.say(why));
    })
}

pub fn within(session: &mut Session, label: &str, seconds: f64, order: Order) -> Result<(), Stop> {
    session.progress.show(label, "");
    let (began, left) = (session.trainers.now(), Duration::from_secs_f64(session.time_left()));
    session.trainers.deadline = began + Duration::from_secs_f64(seconds);
    session.command(Command::Task(order))?;
    session.trainers.deadline = session.trainers.now() + left;
    Ok(())
}
