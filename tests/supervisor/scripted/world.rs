//! The machines and their clock, which jumps from one event to the next.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Poll;
use std::time::Duration;

use stallcheck::protocol::{Event, Order};
use stallcheck::recording::timing::LoaderWork;
use stallcheck::recording::usage::Usage;
use stallcheck::supervisor::workload::Mail;

use super::script::{Cost, Scene};

const BYTES_PER_DISK_SECOND: f64 = 100e6;

/// One thread of a process.
pub struct Task {
    pub node: usize,
    pub pid: u32,
    pub future: Pin<Box<dyn Future<Output = ()> + Send>>,
}

#[derive(Default)]
pub struct Node {
    pub mail: VecDeque<(u32, Mail)>,
    pub orders: HashMap<u32, VecDeque<Order>>,
    /// The CPU time that each running process still needs.
    pub running: BTreeMap<u32, f64>,
    pub reading: BTreeSet<u32>,
    pub disk_free_at: Duration,
    pub trainer: Option<u32>,
    pub totals: Usage,
    pub batches_read: u64,
    /// Batches from here on are in folders that no eviction has reached.
    pub evicted_until: u64,
}

pub struct World {
    pub scene: Scene,
    pub now: Duration,
    pub nodes: Vec<Node>,
    pub alarms: BTreeSet<Duration>,
    pub spawned: Vec<Task>,
    /// Processes whose threads are to run no further.
    pub halted: Vec<u32>,
    /// Whether a task has got any further since this was last cleared.
    pub moved: bool,
    /// torch.distributed's, which goes with node 0.
    pub store: Option<HashMap<String, String>>,
    /// How many times a rank has come to the exchange of gradients.
    pub arrivals: usize,
    pub a_rank_is_gone: bool,
    random: fastrand::Rng,
    last_pid: u32,
}

impl World {
    pub fn new(scene: Scene) -> World {
        World {
            now: Duration::ZERO,
            nodes: (0..scene.nodes).map(|_| Node::default()).collect(),
            alarms: BTreeSet::new(),
            spawned: Vec::new(),
            halted: Vec::new(),
            moved: false,
            store: Some(HashMap::new()),
            arrivals: 0,
            a_rank_is_gone: false,
            random: fastrand::Rng::with_seed(scene.seed),
            last_pid: 100,
            scene,
        }
    }

    /// Of a core, for each process that is running on the node.
    fn share(&self, node: &Node) -> f64 {
        (f64::from(self.scene.cores) / node.running.len().max(1) as f64).min(1.0)
    }

    /// Goes to the next event, or to `limit` if that comes first.
    pub fn advance(&mut self, limit: Duration) {
        let first_done = self.nodes.iter().filter_map(|node| {
            let least = node.running.values().copied().reduce(f64::min)?;
            Some(self.now + Duration::from_secs_f64(least / self.share(node)) + Duration::from_nanos(1))
        });
        let next = first_done.chain(self.alarms.first().copied()).fold(limit, Duration::min);
        let seconds = (next - self.now).as_secs_f64();
        for index in 0..self.nodes.len() {
            let share = self.share(&self.nodes[index]);
            self.nodes[index].run_for(seconds, share);
        }
        self.now = next;
        self.alarms.retain(|&alarm| alarm > next);
    }
}

pub fn add(counter: &mut Option<f64>, amount: f64) {
    *counter.get_or_insert(0.0) += amount;
}

impl Node {
    fn run_for(&mut self, seconds: f64, share: f64) {
        let used = seconds * share * self.running.len() as f64;
        let trains = f64::from(self.trainer.is_some_and(|pid| self.running.contains_key(&pid)));
        let totals = &mut self.totals;
        add(&mut totals.cpu, used);
        add(&mut totals.machine_cpu, used);
        add(&mut totals.trainer_cpu, trains * seconds * share);
        add(&mut totals.trainer_run_queue, trains * seconds * (1.0 - share));
        add(&mut totals.file_wait, seconds * self.reading.len() as f64);
        add(&mut totals.requested_bytes, 0.0);
        add(&mut totals.storage_bytes, 0.0);
        self.running.values_mut().for_each(|left| *left -= seconds * share);
        self.running.retain(|_, left| *left > 0.0);
    }
}

/// What a simulated process can do.
#[derive(Clone)]
pub struct Process {
    world: Arc<Mutex<World>>,
    pub node: usize,
    pub pid: u32,
}

impl Process {
    pub fn new(world: &Arc<Mutex<World>>, node: usize) -> Process {
        let mut locked = world.lock().unwrap();
        locked.last_pid += 1;
        Process { world: world.clone(), node, pid: locked.last_pid }
    }

    pub fn child(&self) -> Process {
        Process::new(&self.world, self.node)
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    pub fn on_node<T>(&self, act: impl FnOnce(&mut Node) -> T) -> T {
        act(&mut self.world().nodes[self.node])
    }

    pub fn now(&self) -> f64 {
        self.world().now.as_secs_f64()
    }

    pub fn spawn(&self, thread: impl Future<Output = ()> + Send + 'static) {
        self.world().spawned.push(Task { node: self.node, pid: self.pid, future: Box::pin(thread) });
    }

    pub fn post(&self, mail: Mail) {
        self.on_node(|node| node.mail.push_back((self.pid, mail)));
    }

    pub fn send(&self, event: Event) {
        self.post(Mail::Event(Box::new(event)));
    }

    /// Blocks until `look` finds something.
    pub async fn until<T>(&self, mut look: impl FnMut(&mut World) -> Option<T>) -> T {
        poll_fn(|_| {
            let mut world = self.world();
            let found = look(&mut world);
            world.moved |= found.is_some();
            found.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// Makes the clock stop this much later, and says when that is.
    pub fn alarm_in(&self, seconds: f64) -> Duration {
        let mut world = self.world();
        let at = world.now + Duration::from_secs_f64(seconds);
        world.alarms.insert(at);
        at
    }

    pub async fn sleep(&self, seconds: f64) {
        if seconds > 0.0 {
            let at = self.alarm_in(seconds);
            self.until(|world| (world.now >= at).then_some(())).await;
        }
    }

    async fn compute(&self, seconds: f64) {
        if seconds > 0.0 {
            self.on_node(|node| node.running.insert(self.pid, seconds));
            self.until(|world| (!world.nodes[self.node].running.contains_key(&self.pid)).then_some(())).await;
        }
    }

    async fn read(&self, seconds: f64) {
        let bytes = seconds * BYTES_PER_DISK_SECOND;
        if let Some(wait) = self.queue_for_disk(seconds) {
            self.sleep(wait).await;
            self.on_node(|node| node.reading.remove(&self.pid));
            self.on_node(|node| add(&mut node.totals.storage_bytes, bytes));
        }
        self.on_node(|node| add(&mut node.totals.requested_bytes, bytes));
    }

    /// How long until the read is done. `None` if the cache has it.
    fn queue_for_disk(&self, seconds: f64) -> Option<f64> {
        let World { scene, now, nodes, .. } = &mut *self.world();
        let node = &mut nodes[self.node];
        node.batches_read += 1;
        if scene.cached_in_folders_of.is_some() && node.batches_read > node.evicted_until {
            return None;
        }
        let slowed = scene.disk_slows.filter(|&(since, _)| now.as_secs_f64() >= since).map_or(1.0, |(_, by)| by);
        node.disk_free_at = node.disk_free_at.max(*now) + Duration::from_secs_f64(seconds * slowed);
        node.reading.insert(self.pid);
        Some((node.disk_free_at - *now).as_secs_f64())
    }

    /// Does the work, `scale` times as slowly and off by up to `noise`, and says how it went.
    pub async fn work(&self, cost: Cost, scale: f64, noise: f64) -> LoaderWork {
        let scale = scale * (1.0 + noise * (2.0 * self.world().random.f64() - 1.0));
        let began = self.now();
        if cost.disk > 0.0 {
            self.read(cost.disk * scale).await;
        }
        let (read_at, cpu) = (self.now(), cost.cpu * scale);
        self.compute(cpu).await;
        let run_queue = Some((self.now() - read_at - cpu).max(0.0));
        self.sleep(cost.idle * scale).await;
        LoaderWork {
            batches: 1.0,
            seconds: self.now() - began,
            cpu,
            run_queue,
            slept: cost.idle * scale,
            files_opened: u64::from(cost.disk > 0.0),
            ..LoaderWork::default()
        }
    }

    /// Stops every thread of this process for good.
    pub async fn halt(&self) {
        self.world().halted.push(self.pid);
        std::future::pending().await
    }
}
