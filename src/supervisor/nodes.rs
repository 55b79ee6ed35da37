//! Keeps the supervisors of several nodes in step, through torch.distributed's store.
//!
//! The one with rank 0 decides, and publishes numbered commands. The others carry them out and
//! publish their replies. Only durations travel, so the clocks need not agree.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::crew::Crew;
use super::pulses::SILENT;
use super::stop::{Stop, lost_a_peer};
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
    pub fn of(crew: &Crew) -> Option<Nodes> {
        let first = crew.members.first().filter(|member| member.rank.supervisors > 1)?.rank;
        let ticket = crew.members.iter().find_map(|member| member.rank.ticket)?;
        Some(Nodes { ticket, count: first.supervisors, leads: first.rank == 0, turn: 0 })
    }

    pub fn announce(&mut self, crew: &mut Crew, command: &impl Serialize) -> Result<(), Stop> {
        self.turn += 1;
        publish(crew, format!("command/{}", self.turn), command)
    }

    pub fn await_command<T: DeserializeOwned>(&mut self, crew: &mut Crew) -> Result<T, Stop> {
        self.turn += 1;
        collect(crew, format!("command/{}", self.turn))
    }

    pub fn reply(&self, crew: &mut Crew, reply: &impl Serialize) -> Result<(), Stop> {
        publish(crew, format!("reply/{}/{}", self.turn, self.ticket), reply)
    }

    pub fn await_replies<T: DeserializeOwned>(&self, crew: &mut Crew) -> Result<Vec<T>, Stop> {
        let others = (1..=self.count).filter(|&ticket| ticket != self.ticket);
        others.map(|ticket| collect(crew, format!("reply/{}/{ticket}", self.turn))).collect()
    }

    /// A rank here fails when one elsewhere dies, so look for that one before blaming this.
    pub fn blame(&self, crew: &mut Crew, stop: Stop) -> Stop {
        if !matches!(&stop, Stop::Failed { fault: Fault::Script, message, .. } if lost_a_peer(message)) {
            return stop;
        }
        let until = std::time::Instant::now() + 2 * SILENT;
        while self.leads && std::time::Instant::now() < until {
            if crew.listen_for(SILENT / 8) == Err(Stop::Interrupted) {
                break;
            }
            if let Some(who) = crew.pulses.silent(&crew.ranks(), SILENT) {
                return Stop::NodeLost(who);
            }
        }
        Stop::NodeLost(if self.leads { "a rank" } else { "rank 0 or another" }.into())
    }
}

fn relay(crew: &mut Crew, order: &Order) -> Result<Option<String>, Stop> {
    match crew.ask(order, 1)?.pop() {
        Some(Event::Relayed { value, error: None }) => Ok(value),
        _ => Err(Stop::NodeLost("the host of torch.distributed's store (usually rank 0)".into())),
    }
}

fn garbled(error: serde_json::Error) -> Stop {
    Stop::usage(format!("cannot read a message from another node ({error}); use one version of stallcheck on all"))
}

fn publish(crew: &mut Crew, key: String, value: &impl Serialize) -> Result<(), Stop> {
    relay(crew, &Order::Publish { key, value: serde_json::to_string(value).map_err(garbled)? }).map(drop)
}

fn collect<T: DeserializeOwned>(crew: &mut Crew, key: String) -> Result<T, Stop> {
    let order = Order::Collect { key };
    loop {
        if let Some(value) = relay(crew, &order)? {
            return serde_json::from_str(&value).map_err(garbled);
        }
        if let Some(who) = crew.pulses.silent(&crew.ranks(), LOST_AFTER) {
            return Err(Stop::NodeLost(who));
        }
        crew.check_deadline()?;
    }
}
