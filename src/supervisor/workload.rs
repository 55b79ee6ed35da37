//! All that the supervisor sees of the world, the clock included. `real` has the real one, and the tests a scripted one.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;

use super::job::Job;
use crate::protocol::{Event, Order};
use crate::recording::facts::OtherGpu;
use crate::recording::machine::{DataSet, Machine, Neighbour};
use crate::recording::usage::{Calibration, Moment, Usage};

/// Where workloads run.
pub trait Host {
    /// The time since some moment before the first launch.
    fn now(&self) -> Duration;

    fn is_interrupted(&self) -> bool;

    fn launch(&self, job: &Job) -> Result<Box<dyn Workload>>;
}

/// One launch of the training, with all its processes. Dropping it kills them.
pub trait Workload: Meters + DataStore {
    /// The id of the process that starts the command.
    fn keeper(&self) -> u32;

    /// Waits this long at most for mail, and gives it with the id of the process that it is from.
    fn receive(&mut self, patience: Duration) -> Option<(u32, Mail)>;

    /// A process that has gone is noticed by its connection closing, so this cannot fail.
    fn send(&mut self, pid: u32, order: &Order);

    /// The command line of a Python that runs without the probe.
    fn find_unprobed(&mut self, probed: &HashSet<u32>) -> Option<String>;

    /// Start-up is over, and these processes train.
    fn begin_training(&mut self, trainers: &[u32]);

    fn kill(&mut self) -> Aftermath;
}

/// The counters beside a workload.
pub trait Meters {
    fn follow_trainers(&mut self, pids: Vec<u32>);

    fn follow_workers(&mut self, pids: Vec<u32>);

    /// The model is on a GPU that NVML does not know.
    fn follow_gpu(&mut self, _kind: OtherGpu, _name: &str) {}

    /// The running totals now. Subtract two with [`Usage::since`].
    fn totals(&self) -> Usage;

    fn timeline(&self) -> Vec<Moment>;

    /// As the workload has it just now.
    fn machine(&mut self) -> Machine;

    fn calibrate(&self, trainer: u32, cores: f64) -> Option<Calibration>;

    fn peak_memory_bytes(&self, pid: u32) -> Option<u64>;
}

/// The files that a workload's loader reads.
pub trait DataStore {
    fn note_opened(&mut self, path: &str);

    /// Finds the device under the data, so that its counters are read from now on.
    fn locate_data(&mut self);

    /// Drops the data from the page cache.
    fn evict_data(&mut self, opens_per_epoch: Option<f64>, patience: Duration) -> Result<(), String>;

    /// A data file that the loader has read and that no eviction reached.
    fn missed_by_eviction(&self) -> Option<String>;

    /// `image_side` is the size that images have in the batch, if the tuned decoder is to be timed on them.
    fn describe_data(&self, opens_per_epoch: Option<f64>, image_side: Option<u32>) -> Option<DataSet>;
}

#[derive(Debug)]
pub enum Mail {
    Opened,
    Event(Box<Event>),
    Garbled(String),
    Closed,
}

#[derive(Debug, Default)]
pub struct Aftermath {
    /// The last lines that the workload printed.
    pub output: Vec<String>,
    /// Other processes that were busy while it trained.
    pub neighbours: Vec<Neighbour>,
    /// Where its temporary folder was, if that had no room left.
    pub full_disk: Option<String>,
    /// Whether the kernel backed the write guard.
    pub was_locked: bool,
    /// For a launch script, the line in it that trains.
    pub training_line: Option<String>,
}
