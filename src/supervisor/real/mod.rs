//! The real workload: a tree of processes on this machine, with the samplers beside it.

mod eviction;
mod inbox;

use std::cell::Cell;
use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::data_set::DataFiles;
use super::job::Job;
use super::progress::Progress;
use super::workload::{Aftermath, DataStore, Host, Mail, Meters, Workload};
use crate::launch::unprobed::Lookout;
use crate::launch::{self, Keeper};
use crate::protocol::Order;
use crate::recording::Engine;
use crate::recording::facts::OtherGpu;
use crate::recording::machine::{DataSet, Machine};
use crate::recording::usage::{Calibration, Moment, Usage};
use crate::samplers::gpu::Gpus;
use crate::samplers::processes::{self, Neighbours};
use crate::samplers::{Sampler, Seen, Sighting, calibration, machine};
use eviction::Evicted;
use inbox::Inbox;

pub struct RealHost<'a> {
    began: Instant,
    progress: &'a Progress,
    interrupted: &'a AtomicBool,
    /// As they were before the first launch.
    gpus: Cell<Option<Gpus>>,
}

impl<'a> RealHost<'a> {
    pub fn new(gpus: Gpus, progress: &'a Progress, interrupted: &'a AtomicBool) -> RealHost<'a> {
        RealHost { began: Instant::now(), progress, interrupted, gpus: Cell::new(Some(gpus)) }
    }
}

impl Host for RealHost<'_> {
    fn now(&self) -> Duration {
        self.began.elapsed()
    }

    fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }

    fn launch(&self, job: &Job) -> Result<Box<dyn Workload>> {
        let gpus = self.gpus.take().unwrap_or_else(Gpus::open);
        let mut keeper = Keeper::start(job.show_output)?;
        let launch = job.launch(keeper.folder())?;
        if job.engine() == Engine::Script {
            self.progress.say_once(&launch.guard.summary());
        }
        let listener = keeper.launch(&launch)?;
        Ok(Box::new(RealWorkload {
            sampler: Sampler::start(keeper.root(), gpus),
            inbox: Inbox::open(listener),
            keeper,
            machine: machine::describe(),
            lookout: Lookout::default(),
            neighbours: None,
            evicted: Evicted::default(),
            is_locked: launch.guard.locked,
            training_line: launch.training_line,
            diverted_data: None,
        }))
    }
}

struct RealWorkload {
    keeper: Keeper,
    sampler: Sampler,
    inbox: Inbox,
    machine: Machine,
    lookout: Lookout,
    neighbours: Option<Neighbours>,
    evicted: Evicted,
    is_locked: bool,
    training_line: Option<String>,
    /// Data that the script made, which goes when it is killed.
    diverted_data: Option<DataSet>,
}

impl Workload for RealWorkload {
    fn keeper(&self) -> u32 {
        self.keeper.root()
    }

    fn receive(&mut self, patience: Duration) -> Option<(u32, Mail)> {
        self.inbox.next(patience)
    }

    fn send(&mut self, pid: u32, order: &Order) {
        self.inbox.reply(pid, order);
    }

    fn find_unprobed(&mut self, probed: &HashSet<u32>) -> Option<String> {
        self.lookout.find(self.keeper.root(), probed)
    }

    fn begin_training(&mut self, trainers: &[u32]) {
        trainers.iter().for_each(|&pid| launch::freeze_wrappers(self.keeper(), pid));
        self.neighbours = Some(Neighbours::start());
    }

    fn kill(&mut self) -> Aftermath {
        let neighbours = self.neighbours.take().map(|neighbours| neighbours.busiest(self.keeper()));
        let full_disk = self.keeper.full_disk().map(|place| place.display().to_string());
        let diverted = self.data_files().filter(|data| data.root.starts_with(self.keeper.folder()));
        self.diverted_data = diverted.map(|data| data.describe(None, None));
        self.keeper.kill();
        Aftermath {
            output: self.keeper.output.lines(),
            neighbours: neighbours.unwrap_or_default(),
            full_disk,
            was_locked: self.is_locked,
            training_line: self.training_line.clone(),
        }
    }
}

impl Meters for RealWorkload {
    fn follow_trainers(&mut self, pids: Vec<u32>) {
        self.sampler.retarget(|targets| targets.trainers = pids);
    }

    fn follow_workers(&mut self, pids: Vec<u32>) {
        self.sampler.retarget(|targets| targets.workers = pids);
    }

    fn follow_gpu(&mut self, kind: OtherGpu, name: &str) {
        self.sampler.follow_gpu(kind, name);
    }

    fn totals(&self) -> Usage {
        self.sampler.totals()
    }

    fn timeline(&self) -> Vec<Moment> {
        self.sampler.timeline()
    }

    fn machine(&mut self) -> Machine {
        self.sampler.update(&mut self.machine);
        self.machine.clone()
    }

    fn calibrate(&self, trainer: u32, cores: f64) -> Option<Calibration> {
        calibration::time_fixed_work(trainer, cores)
    }

    fn peak_memory_bytes(&self, pid: u32) -> Option<u64> {
        processes::peak_memory_bytes(pid)
    }
}

impl RealWorkload {
    fn data_files(&self) -> Option<DataFiles> {
        DataFiles::find(&self.sampler.sightings(), self.keeper.folder())
    }

    fn data_of_each_kind(&self) -> Vec<DataFiles> {
        DataFiles::of_each_kind(&self.sampler.sightings(), self.keeper.folder())
    }
}

impl DataStore for RealWorkload {
    fn note_opened(&mut self, path: &str) {
        let mut path = PathBuf::from(path);
        // The script's temporary folder holds links to what is in the user's.
        if path.starts_with(self.keeper.folder()) {
            path = path.canonicalize().unwrap_or(path);
        }
        self.sampler.note(Sighting { how: Seen::OpenedInFetch, path });
    }

    fn locate_data(&mut self) {
        let device = self.data_files().and_then(|files| files.mount?.device);
        self.sampler.retarget(|targets| targets.device = device);
    }

    fn evict_data(&mut self, opens_per_epoch: Option<f64>, patience: Duration) -> Result<(), String> {
        let kinds = self.data_of_each_kind();
        self.evicted.evict(&kinds, opens_per_epoch, Instant::now() + patience)
    }

    fn missed_by_eviction(&self) -> Option<String> {
        self.evicted.missed(&self.data_of_each_kind()).map(|path| path.display().to_string())
    }

    fn describe_data(&self, opens_per_epoch: Option<f64>, image_side: Option<u32>) -> Option<DataSet> {
        self.diverted_data.clone().or_else(|| Some(self.data_files()?.describe(opens_per_epoch, image_side)))
    }
}
