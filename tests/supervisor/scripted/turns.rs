//! Takes turns between the supervisors, each on a thread of its own, and the simulated processes.
//!
//! Only one runs at a time, and the clock moves only while all wait, so a scene always plays out in the same way.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Waker};
use std::time::Duration;

use super::script::Scene;
use super::world::{Task, World};

/// A supervisor that is still running by then never will stop.
const END_OF_TIME: Duration = Duration::from_secs(7200);

pub struct Simulation {
    pub world: Arc<Mutex<World>>,
    turns: Mutex<Turns>,
    passed: Condvar,
}

struct Turns {
    tasks: Vec<Task>,
    /// When each supervisor stops waiting for mail. `None` once it has left.
    wakes_at: Vec<Option<Duration>>,
    active: usize,
}

impl Simulation {
    pub fn new(scene: Scene) -> Simulation {
        let turns = Turns { tasks: Vec::new(), wakes_at: vec![Some(Duration::ZERO); scene.nodes], active: 0 };
        Simulation { world: Arc::new(Mutex::new(World::new(scene))), turns: Mutex::new(turns), passed: Condvar::new() }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn turns(&self) -> MutexGuard<'_, Turns> {
        self.turns.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn await_turn(&self, node: usize) {
        drop(self.passed.wait_while(self.turns(), |turns| turns.active != node));
    }

    /// Returns once the node has mail, or after this long.
    pub fn wait(&self, node: usize, patience: Duration) {
        let wakes_at = self.world().now + patience;
        assert!(wakes_at < END_OF_TIME, "the supervisor does not stop");
        self.pass_on(node, Some(wakes_at));
        self.await_turn(node);
    }

    pub fn leave(&self, node: usize) {
        self.pass_on(node, None);
    }

    pub fn kill_all_on(&self, node: usize) {
        self.turns().tasks.retain(|task| task.node != node);
        self.world().spawned.retain(|task| task.node != node);
    }

    fn pass_on(&self, node: usize, wakes_at: Option<Duration>) {
        let mut turns = self.turns();
        turns.wakes_at[node] = wakes_at;
        while let Some(limit) = turns.wakes_at.iter().flatten().min().copied() {
            self.run_until_all_block(&mut turns.tasks);
            let mut world = self.world();
            let is_due = |&node: &usize| {
                turns.wakes_at[node].is_some_and(|at| at <= world.now || !world.nodes[node].mail.is_empty())
            };
            if let Some(due) = (0..world.nodes.len()).find(is_due) {
                turns.active = due;
                return self.passed.notify_all();
            }
            world.advance(limit);
        }
    }

    fn run_until_all_block(&self, tasks: &mut Vec<Task>) {
        let mut context = Context::from_waker(Waker::noop());
        loop {
            tasks.append(&mut self.world().spawned);
            tasks.retain_mut(|task| task.future.as_mut().poll(&mut context).is_pending());
            let mut world = self.world();
            let halted = std::mem::take(&mut world.halted);
            tasks.retain(|task| !halted.contains(&task.pid));
            if !std::mem::take(&mut world.moved) && world.spawned.is_empty() {
                return;
            }
        }
    }
}
