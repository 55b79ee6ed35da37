//! A scripted workload on a virtual clock. Workers, cores and the disk are simulated event by event, so it shares
//! no formula with the diagnosis and can show that one is wrong.

mod host;
mod link;
mod loader;
pub mod script;
mod trainer;
mod turns;
mod world;

use std::io::{Read, Seek};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use stallcheck::protocol::{Event, Order, Run};
use stallcheck::recording::timing::Stage;
use stallcheck::recording::{Recording, Role, Window};
use stallcheck::report::Report;
use stallcheck::supervisor::job::Job;
use stallcheck::supervisor::progress::Progress;
use stallcheck::supervisor::supervise;
use stallcheck::supervisor::workload::{Host, Mail, Workload};

use host::ScriptedHost;
use script::Scene;
use turns::Simulation;

/// What one supervisor made of a scene.
pub struct Outcome {
    /// Empty on a node that has done its part.
    pub recording: Recording,
    /// As the JSON has it.
    pub report: Value,
    /// What went to stderr.
    pub log: String,
    /// From the launch to the end.
    pub seconds: f64,
}

impl Scene {
    /// Gives the first node's outcome.
    pub fn play(&self, job: &Job) -> Outcome {
        self.play_on_each_node(job).remove(0)
    }

    pub fn play_on_each_node(&self, job: &Job) -> Vec<Outcome> {
        let simulation = &Arc::new(Simulation::new(self.clone()));
        std::thread::scope(|scope| {
            let start = |node| scope.spawn(move || supervise_on(&ScriptedHost::join(simulation, node), job));
            let threads: Vec<_> = (0..self.nodes).map(start).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        })
    }

    /// The truth: the seconds for a batch on the clock, over whole epochs or a long stretch, with no supervisor.
    pub fn bare_seconds_per_batch(&self) -> f64 {
        let host = ScriptedHost::join(&Arc::new(Simulation::new(self.clone())), 0);
        let mut workload = host.launch(&crate::job()).unwrap();
        let epoch = self.ranks[0].batches_per_epoch;
        let batches = if epoch < 1000 { 2 * epoch } else { 300 };
        let run = Run { stage: Stage::FullStep, batches, discard: 0, profile: false, continues: false, alone: false };
        let (mut pid, mut began) = (await_answer(&mut *workload), Duration::ZERO);
        // The first stretch lets the queue find its level.
        for _ in 0..2 {
            began = host.now();
            workload.send(pid, &Order::Run(run));
            pid = await_answer(&mut *workload);
        }
        (host.now() - began).as_secs_f64() / batches as f64
    }
}

fn await_answer(workload: &mut dyn Workload) -> u32 {
    loop {
        if let Some((pid, Mail::Event(event))) = workload.receive(Duration::from_secs(1))
            && matches!(*event, Event::Ready { .. } | Event::Window { .. })
        {
            return pid;
        }
    }
}

fn supervise_on(host: &ScriptedHost, job: &Job) -> Outcome {
    let (mut file, mut log) = (tempfile::tempfile().unwrap(), String::new());
    let recording = supervise(host, job, &Progress::logging_to(file.try_clone().unwrap())).unwrap().unwrap_or_default();
    file.rewind().unwrap();
    file.read_to_string(&mut log).unwrap();
    let report = serde_json::to_value(Report::of(&recording)).unwrap();
    Outcome { recording, report, log, seconds: host.now().as_secs_f64() }
}

impl Outcome {
    #[track_caller]
    pub fn expect(self, bottleneck: &str) -> Outcome {
        assert_eq!(
            self.report["verdict"]["bottleneck"],
            bottleneck,
            "{:#}\n{}",
            self.report["verdict"],
            self.message()
        );
        self
    }

    pub fn message(&self) -> &str {
        self.recording.ending.message.as_deref().unwrap_or_default()
    }

    #[track_caller]
    pub fn figure(&self, pointer: &str) -> f64 {
        let found = self.report.pointer(pointer).and_then(Value::as_f64);
        found.unwrap_or_else(|| panic!("no {pointer} in {:#}", self.report))
    }

    #[track_caller]
    pub fn stage(&self, name: &str) -> f64 {
        self.figure(&format!("/stages/{name}/seconds_per_batch"))
    }

    pub fn causes(&self) -> Vec<&str> {
        let causes = self.report["verdict"]["causes"].as_array().unwrap();
        causes.iter().map(|cause| cause["id"].as_str().unwrap()).collect()
    }

    /// The first rank's, outside any trial.
    pub fn windows(&self, stage: Stage, role: Role) -> Vec<&Window> {
        let all = self.recording.ranks[0].windows.iter();
        all.filter(|window| (window.stage, window.role, window.trial) == (stage, role, None)).collect()
    }

    /// How long the full step was measured for.
    pub fn full_seconds(&self) -> f64 {
        self.windows(Stage::FullStep, Role::Measured).iter().map(|window| window.usage.seconds).sum()
    }
}
