//! What real GPUs report, and machines of 16 to 128 cores.

use stallcheck::recording::machine::Gpu;
use stallcheck::recording::step::Operators;
use stallcheck::recording::timing::Stack;
use stallcheck::recording::timing::Stage::{CachedBatch, FullStep, LoaderOnly};
use stallcheck::recording::usage::{GpuReading, Throttle};
use stallcheck::recording::{Recording, Role};
use stallcheck::report::findings::Findings;

use crate::causes::{on, separates};
use crate::loader_advice::{fix_of, library, stack};
use crate::simulation::*;

const NO_WORKERS: Pipeline = Pipeline { cpu: 1.2, workers: 0, cores: 64, ..HEALTHY };

fn gain_of(findings: &Findings, id: &str) -> f64 {
    findings.verdict.causes.iter().find(|cause| cause.id == id).and_then(|cause| cause.speedup).unwrap()
}

#[test]
fn threads_that_only_spin_leave_the_gain_of_workers_as_it_is() {
    for cores in [16, 128] {
        let pipeline = Pipeline { cores, ..NO_WORKERS };
        let spinning = pipeline.with(|recording| {
            recording.ranks[0].facts.model.threads = Some(cores);
            for window in &mut recording.ranks[0].windows {
                window.work.iter_mut().for_each(|work| work.helper_cpu = f64::from(cores - 1) * work.cpu);
                let all = Some(f64::from(cores) * window.usage.seconds);
                (window.usage.cpu, window.usage.machine_cpu) = (all, all);
            }
        });
        assert!(gain_of(&spinning, "too_few_workers") > 0.6 * gain_of(&pipeline.findings(), "too_few_workers"));
        assert!(!spinning.verdict.will_not_help.concat().contains("workers"));
    }
}

#[test]
fn a_large_machine_is_given_more_than_32_workers() {
    let found = Pipeline { cpu: 8.0, workers: 32, cores: 128, ..HEALTHY }.findings();
    assert!(gain_of(&found, "too_few_workers") > 2.0);
}

#[test]
fn the_second_thread_of_a_core_is_not_worth_a_core() {
    let gain = |physical| {
        let found = Pipeline { cpu: 8.0, cores: 16, ..NO_WORKERS }.with(|r| r.machine.physical_cores = Some(physical));
        gain_of(&found, "too_few_workers")
    };
    assert!((0.6..0.7).contains(&(gain(8) / gain(16))));
}

#[test]
fn one_thread_pins_the_batches_of_all_workers() {
    let found = NO_WORKERS.with(|recording| {
        let sample = |file, seconds| Stack { seconds, ..stack(vec![library(file, "work")], "") };
        let samples = vec![sample("torch/utils/data/_utils/pin_memory.py", 1.0), sample("PIL/ImageFile.py", 3.0)];
        recording.ranks[0].profile.loader_stacks = samples;
    });
    assert!((3.5..4.5).contains(&gain_of(&found, "too_few_workers")));
}

#[test]
fn workers_do_not_copy_what_cuda_holds() {
    let found = NO_WORKERS.with(|r| in_stage(r, FullStep, |window| window.usage.memory.loader_bytes = Some(2.8e9)));
    assert_eq!(fix_of(&found, "too_few_workers"), fix_of(&NO_WORKERS.findings(), "too_few_workers"));
}

#[test]
fn many_workers_that_each_grow_a_little_are_no_leak() {
    separates("memory_growth", [4, 32], |workers| {
        Pipeline { workers, cores: 64, ..HEALTHY }
            .with(|r| in_stage(r, FullStep, |window| window.usage.memory.loader_bytes = Some(5e7 * window.usage.at)))
    });
}

#[test]
fn workers_that_are_spawned_during_a_replay_add_nothing_to_the_steps_cpu_time() {
    let gain = |is_spawned: bool| {
        let found = Pipeline { cores: 2, gpu: false, ..HEALTHY }.with(|recording| {
            let loader = &mut recording.ranks[0].facts.loader;
            (loader.batches_per_epoch, loader.persistent_workers) = (Some(40), Some(false));
            in_stage(recording, FullStep, |window| window.times.restart = vec![6.0]);
            let window = recording.ranks[0].windows.iter_mut().rfind(|window| window.stage == CachedBatch).unwrap();
            if is_spawned {
                (window.held, window.usage.seconds, window.usage.cpu) = (0.1, 60.0, Some(240.0));
            }
        });
        gain_of(&found, "worker_startup")
    };
    assert_eq!(gain(true), gain(false));
}

#[test]
fn a_copy_to_the_gpu_is_found_in_the_rest_that_events_timed() {
    let found = |line| {
        HEALTHY.with(|recording| {
            let profile = &mut recording.ranks[0].profile;
            profile.step_parts = vec![("forward".into(), 0.6), ("rest".into(), 0.4)];
            profile.step_stacks = vec![stack(vec![library("train.py", "train")], line)];
        })
    };
    let is_slow = |line| found(line).verdict.causes.iter().any(|cause| cause.id == "slow_transfer");
    assert_eq!(["x = x.to(device)", "log(x)"].map(is_slow), [true, false]);
}

#[test]
fn the_gain_from_cooling_rests_on_a_clock_that_was_seen() {
    let found = HEALTHY.with(|recording| {
        recording.machine.gpus[0].max_clock_mhz = Some(2700);
        for gpu in recording.timeline.iter_mut().skip(1).take(11).flat_map(|moment| &mut moment.gpus) {
            (gpu.throttle, gpu.clock_mhz) = (Some(Throttle::Heat), Some(1200));
        }
    });
    assert!((1.3..1.5).contains(&gain_of(&found, "gpu_throttled")));
}

#[test]
fn advice_on_precision_knows_tf32_and_bfloat16() {
    let advice = |is_ampere| {
        let in_float32 = |recording: &mut Recording, is_ampere| {
            let model = &mut recording.ranks[0].facts.model;
            (model.precision, model.tf32_convolutions) = (Some("float32".into()), Some(true));
            recording.machine.gpus[0].bfloat16 = Some(is_ampere);
        };
        let cause = on(HEALTHY, in_float32)(is_ampere).verdict.causes.remove(0);
        ["in float32.", "GradScaler", "TF32", "bfloat16"]
            .map(|word| (cause.evidence.clone() + &cause.fix).contains(word))
    };
    assert_eq!([advice(false), advice(true)], [[true, true, false, false], [false, false, true, true]]);
}

#[test]
fn a_rank_that_waits_in_nccl_has_no_busy_gpu() {
    let mut recording = job(2, DISK_BOUND);
    in_readings(&mut recording, |reading| reading.utilization = Some(1.0));
    let rows = diagnose(&recording).ranks;
    assert!(rows[0].state == "waiting" && rows[0].gpu_utilization < Some(0.35), "{rows:?}");

    // Half of the step is the exchange, and the GPU works for only a fifth of the other half.
    let mut recording = HEALTHY.record();
    recording.ranks[0].windows.retain(|window| window.stage != LoaderOnly);
    Pipeline { step: 0.05, ..HEALTHY }.extend(&mut recording, CachedBatch, Role::Alone, 3);
    recording.ranks.push(stallcheck::recording::RankRecord { rank: 1, ..recording.ranks[0].clone() });
    in_readings(&mut recording, |reading| reading.utilization = Some(0.6));
    assert!(diagnose(&recording).stages.cached_batch.load.gpu_utilization < Some(0.15));
}

#[test]
fn without_uuids_the_gpu_whose_memory_grew_is_the_models_and_not_the_busiest() {
    let found = CPU_BOUND.with(|recording| {
        let model = &mut recording.ranks[0].facts.model;
        (model.gpu_uuids, model.peak_gpu_bytes) = (Vec::new(), Some(1_000_000_000));
        recording.machine.gpus[0].memory_used_before = Some(0);
        let theirs = Gpu { index: 1, memory_used_before: Some(1_600_000_000), ..recording.machine.gpus[0].clone() };
        recording.machine.gpus.push(theirs);
        for moment in &mut recording.timeline {
            moment.gpus.push(GpuReading { utilization: Some(1.0), ..moment.gpus[0] });
        }
    });
    assert!(found.stages.full_step.load.gpu_utilization < Some(0.4));
}

#[test]
fn memory_that_jax_has_reserved_says_nothing_of_the_batch() {
    let on_windows_with = |framework: &str| {
        HEALTHY.with(|recording| {
            recording.machine.windows = true;
            recording.ranks[0].facts.software.framework = Some(framework.into());
            in_readings(recording, |reading| reading.memory_used_bytes = Some(7_900_000_000));
        })
    };
    let says = |found: &Findings| {
        let fits = found.answers.iter().any(|each| each.answer.contains("may not fit"));
        (fits, ids(found).contains(&"gpu_memory_full"))
    };
    assert_eq!(["lightning", "jax"].map(|name| says(&on_windows_with(name))), [(true, true), (false, false)]);
}

#[test]
fn a_gpu_of_unknown_load_gets_no_forecast_and_one_that_the_profiler_saw_is_the_limit() {
    let found = |device_busy| {
        HEALTHY.with(|recording| {
            recording.machine.gpus.clear();
            recording.ranks[0].profile.operators = Some(Operators { seconds: 0.1, device_busy, ..Default::default() });
        })
    };
    let says = |found: Findings| {
        (
            found.verdict.summary.contains("load is unknown"),
            found.what_would_help.iter().any(|row| row.id == "faster_gpu"),
        )
    };
    assert_eq!([None, Some(0.093)].map(found).map(says), [(true, false), (false, true)]);
}

#[test]
fn entering_autocast_is_not_preparing_data() {
    let prepares = |file: &str, line| {
        let found = HEALTHY.with(|recording| {
            let profile = &mut recording.ranks[0].profile;
            profile.step_parts = vec![("forward".into(), 0.6), ("rest".into(), 0.4)];
            let sample = stack(vec![library("train.py", "train"), library(file, "enter")], line);
            profile.step_stacks = vec![Stack { before_model: true, ..sample }];
        });
        found.breakdown.step.iter().any(|part| part.name.contains("preparing"))
    };
    assert!(prepares("mixing.py", "x = mix(x)") && !prepares("torch/amp/autocast_mode.py", "with autocast('cuda'):"));
}
