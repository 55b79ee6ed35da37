//! Waits for a launch that checks results. The probe needs no orders for it.

use std::collections::HashSet;
use std::time::Duration;

use super::job::Job;
use super::startup::ReadProgress;
use super::stop::Stop;
use super::trainers::{TICK, Trainers};
use super::workload::Host;
use crate::protocol::Fault;
use crate::recording::audit::{Audit, Transcript};

const STAGE: &str = "the check of the results";
/// One rank may wait for ever for another that has finished.
const TIME_FOR_OTHER_RANKS: Duration = Duration::from_secs(30);
const LOOK_EVERY: Duration = Duration::from_millis(300);
const TIME_TO_COMPILE: Duration = Duration::from_secs(240);
/// In budgets, on top of the time to start and to compile.
const MOST_TIME: u32 = 3;

/// What the processes of the launch have said.
#[derive(Default)]
pub struct AuditLog {
    /// Whether a PyTorch loader or optimizer has been seen.
    pub has_begun: bool,
    /// The processes that have updated weights.
    pub training: HashSet<u32>,
    /// Each transcript's process and file, and whether that process trained.
    pub transcripts: Vec<(u32, String, bool)>,
}

pub fn run(host: &dyn Host, job: &Job) -> Audit {
    let mut trainers = match Trainers::start(host, job) {
        Ok(trainers) => trainers,
        Err(error) => return Audit::GivenUp(format!("{error:#}")),
    };
    let outcome = await_transcripts(&mut trainers, job);
    let (log, output) = (&trainers.audit, Vec::new);
    let trained = log.transcripts.iter().any(|(.., trains)| *trains);
    let files = log.transcripts.iter().filter(|(.., trains)| *trains == trained);
    let read: anyhow::Result<Vec<Transcript>> =
        files.map(|(_, path, _)| Ok(serde_json::from_slice(&std::fs::read(path)?)?)).collect();
    let printed = trainers.workload.kill().output;
    match (outcome, read) {
        (Err(Stop::Interrupted), _) => Audit::Interrupted,
        (_, Err(error)) => Audit::GivenUp(format!("cannot read what the probe wrote down: {error:#}")),
        (Err(stop @ Stop::Failed { fault: Fault::Probe, .. }), _) => {
            Audit::GivenUp(stop.ending(STAGE, output()).last_words())
        }
        (outcome, Ok(mut ranks)) if !ranks.is_empty() && (trained || outcome.is_ok() || ranks[0].error.is_some()) => {
            ranks.sort_by_key(|transcript| transcript.rank);
            Audit::Done(ranks)
        }
        (Ok(()), _) => Audit::GivenUp("the script ended without training".into()),
        (Err(stop @ Stop::Exited { .. }), _) => Audit::Crashed(stop.ending(STAGE, printed).last_words()),
        (Err(stop), _) => Audit::GivenUp(stop.ending(STAGE, output()).last_words()),
    }
}

fn await_transcripts(trainers: &mut Trainers, job: &Job) -> Result<(), Stop> {
    let (keeper, mut probed, mut looked_at) = (trainers.workload.keeper(), HashSet::new(), trainers.now());
    let (mut reading, mut deadline) = (ReadProgress::from(trainers.now()), Duration::MAX);
    loop {
        let is_quiet = !trainers.handle_next(TICK)?;
        probed.extend(trainers.connected.iter().copied());
        let (log, now) = (&trainers.audit, trainers.now());
        let has_answered = |pid: &u32| log.transcripts.iter().any(|(from, ..)| from == pid);
        if log.has_begun {
            deadline = deadline.min(now + TIME_TO_COMPILE + job.budget() * MOST_TIME);
        }
        if log.training.iter().any(has_answered) {
            deadline = deadline.min(now + TIME_FOR_OTHER_RANKS);
        }
        let are_done = !log.training.is_empty() && log.training.iter().all(has_answered);
        if are_done || (is_quiet && trainers.command_ended && trainers.connected.iter().all(|&pid| pid == keeper)) {
            return Ok(());
        }
        // A launcher that is held back cannot say how its script ended.
        if is_quiet
            && !log.training.is_empty()
            && log.training.iter().all(|pid| has_answered(pid) || !trainers.connected.contains(pid))
        {
            trainers.listen_for(10 * TICK)?;
            return Err(Stop::Exited { who: "the script".into(), code: None, signal: None });
        }
        if now > deadline || (!log.has_begun && reading.is_overdue(trainers, job)) {
            return Err(Stop::OutOfTime(None));
        }
        if log.training.is_empty() && now - looked_at > LOOK_EVERY {
            looked_at = now;
            trainers.workload.find_unprobed(&probed).map_or(Ok(()), |command| Err(Stop::Unprobed(command)))?;
        }
    }
}
