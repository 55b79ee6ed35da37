//! Who trains under this supervisor, and what to call each.

use std::ops::{Deref, DerefMut};

use crate::protocol::{Event, Rank};
use crate::recording::facts::{Facts, LoaderKind};

pub struct Member {
    pub pid: u32,
    pub rank: Rank,
    pub facts: Facts,
    pub first_batch_seconds: f64,
    /// To the last order, if it has come.
    pub(super) answer: Option<Event>,
}

/// In the order of their ranks.
#[derive(Default)]
pub struct Members(Vec<Member>);

impl Members {
    /// A further, unrelated training in the same tree is left out. It gets no order, and so stays out of the way.
    pub(super) fn enrol(&mut self, member: Member) {
        self.0.retain(|known| known.pid != member.pid);
        if !self.are_complete() {
            self.0.push(member);
            self.0.sort_by_key(|member| member.rank.rank);
        }
    }

    pub fn are_complete(&self) -> bool {
        self.first().is_some_and(|first| self.len() >= first.rank.ranks_here.max(1) as usize)
    }

    /// Whether they are part of a job with several ranks.
    pub(super) fn are_ranks(&self) -> bool {
        self.iter().any(|member| member.rank.ranks_here > 1 || member.rank.supervisors > 1)
    }

    pub(super) fn ranks(&self) -> Vec<u32> {
        self.iter().map(|member| member.rank.rank).collect()
    }

    pub fn pids(&self) -> Vec<u32> {
        self.iter().map(|member| member.pid).collect()
    }

    pub(super) fn include(&self, pid: u32) -> bool {
        self.iter().any(|member| member.pid == pid)
    }

    pub(super) fn name(&self, pid: u32) -> String {
        match self.iter().find(|member| member.pid == pid) {
            Some(member) if self.are_ranks() => format!("rank {}", member.rank.rank),
            Some(member) if member.facts.loader.kind == LoaderKind::BuiltIn => "the trainer".into(),
            _ => "the script".into(),
        }
    }

    /// What to call the command that was started.
    pub(super) fn name_of_command(&self) -> String {
        self.name(if let [only] = &self[..] { only.pid } else { 0 })
    }
}

impl Deref for Members {
    type Target = [Member];

    fn deref(&self) -> &[Member] {
        &self.0
    }
}

impl DerefMut for Members {
    fn deref_mut(&mut self) -> &mut [Member] {
        &mut self.0
    }
}
