//! For each cause, a recording where it fires and a near miss where it does not.

use stallcheck::diagnosis::case::verdict::Bottleneck;
use stallcheck::diagnosis::findings::Resource;
use stallcheck::recording::facts::{Hazard, LoaderKind};
use stallcheck::recording::machine::Neighbour;
use stallcheck::recording::storage::StorageKind;
use stallcheck::recording::timing::Stage::{CachedBatch, FullStep};
use stallcheck::recording::usage::Throttle;
use stallcheck::recording::{Recording, Role};
use stallcheck::report::findings::Findings;

use crate::simulation::*;

/// The cause fires with the first value and not with the second.
#[track_caller]
pub fn separates<T>(id: &str, values: [T; 2], findings: impl Fn(T) -> Findings) -> Findings {
    let [fires, misses] = values.map(findings);
    assert!(ids(&fires).contains(&id), "{id} did not fire: {:#?}", fires.verdict);
    assert!(!ids(&misses).contains(&id), "{id} fired on the near miss: {:#?}", misses.verdict);
    fires
}

pub fn on<T>(pipeline: Pipeline, change: impl Fn(&mut Recording, T)) -> impl Fn(T) -> Findings {
    move |value| pipeline.with(|recording| change(recording, value))
}

#[test]
fn a_healthy_run_gets_no_advice() {
    assert_eq!(ids(&HEALTHY.findings()), [""; 0]);
}

#[test]
fn too_few_workers_in_the_frameworks_own_terms() {
    let found = separates("too_few_workers", [2, 8], |workers| {
        Pipeline { workers, ..CPU_BOUND }
            .with(|recording| recording.ranks[0].facts.software.framework = Some("transformers".into()))
    });
    assert_eq!(
        found.verdict.causes[0].fix,
        "Use TrainingArguments(..., dataloader_num_workers=8) (main, train.py:40)."
    );
}

#[test]
fn worker_advice_counts_cores_for_each_rank() {
    separates(
        "too_few_workers",
        [1, 4],
        on(Pipeline { workers: 2, ..CPU_BOUND }, |r, ranks| r.ranks[0].ranks_on_node = ranks),
    );
}

#[test]
fn workers_gain_less_beside_a_step_whose_threads_fill_the_cores() {
    let gain = |cores: u32, threads: f64| {
        let pipeline = Pipeline { step: 0.02, cpu: 0.2, workers: 0, cores, gpu: false, ..HEALTHY };
        let found = pipeline.with(|recording| {
            in_stage(recording, CachedBatch, |window| window.usage.cpu = Some(threads * window.usage.seconds));
        });
        found.verdict.causes.iter().find(|cause| cause.id == "too_few_workers").unwrap().speedup.unwrap()
    };
    // A batch takes 220 ms. Two cores share 240 ms of loading, and 20 ms of one thread or twice 40 ms of two.
    assert!((gain(2, 1.0) - 220.0 / 130.0).abs() < 0.02, "{}", gain(2, 1.0));
    assert!((gain(2, 2.0) - 220.0 / 160.0).abs() < 0.02, "{}", gain(2, 2.0));
    assert_eq!(gain(64, 1.0), gain(64, 2.0));
}

#[test]
fn a_batch_from_a_worker_takes_the_training_thread_a_millisecond_to_receive() {
    let found = Pipeline { step: 0.004, cpu: 0.008, workers: 0, cores: 64, gpu: false, ..HEALTHY }.with(|_| ());
    let gain = found.verdict.causes.iter().find(|cause| cause.id == "too_few_workers").unwrap().speedup.unwrap();
    assert!((12.0 / 6.2..12.0 / 5.2).contains(&gain), "{gain}");
}

#[test]
fn workers_add_more_work_to_a_loader_that_decodes_images() {
    let gain = |part: &str| {
        let found = Pipeline { step: 0.02, cpu: 0.2, workers: 0, cores: 2, gpu: false, ..HEALTHY }.with(|recording| {
            recording.ranks[0].profile.loader_parts = vec![(part.into(), 1.0)];
            in_stage(recording, CachedBatch, |window| window.usage.cpu = Some(0.0));
        });
        found.verdict.causes.iter().find(|cause| cause.id == "too_few_workers").unwrap().speedup.unwrap()
    };
    // A batch takes 220 ms. Two workers share 200 ms of loading, and a tenth or a fifth more.
    assert!((gain("simulate") - 220.0 / 110.0).abs() < 0.02, "{}", gain("simulate"));
    assert!((gain("decode") - 220.0 / 120.0).abs() < 0.02, "{}", gain("decode"));
}

#[test]
fn a_model_on_the_cpu_hides_loading_only_on_the_cores_that_it_leaves_idle() {
    let gain = |threads: f64| {
        let found = Pipeline { step: 0.05, cpu: 0.4, workers: 0, cores: 2, gpu: false, ..HEALTHY }.with(|recording| {
            recording.data = None;
            recording.ranks[0].profile.loader_parts = vec![("denoise".into(), 0.9), ("Flip".into(), 0.1)];
            in_stage(recording, CachedBatch, |window| window.usage.cpu = Some(threads * window.usage.seconds));
            // The step runs beside the next fetch, as under JAX.
            recording.ranks[0].facts.model.runs_ahead = true;
            in_stage(recording, FullStep, |window| window.times.seconds = window.times.wait);
        });
        found.verdict.causes.iter().find(|cause| cause.id == "slow_preprocessing").unwrap().speedup.unwrap()
    };
    // Of 400 ms a batch, 40 ms of loading are left, beside a step of 50 ms.
    assert!((gain(0.0) - 400.0 / 50.0).abs() < 0.1, "{}", gain(0.0));
    assert!((gain(1.0) - 400.0 / 70.0).abs() < 0.1, "{}", gain(1.0));
}

#[test]
fn idle_workers() {
    separates("idle_workers", [1, 8], |active| {
        Pipeline { workers: active, ..CPU_BOUND }.with(|recording| {
            let loader = &mut recording.ranks[0].facts.loader;
            (loader.kind, loader.workers) = (LoaderKind::Iterable, Some(8));
        })
    });
}

#[test]
fn oversized_images_but_not_where_the_loader_only_crops() {
    let stored = |recording: &mut Recording, width| {
        let images = recording.data.as_mut().unwrap().images.as_mut().unwrap();
        (images.width, images.height) = (width, width * 3 / 4);
    };
    separates("oversized_images", [1440, 380], on(CPU_BOUND, stored));
    let transformed = |recording: &mut Recording, name: &str| {
        stored(recording, 1440);
        recording.ranks[0].profile.loader_parts[2].0 = name.into();
    };
    separates("oversized_images", ["Resize", "RandomCrop"], on(CPU_BOUND, transformed));
}

#[test]
fn a_resized_copy_still_costs_something_for_each_image() {
    let found = Pipeline { step: 0.001, cpu: 0.1, workers: 0, ..HEALTHY }.with(|recording| {
        let images = recording.data.as_mut().unwrap().images.as_mut().unwrap();
        (images.width, images.height) = (16_000, 12_000);
        recording.ranks[0].profile.loader_parts = vec![("decode".into(), 9.0), ("Resize".into(), 1.0)];
    });
    // 101 ms become 1 ms for the step and 3.2 ms for the 32 images.
    let first = &found.verdict.causes[0];
    assert!(first.id == "oversized_images" && (20.0..25.0).contains(&first.speedup.unwrap()), "{first:?}");
}

#[test]
fn slow_preprocessing() {
    let blurred =
        |recording: &mut Recording, seconds| recording.ranks[0].profile.loader_parts.push(("Blur".into(), seconds));
    separates("slow_preprocessing", [3.0, 0.6], on(Pipeline { workers: 2, ..CPU_BOUND }, blurred));
}

#[test]
fn a_slow_function_that_more_workers_would_hide_is_left_alone() {
    let found = |hazards| {
        Pipeline { workers: 1, cpu: 0.3, ..HEALTHY }.with(|recording| {
            recording.ranks[0].profile.loader_parts.push(("Blur".into(), 3.0));
            recording.ranks[0].facts.loader.hazards = hazards;
        })
    };
    assert_eq!(ids(&found(vec![])), ["too_few_workers"]);
    assert!(ids(&found(vec![Hazard::UnshardedStream])).contains(&"slow_preprocessing"));
}

#[test]
fn data_that_is_read_from_storage_again_gets_no_promise_of_faster_epochs() {
    let caveat = |bytes| DISK_BOUND.with(|r| r.data.as_mut().unwrap().bytes = bytes).verdict.caveats.join(" ");
    assert!(caveat(8_000_000_000).starts_with("This is a first epoch"));
    assert!(caveat(10_000_000).starts_with("Later epochs will be slow too"));
}

#[test]
fn worker_startup_is_not_advised_where_workers_are_kept_already() {
    let restarting = |recording: &mut Recording, persistent| {
        let loader = &mut recording.ranks[0].facts.loader;
        (loader.batches_per_epoch, loader.persistent_workers) = (Some(40), Some(persistent));
        in_stage(recording, FullStep, |window| window.times.restart = vec![6.0]);
    };
    separates("worker_startup", [false, true], on(HEALTHY, restarting));
}

#[test]
fn cpu_contention_names_the_neighbour() {
    let crowded = |recording: &mut Recording, cores: f64| {
        recording.machine.logical_cores = 8 + cores as u32;
        recording.neighbours =
            vec![Neighbour { name: "ffmpeg".into(), pid: 77, cpu_cores: cores, ..Neighbour::default() }];
        in_stage(recording, FullStep, |window| {
            window.usage.machine_cpu = window.usage.cpu.map(|cpu| cpu + cores * window.usage.seconds);
            window.work.iter_mut().zip(0..).for_each(|(work, number)| work.worker = Some(number));
        });
        recording.ranks[0].facts.loader.workers = Some(16);
    };
    let found = separates("cpu_contention", [8.0, 1.0], on(CPU_BOUND, crowded));
    assert!(found.verdict.causes[0].evidence.contains("ffmpeg (pid 77)"));

    let one_of_many = |recording: &mut Recording, cores: f64| {
        crowded(recording, cores);
        recording.neighbours[0].cpu_cores = cores / 8.0;
    };
    let found = separates("cpu_contention", [8.0, 1.0], on(CPU_BOUND, one_of_many));
    assert!(!found.verdict.causes[0].evidence.contains("ffmpeg"));
}

#[test]
fn workers_are_blamed_for_no_more_of_a_slower_step_than_their_cpu_time_explains() {
    // Something slows the step by 161 ms, and the workers that fill the one core wait for a lock besides.
    let found = separates("cpu_contention", [0.07, 0.01], |cpu| {
        Pipeline { cpu, storage: 1.5, cores: 1, ..HEALTHY }.with(|recording| {
            in_stage(recording, FullStep, |window| {
                window.times.wait *= 0.45;
                (window.usage.cpu, window.usage.file_wait) = (Some(window.usage.seconds), Some(0.0));
            });
        })
    });
    let cause = found.verdict.causes.iter().find(|cause| cause.id == "cpu_contention").unwrap();
    assert!(cause.evidence.ends_with("a step takes 261 ms with them and 121 ms without."), "{}", cause.evidence);
}

#[test]
fn thread_oversubscription() {
    let pooled = |recording: &mut Recording, share: f64| {
        in_stage(recording, FullStep, |window| {
            for work in &mut window.work {
                (work.helper_cpu, work.run_queue) = (share * work.cpu, Some(share * work.cpu));
                work.cpu -= work.helper_cpu;
            }
        });
    };
    separates("thread_oversubscription", [0.6, 0.1], on(CPU_BOUND, pooled));
}

#[test]
fn cpu_limit_by_quota_or_power_mode() {
    let limited = |recording: &mut Recording, all| {
        (recording.machine.logical_cores, recording.machine.quota_cores) = (all, Some(8.0))
    };
    separates("cpu_limit", [32, 8], on(CPU_BOUND, limited));
    separates("cpu_limit", [CPU_BOUND, HEALTHY], |pipeline| {
        pipeline.with(|r| r.machine.cpu_slowed_by = Some("the power-saver mode".into()))
    });
}

#[test]
fn swapping_is_not_a_slow_disk() {
    let swapping = |r: &mut Recording, rate: f64| {
        in_stage(r, FullStep, |w| w.usage.swapped_in_bytes = Some(rate * w.usage.seconds))
    };
    let found = separates("swapping", [8e7, 1e5], on(DISK_BOUND, swapping));
    assert_eq!((found.verdict.bottleneck, found.verdict.limited_by), (Bottleneck::DataLoading, Some(Resource::Memory)));
    assert!(!ids(&found).contains(&"slow_storage"));
}

#[test]
fn shared_memory_limit() {
    let room = |recording: &mut Recording, bytes| recording.machine.shared_memory_bytes = Some(bytes);
    separates("shared_memory_limit", [64_000_000, 1_000_000_000], on(Pipeline { workers: 0, ..CPU_BOUND }, room));
}

#[test]
fn memory_growth_but_not_a_cache_that_levels_off() {
    let growing = |r: &mut Recording, until: f64| {
        in_stage(r, FullStep, |w| w.usage.memory.loader_bytes = Some(1e8 * w.usage.at.min(until)))
    };
    separates("memory_growth", [1e9, 5.0], on(HEALTHY, growing));
}

#[test]
fn slow_storage_gives_what_is_needed_against_what_is_delivered() {
    let found = separates("slow_storage", [1.5, 0.2], |storage| Pipeline { storage, ..HEALTHY }.findings());
    let expected = "The hard disk delivers 10 MB/s and 80 files/s, and the step needs 40 MB/s and 320 files/s.";
    assert_eq!(found.verdict.causes[0].evidence, expected);
}

#[test]
fn remote_storage() {
    let mounted =
        |recording: &mut Recording, kind| recording.data.as_mut().unwrap().mount.as_mut().unwrap().kind = kind;
    separates("remote_storage", [StorageKind::Network, StorageKind::Ssd], on(DISK_BOUND, mounted));
}

#[test]
fn dataset_exceeds_memory() {
    separates(
        "dataset_exceeds_memory",
        [6_000_000_000, 9_000_000_000],
        on(DISK_BOUND, |r, free| r.machine.usable_memory_bytes = free),
    );
}

#[test]
fn competing_io() {
    let shared = |r: &mut Recording, factor: f64| {
        in_stage(r, FullStep, |w| w.usage.device_bytes = w.usage.storage_bytes.map(|ours| ours * factor))
    };
    separates("competing_io", [3.0, 1.15], on(DISK_BOUND, shared));
}

#[test]
fn storage_slows_down() {
    let soaked = |recording: &mut Recording, storage| {
        DISK_BOUND.extend(recording, FullStep, Role::Soak, 8);
        Pipeline { storage, ..DISK_BOUND }.extend(recording, FullStep, Role::Soak, 8);
    };
    separates("storage_slows_down", [4.0, 1.6], on(DISK_BOUND, soaked));
}

#[test]
fn the_answer_on_the_disks_health_claims_only_what_was_counted() {
    let answer = |later_storage: Option<f64>, others: Option<f64>, counts_ours: bool| {
        let findings = DISK_BOUND.with(|recording| {
            if let Some(storage) = later_storage {
                DISK_BOUND.extend(recording, FullStep, Role::Soak, 8);
                Pipeline { storage, ..DISK_BOUND }.extend(recording, FullStep, Role::Soak, 8);
            }
            in_stage(recording, FullStep, |window| {
                let ours = window.usage.storage_bytes;
                window.usage.device_bytes = ours.zip(others).map(|(ours, others)| ours * (1.0 + others));
                window.usage.storage_bytes = ours.filter(|_| counts_ours);
            });
        });
        findings.answers.into_iter().find(|answer| answer.id == "disk_health").unwrap().answer
    };
    for (found, expected) in [
        (answer(None, Some(2.0), true), "Shared"),
        (answer(None, Some(0.0), true), "No other process uses it much. It is too slow for this step. --soak"),
        (answer(Some(1.5), Some(0.0), true), "No other process uses it much. It did not slow down in 2m"),
        (answer(Some(4.0), Some(0.0), true), "No other process uses it much. It slowed down by itself"),
        (answer(Some(4.0), None, true), "Other traffic on it could not be measured. It slowed down, as a shared"),
        (answer(Some(4.0), Some(0.0), false), "Other traffic on it could not be measured. It is too slow"),
    ] {
        assert!(found.starts_with(expected), "{found}");
    }
}

fn with_step_part(name: &'static str) -> impl Fn(&mut Recording, f64) {
    move |recording, seconds| {
        recording.ranks[0].profile.step_parts.push((name.into(), seconds));
        in_readings(recording, |reading| reading.utilization = Some(0.7));
    }
}

#[test]
fn host_overhead() {
    separates("host_overhead", [0.5, 0.15], on(HEALTHY, with_step_part("rest")));
}

#[test]
fn slow_transfer_does_not_advise_pinning_twice() {
    let found = separates("slow_transfer", [0.4, 0.08], on(HEALTHY, with_step_part("transfer")));
    assert!(!found.verdict.causes[0].fix.contains("pin_memory"));
}

#[test]
fn varying_shapes_only_where_they_cost_time() {
    let reshaped = |recording: &mut Recording, factor: f64| {
        in_stage(recording, FullStep, |window| {
            (window.times.new_shapes, window.times.seconds) = (20, factor * window.times.seconds)
        });
    };
    separates("varying_shapes", [2.0, 1.03], on(HEALTHY, reshaped));
}

#[test]
fn not_on_gpu_only_where_there_is_one() {
    separates("not_on_gpu", [true, false], |gpu| {
        Pipeline { gpu, ..HEALTHY }.with(|r| r.ranks[0].facts.model.devices = vec!["cpu".into()])
    });
}

#[test]
fn a_model_on_the_cpu_of_a_mac_is_told_of_mps() {
    let found = separates("not_on_gpu", [Some(stallcheck::recording::facts::OtherGpu::Mps), None], |other| {
        Pipeline { gpu: false, ..HEALTHY }.with(|recording| recording.ranks[0].facts.software.other_gpu = other)
    });
    assert!(found.verdict.causes[0].fix.contains(".to(\"mps\")"));
}

#[test]
fn small_batches() {
    separates(
        "small_batches",
        [0.3, 0.7],
        on(HEALTHY, |r, busy| in_readings(r, |reading| reading.utilization = Some(busy))),
    );
}

#[test]
fn no_mixed_precision_only_with_tensor_cores() {
    let in_float32 = |recording: &mut Recording, tensor_cores| {
        recording.ranks[0].facts.model.precision = Some("float32".into());
        recording.machine.gpus[0].tensor_cores = Some(tensor_cores);
    };
    separates("no_mixed_precision", [true, false], on(HEALTHY, in_float32));
}

#[test]
fn gpu_throttled_but_not_by_its_normal_power_cap() {
    let throttled = |r: &mut Recording, why| {
        in_readings(r, |reading| (reading.throttle, reading.clock_mhz) = (Some(why), Some(1200)))
    };
    separates("gpu_throttled", [Throttle::Heat, Throttle::PowerCap], on(HEALTHY, throttled));
}

#[test]
fn gpu_memory_full_only_where_it_spills() {
    let full = |recording: &mut Recording, windows| {
        recording.machine.windows = windows;
        in_readings(recording, |reading| reading.memory_used_bytes = Some(7_900_000_000));
    };
    separates("gpu_memory_full", [true, false], on(HEALTHY, full));
}

#[test]
fn gpu_shared() {
    separates("gpu_shared", [0.6, 0.08], on(HEALTHY, |r, busy| r.machine.gpus[0].utilization_before = Some(busy)));
}

#[test]
fn epoch_end_work() {
    separates(
        "epoch_end_work",
        [100.0, 15.0],
        on(HEALTHY, |r, seconds| r.ranks[0].windows[2].times.epoch_end = vec![seconds]),
    );
}

#[test]
fn straggler_but_not_where_all_ranks_are_slow() {
    let found = separates("straggler", [false, true], |all_slow| {
        let mut recording = job(4, DISK_BOUND);
        let slow = recording.ranks[3].windows.clone();
        recording.ranks.iter_mut().filter(|_| all_slow).for_each(|record| record.windows = slow.clone());
        diagnose(&recording)
    });
    assert_eq!(ids(&found)[..2], ["straggler", "slow_storage"]);
    assert_eq!(
        found.ranks.iter().map(|row| row.state.as_str()).collect::<Vec<_>>(),
        ["waiting", "waiting", "waiting", "disk_io"]
    );
}

#[test]
fn communication() {
    separates(
        "communication",
        [0.04, 0.09],
        on(HEALTHY, |r, step| Pipeline { step, ..HEALTHY }.extend(r, CachedBatch, Role::Alone, 3)),
    );
}

#[test]
fn one_process_on_two_gpus_gets_a_row_for_each() {
    let findings = HEALTHY.with(|recording| {
        let second = stallcheck::recording::machine::Gpu { index: 1, uuid: Some("GPU-2".into()), ..Default::default() };
        recording.machine.gpus.push(second);
        recording.ranks[0].facts.model.gpu_uuids.push("GPU-2".into());
        recording.timeline.iter_mut().for_each(|moment| moment.gpus.push(Default::default()));
    });
    let rows: Vec<_> =
        findings.ranks.iter().map(|row| (row.device.as_deref(), row.gpu_utilization.is_some())).collect();
    assert_eq!(rows, [(Some("GPU 0"), true), (Some("GPU 1"), false)]);
}
