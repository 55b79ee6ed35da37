//! A queue of workers like PyTorch's: batches are dealt round, a few ahead, and handed over in order.

use std::sync::{Arc, Mutex};

use stallcheck::protocol::Event;
use stallcheck::recording::facts::Settings;

use super::script::Script;
use super::world::{Process, add};

#[derive(Default)]
struct Queue {
    /// Batches of this epoch that workers have been asked for, and that the loop has taken.
    dealt: u64,
    taken: u64,
    /// By each worker, in this epoch.
    made: Vec<u64>,
    stopping: bool,
    living: u32,
}

impl Queue {
    fn has_work_for(&self, worker: usize) -> bool {
        self.made[worker] * self.made.len() as u64 + (worker as u64) < self.dealt
    }

    fn next_is_ready(&self) -> bool {
        let workers = self.made.len() as u64;
        self.made[(self.taken % workers) as usize] > self.taken / workers
    }
}

pub struct Loader {
    trainer: Process,
    pub script: Script,
    pub settings: Settings,
    queue: Arc<Mutex<Queue>>,
}

impl Loader {
    pub fn start(trainer: &Process, script: &Script, settings: Settings) -> Loader {
        let loader = Loader { trainer: trainer.clone(), script: script.clone(), settings, queue: Arc::default() };
        loader.rewind();
        loader.queue().living = settings.workers;
        let workers: Vec<Process> = (0..settings.workers).map(|_| trainer.child()).collect();
        trainer.send(Event::Workers { pids: workers.iter().map(|worker| worker.pid).collect() });
        for (number, worker) in workers.into_iter().enumerate() {
            worker.spawn(serve(worker.clone(), number, script.clone(), loader.queue.clone()));
        }
        loader
    }

    fn queue(&self) -> std::sync::MutexGuard<'_, Queue> {
        self.queue.lock().unwrap()
    }

    pub fn depth(&self) -> u32 {
        self.settings.workers * self.settings.prefetch_factor.unwrap_or(2)
    }

    pub fn is_exhausted(&self) -> bool {
        self.queue().taken >= self.script.batches_per_epoch
    }

    fn rewind(&self) {
        let mut queue = self.queue();
        (queue.taken, queue.made) = (0, vec![0; self.settings.workers as usize]);
        queue.dealt = u64::from(self.depth()).min(self.script.batches_per_epoch);
    }

    pub async fn next(&self) {
        if self.settings.workers == 0 {
            make_batch(&self.trainer, None, &self.script).await;
        } else {
            self.trainer.until(|_| self.queue().next_is_ready().then_some(())).await;
        }
        let mut queue = self.queue();
        queue.taken += 1;
        queue.dealt = (queue.dealt + 1).min(self.script.batches_per_epoch);
    }

    /// Waits for the batches that have been dealt.
    pub async fn run_out(&self) {
        let is_idle = |queue: &Queue| (0..queue.made.len()).all(|worker| !queue.has_work_for(worker));
        self.trainer.until(|_| is_idle(&self.queue()).then_some(())).await;
    }

    /// Each worker finishes the batch that it is on.
    pub async fn stop(&self) {
        self.queue().stopping = true;
        self.trainer.world().moved = true;
        self.trainer.until(|_| (self.queue().living == 0).then_some(())).await;
    }

    pub async fn begin_epoch(&mut self) {
        if self.settings.persistent_workers {
            return self.rewind();
        }
        self.stop().await;
        *self = Loader::start(&self.trainer, &self.script, self.settings);
    }
}

async fn serve(process: Process, number: usize, script: Script, queue: Arc<Mutex<Queue>>) {
    process.sleep(script.worker_start).await;
    let goes_on = || {
        let queue = queue.lock().unwrap();
        if queue.stopping { Some(false) } else { queue.has_work_for(number).then_some(true) }
    };
    while process.until(|_| goes_on()).await {
        make_batch(&process, Some(number as u32), &script).await;
        queue.lock().unwrap().made[number] += 1;
    }
    queue.lock().unwrap().living -= 1;
}

async fn make_batch(process: &Process, worker: Option<u32>, script: &Script) {
    let mut work = process.work(script.batch, 1.0, script.noise).await;
    work.worker = worker;
    process.on_node(|node| add(&mut node.totals.memory.loader_bytes, script.hoards));
    process.on_node(|node| add(&mut node.totals.memory.tree_bytes, script.hoards));
    process.send(Event::Work(work));
}
