//! Brings the events of every process of the workload into one queue.

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use interprocess::local_socket::{Listener, Stream, prelude::*};

use crate::protocol::Event;
use crate::protocol::channel::{self, Sender};

/// Beyond this, senders wait, so that no flood of events can fill memory.
const MAX_QUEUED: usize = 4096;

pub enum Mail {
    Opened(Sender),
    Event(Box<Event>),
    Garbled(String),
    Closed,
}

pub struct Inbox(Receiver<(u32, Mail)>);

impl Inbox {
    pub fn open(listener: Listener) -> Inbox {
        let (queue, inbox) = mpsc::sync_channel(MAX_QUEUED);
        std::thread::spawn(move || {
            for stream in listener.incoming().map_while(Result::ok) {
                let queue = queue.clone();
                std::thread::spawn(move || read_all(stream, &queue));
            }
        });
        Inbox(inbox)
    }

    /// With the id of the process that it is from.
    pub fn next(&self, patience: Duration) -> Option<(u32, Mail)> {
        self.0.recv_timeout(patience).ok()
    }
}

fn read_all(stream: Stream, queue: &SyncSender<(u32, Mail)>) -> Option<()> {
    let (sender, mut receiver) = channel::split(stream);
    let (pid, takes_orders) = match receiver.receive().ok()?? {
        Event::Hello { pid } => (pid, true),
        Event::HelloForHeartbeats { pid } => (pid, false),
        _ => return None,
    };
    if takes_orders {
        queue.send((pid, Mail::Opened(sender))).ok()?;
    }
    loop {
        let mail = match receiver.receive() {
            Ok(Some(event)) => Mail::Event(Box::new(event)),
            Err(error) if error.kind() == std::io::ErrorKind::InvalidData => Mail::Garbled(error.to_string()),
            Ok(None) | Err(_) if takes_orders => return queue.send((pid, Mail::Closed)).ok(),
            Ok(None) | Err(_) => return None,
        };
        queue.send((pid, mail)).ok()?;
    }
}
