//! Takes each piece of mail from the workload to where it belongs.

use std::time::Duration;

use super::{Member, Trainers};
use crate::protocol::{Event, Fault};
use crate::recording::timing::LoaderWork;
use crate::recording::timing::Profile;
use crate::supervisor::stop::Stop;
use crate::supervisor::workload::Mail;

impl Trainers<'_> {
    /// False if nothing came.
    pub fn handle_next(&mut self, patience: Duration) -> Result<bool, Stop> {
        if self.host.is_interrupted() {
            return Err(Stop::Interrupted);
        }
        let Some((pid, mail)) = self.workload.receive(patience) else { return Ok(false) };
        match mail {
            Mail::Opened => drop(self.connected.insert(pid)),
            Mail::Event(event) => self.handle(pid, *event)?,
            Mail::Garbled(message) => {
                return Err(Stop::Failed { who: self.members.name(pid), fault: Fault::Probe, message });
            }
            Mail::Closed if self.members.include(pid) => return Err(self.how_it_ended(pid)),
            Mail::Closed => drop(self.connected.remove(&pid)),
        }
        Ok(true)
    }

    fn handle(&mut self, pid: u32, event: Event) -> Result<(), Stop> {
        match event {
            Event::Hello { .. } | Event::HelloForHeartbeats { .. } => {}
            Event::Ready { ref facts, first_batch_seconds, rank } => {
                let (facts, rank) = ((**facts).clone(), rank.unwrap_or_default());
                self.members.enrol(Member { pid, rank, facts, first_batch_seconds, answer: Some(event) });
                self.workload.follow_trainers(self.members.pids());
            }
            Event::Window { .. }
            | Event::Hold
            | Event::Configured { .. }
            | Event::StepChanged { .. }
            | Event::Profiled
            | Event::FoundEdits(_)
            | Event::Relayed { .. }
            | Event::EpochEnded(_)
            | Event::EpochNotEnded { .. } => {
                if let Some(member) = self.members.iter_mut().find(|member| member.pid == pid) {
                    member.answer = Some(event);
                }
            }
            Event::Heartbeat(heartbeat) => self.heartbeats.note(heartbeat, self.host.now()),
            Event::Workers { pids } => self.add_workers(pid, &pids),
            Event::Work(work) => self.add_work(pid, &work),
            Event::Profile(profile) => self.collector.add_profile(pid, *profile),
            Event::Spans { spans } => self.collector.add_profile(pid, Profile { spans, ..Profile::default() }),
            Event::SkippedImage(image) => self.collector.add_skipped(image),
            Event::Guard { action, path } => self.collector.add_guarded(action, path),
            Event::Candidates { candidates, at } => {
                self.starting_at = at.or(self.starting_at.take());
                if !candidates.is_empty() {
                    self.candidates = candidates;
                }
            }
            Event::Auditing { has_trained } => {
                self.audit.has_begun = true;
                if has_trained && self.audit.training.insert(pid) {
                    self.workload.begin_training(&[pid]);
                }
            }
            Event::Audited { path, has_trained } => self.audit.transcripts.push((pid, path, has_trained)),
            Event::Stepped { steps } => self.steps_at_exit = steps,
            Event::Failed { fault, message } => return Err(self.why_it_failed(pid, fault, message)),
            Event::Finished => return Err(Stop::Finished),
            Event::NotStarted { reason } => return Err(Stop::usage(format!("cannot start the command: {reason}"))),
            Event::Exited { code: Some(0), .. } => self.command_ended = true,
            Event::Exited { code, signal } => {
                return Err(Stop::Exited { who: self.members.name_of_command(), code, signal });
            }
        }
        Ok(())
    }

    fn add_work(&mut self, pid: u32, work: &LoaderWork) {
        // A hand-written loader does not know of the DataLoaders inside it.
        let custom = self.members.iter().find(|member| member.facts.loader.may_hide_workers());
        if let Some(owner) = custom.map(|member| member.pid).filter(|_| work.worker.is_some()) {
            self.add_workers(owner, &[pid]);
        }
        if self.members.include(pid) || self.collector.all_workers().contains(&pid) {
            work.files.iter().for_each(|path| self.workload.note_opened(path));
        }
        self.collector.add_work(pid, work);
    }

    fn add_workers(&mut self, trainer: u32, pids: &[u32]) {
        if self.collector.add_workers(trainer, pids) {
            self.workload.follow_workers(self.collector.all_workers());
        }
    }
}
