//! Makes the recording that a pipeline with given costs would leave.

use stallcheck::recording::facts::*;
use stallcheck::recording::machine::*;
use stallcheck::recording::storage::{Mount, StorageKind};
use stallcheck::recording::timing::*;
use stallcheck::recording::usage::*;
use stallcheck::recording::*;
use stallcheck::report::Report;
use stallcheck::report::findings::Findings;

const BATCHES: u64 = 20;
pub const BATCH_BYTES: f64 = 4e6;

/// Times are in seconds for one batch.
#[derive(Debug, Clone, Copy)]
pub struct Pipeline {
    pub step: f64,
    pub cpu: f64,
    pub storage: f64,
    pub workers: u32,
    pub cores: u32,
    pub gpu: bool,
    /// Windows are this much above and below the mean in turn.
    pub noise: f64,
}

pub const HEALTHY: Pipeline =
    Pipeline { step: 0.1, cpu: 0.1, storage: 0.0, workers: 4, cores: 8, gpu: true, noise: 0.01 };
pub const CPU_BOUND: Pipeline = Pipeline { cpu: 2.4, workers: 8, ..HEALTHY };
pub const DISK_BOUND: Pipeline = Pipeline { storage: 1.5, ..HEALTHY };
pub const NOISY: Pipeline = Pipeline { cpu: 0.48, noise: 0.4, ..HEALTHY };

impl Pipeline {
    fn loader(&self) -> f64 {
        ((self.cpu + self.storage) / f64::from(self.workers.max(1))).max(self.cpu / f64::from(self.cores))
    }

    pub fn window(&self, stage: Stage, role: Role, at: f64, wobble: f64) -> Window {
        let (batches, loads) = (BATCHES as f64, stage != Stage::CachedBatch);
        let step = if stage == Stage::LoaderOnly { 0.0 } else { self.step };
        let pace = match (loads, self.workers) {
            (false, _) => step,
            (true, 0) => step + self.loader(),
            (true, _) => step.max(self.loader()),
        };
        let (seconds, made) = (batches * pace * wobble, if loads { batches } else { 0.0 });
        let share = made / f64::from(self.workers.max(1));
        let work = (0..self.workers.max(1)).filter(|_| loads).map(|worker| LoaderWork {
            worker: (self.workers > 0).then_some(worker),
            batches: share,
            seconds: share * (self.cpu + self.storage),
            cpu: share * self.cpu,
            run_queue: Some(0.0),
            files_opened: (32.0 * share) as u64,
            ..LoaderWork::default()
        });
        let (cpu, stored) =
            (Some(made * self.cpu + 0.05 * batches * step), if self.storage > 0.0 { made * BATCH_BYTES } else { 0.0 });
        let usage = Usage {
            at,
            seconds,
            cpu,
            machine_cpu: cpu,
            trainer_run_queue: Some(0.0),
            file_wait: Some(made * self.storage),
            requested_bytes: Some(made * BATCH_BYTES),
            storage_bytes: Some(stored),
            device_bytes: Some(stored),
            swapped_in_bytes: Some(0.0),
            memory: Memory { tree_bytes: Some(3e9), loader_bytes: Some(2e8) },
            ..Usage::default()
        };
        let wait = batches * (pace - step) * wobble;
        let times = Times { batches: BATCHES, samples: Some(32 * BATCHES), seconds, wait, ..Times::default() };
        Window { stage, role, trial: None, times, work: work.collect(), usage, held: 0.0, calibration: None }
    }

    /// Adds windows to the first rank, and the readings that go with them.
    pub fn extend(&self, recording: &mut Recording, stage: Stage, role: Role, windows: usize) {
        for number in 0..windows {
            let at = recording.ranks[0].windows.last().map_or(0.0, |last| last.usage.at + last.usage.seconds);
            let window = self.window(stage, role, at, 1.0 + self.noise * [1.0, -1.0][number % 2]);
            let gpu = GpuReading {
                utilization: Some(0.97 * (1.0 - window.times.wait / window.times.seconds)),
                memory_used_bytes: Some(1_600_000_000),
                clock_mhz: Some(1800),
                throttle: Some(Throttle::None),
                ..GpuReading::default()
            };
            recording.timeline.push(Moment {
                at: at + 0.9 * window.usage.seconds,
                cpu_cores: Usage::rate([&window.usage], |usage| usage.cpu),
                disk_bytes_per_second: Usage::rate([&window.usage], |usage| usage.storage_bytes),
                gpus: self.gpu.then_some(gpu).into_iter().collect(),
            });
            recording.ranks[0].windows.push(window);
        }
    }

    pub fn record(&self) -> Recording {
        let uuid = "GPU-12345678-aaaa-bbbb-cccc-dddddddddddd".to_owned();
        let gpu = Gpu {
            name: "RTX 3060".into(),
            uuid: Some(uuid.clone()),
            memory_bytes: Some(8_000_000_000),
            max_clock_mhz: Some(1800),
            tensor_cores: Some(true),
            ..Gpu::default()
        };
        let machine = Machine {
            os: "Linux".into(),
            cpu: "Ryzen 7".into(),
            logical_cores: self.cores,
            memory_bytes: 32_000_000_000,
            usable_memory_bytes: 24_000_000_000,
            gpu_driver: self.gpu.then(|| "580.1".into()),
            gpus: self.gpu.then_some(gpu).into_iter().collect(),
            ..Machine::default()
        };
        let facts = Facts {
            software: Software {
                other_gpu: None,
                python: Some("3.12.1".into()),
                torch: Some("2.15.0".into()),
                cuda: Some("13.0".into()),
                framework: None,
                package: None,
            },
            loader: LoaderFacts {
                name: "DataLoader(Photos)".into(),
                place: Some(place("main", 40)),
                workers: Some(self.workers),
                batch_size: Some(32),
                batches_per_epoch: Some(2000),
                persistent_workers: Some(self.workers > 0),
                pin_memory: Some(true),
                start_method: Some("fork".into()),
                batch_shape: vec![32, 3, 224, 224],
                batch_bytes: Some(19_000_000),
                tunable: true,
                ..LoaderFacts::default()
            },
            model: ModelFacts {
                name: Some("ResNet".into()),
                devices: vec![if self.gpu { "cuda:0" } else { "cpu" }.into()],
                gpu_uuids: self.gpu.then_some(uuid).into_iter().collect(),
                precision: Some("mixed".into()),
                trains: true,
                ..ModelFacts::default()
            },
        };
        let loader_parts =
            [("read", self.storage), ("decode", 0.5), ("Resize", 0.25), ("Flip", 0.15), ("collate", 0.1)];
        let profile = Profile {
            step_parts: named(&[
                ("transfer", 0.03),
                ("forward", 0.3),
                ("backward", 0.57),
                ("optimizer", 0.05),
                ("rest", 0.05),
            ]),
            loader_parts: named(
                &loader_parts.map(|(name, part)| (name, if name == "read" { part } else { part * self.cpu })),
            ),
            ..Profile::default()
        };
        let mount = Mount {
            mount_point: "/data".into(),
            file_system: "ext4".into(),
            kind: StorageKind::HardDisk,
            device: None,
        };
        let images =
            Images { width: 320, height: 256, tuned_seconds_per_image: Some(self.cpu / 64.0), in_shards: false };
        let mut recording = Recording {
            command: ["stallcheck", "run", "train.py"].map(String::from).into(),
            machine,
            ranks: vec![RankRecord { ranks_on_node: 1, facts, profile, ..RankRecord::default() }],
            data: Some(DataSet {
                whole_set: None,
                root: "/data/photos".into(),
                mount: Some(mount),
                files: 64_000,
                bytes: 8_000_000_000,
                images: Some(images),
            }),
            ..Recording::default()
        };
        for stage in [Stage::FullStep, Stage::CachedBatch, Stage::LoaderOnly] {
            self.extend(&mut recording, stage, Role::Measured, 6);
        }
        recording
    }

    pub fn with(&self, change: impl FnOnce(&mut Recording)) -> Findings {
        let mut recording = self.record();
        change(&mut recording);
        diagnose(&recording)
    }

    pub fn findings(&self) -> Findings {
        self.with(|_| {})
    }
}

/// The diagnosis, in words.
pub fn diagnose(recording: &Recording) -> Findings {
    Report::of(recording).findings
}

pub fn named(parts: &[(&str, f64)]) -> Vec<(String, f64)> {
    parts.iter().map(|&(name, seconds)| (name.into(), seconds)).collect()
}

pub fn place(function: &str, line: u32) -> Place {
    Place { file: "/project/train.py".into(), line, function: function.into() }
}

pub fn in_stage(recording: &mut Recording, stage: Stage, change: impl Fn(&mut Window)) {
    recording
        .ranks
        .iter_mut()
        .flat_map(|record| &mut record.windows)
        .filter(|window| window.stage == stage)
        .for_each(change);
}

pub fn in_readings(recording: &mut Recording, change: impl Fn(&mut GpuReading)) {
    recording.timeline.iter_mut().flat_map(|moment| &mut moment.gpus).for_each(change);
}

pub fn ids(findings: &Findings) -> Vec<&str> {
    findings.verdict.causes.iter().map(|cause| cause.id.as_str()).collect()
}

/// A job in which the last rank has the loader of `slow`, and the others wait for it inside their step.
pub fn job(ranks: u32, slow: Pipeline) -> Recording {
    let mut recording = slow.record();
    let mut waiting = HEALTHY.record().ranks.remove(0);
    for (window, theirs) in waiting.windows.iter_mut().zip(&recording.ranks[0].windows).take(6) {
        (window.times.seconds, window.usage) = (theirs.times.seconds, theirs.usage.clone());
    }
    recording.ranks[0].rank = ranks - 1;
    recording.ranks.splice(0..0, (0..ranks - 1).map(|rank| RankRecord { rank, ..waiting.clone() }));
    recording
}
