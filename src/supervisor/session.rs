//! One launch of the workload: carries out commands on every node, and records what comes back.

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::job::Job;
use super::nodes::Nodes;
use super::progress::Progress;
use super::stop::{START_UP, Stop};
use super::trainers::{Member, Trainers};
use super::workload::Host;
use crate::diagnosis::evidence::gpu_load::GpuLoad;
use crate::diagnosis::evidence::shift::timed_full_steps;
use crate::protocol::{Event, Order, Run};
use crate::recording::change::Toggle;
use crate::recording::facts::LoaderKind;
use crate::recording::timing::Stage;
use crate::recording::usage::{Calibration, Usage};
use crate::recording::{RankRecord, Recording, Role, TrialFailure, Window};

/// A reading of the counters that is this fresh also serves as the start of the next window.
const FRESH: Duration = Duration::from_millis(3);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Command {
    Introduce,
    Time {
        run: Run,
        role: Role,
        trial: Option<usize>,
    },
    Configure(Vec<Toggle>),
    /// An order that the workload takes steps for by itself.
    Task(Order),
    Rest {
        seconds: f64,
    },
    /// Find the data's files and device.
    Locate,
    Evict {
        opens_per_epoch: Option<f64>,
    },
    /// Fails with the name of a file that was read and had not been evicted.
    CheckEviction,
    Finish,
}

/// Each record holds only what is new.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Reply {
    records: Vec<RankRecord>,
    error: Option<String>,
    step_change: Option<StepChange>,
}

/// What came of the last change to the step, on the rank where it went worst.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct StepChange {
    pub failure: Option<TrialFailure>,
    pub first_step: f64,
    pub is_unchecked: bool,
}

impl StepChange {
    fn worse(self, other: StepChange) -> StepChange {
        StepChange {
            failure: self.failure.or(other.failure),
            first_step: self.first_step.max(other.first_step),
            is_unchecked: self.is_unchecked || other.is_unchecked,
        }
    }

    fn among(answers: &[Event]) -> Option<StepChange> {
        let each = answers.iter().filter_map(|answer| match answer.clone() {
            Event::StepChanged { failure, first_step, is_unchecked } => {
                Some(StepChange { failure, first_step, is_unchecked })
            }
            _ => None,
        });
        each.reduce(StepChange::worse)
    }
}

pub struct Session<'a> {
    pub trainers: Trainers<'a>,
    pub recording: Recording,
    pub nodes: Option<Nodes>,
    pub progress: &'a Progress,
    /// For messages.
    pub stage: String,
    /// From the last command.
    pub step_change: Option<StepChange>,
    last_totals: Option<(Duration, Usage)>,
    calibrates: bool,
}

impl<'a> Session<'a> {
    pub fn start(host: &'a dyn Host, job: &Job, progress: &'a Progress) -> Result<Session<'a>> {
        let mut trainers = Trainers::start(host, job)?;
        let recording =
            Recording { engine: job.engine(), machine: trainers.workload.machine(), ..Recording::default() };
        Ok(Session {
            trainers,
            recording,
            nodes: None,
            progress,
            stage: START_UP.into(),
            step_change: None,
            last_totals: None,
            calibrates: job.is_precise(),
        })
    }

    /// Forgets what was measured of any earlier loader.
    pub fn begin(&mut self) {
        self.nodes = Nodes::of(&self.trainers);
        let other = |member: &Member| member.facts.software.other_gpu.zip(member.facts.model.gpu.clone());
        if let Some((kind, gpu)) = self.trainers.members.iter().find_map(other) {
            self.trainers.workload.follow_gpu(kind, &gpu.name);
        }
        self.recording = Recording {
            engine: self.recording.engine,
            machine: self.trainers.workload.machine(),
            ..Recording::default()
        };
    }

    pub fn follows(&self) -> bool {
        self.nodes.as_ref().is_some_and(|nodes| !nodes.leads)
    }

    pub fn time_left(&self) -> f64 {
        self.trainers.deadline.saturating_sub(self.trainers.now()).as_secs_f64()
    }

    /// The host's clock, in seconds.
    pub fn now(&self) -> f64 {
        self.trainers.now().as_secs_f64()
    }

    /// Returns why a trial or an eviction failed, if one did.
    pub fn command(&mut self, command: Command) -> Result<Option<String>, Stop> {
        if let Some(nodes) = &mut self.nodes {
            nodes.announce(&mut self.trainers, &command)?;
        }
        let mut replies = vec![self.carry_out(command)?];
        if let Some(nodes) = &self.nodes {
            replies.extend(nodes.await_replies::<Reply>(&mut self.trainers)?);
        }
        self.step_change = replies.iter().filter_map(|reply| reply.step_change.clone()).reduce(StepChange::worse);
        let error = replies.iter().find_map(|reply| reply.error.clone());
        replies.into_iter().flat_map(|reply| reply.records).for_each(|record| self.merge(record));
        Ok(error)
    }

    /// Does as the leading node says, until it says to finish.
    pub fn follow(&mut self) -> Result<(), Stop> {
        while let Some(nodes) = &mut self.nodes {
            let command: Command = nodes.await_command(&mut self.trainers)?;
            if let Command::Time { run, .. } = command {
                self.stage = run.stage.label().into();
                self.progress.show(&self.stage, "");
            }
            let is_last = command == Command::Finish;
            let reply = self.carry_out(command)?;
            let sent = self.nodes.as_ref().map_or(Ok(()), |nodes| nodes.reply(&mut self.trainers, &reply));
            // The leader ends as soon as it has this reply, and the store with it.
            if is_last {
                break;
            }
            sent?;
            reply.records.into_iter().for_each(|record| self.merge(record));
        }
        Ok(())
    }

    fn merge(&mut self, news: RankRecord) {
        let records = &mut self.recording.ranks;
        match records.binary_search_by_key(&news.rank, |record| record.rank) {
            Err(index) => records.insert(index, news),
            Ok(index) => {
                let record = &mut records[index];
                record.windows.extend(news.windows);
                record.profile.add(news.profile);
                (record.facts, record.gpu_utilization) = (news.facts, news.gpu_utilization);
            }
        }
    }

    fn carry_out(&mut self, command: Command) -> Result<Reply, Stop> {
        let mut error = None;
        match command {
            Command::Time { run, role, trial } => return self.time(run, role, trial),
            Command::Task(order) => return self.task(&order),
            Command::Introduce => {}
            Command::Rest { seconds } => self.trainers.rest(seconds)?,
            Command::Configure(changes) => {
                let answers = self.trainers.ask(&Order::Configure { changes }, usize::MAX)?;
                error = answers
                    .into_iter()
                    .find_map(|answer| if let Event::Configured { error } = answer { error } else { None });
            }
            Command::Locate => self.trainers.workload.locate_data(),
            Command::Evict { opens_per_epoch } => {
                let patience = Duration::from_secs_f64(self.time_left() / 3.0);
                error = self.trainers.workload.evict_data(opens_per_epoch, patience).err();
            }
            Command::CheckEviction => error = self.trainers.workload.missed_by_eviction(),
            Command::Finish => self.recording.timeline = self.trainers.workload.timeline(),
        }
        self.recording.machine = self.trainers.workload.machine();
        let mut records = self.records();
        for (record, known) in records.iter_mut().zip(&self.recording.ranks).filter(|_| self.follows()) {
            let load = GpuLoad::busiest(&self.recording, &known.facts.model, &timed_full_steps(known));
            record.gpu_utilization = load.filter(|_| known.facts.model.is_on_gpu()).and_then(|load| load.utilization());
        }
        Ok(Reply { records, error, step_change: None })
    }

    fn records(&self) -> Vec<RankRecord> {
        let record = |member: &Member| RankRecord {
            rank: member.rank.rank,
            ranks_on_node: member.rank.ranks_on_node.max(1),
            facts: member.facts.clone(),
            first_batch_seconds: member.first_batch_seconds,
            ..RankRecord::default()
        };
        self.trainers.members.iter().map(record).collect()
    }

    fn task(&mut self, order: &Order) -> Result<Reply, Stop> {
        let outcome = self.trainers.ask(order, usize::MAX);
        self.trainers.held.clear();
        let mut records = self.records();
        for (member, record) in self.trainers.members.iter().zip(&mut records) {
            record.profile = self.trainers.collector.take(member.pid).1;
        }
        self.trainers.collector.clear();
        match outcome {
            Ok(answers) => Ok(Reply { records, error: None, step_change: StepChange::among(&answers) }),
            Err(stop) => {
                // What was sent before the script fell still counts.
                records.into_iter().for_each(|record| self.merge(record));
                Err(stop)
            }
        }
    }

    fn time(&mut self, run: Run, role: Role, trial: Option<usize>) -> Result<Reply, Stop> {
        let fresh = self.last_totals.take().filter(|&(at, _)| run.continues || self.trainers.now() - at < FRESH);
        let before = fresh.map_or_else(|| self.trainers.workload.totals(), |(_, totals)| totals);
        let answers = self.trainers.ask(&Order::Run(run), usize::MAX)?;
        let after = self.trainers.workload.totals();
        let whole = after.since(&before);
        let usage = self
            .trainers
            .held
            .drain(..)
            .fold(whole.clone(), |usage, held| Usage { memory: whole.memory, ..usage.since(&held) });
        self.last_totals = Some((self.trainers.now(), after));
        let calibration = (role == Role::Measured && trial.is_none()).then(|| self.calibrate(run.stage)).flatten();
        let mut reply = Reply { records: self.records(), error: None, step_change: StepChange::among(&answers) };
        for ((member, record), answer) in self.trainers.members.iter_mut().zip(&mut reply.records).zip(answers) {
            let (work, profile) = self.trainers.collector.take(member.pid);
            match answer {
                Event::Window { times, facts } => {
                    if let Some(facts) = facts.filter(|_| trial.is_none()) {
                        (member.facts, record.facts) = (*facts.clone(), *facts);
                    }
                    record.windows.push(Window {
                        stage: run.stage,
                        role,
                        trial,
                        times,
                        work,
                        usage: usage.clone(),
                        held: whole.seconds - usage.seconds,
                        calibration,
                    });
                    record.profile = profile;
                }
                Event::Configured { error } => reply.error = error,
                _ => {}
            }
        }
        self.trainers.collector.clear();
        Ok(reply)
    }

    /// Only with the loader at rest, or it would slow the calibration and gain a head start from it.
    fn calibrate(&self, stage: Stage) -> Option<Calibration> {
        let trainer = self.trainers.members.first().filter(|_| self.calibrates)?;
        let loader = &trainer.facts.loader;
        let is_at_rest = stage == Stage::CachedBatch
            || loader.kind == LoaderKind::Inline
            || (loader.workers == Some(0) && !loader.may_hide_workers());
        is_at_rest.then(|| self.trainers.workload.calibrate(trainer.pid, self.recording.machine.usable_cores()))?
    }
}
