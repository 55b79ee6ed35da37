//! The supervisor's seam, on one simulated node.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use stallcheck::protocol::{Candidate, Event, Fault, Order, Rank};
use stallcheck::recording::facts::Place;
use stallcheck::recording::machine::{DataSet, Machine};
use stallcheck::recording::usage::{Calibration, FixedWork, Moment, Usage};
use stallcheck::supervisor::job::{Job, Training};
use stallcheck::supervisor::workload::{Aftermath, DataStore, Host, Mail, Meters, Workload};

use super::script::{Scene, Script, Start};
use super::trainer::Trainer;
use super::turns::Simulation;
use super::world::{Node, Process, add};

const MEMORY_BYTES: u64 = 16_000_000_000;

/// Has the turn from when it is made, and gives it up for good when it is dropped.
pub struct ScriptedHost {
    simulation: Arc<Simulation>,
    node: usize,
}

impl ScriptedHost {
    pub fn join(simulation: &Arc<Simulation>, node: usize) -> ScriptedHost {
        simulation.await_turn(node);
        ScriptedHost { simulation: simulation.clone(), node }
    }
}

impl Drop for ScriptedHost {
    fn drop(&mut self) {
        self.simulation.leave(self.node);
    }
}

impl Host for ScriptedHost {
    fn now(&self) -> Duration {
        self.simulation.world().now
    }

    fn is_interrupted(&self) -> bool {
        let world = self.simulation.world();
        world.scene.interrupted_at.is_some_and(|at| world.now.as_secs_f64() >= at)
    }

    fn launch(&self, job: &Job) -> Result<Box<dyn Workload>> {
        let scene = self.simulation.world().scene.clone();
        let keeper = Process::new(&self.simulation.world, self.node);
        let here = scene.ranks.len() / scene.nodes;
        for number in self.node * here..(self.node + 1) * here {
            let rank = Rank {
                rank: number as u32,
                ranks_here: here as u32,
                ranks_on_node: here as u32,
                supervisors: scene.nodes as u32,
                ticket: (number % here == 0).then_some(self.node as u32 + 1),
                exchanges_gradients: scene.ranks.len() > 1,
            };
            let process = keeper.child();
            match &job.training {
                Training::Images { options, .. } if options.batch_size > scene.largest_batch => {
                    process.send(Event::Failed { fault: Fault::OutOfMemory, message: "out of memory".into() })
                }
                _ => process.spawn(start_up(process.clone(), scene.ranks[number].clone(), rank)),
            }
        }
        let began = keeper.now();
        Ok(Box::new(Scripted { simulation: self.simulation.clone(), keeper, scene, began }))
    }
}

async fn start_up(process: Process, script: Script, rank: Rank) {
    if !matches!(script.start, Start::Unprobed) {
        process.post(Mail::Opened);
    }
    match script.start {
        Start::Reading(seconds) => {
            for _ in 0..seconds as u32 {
                process.sleep(1.0).await;
                process.on_node(|node| add(&mut node.totals.requested_bytes, 1e6));
            }
            Trainer::run(process, script, rank).await;
        }
        Start::WithoutLoader { share } => loop {
            process.sleep(1.0).await;
            let candidates = vec![Candidate { name: "make_batch".into(), place: Default::default(), share }];
            let at = Place { file: "train.py".into(), line: 7, ..Place::default() };
            process.send(Event::Candidates { candidates, at: Some(at) });
        },
        Start::Preparing(seconds) => {
            for second in 0..3 * seconds {
                process.sleep(1.0).await;
                let name = format!("prepare_{}", second / seconds);
                process.send(Event::Candidates {
                    candidates: vec![Candidate { name, place: Default::default(), share: 0.8 }],
                    at: Some(Place::default()),
                });
            }
            Trainer::run(process, script, rank).await;
        }
        Start::Ends { steps } => {
            if steps > 0 {
                process.send(Event::Stepped { steps });
            }
            process.post(Mail::Closed);
            process.send(Event::Exited { code: Some(0), signal: None });
        }
        Start::Stuck | Start::Unprobed => {}
    }
}

struct Scripted {
    simulation: Arc<Simulation>,
    keeper: Process,
    scene: Scene,
    began: f64,
}

impl Drop for Scripted {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Workload for Scripted {
    fn keeper(&self) -> u32 {
        self.keeper.pid
    }

    fn receive(&mut self, patience: Duration) -> Option<(u32, Mail)> {
        self.simulation.wait(self.keeper.node, patience);
        self.keeper.on_node(|node| node.mail.pop_front())
    }

    fn send(&mut self, pid: u32, order: &Order) {
        self.keeper.on_node(|node| node.orders.entry(pid).or_default().push_back(order.clone()));
    }

    fn find_unprobed(&mut self, _: &HashSet<u32>) -> Option<String> {
        None
    }

    fn begin_training(&mut self, _: &[u32]) {}

    fn kill(&mut self) -> Aftermath {
        self.simulation.kill_all_on(self.keeper.node);
        let mut world = self.simulation.world();
        world.nodes[self.keeper.node] = Node::default();
        world.a_rank_is_gone = true;
        world.store.take_if(|_| self.keeper.node == 0);
        Aftermath { output: vec!["last words".into()], ..Aftermath::default() }
    }
}

impl Meters for Scripted {
    fn follow_trainers(&mut self, pids: Vec<u32>) {
        self.keeper.on_node(|node| node.trainer = pids.first().copied());
    }

    fn follow_workers(&mut self, _: Vec<u32>) {}

    fn totals(&self) -> Usage {
        let now = self.keeper.now() - self.began;
        Usage { at: now, seconds: now, ..self.keeper.on_node(|node| node.totals.clone()) }
    }

    fn timeline(&self) -> Vec<Moment> {
        Vec::new()
    }

    fn machine(&mut self) -> Machine {
        Machine {
            logical_cores: self.scene.cores,
            memory_bytes: MEMORY_BYTES,
            usable_memory_bytes: MEMORY_BYTES,
            ..Machine::default()
        }
    }

    fn calibrate(&self, _: u32, _: f64) -> Option<Calibration> {
        let work = FixedWork { arithmetic: 0.008, sorting: 0.008 };
        Some(Calibration { own_core: work, all_cores: work })
    }

    fn peak_memory_bytes(&self, _: u32) -> Option<u64> {
        Some(MEMORY_BYTES / 10)
    }
}

impl DataStore for Scripted {
    fn note_opened(&mut self, _: &str) {}

    fn locate_data(&mut self) {}

    fn evict_data(&mut self, _: Option<f64>, _: Duration) -> Result<(), String> {
        let folder = self.scene.cached_in_folders_of.ok_or("the files are on a RAM disk")?;
        // Once a second folder has been seen, the one above both is known.
        self.keeper.on_node(|node| node.evicted_until = if node.batches_read > folder { u64::MAX } else { folder });
        Ok(())
    }

    fn missed_by_eviction(&self) -> Option<String> {
        self.keeper.on_node(|node| node.batches_read > node.evicted_until).then(|| "dog/1.jpg".into())
    }

    fn describe_data(&self, _: Option<f64>, _: Option<u32>) -> Option<DataSet> {
        None
    }
}
