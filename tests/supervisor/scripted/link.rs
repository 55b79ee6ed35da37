//! A rank's ties to its supervisor and to the other ranks.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use stallcheck::protocol::{Event, Heartbeat, Order, Rank};
use stallcheck::recording::facts::Place;

use super::world::{Process, World};

/// Of a question to the supervisor and its answer.
const ROUND_TRIP: f64 = 0.0005;
const COLLECT_FOR: f64 = 0.5;

pub struct Link {
    process: Process,
    pub rank: Rank,
    heartbeat: Arc<Mutex<Heartbeat>>,
}

impl Link {
    pub fn open(process: &Process, rank: Rank) -> Link {
        let place = Some(Place { file: "train.py".into(), line: 7, function: "step".into() });
        let heartbeat = Arc::new(Mutex::new(Heartbeat { rank: rank.rank, place, ..Heartbeat::default() }));
        process.spawn(beat(process.clone(), heartbeat.clone()));
        Link { process: process.clone(), rank, heartbeat }
    }

    pub fn count_fetch(&self) {
        self.heartbeat.lock().unwrap().fetches += 1;
    }

    async fn wait_for_others<T>(&self, look: impl FnMut(&mut World) -> Option<T>) -> T {
        self.heartbeat.lock().unwrap().waits_for_others = true;
        let found = self.process.until(look).await;
        self.heartbeat.lock().unwrap().waits_for_others = false;
        found
    }

    pub async fn ask(&self, event: Event) -> Order {
        let Process { node, pid, .. } = self.process;
        self.process.send(event);
        let order = self.wait_for_others(|world| world.nodes[node].orders.get_mut(&pid).and_then(VecDeque::pop_front));
        let order = order.await;
        self.process.sleep(ROUND_TRIP).await;
        order
    }

    /// The exchange of gradients. False if a rank has gone.
    pub async fn meet_the_others(&self) -> bool {
        let everyone = {
            let mut world = self.process.world();
            (world.arrivals, world.moved) = (world.arrivals + 1, true);
            world.arrivals.next_multiple_of(world.scene.ranks.len())
        };
        let met = |world: &mut World| (world.arrivals >= everyone || world.a_rank_is_gone).then_some(world.arrivals);
        self.wait_for_others(met).await >= everyone
    }

    pub fn publish(&self, key: String, value: String) -> Event {
        let mut world = self.process.world();
        relayed(world.store.as_mut().map(|store| store.insert(key, value).and(None)))
    }

    pub async fn collect(&self, key: &str) -> Event {
        let until = self.process.alarm_in(COLLECT_FOR);
        let look = |world: &mut World| {
            let found = world.store.as_ref().map(|store| store.get(key).cloned());
            (found != Some(None) || world.now >= until).then_some(found)
        };
        relayed(self.wait_for_others(look).await)
    }
}

/// `None` where the store has gone.
fn relayed(outcome: Option<Option<String>>) -> Event {
    Event::Relayed { error: outcome.is_none().then(|| "Connection reset by peer".into()), value: outcome.flatten() }
}

/// While it takes no batches, rank 0 passes on what the other ranks last left in the store.
async fn beat(process: Process, shared: Arc<Mutex<Heartbeat>>) {
    let mut fetches_before = None;
    loop {
        shared.lock().unwrap().beat += 1;
        let own = shared.lock().unwrap().clone();
        let passes_on = own.rank == 0 && fetches_before.replace(own.fetches) == Some(own.fetches);
        let others = leave_in_store(&mut process.world(), &own);
        process.send(Event::Heartbeat(own));
        others.into_iter().filter(|_| passes_on).for_each(|other| process.send(Event::Heartbeat(other)));
        process.sleep(1.0).await;
    }
}

fn leave_in_store(world: &mut World, own: &Heartbeat) -> Vec<Heartbeat> {
    let Some(store) = world.store.as_mut().filter(|_| world.scene.nodes > 1) else { return Vec::new() };
    store.insert(format!("heartbeat/{}", own.rank), serde_json::to_string(own).unwrap());
    let stored = (1..world.scene.ranks.len()).filter_map(|rank| store.get(&format!("heartbeat/{rank}")));
    stored.map(|text| serde_json::from_str(text).unwrap()).collect()
}
