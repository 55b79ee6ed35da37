//! Brings the events of every process of the workload into one queue.

use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use interprocess::local_socket::{Listener, Stream, prelude::*};

use crate::protocol::channel::{self, Sender};
use crate::protocol::{Event, Order};
use crate::supervisor::workload::Mail;

/// Beyond this, senders wait, so that no flood of events can fill memory.
const MAX_QUEUED: usize = 4096;

enum Arrival {
    Connection(Sender),
    Mail(Mail),
}

pub struct Inbox {
    queue: Receiver<(u32, Arrival)>,
    connections: HashMap<u32, Sender>,
}

impl Inbox {
    pub fn open(listener: Listener) -> Inbox {
        let (arrivals, queue) = mpsc::sync_channel(MAX_QUEUED);
        std::thread::spawn(move || {
            for stream in listener.incoming().map_while(Result::ok) {
                let arrivals = arrivals.clone();
                std::thread::spawn(move || read_all(stream, &arrivals));
            }
        });
        Inbox { queue, connections: HashMap::new() }
    }

    /// With the id of the process that it is from.
    pub fn next(&mut self, patience: Duration) -> Option<(u32, Mail)> {
        let (pid, arrival) = self.queue.recv_timeout(patience).ok()?;
        let mail = match arrival {
            Arrival::Connection(sender) => {
                self.connections.insert(pid, sender);
                Mail::Opened
            }
            Arrival::Mail(mail) => mail,
        };
        if matches!(mail, Mail::Closed) {
            self.connections.remove(&pid);
        }
        Some((pid, mail))
    }

    pub fn reply(&self, pid: u32, order: &Order) {
        if let Some(connection) = self.connections.get(&pid) {
            let _ = connection.send(order);
        }
    }
}

fn read_all(stream: Stream, queue: &SyncSender<(u32, Arrival)>) -> Option<()> {
    let (sender, mut receiver) = channel::split(stream);
    let (pid, takes_orders) = match receiver.receive().ok()?? {
        Event::Hello { pid } => (pid, true),
        Event::HelloForHeartbeats { pid } => (pid, false),
        _ => return None,
    };
    if takes_orders {
        queue.send((pid, Arrival::Connection(sender))).ok()?;
    }
    loop {
        let mail = match receiver.receive() {
            Ok(Some(event)) => Mail::Event(Box::new(event)),
            Err(error) if error.kind() == std::io::ErrorKind::InvalidData => Mail::Garbled(error.to_string()),
            Ok(None) | Err(_) if takes_orders => return queue.send((pid, Arrival::Mail(Mail::Closed))).ok(),
            Ok(None) | Err(_) => return None,
        };
        queue.send((pid, Arrival::Mail(mail))).ok()?;
    }
}
