//! The counters that every system has, through sysinfo.

use std::collections::HashMap;
use std::time::Instant;

use super::processes::Processes;
use super::{Backend, Limits, Targets};
use crate::recording::usage::{Memory, Usage};

#[derive(Default)]
pub struct Portable {
    processes: Processes,
    /// CPU seconds and bytes read for each living process, by id and start time.
    last_seen: HashMap<(u32, u64), (f64, f64)>,
    cpu: f64,
    bytes: f64,
    machine_cpu: f64,
    machine_cores_busy: f64,
    machine_read_at: Option<Instant>,
    machine_added_at: Option<Instant>,
}

impl Portable {
    /// sysinfo gives a percentage, and only over 200 ms or more, so that is held between readings.
    fn add_machine_cpu(&mut self) -> Option<f64> {
        let system = self.processes.system()?;
        if self.machine_read_at.is_none_or(|at| at.elapsed() >= sysinfo::MINIMUM_CPU_UPDATE_INTERVAL) {
            system.refresh_cpu_usage();
            self.machine_cores_busy = f64::from(system.global_cpu_usage()) / 100.0 * system.cpus().len() as f64;
            self.machine_read_at = Some(Instant::now());
        }
        let elapsed = self.machine_added_at.replace(Instant::now()).map_or(0.0, |at| at.elapsed().as_secs_f64());
        self.machine_cpu += self.machine_cores_busy * elapsed;
        Some(self.machine_cpu)
    }
}

impl Backend for Portable {
    fn totals(&mut self, targets: &Targets, _: &Limits) -> Usage {
        self.processes.refresh_counters();
        let machine_cpu = self.add_machine_cpu();
        let tree = self.processes.tree(targets.root);
        let loaders = if targets.workers.is_empty() { &targets.trainers } else { &targets.workers };
        let (mut seen, mut tree_bytes, mut loader_bytes) = (HashMap::new(), 0.0, 0.0);
        for process in &tree {
            let key = (process.pid().as_u32(), process.start_time());
            let now = (process.accumulated_cpu_time() as f64 / 1000.0, process.disk_usage().total_read_bytes as f64);
            let then = self.last_seen.get(&key).copied().unwrap_or_default();
            self.cpu += (now.0 - then.0).max(0.0);
            self.bytes += (now.1 - then.1).max(0.0);
            seen.insert(key, now);
            if key.0 != targets.root || targets.trainers.is_empty() {
                tree_bytes += process.memory() as f64;
            }
            if loaders.contains(&key.0) {
                loader_bytes += process.memory() as f64;
            }
        }
        self.last_seen = seen;
        let known = |value: f64| (!tree.is_empty()).then_some(value);
        Usage {
            cpu: known(self.cpu),
            machine_cpu,
            // Windows counts every read, and the others only those that reach storage.
            requested_bytes: known(self.bytes).filter(|_| cfg!(windows)),
            storage_bytes: known(self.bytes).filter(|_| !cfg!(windows)),
            memory: Memory { tree_bytes: known(tree_bytes), loader_bytes: known(loader_bytes) },
            ..Usage::default()
        }
    }

    fn unavailable(&self) -> Vec<String> {
        vec!["Run-queue wait, disk busy time, swap traffic and what threads wait on: these need Linux's /proc.".into()]
    }
}
