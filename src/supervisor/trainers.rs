//! The training processes under this supervisor: gives them orders in lock-step and waits for their answers.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::collector::Collector;
use super::heartbeats::Heartbeats;
use super::inbox::{Inbox, Mail};
use super::stop::{Stop, lost_a_peer};
use crate::launch::{Keeper, Launch};
use crate::protocol::channel::Sender;
use crate::protocol::{Candidate, Event, Fault, Order, Rank};
use crate::recording::facts::{Facts, LoaderKind};
use crate::recording::usage::Usage;
use crate::samplers::gpu::Gpus;
use crate::samplers::{Sampler, Seen, Sighting};

pub const TICK: Duration = Duration::from_millis(50);
/// Of one core, in a tick. CPU time is counted in hundredths of a second, so this means none.
const AT_REST: f64 = 0.15;
const LONGEST_REST: f64 = 5.0;
/// The keeper's word on how a process ended comes just after its connection closes.
const TIME_FOR_EXIT_STATUS: Duration = Duration::from_millis(500);
const TIME_FOR_LOST_PEER: Duration = Duration::from_secs(3);
/// With no batch for this long, a run that reaches its deadline was hung and not just slow.
const HUNG_AFTER: Duration = Duration::from_secs(4);

pub struct Member {
    pub pid: u32,
    pub rank: Rank,
    pub facts: Facts,
    pub first_batch_seconds: f64,
    answer: Option<Event>,
}

pub struct Trainers<'a> {
    pub workload: Keeper,
    pub sampler: Sampler,
    pub collector: Collector,
    pub heartbeats: Heartbeats,
    /// In the order of their ranks.
    pub members: Vec<Member>,
    pub connections: HashMap<u32, Sender>,
    /// The last that the probe reported, and its count of steps with no fetch.
    pub candidates: Vec<Candidate>,
    pub steps_without_loader: Vec<u64>,
    /// The command itself has ended well, though what it started may run on.
    pub command_ended: bool,
    pub deadline: Instant,
    /// The longest that a step is known to take.
    pub slowest_step: Duration,
    /// What was used during each `Hold`, which is no part of the window around it.
    pub held: Vec<Usage>,
    inbox: Inbox,
    interrupted: &'a AtomicBool,
}

impl<'a> Trainers<'a> {
    pub fn start(
        mut workload: Keeper,
        launch: &Launch,

        gpus: Gpus,
        interrupted: &'a AtomicBool,
    ) -> Result<Trainers<'a>> {
        let listener = workload.launch(launch)?;
        let mut collector = Collector::default();
        collector.guard.kernel_backed = launch.guard.locked;
        Ok(Trainers {
            sampler: Sampler::start(workload.root(), gpus),
            inbox: Inbox::open(listener),
            workload,
            collector,
            heartbeats: Heartbeats::default(),
            members: Vec::new(),
            connections: HashMap::new(),
            candidates: Vec::new(),
            steps_without_loader: Vec::new(),
            command_ended: false,
            deadline: Instant::now(),
            slowest_step: Duration::ZERO,
            held: Vec::new(),
            interrupted,
        })
    }

    pub fn is_complete(&self) -> bool {
        let expected = self.members.first().map(|member| member.rank.ranks_here.max(1) as usize);
        expected.is_some_and(|expected| self.members.len() >= expected)
    }

    fn has_ranks(&self) -> bool {
        self.members.iter().any(|member| member.rank.ranks_here > 1 || member.rank.supervisors > 1)
    }

    pub fn ranks(&self) -> Vec<u32> {
        self.members.iter().map(|member| member.rank.rank).collect()
    }

    /// Gives the order to the first `count` members, and returns their answers.
    pub fn ask(&mut self, order: &Order, count: usize) -> Result<Vec<Event>, Stop> {
        let count = count.min(self.members.len());
        (0..count).for_each(|index| self.tell(index, order));
        loop {
            let was_quiet = !self.handle_next(TICK)?;
            let answers = || self.members[..count].iter().map(|member| &member.answer);
            let holding: Vec<usize> =
                (0..count).filter(|&index| self.members[index].answer == Some(Event::Hold)).collect();
            let all_answered = answers().all(Option::is_some);
            if all_answered && holding.is_empty() {
                break;
            }
            if !holding.is_empty() && (all_answered || was_quiet) {
                let before = self.sampler.totals();
                self.rest(1.0 + 2.0 * self.members[0].first_batch_seconds)?;
                self.held.push(self.sampler.totals().since(&before));
                holding.into_iter().for_each(|index| self.tell(index, &Order::Resume));
            }
            self.check_deadline()?;
        }
        let answers: Vec<Event> = self.members[..count].iter_mut().filter_map(|member| member.answer.take()).collect();
        if answers.iter().any(|answer| matches!(answer, Event::Ready { .. })) {
            Err(Stop::Reselected)
        } else {
            Ok(answers)
        }
    }

    fn tell(&mut self, index: usize, order: &Order) {
        let member = &mut self.members[index];
        member.answer = None;
        // A member that has gone is noticed by its connection closing.
        let _ = self.connections.get(&member.pid).map(|connection| connection.send(order));
    }

    pub fn check_deadline(&self) -> Result<(), Stop> {
        if Instant::now() < self.deadline {
            return Ok(());
        }
        let stuck = self.heartbeats.stuck(&self.ranks(), self.has_ranks(), HUNG_AFTER.max(3 * self.slowest_step));
        Err(stuck.map_or_else(|| Stop::OutOfTime(self.heartbeats.place()), Stop::Hung))
    }

    /// Waits until the workers have filled their queue and stopped, or for this long at most.
    pub fn rest(&mut self, seconds: f64) -> Result<(), Stop> {
        let mut last = self.sampler.totals();
        let until = last.at + seconds.min(LONGEST_REST);
        while last.at < until {
            self.listen_for(TICK)?;
            let now = self.sampler.totals();
            let span = now.since(&std::mem::replace(&mut last, now.clone()));
            if span.cpu.is_none_or(|cpu| cpu < AT_REST * span.seconds) {
                break;
            }
        }
        Ok(())
    }

    pub fn listen_for(&mut self, span: Duration) -> Result<(), Stop> {
        let until = Instant::now() + span;
        while let Some(left) = until.checked_duration_since(Instant::now()) {
            self.handle_next(left.min(TICK))?;
        }
        Ok(())
    }

    /// False if nothing came.
    pub fn handle_next(&mut self, patience: Duration) -> Result<bool, Stop> {
        if self.interrupted.load(Ordering::Relaxed) {
            return Err(Stop::Interrupted);
        }
        let Some((pid, mail)) = self.inbox.next(patience) else { return Ok(false) };
        match mail {
            Mail::Opened(sender) => drop(self.connections.insert(pid, sender)),
            Mail::Event(event) => self.handle(pid, *event)?,
            Mail::Garbled(message) => return Err(Stop::Failed { who: self.name(pid), fault: Fault::Probe, message }),
            Mail::Closed if self.members.iter().any(|member| member.pid == pid) => return Err(self.how_it_ended(pid)),
            Mail::Closed => drop(self.connections.remove(&pid)),
        }
        Ok(true)
    }

    fn how_it_ended(&mut self, pid: u32) -> Stop {
        let (who, until) = (self.name(pid), Instant::now() + TIME_FOR_EXIT_STATUS);
        while let Some((_, mail)) = until.checked_duration_since(Instant::now()).and_then(|left| self.inbox.next(left))
        {
            if let Mail::Event(event) = mail
                && let Event::Exited { code, signal } = *event
            {
                return if code == Some(0) { Stop::Finished } else { Stop::Exited { who, code, signal } };
            }
        }
        if self.command_ended { Stop::Finished } else { Stop::Exited { who, code: None, signal: None } }
    }

    /// The news of a rank's end can come after the error that it causes in another.
    fn await_lost_peer(&mut self, witness: u32) -> Option<Stop> {
        let mut suspects: Vec<u32> = self.members.iter().map(|member| member.pid).collect();
        suspects.retain(|&pid| pid != witness);
        let until = Instant::now() + TIME_FOR_LOST_PEER;
        while !suspects.is_empty() && Instant::now() < until && !self.interrupted.load(Ordering::Relaxed) {
            match self.inbox.next(TICK) {
                Some((pid, Mail::Closed)) if suspects.contains(&pid) => return Some(self.how_it_ended(pid)),
                Some((pid, Mail::Event(event))) if suspects.contains(&pid) => match *event {
                    Event::Failed { message, .. } if lost_a_peer(&message) => suspects.retain(|&other| other != pid),
                    Event::Failed { fault, message } => {
                        return Some(Stop::Failed { who: self.name(pid), fault, message });
                    }
                    _ => {}
                },
                _ => {}
            }
        }
        None
    }

    fn name(&self, pid: u32) -> String {
        match self.members.iter().find(|member| member.pid == pid) {
            Some(member) if self.has_ranks() => format!("rank {}", member.rank.rank),
            Some(member) if member.facts.loader.kind == LoaderKind::BuiltIn => "the trainer".into(),
            _ => "the script".into(),
        }
    }

    fn handle(&mut self, pid: u32, event: Event) -> Result<(), Stop> {
        match event {
            Event::Hello { .. } | Event::HelloForHeartbeats { .. } => {}
            Event::Ready { ref facts, first_batch_seconds, rank } => {
                let (facts, rank) = ((**facts).clone(), rank.unwrap_or_default());
                self.enrol(Member { pid, rank, facts, first_batch_seconds, answer: Some(event) });
            }
            Event::Window { .. } | Event::Hold | Event::Configured { .. } | Event::Relayed { .. } => {
                self.members
                    .iter_mut()
                    .filter(|member| member.pid == pid)
                    .for_each(|member| member.answer = Some(event.clone()));
            }
            Event::Heartbeat(heartbeat) => self.heartbeats.note(heartbeat),
            Event::Workers { pids } => self.add_workers(pid, &pids),
            Event::Work(work) => {
                let owner = self
                    .members
                    .iter()
                    .find(|member| member.facts.loader.kind == LoaderKind::Custom)
                    .map(|member| member.pid);
                // A hand-written loader does not know of the DataLoaders inside it.
                if let Some(owner) = owner.filter(|_| work.worker.is_some()) {
                    self.add_workers(owner, &[pid]);
                }
                if self.members.iter().any(|member| member.pid == pid) || self.collector.all_workers().contains(&pid) {
                    work.files
                        .iter()
                        .for_each(|path| self.sampler.note(Sighting { how: Seen::OpenedInFetch, path: path.into() }));
                }
                self.collector.add_work(pid, &work);
            }
            Event::Profile(profile) => self.collector.add_profile(pid, profile),
            Event::SkippedImage(image) => self.collector.add_skipped(image),
            Event::Guard { action, path } => self.collector.add_guarded(action, path),
            Event::Candidates { candidates, steps } if self.members.is_empty() => {
                if !candidates.is_empty() {
                    self.candidates = candidates;
                }
                self.steps_without_loader.extend((steps > 0).then_some(steps));
            }
            Event::Candidates { .. } => {}
            Event::Failed { fault, message } => {
                let cause = lost_a_peer(&message).then(|| self.await_lost_peer(pid)).flatten();
                return Err(cause.unwrap_or(Stop::Failed { who: self.name(pid), fault, message }));
            }
            Event::Finished => return Err(Stop::Finished),
            Event::NotStarted { reason } => return Err(Stop::usage(format!("cannot start the command: {reason}"))),
            Event::Exited { code: Some(0), .. } => self.command_ended = true,
            Event::Exited { code, signal } => {
                return Err(Stop::Exited { who: self.name(self.sole_member()), code, signal });
            }
        }
        Ok(())
    }

    fn sole_member(&self) -> u32 {
        if let [member] = &self.members[..] { member.pid } else { 0 }
    }

    /// A further, unrelated training in the same tree gets no order, and so stays out of the way.
    fn enrol(&mut self, member: Member) {
        self.members.retain(|known| known.pid != member.pid);
        if !self.is_complete() {
            self.members.push(member);
            self.members.sort_by_key(|member| member.rank.rank);
            self.sampler.retarget(|targets| targets.trainers = self.members.iter().map(|member| member.pid).collect());
        }
    }

    fn add_workers(&mut self, trainer: u32, pids: &[u32]) {
        if self.collector.add_workers(trainer, pids) {
            self.sampler.retarget(|targets| targets.workers = self.collector.all_workers());
        }
    }
}
