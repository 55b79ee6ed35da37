//! When a trainer dies or fails: who went first, and how.

use std::time::Duration;

use super::{TICK, Trainers};
use crate::protocol::{Event, Fault};
use crate::supervisor::stop::{Stop, lost_a_peer};
use crate::supervisor::workload::Mail;

/// The keeper's word on how a process ended comes just after its connection closes.
const TIME_FOR_EXIT_STATUS: Duration = Duration::from_millis(500);
const TIME_FOR_LOST_PEER: Duration = Duration::from_secs(3);

impl Trainers<'_> {
    /// For a member whose connection has closed.
    pub(super) fn how_it_ended(&mut self, pid: u32) -> Stop {
        let (who, until) = (self.members.name(pid), self.now() + TIME_FOR_EXIT_STATUS);
        while let Some((_, mail)) = self.time_until(until).and_then(|left| self.workload.receive(left)) {
            if let Mail::Event(event) = mail
                && let Event::Exited { code, signal } = *event
            {
                return if code == Some(0) { Stop::Finished } else { Stop::Exited { who, code, signal } };
            }
        }
        if self.command_ended { Stop::Finished } else { Stop::Exited { who, code: None, signal: None } }
    }

    /// For a process that has reported an error, which may only echo another's end.
    pub(super) fn why_it_failed(&mut self, pid: u32, fault: Fault, message: String) -> Stop {
        let cause = lost_a_peer(&message).then(|| self.await_lost_peer(pid)).flatten();
        cause.unwrap_or(Stop::Failed { who: self.members.name(pid), fault, message })
    }

    /// The news of a rank's end can come after the error that it causes in another.
    fn await_lost_peer(&mut self, witness: u32) -> Option<Stop> {
        let mut suspects = self.members.pids();
        suspects.retain(|&pid| pid != witness);
        let until = self.now() + TIME_FOR_LOST_PEER;
        while !suspects.is_empty() && self.now() < until && !self.host.is_interrupted() {
            match self.workload.receive(TICK) {
                Some((pid, Mail::Closed)) if suspects.contains(&pid) => return Some(self.how_it_ended(pid)),
                Some((pid, Mail::Event(event))) if suspects.contains(&pid) => match *event {
                    Event::Failed { message, .. } if lost_a_peer(&message) => suspects.retain(|&other| other != pid),
                    Event::Failed { fault, message } => {
                        return Some(Stop::Failed { who: self.members.name(pid), fault, message });
                    }
                    _ => {}
                },
                _ => {}
            }
        }
        None
    }
}
