//! Linux's counters, from /proc.

mod open_files;
mod threads;
mod tree;

use std::collections::BTreeSet;

use procfs::process::Process;
use procfs::{Current, CurrentSI, KernelStats};
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity};

use super::{Backend, Limits, Sighting, Targets};
use crate::recording::usage::{Memory, Usage};

const SECTOR_BYTES: f64 = 512.0;

#[derive(Default)]
pub struct Procfs {
    tree: tree::Tree,
    threads: threads::Threads,
    open_files: open_files::OpenFiles,
    loaders: Vec<u32>,
    unreadable: bool,
}

impl Backend for Procfs {
    fn totals(&mut self, targets: &Targets, limits: &Limits) -> Usage {
        let members = self.tree.members(targets.root);
        self.loaders = match (&targets.workers[..], &targets.trainers[..]) {
            ([], []) => members.clone(),
            ([], trainers) => trainers.to_vec(),
            (workers, _) => workers.iter().copied().filter(|pid| members.contains(pid)).collect(),
        };
        self.threads.follow(&self.loaders);
        let trainer = targets.trainers.first().and_then(|&pid| Process::new(pid as i32).ok()?.schedstat().ok());
        let disk = targets
            .device
            .as_ref()
            .and_then(|name| procfs::DiskStats::current().ok()?.0.into_iter().find(|disk| &disk.name == name));
        Usage {
            machine_cpu: busy_seconds(&allowed_cores(targets)),
            trainer_cpu: trainer.as_ref().map(|stat| stat.sum_exec_runtime as f64 / 1e9),
            trainer_run_queue: trainer.map(|stat| stat.run_delay as f64 / 1e9),
            throttled: limits.throttled_seconds(),
            file_wait: self.threads.file_wait(),
            device_bytes: disk.as_ref().map(|disk| (disk.sectors_read + disk.sectors_written) as f64 * SECTOR_BYTES),
            device_busy: disk.map(|disk| disk.time_in_progress as f64 / 1000.0),
            swapped_in_bytes: swapped_in_bytes(),
            ..self.tree_totals(&members, targets)
        }
    }

    fn glance(&mut self, elapsed: f64) {
        self.threads.glance(elapsed);
    }

    fn glances(&self) -> bool {
        true
    }

    fn take_sightings(&mut self, _: &Targets) -> Vec<Sighting> {
        [self.threads.take_sightings(), self.open_files.of_next(&self.loaders)].concat()
    }

    fn affinity_cores(&self, targets: &Targets) -> Option<u32> {
        Some(allowed_cores(targets).len() as u32).filter(|&count| count > 0)
    }

    fn unavailable(&self) -> Vec<String> {
        let disk = self.unreadable.then_some("The job's disk reads: it belongs to another user.");
        let waits = self.threads.file_wait().is_none().then_some("What threads wait on: this kernel does not say.");
        disk.into_iter().chain(waits).map(String::from).collect()
    }
}

impl Procfs {
    /// A process that has ended is in the totals of the one that reaped it, so each counts once.
    fn tree_totals(&mut self, members: &[u32], targets: &Targets) -> Usage {
        let (ticks, page) = (procfs::ticks_per_second() as f64, procfs::page_size() as f64);
        let mut usage = Usage::default();
        let add = |total: &mut Option<f64>, value: f64| *total = Some(total.unwrap_or(0.0) + value);
        let Memory { tree_bytes, loader_bytes } = &mut usage.memory;
        for &pid in members {
            let Ok(process) = Process::new(pid as i32) else { continue };
            let Ok(stat) = process.stat() else { continue };
            add(&mut usage.cpu, (stat.utime + stat.stime + (stat.cutime + stat.cstime) as u64) as f64 / ticks);
            // Under `run` the root is stallcheck's own keeper.
            if pid != targets.root || targets.trainers.is_empty() {
                add(tree_bytes, stat.rss as f64 * page);
            }
            match process.io() {
                Ok(io) => {
                    add(&mut usage.requested_bytes, io.rchar as f64);
                    add(&mut usage.storage_bytes, io.read_bytes as f64);
                }
                Err(_) => self.unreadable |= pid == targets.root && stat.state != 'Z',
            }
            if self.loaders.contains(&pid)
                && let Ok(pages) = process.statm()
            {
                add(loader_bytes, pages.resident.saturating_sub(pages.shared) as f64 * page);
            }
        }
        usage
    }
}

/// Every core that the training may run on. Workers that are confined to fewer say so themselves.
fn allowed_cores(targets: &Targets) -> BTreeSet<usize> {
    let cores = cores_of(&[&targets.workers[..], &targets.trainers].concat());
    if cores.is_empty() { cores_of(&[targets.root]) } else { cores }
}

/// Tells whether a process may run on a core of these. True where either's cores cannot be read.
pub fn shares_a_core_with(pids: &[u32]) -> impl Fn(u32) -> bool + use<> {
    let ours = cores_of(pids);
    move |other| {
        let theirs = cores_of(&[other]);
        ours.is_empty() || theirs.is_empty() || !ours.is_disjoint(&theirs)
    }
}

fn cores_of(pids: &[u32]) -> BTreeSet<usize> {
    let sets = pids.iter().filter_map(|&pid| sched_getaffinity(Pid::from_raw(pid as i32)).ok());
    sets.flat_map(|set| (0..CpuSet::MAX_CPU).filter(move |&core| set.is_set(core)).take(set.count() as usize)).collect()
}

fn busy_seconds(cores: &BTreeSet<usize>) -> Option<f64> {
    let times = KernelStats::current().ok()?.cpu_time;
    let busy = cores.iter().filter_map(|&core| times.get(core)).map(|time| {
        time.user + time.nice + time.system + [time.irq, time.softirq, time.steal].iter().flatten().sum::<u64>()
    });
    (!cores.is_empty()).then(|| busy.sum::<u64>() as f64 / procfs::ticks_per_second() as f64)
}

fn swapped_in_bytes() -> Option<f64> {
    // procfs would build a map of two hundred counters for this one.
    let text = std::fs::read_to_string("/proc/vmstat").ok()?;
    let pages: f64 = text.lines().find_map(|line| line.strip_prefix("pswpin "))?.parse().ok()?;
    Some(pages * procfs::page_size() as f64)
}
