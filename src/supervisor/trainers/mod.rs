//! The training processes under this supervisor: gives them orders in lock-step and waits for their answers.

mod collector;
mod deaths;
mod events;
pub mod heartbeats;
mod members;

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;

use super::audit::AuditLog;
use super::job::Job;
use super::stop::Stop;
use super::workload::{Host, Workload};
use crate::protocol::{Candidate, Event, Order};
use crate::recording::facts::Place;
use crate::recording::usage::Usage;
use collector::Collector;
use heartbeats::Heartbeats;
pub use members::Member;
use members::Members;

pub const TICK: Duration = Duration::from_millis(50);
/// Of one core, in a tick. CPU time is counted in hundredths of a second, so this means none.
const AT_REST: f64 = 0.15;
const LONGEST_REST: f64 = 5.0;
/// With no batch for this long, a run that reaches its deadline was hung and not just slow.
const HUNG_AFTER: Duration = Duration::from_secs(4);

pub struct Trainers<'a> {
    pub host: &'a dyn Host,
    pub workload: Box<dyn Workload>,
    pub collector: Collector,
    pub audit: AuditLog,
    pub heartbeats: Heartbeats,
    pub members: Members,
    /// The processes that have an open connection.
    pub connected: HashSet<u32>,
    /// The last that the probe reported.
    pub candidates: Vec<Candidate>,
    /// The last line on which the script was seen before it had a loader.
    pub starting_at: Option<Place>,
    /// Of the last process that trained and then exited.
    pub steps_at_exit: u64,
    /// The command itself has ended well, though what it started may run on.
    pub command_ended: bool,
    /// On the host's clock.
    pub deadline: Duration,
    /// The longest that a step is known to take.
    pub slowest_step: Duration,
    /// What was used during each `Hold`, which is no part of the window around it.
    pub held: Vec<Usage>,
}

impl<'a> Trainers<'a> {
    pub fn start(host: &'a dyn Host, job: &Job) -> Result<Trainers<'a>> {
        Ok(Trainers {
            host,
            workload: host.launch(job)?,
            collector: Collector::default(),
            audit: AuditLog::default(),
            heartbeats: Heartbeats::default(),
            members: Members::default(),
            connected: HashSet::new(),
            candidates: Vec::new(),
            starting_at: None,
            steps_at_exit: 0,
            command_ended: false,
            deadline: host.now(),
            slowest_step: Duration::ZERO,
            held: Vec::new(),
        })
    }

    pub fn now(&self) -> Duration {
        self.host.now()
    }

    /// Gives the order to the first `count` members, and returns their answers.
    pub fn ask(&mut self, order: &Order, count: usize) -> Result<Vec<Event>, Stop> {
        let count = count.min(self.members.len());
        (0..count).for_each(|index| self.tell(index, order));
        loop {
            let was_quiet = !self.handle_next(TICK)?;
            let holding: Vec<usize> =
                (0..count).filter(|&index| self.members[index].answer == Some(Event::Hold)).collect();
            let all_answered = self.members[..count].iter().all(|member| member.answer.is_some());
            if all_answered && holding.is_empty() {
                break;
            }
            if !holding.is_empty() && (all_answered || was_quiet) {
                self.release(&holding)?;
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

    /// Lets the members that hold go on, once their new workers are at rest.
    fn release(&mut self, holding: &[usize]) -> Result<(), Stop> {
        let before = self.workload.totals();
        self.rest(1.0 + 2.0 * self.members[0].first_batch_seconds)?;
        self.held.push(self.workload.totals().since(&before));
        holding.iter().for_each(|&index| self.tell(index, &Order::Resume));
        Ok(())
    }

    fn tell(&mut self, index: usize, order: &Order) {
        let member = &mut self.members[index];
        member.answer = None;
        self.workload.send(member.pid, order);
    }

    pub fn check_deadline(&self) -> Result<(), Stop> {
        let now = self.now();
        if now < self.deadline {
            return Ok(());
        }
        let span = HUNG_AFTER.max(3 * self.slowest_step);
        let stuck = self.heartbeats.stuck(&self.members.ranks(), self.members.are_ranks(), span, now);
        Err(stuck.map_or_else(|| Stop::OutOfTime(self.heartbeats.place()), Stop::Hung))
    }

    /// The ranks on other nodes that have shown no sign of life for this long.
    pub fn silent_elsewhere(&self, span: Duration) -> Option<String> {
        self.heartbeats.silent(&self.members.ranks(), span, self.now())
    }

    /// Waits until the workers have filled their queue and stopped, or for this long at most.
    pub fn rest(&mut self, seconds: f64) -> Result<(), Stop> {
        let mut last = self.workload.totals();
        let until = last.at + seconds.min(LONGEST_REST);
        while last.at < until {
            self.listen_for(TICK)?;
            let now = self.workload.totals();
            let span = now.since(&std::mem::replace(&mut last, now.clone()));
            if span.cpu.is_none_or(|cpu| cpu < AT_REST * span.seconds) {
                break;
            }
        }
        Ok(())
    }

    pub fn listen_for(&mut self, span: Duration) -> Result<(), Stop> {
        let until = self.now() + span;
        while let Some(left) = self.time_until(until) {
            self.handle_next(left.min(TICK))?;
        }
        Ok(())
    }

    /// `None` once that moment has come.
    fn time_until(&self, moment: Duration) -> Option<Duration> {
        moment.checked_sub(self.now()).filter(|left| !left.is_zero())
    }
}
