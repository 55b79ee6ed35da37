//! Keeps the supervisors of several nodes in step, through torch.distributed's store.
//!
//! The one with rank 0 decides, and publishes numbered commands. The others carry them out and
//! publish their replies. Only durations travel, so the clocks need not agree.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::stop::{Stop, lost_a_peer};
use super::trainers::Trainers;
use super::trainers::heartbeats::SILENT;
use crate::protocol::{Event, Fault, Order};

/// A node whose ranks have shown no sign of life for this long is dead.
const LOST_AFTER: Duration = Duration::from_secs(15);

pub struct Nodes {
    ticket: u32,
    count: u32,
    pub leads: bool,
    turn: u64,
}

impl Nodes {
    /// `None` where this supervisor has the whole job.
    pub fn of(trainers: &Trainers) -> Option<Nodes> {
        let first = trainers.members.first().filter(|member| member.rank.supervisors > 1)?.rank;
        let ticket = trainers.members.iter().find_map(|member| member.rank.ticket)?;
        Some(Nodes { ticket, count: first.supervisors, leads: first.rank == 0, turn: 0 })
    }

    pub fn announce(&mut self, trainers: &mut Trainers, command: &impl Serialize) -> Result<(), Stop> {
        self.turn += 1;
        publish(trainers, format!("command/{}", self.turn), command)
    }

    pub fn await_command<T: DeserializeOwned>(&mut self, trainers: &mut Trainers) -> Result<T, Stop> {
        self.turn += 1;
        collect(trainers, format!("command/{}", self.turn))
    }

    pub fn reply(&self, trainers: &mut Trainers, reply: &impl Serialize) -> Result<(), Stop> {
        publish(trainers, format!("reply/{}/{}", self.turn, self.ticket), reply)
    }

    pub fn await_replies<T: DeserializeOwned>(&self, trainers: &mut Trainers) -> Result<Vec<T>, Stop> {
        let others = (1..=self.count).filter(|&ticket| ticket != self.ticket);
        others.map(|ticket| collect(trainers, format!("reply/{}/{ticket}", self.turn))).collect()
    }

    /// A rank here fails when one elsewhere dies, so look for that one before blaming this.
    pub fn blame(&self, trainers: &mut Trainers, stop: Stop) -> Stop {
        if !matches!(&stop, Stop::Failed { fault: Fault::Script, message, .. } if lost_a_peer(message)) {
            return stop;
        }
        let until = trainers.now() + 2 * SILENT;
        while self.leads && trainers.now() < until {
            if trainers.listen_for(SILENT / 8) == Err(Stop::Interrupted) {
                break;
            }
            if let Some(who) = trainers.silent_elsewhere(SILENT) {
                return Stop::NodeLost(who);
            }
        }
        Stop::NodeLost(if self.leads { "a rank" } else { "rank 0 or another" }.into())
    }
}

fn relay(trainers: &mut Trainers, order: &Order) -> Result<Option<String>, Stop> {
    match trainers.ask(order, 1)?.pop() {
        Some(Event::Relayed { value, error: None }) => Ok(value),
        _ => Err(Stop::NodeLost("the host of torch.distributed's store (usually rank 0)".into())),
    }
}

fn garbled(error: serde_json::Error) -> Stop {
    Stop::usage(format!("cannot read a message from another node ({error}); use one version of stallcheck on all"))
}

fn publish(trainers: &mut Trainers, key: String, value: &impl Serialize) -> Result<(), Stop> {
    relay(trainers, &Order::Publish { key, value: serde_json::to_string(value).map_err(garbled)? }).map(drop)
}

fn collect<T: DeserializeOwned>(trainers: &mut Trainers, key: String) -> Result<T, Stop> {
    let order = Order::Collect { key };
    loop {
        if let Some(value) = relay(trainers, &order)? {
            return serde_json::from_str(&value).map_err(garbled);
        }
        if let Some(who) = trainers.silent_elsewhere(LOST_AFTER) {
            return Err(Stop::NodeLost(who));
        }
        trainers.check_deadline()?;
    }
}
