//! What a scripted training does. Times are in seconds.

use stallcheck::recording::change::Toggle;
use stallcheck::recording::facts::{Hazard, Settings};
use stallcheck::recording::step::StepFacts;

/// Of one piece of work, done in this order.
#[derive(Debug, Clone, Copy, Default)]
pub struct Cost {
    /// On a disk that serves one reader at a time.
    pub disk: f64,
    /// On a core, shared with whatever else runs.
    pub cpu: f64,
    /// Off the CPU, as when a GPU works.
    pub idle: f64,
}

pub fn disk(seconds: f64) -> Cost {
    Cost { disk: seconds, ..Cost::default() }
}

pub fn cpu(seconds: f64) -> Cost {
    Cost { cpu: seconds, ..Cost::default() }
}

pub fn idle(seconds: f64) -> Cost {
    Cost { idle: seconds, ..Cost::default() }
}

/// What one rank does.
#[derive(Debug, Clone)]
pub struct Script {
    pub start: Start,
    pub step: Cost,
    pub batch: Cost,
    pub settings: Settings,
    /// Each cost is off by up to this share, at random.
    pub noise: f64,
    /// Added to the first step, and half as much to each next.
    pub first_step: f64,
    /// Each second that it trains makes the machine this share slower.
    pub drift: f64,
    /// The same for the step alone.
    pub growth: f64,
    /// Of each worker, before its first batch.
    pub worker_start: f64,
    pub batches_per_epoch: u64,
    pub between_epochs: f64,
    /// Whether the probe would find it safe to end an epoch early.
    pub has_epochs_left: bool,
    /// Whether it would find that the next epoch follows at once.
    pub has_bare_loop: bool,
    pub periodic: Option<Periodic>,
    /// Of the exchange of gradients.
    pub exchange: f64,
    /// Bytes that the loader keeps with each batch.
    pub hoards: f64,
    pub hazards: Vec<Hazard>,
    pub tunable: bool,
    /// With modules, the step is looked into and changed.
    pub step_facts: StepFacts,
    /// With a value, its model has convolutions and is on CUDA.
    pub cudnn_benchmark: Option<bool>,
    /// What each change makes of the step's time. With `None` it fails its check.
    pub step_changes: Vec<(Toggle, Option<f64>)>,
    pub under_the_profiler: Option<Mishap>,
    /// With more workers than this, the first fetch raises.
    pub most_workers: u32,
    /// At the step with this number.
    pub mishap: Option<(u64, Mishap)>,
}

/// Work between steps.
#[derive(Debug, Clone, Copy)]
pub struct Periodic {
    pub every: u64,
    pub seconds: f64,
    pub recurs: bool,
    /// Whether the loop's source gives it away.
    pub is_announced: bool,
}

#[derive(Debug, Clone, Copy)]
pub enum Start {
    /// Imports and the like, which read files for this long.
    Reading(f64),
    /// Reads nothing, and never gets to a loader.
    Stuck,
    /// One function has this share of the time, and nothing is seen to train.
    WithoutLoader {
        share: f64,
    },
    Unprobed,
    /// Works through one function after another, each for this long, and then trains.
    Preparing(u32),
    Ends {
        steps: u64,
    },
}

#[derive(Debug, Clone, Copy)]
pub enum Mishap {
    Raises(&'static str),
    /// Its peers notice at once, and its supervisor after this long.
    Killed(f64),
    /// With this exit status.
    Crashes(i32),
    Hangs,
    /// Its heartbeat stops too.
    Freezes,
    Finishes,
    SendsGarbage,
    /// Goes on to another loader, whose batches have this cost. With `again`, every so many steps.
    ChangesLoader {
        batch: Cost,
        again: bool,
    },
}

impl Script {
    pub fn new(step: Cost, batch: Cost, workers: u32) -> Script {
        Script {
            start: Start::Reading(1.0),
            step,
            batch,
            settings: Settings { workers, prefetch_factor: (workers > 0).then_some(2), ..Settings::default() },
            noise: 0.02,
            first_step: 0.0,
            drift: 0.0,
            growth: 0.0,
            worker_start: 0.01,
            batches_per_epoch: 100_000,
            between_epochs: 0.0,
            has_epochs_left: false,
            has_bare_loop: false,
            periodic: None,
            exchange: 0.0,
            hoards: 0.0,
            hazards: Vec::new(),
            tunable: true,
            cudnn_benchmark: None,
            step_facts: StepFacts::default(),
            step_changes: Vec::new(),
            under_the_profiler: None,
            most_workers: u32::MAX,
            mishap: None,
        }
    }

    /// Waits for data four fifths of the time.
    pub fn starved() -> Script {
        Script::new(idle(0.01), idle(0.04), 0)
    }

    pub fn healthy() -> Script {
        Script::new(idle(0.04), cpu(0.01), 2)
    }

    pub fn with_mishap(self, step: u64, mishap: Mishap) -> Script {
        Script { mishap: Some((step, mishap)), ..self }
    }
}

/// A whole job, and the machines that it runs on.
#[derive(Debug, Clone)]
pub struct Scene {
    pub ranks: Vec<Script>,
    /// Each has a supervisor, and an equal share of the ranks.
    pub nodes: usize,
    pub cores: u32,
    /// From this time on, the disk takes this many times as long.
    pub disk_slows: Option<(f64, f64)>,
    /// The data starts in the cache, in folders of this many batches. An eviction reaches only those seen so far.
    pub cached_in_folders_of: Option<u64>,
    /// For a built-in model: beyond this, it runs out of memory.
    pub largest_batch: u32,
    pub interrupted_at: Option<f64>,
    pub seed: u64,
}

impl Scene {
    pub fn of(script: Script) -> Scene {
        Scene::of_ranks([script])
    }

    pub fn of_ranks(ranks: impl Into<Vec<Script>>) -> Scene {
        Scene {
            ranks: ranks.into(),
            nodes: 1,
            cores: 8,
            disk_slows: None,
            cached_in_folders_of: None,
            largest_batch: u32::MAX,
            interrupted_at: None,
            seed: 0,
        }
    }
}
