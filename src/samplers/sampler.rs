//! The thread that samples in the background, and the handle through which the supervisor reads it.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use super::gpu::Gpus;
use super::{Backend, Limits, Seen, Sighting, Targets};
use crate::locks::lock;
use crate::recording::facts::OtherGpu;
use crate::recording::machine::Machine;
use crate::recording::usage::{Moment, Usage};

/// On average. Two workers then give a share of time to within about 5% in two seconds.
const GLANCE_EVERY: Duration = Duration::from_millis(30);
const FIRST_MOMENT_EVERY: f64 = 0.4;
/// Beyond this the timeline is thinned to half, so that memory stays bounded.
const MAX_MOMENTS: usize = 600;
const MAX_SIGHTINGS: usize = 96;

/// Sampling ends when this is dropped.
pub struct Sampler(Arc<Mutex<State>>);

struct State {
    began: Instant,
    backend: Box<dyn Backend>,
    gpus: Gpus,
    targets: Targets,
    limits: Limits,
    last_totals: Usage,
    moment_every: f64,
    timeline: Vec<Moment>,
    sightings: BTreeSet<Sighting>,
}

impl Sampler {
    pub fn start(root: u32, gpus: Gpus) -> Sampler {
        let mut state = State {
            began: Instant::now(),
            backend: super::backend(),
            gpus,
            targets: Targets { root, ..Targets::default() },
            limits: Limits::of(root).unwrap_or_default(),
            last_totals: Usage::default(),
            moment_every: FIRST_MOMENT_EVERY,
            timeline: Vec::new(),
            sightings: BTreeSet::new(),
        };
        state.last_totals = state.totals();
        let state = Arc::new(Mutex::new(state));
        let shared = Arc::downgrade(&state);
        std::thread::spawn(move || sample_until_dropped(&shared));
        Sampler(state)
    }

    /// The running totals now. Subtract two with [`Usage::since`].
    pub fn totals(&self) -> Usage {
        lock(&self.0).totals()
    }

    pub fn retarget(&self, change: impl FnOnce(&mut Targets)) {
        let mut state = lock(&self.0);
        let before = state.targets.subject();
        change(&mut state.targets);
        if state.targets.subject() != before
            && let Some(limits) = Limits::of(state.targets.subject())
        {
            state.limits = limits;
        }
    }

    pub fn follow_gpu(&self, kind: OtherGpu, name: &str) {
        lock(&self.0).gpus.follow(kind, name);
    }

    pub fn note(&self, sighting: Sighting) {
        lock(&self.0).note(sighting);
    }

    pub fn sightings(&self) -> Vec<Sighting> {
        let mut state = lock(&self.0);
        state.collect_sightings();
        state.sightings.iter().cloned().collect()
    }

    pub fn timeline(&self) -> Vec<Moment> {
        lock(&self.0).timeline.clone()
    }

    /// Adds what can only be known while the workload runs.
    pub fn update(&self, machine: &mut Machine) {
        let mut state = lock(&self.0);
        machine.affinity_cores = state.backend.affinity_cores(&state.targets).or(machine.affinity_cores);
        state.limits.apply_to(machine);
        state.gpus.count_processes();
        machine.gpus = state.gpus.described().to_vec();
        machine.gpu_driver = state.gpus.driver();
        machine.unavailable = [state.backend.unavailable(), state.gpus.unavailable()].concat();
    }
}

fn sample_until_dropped(shared: &Weak<Mutex<State>>) {
    let mut last = Instant::now();
    while let Some(state) = shared.upgrade() {
        let mut locked = lock(&state);
        let elapsed = std::mem::replace(&mut last, Instant::now()).elapsed();
        locked.backend.glance(elapsed.as_secs_f64());
        if locked.began.elapsed().as_secs_f64() >= locked.last_totals.at + locked.moment_every {
            locked.add_moment();
        }
        // Uneven intervals cannot lock on to the step's period. sysinfo's walk costs more, so it is rarer.
        let pause =
            if locked.backend.glances() { GLANCE_EVERY.mul_f64(0.5 + fastrand::f64()) } else { 25 * GLANCE_EVERY };
        drop(locked);
        drop(state);
        std::thread::sleep(pause);
    }
}

impl State {
    fn totals(&mut self) -> Usage {
        let now = self.began.elapsed().as_secs_f64();
        Usage { at: now, seconds: now, ..self.backend.totals(&self.targets, &self.limits) }
    }

    fn add_moment(&mut self) {
        let totals = self.totals();
        let span = totals.since(&self.last_totals);
        self.timeline.push(Moment {
            at: totals.at,
            cpu_cores: Usage::rate([&span], |usage| usage.cpu),
            disk_bytes_per_second: Usage::rate([&span], |usage| usage.storage_bytes.or(usage.requested_bytes)),
            gpus: self.gpus.read(),
        });
        self.last_totals = totals;
        if self.timeline.len() >= MAX_MOMENTS {
            self.timeline = self.timeline.iter().skip(1).step_by(2).cloned().collect();
            self.moment_every *= 2.0;
        }
        self.collect_sightings();
    }

    fn collect_sightings(&mut self) {
        if self.count(Seen::OpenedInFetch) < MAX_SIGHTINGS {
            for sighting in self.backend.take_sightings(&self.targets) {
                self.note(sighting);
            }
        }
    }

    fn count(&self, how: Seen) -> usize {
        self.sightings.iter().filter(|sighting| sighting.how == how).count()
    }

    fn note(&mut self, sighting: Sighting) {
        // A loader that does not shuffle comes to its further folders late.
        let is_elsewhere = || self.sightings.iter().all(|known| known.path.parent() != sighting.path.parent());
        let count = self.count(sighting.how);
        if count < MAX_SIGHTINGS || (count < 2 * MAX_SIGHTINGS && is_elsewhere()) {
            self.sightings.insert(sighting);
        }
    }
}
