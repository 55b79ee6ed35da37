//! From the launch to the first batch.

use std::collections::HashSet;
use std::time::Duration;

use super::job::{Job, Training};
use super::progress::Progress;
use super::stop::{NoLoader, Stop};
use super::trainers::{TICK, Trainers};
use crate::launch::probe::ProbeOptions;
use crate::recording::Engine;
use crate::recording::facts::Place;

const LOOK_EVERY: Duration = Duration::from_millis(300);
const HINT_AFTER: Duration = Duration::from_secs(20);
const SLOW_START: Duration = Duration::from_secs(240);
/// Seconds. A start that takes no longer is worth repeating for better evidence.
const QUICK_START: f64 = 60.0;
/// A function with this share of the time is `main` or a slow part of the start, and no loader.
const NEVER_RETURNS: f64 = 0.99;
/// Imports read more than this many bytes in this time, even on a crowded machine.
const STILL_READING: (f64, Duration) = (100e3, Duration::from_secs(10));

/// Whether a start is getting anywhere, by what it reads.
pub struct ReadProgress {
    began: Duration,
    bytes: f64,
    checked_at: Duration,
    last_seen: Duration,
}

impl ReadProgress {
    pub fn from(began: Duration) -> ReadProgress {
        ReadProgress { began, bytes: 0.0, checked_at: began, last_seen: began }
    }

    fn goes_on(&self) -> bool {
        self.last_seen == self.checked_at
    }

    pub fn is_overdue(&mut self, trainers: &Trainers, job: &Job) -> bool {
        let now = trainers.now();
        if now - self.checked_at >= STILL_READING.1 {
            let totals = trainers.workload.totals();
            let bytes = totals.requested_bytes.or(totals.storage_bytes).unwrap_or(0.0);
            let last_seen = if bytes - self.bytes >= STILL_READING.0 { now } else { self.last_seen };
            *self = ReadProgress { bytes, checked_at: now, last_seen, ..*self };
        }
        now - self.last_seen > job.longest_pause() || now - self.began > job.longest_start()
    }
}

/// A running generator cannot be replayed. Where starting is quick, this is the job that wraps it from the start.
pub fn with_generator_named(trainers: &Trainers, job: &Job, started_in: f64) -> Option<Job> {
    let ([member], Training::Script { command, options }) = (&trainers.members[..], &job.training) else { return None };
    let loader = member.facts.loader.generator.clone().filter(|_| options.loader.is_none())?;
    let options = ProbeOptions { loader: Some(loader), loader_was_found: true, ..options.clone() };
    let training = Training::Script { command: command.clone(), options };
    (member.rank.supervisors <= 1 && started_in <= QUICK_START).then(|| Job { training, ..job.clone() })
}

/// Returns once every rank here has a batch in hand.
pub fn await_ready(trainers: &mut Trainers, job: &Job, progress: &Progress) -> Result<(), Stop> {
    let (began, keeper) = (trainers.now(), trainers.workload.keeper());
    let (mut probed, mut looked_at, mut hinted) = (HashSet::new(), began, false);
    let (mut has_said_where, mut has_said_slow) = (false, false);
    let mut suspect = (String::new(), began);
    let mut reading = ReadProgress::from(began);
    while !trainers.members.are_complete() {
        let is_quiet = !trainers.handle_next(TICK)?;
        let waited = trainers.now() - began;
        probed.extend(trainers.connected.iter().copied().filter(|&pid| pid != keeper));
        let no_loader = |why| Err(Stop::NoLoader { why, candidates: trainers.candidates.clone() });
        if is_quiet && trainers.command_ended && trainers.connected.iter().all(|&pid| pid == keeper) {
            return if trainers.steps_at_exit > 0 { Err(Stop::Finished) } else { no_loader(NoLoader::Ended) };
        }
        if reading.goes_on() && waited > SLOW_START && !has_said_slow {
            progress.say("Still starting, and still reading data. This may go on for an hour; Ctrl-C stops it.");
            has_said_slow = true;
        }
        if reading.is_overdue(trainers, job) {
            return no_loader(NoLoader::TimedOut(trainers.starting_at.as_ref().map(Place::to_string)));
        }
        if job.engine() == Engine::Script && trainers.now() - looked_at > LOOK_EVERY {
            looked_at = trainers.now();
            if let Some(command) = trainers.workload.find_unprobed(&probed) {
                return Err(Stop::Unprobed(command));
            }
            if probed.is_empty() && waited > (job.longest_pause() / 16).max(Duration::from_secs(10)) {
                return Err(Stop::Unprobed("the command".into()));
            }
        }
        let likely = trainers.candidates.first().filter(|candidate| candidate.share < NEVER_RETURNS);
        // A slow start passes through one function after another.
        if likely.is_none_or(|likely| likely.name != suspect.0) {
            suspect = (likely.map(|likely| likely.name.clone()).unwrap_or_default(), trainers.now());
        }
        if let Some(likely) = likely.filter(|_| !hinted && trainers.now() - suspect.1 > HINT_AFTER) {
            progress.say(&format!("No loader yet. If {0} makes the batches, stop and add: --loader {0}", likely.name));
            hinted = true;
        }
        let is_silent = likely.is_none() && !reading.goes_on() && waited > HINT_AFTER;
        if let Some(place) = trainers.starting_at.as_ref().filter(|_| is_silent && !has_said_where) {
            progress.say(&format!("No training yet. The script is at {place}. If it stays there, check its data."));
            has_said_where = true;
        }
    }
    trainers.workload.begin_training(&trainers.members.pids());
    Ok(())
}
