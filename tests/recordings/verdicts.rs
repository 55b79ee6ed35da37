use proptest::prelude::*;
use stallcheck::diagnosis::case::verdict::Bottleneck;
use stallcheck::diagnosis::findings::Resource;
use stallcheck::recording::timing::Stage;
use stallcheck::recording::{Recording, Role};
use stallcheck::report::Report;

use crate::simulation::*;

#[test]
fn each_bottleneck_is_named_with_its_resource() {
    let named = |pipeline: Pipeline| {
        let verdict = pipeline.findings().verdict;
        (verdict.bottleneck, verdict.limited_by)
    };
    assert_eq!(named(HEALTHY), (Bottleneck::Compute, Some(Resource::Gpu)));
    assert_eq!(named(CPU_BOUND), (Bottleneck::DataLoading, Some(Resource::Cpu)));
    assert_eq!(named(DISK_BOUND), (Bottleneck::DiskIo, Some(Resource::Storage)));
    assert_eq!(named(NOISY), (Bottleneck::Inconclusive, None));
}

#[test]
fn the_figures_follow_from_the_stages() {
    let verdict = DISK_BOUND.findings().verdict;
    let figures =
        [verdict.stall_share, verdict.max_speedup, verdict.epoch_seconds, verdict.epoch_seconds_with_free_data];
    for (found, expected) in figures.into_iter().zip([0.75, 4.0, 800.0, 200.0]) {
        assert!((found.unwrap() / expected - 1.0).abs() < 1e-9, "{found:?} for {expected}");
    }
}

#[test]
fn the_threshold_lies_between_a_stall_of_10_and_one_of_20_percent() {
    let verdict = |cpu| Pipeline { cpu, workers: 0, ..HEALTHY }.findings().verdict.bottleneck;
    assert_eq!([verdict(0.011), verdict(0.025)], [Bottleneck::Compute, Bottleneck::DataLoading]);
}

#[test]
fn a_noisy_step_is_still_compute_where_the_loader_does_next_to_nothing() {
    assert_eq!(Pipeline { cpu: 0.002, ..NOISY }.findings().verdict.bottleneck, Bottleneck::Compute);
}

#[test]
fn on_a_drifting_cpu_with_no_workers_the_wait_decides() {
    let drifting = |cpu, gpu| {
        let pipeline = Pipeline { cpu, workers: 0, gpu, ..NOISY };
        pipeline
            .with(|r| in_stage(r, Stage::CachedBatch, |window| window.usage.cpu = Some(window.usage.seconds)))
            .verdict
            .bottleneck
    };
    assert_eq!([drifting(0.014, false), drifting(0.03, false)], [Bottleneck::Compute, Bottleneck::DataLoading]);
    assert_eq!(drifting(0.03, true), Bottleneck::Inconclusive, "a GPU may be working during the wait");
}

#[test]
fn a_disturbed_cached_stage_sells_no_gpu_where_the_wait_decided() {
    let found = Pipeline { step: 0.02, cpu: 0.24, workers: 0, gpu: false, ..HEALTHY }.with(|recording| {
        let cached = recording.ranks[0].windows.iter_mut().filter(|window| window.stage == Stage::CachedBatch);
        for (window, factor) in cached.zip([1.0, 40.0, 1.0, 1.0, 40.0, 1.0]) {
            window.times.seconds *= factor;
            window.usage.cpu = Some(window.usage.seconds);
        }
    });
    assert_eq!(found.verdict.bottleneck, Bottleneck::DataLoading);
    let gain = |id| found.what_would_help.iter().find(|remedy| remedy.id == id).unwrap().speedup;
    assert!(gain("faster_gpu") < 1.1 && found.verdict.causes[0].speedup > Some(3.0), "{found:#?}");
}

#[test]
fn a_cpu_that_others_fill_is_not_called_too_small_for_more_workers() {
    let found = Pipeline { workers: 0, cores: 2, step: 0.001, ..HEALTHY }.with(|recording| {
        in_stage(recording, Stage::FullStep, |window| window.usage.machine_cpu = Some(2.0 * window.usage.seconds));
    });
    assert_eq!(found.verdict.will_not_help[0], "More workers will not help while other processes keep 1 core busy.");
}

fn slow_the_step(recording: &mut Recording) {
    in_stage(recording, Stage::FullStep, |window| window.times.seconds *= 2.5);
}

#[test]
fn a_gap_with_no_wait_is_the_loaders_only_if_the_step_lacks_cores() {
    let crowded = Pipeline { cores: 1, cpu: 0.09, ..HEALTHY }.with(slow_the_step);
    assert_eq!((crowded.verdict.bottleneck, ids(&crowded)), (Bottleneck::DataLoading, vec!["cpu_contention"]));
    assert_eq!(HEALTHY.with(slow_the_step).verdict.bottleneck, Bottleneck::Inconclusive);
    let reshaped = HEALTHY.with(|recording| {
        slow_the_step(recording);
        in_stage(recording, Stage::FullStep, |window| window.times.new_shapes = window.times.batches);
    });
    assert_eq!((reshaped.verdict.bottleneck, ids(&reshaped)), (Bottleneck::Compute, vec!["varying_shapes"]));
}

/// Something else slows the step, which shortens the wait and leaves the pace as the loader sets it.
fn disturb_the_step(recording: &mut Recording) {
    in_stage(recording, Stage::FullStep, |window| window.times.wait *= 0.45);
}

#[test]
fn a_step_that_is_disturbed_meanwhile_hides_no_slow_disk_and_is_not_laid_to_a_light_loader() {
    let on_disk = Pipeline { cpu: 0.01, ..DISK_BOUND };
    assert_eq!(on_disk.with(disturb_the_step).verdict.bottleneck, Bottleneck::DiskIo);
    let asleep = on_disk.with(|recording| {
        disturb_the_step(recording);
        in_stage(recording, Stage::FullStep, |window| window.usage.file_wait = Some(0.0));
    });
    assert!(asleep.verdict.summary.ends_with("only part of that is waiting."), "{}", asleep.verdict.summary);
    let share = |name| asleep.breakdown.full_step.iter().find(|part| part.name == name).unwrap().share;
    assert!(share("unexplained") > 5.0 * share("slowed by the loader"));
}

#[test]
fn a_loader_that_sleeps_is_not_a_slow_disk() {
    let verdict =
        DISK_BOUND.with(|r| in_stage(r, Stage::FullStep, |window| window.usage.file_wait = Some(0.0))).verdict;
    assert_eq!((verdict.bottleneck, verdict.limited_by), (Bottleneck::DataLoading, None));
}

#[test]
fn cached_samples_of_data_beyond_memory_get_no_clean_bill_but_uncached_ones_do() {
    let huge = |recording: &mut Recording| recording.data.as_mut().unwrap().bytes = 240_000_000_000;
    let cached = HEALTHY.with(huge);
    assert_eq!((cached.verdict.bottleneck, ids(&cached)), (Bottleneck::Inconclusive, vec!["dataset_exceeds_memory"]));
    assert!(cached.verdict.summary.contains("--cold"));
    assert_eq!(Pipeline { storage: 0.01, ..HEALTHY }.with(huge).verdict.bottleneck, Bottleneck::Compute);
    assert!(DISK_BOUND.with(huge).verdict.caveats[0].starts_with("Later epochs will be slow too"));
    assert!(DISK_BOUND.findings().verdict.caveats[0].ends_with("about 3m 20s: the data, 8.0 GB, fits in memory."));
}

#[test]
fn a_loader_that_is_slower_alone_than_in_the_full_step_is_a_conflict() {
    let findings = HEALTHY.with(|r| in_stage(r, Stage::LoaderOnly, |window| window.times.seconds *= 12.0));
    assert_eq!(findings.verdict.bottleneck, Bottleneck::Inconclusive);
}

#[test]
fn a_soak_says_what_moved_and_the_verdict_follows_the_later_part() {
    let soak = |late: Pipeline| {
        HEALTHY.with(|recording| {
            HEALTHY.extend(recording, Stage::FullStep, Role::Soak, 20);
            late.extend(recording, Stage::FullStep, Role::Soak, 10);
            late.extend(recording, Stage::CachedBatch, Role::Measured, 6);
        })
    };
    let (steady, ran_out) = (soak(HEALTHY), soak(DISK_BOUND));
    assert_eq!((steady.verdict.bottleneck, steady.soak.unwrap().slowed_at), (Bottleneck::Compute, None));
    assert_eq!(ran_out.verdict.bottleneck, Bottleneck::DiskIo);
    assert!(ran_out.soak.unwrap().summary.contains("from 100 ms to 400 ms after 40.0 s, when the cache ran out"));
}

#[test]
fn a_faster_gpu_is_not_oversold_where_it_hides_the_loading() {
    let found = Pipeline { workers: 0, cpu: 0.04, ..HEALTHY }.with(|recording| {
        for window in recording.ranks[0].windows.iter_mut().filter(|window| window.stage == Stage::FullStep) {
            window.times.seconds -= window.times.wait;
        }
    });
    let gain = found.what_would_help.iter().find(|row| row.id == "faster_gpu").unwrap().speedup;
    // It is 1.4x if launching takes half of the CPU's time in the step, and 1.9x if it takes none.
    assert!((1.35..1.5).contains(&gain), "{found:#?}");
}

#[test]
fn one_very_slow_window_is_not_put_down_to_the_data() {
    let found = HEALTHY.with(|recording| recording.ranks[0].windows[0].times.seconds *= 40.0);
    assert!(!found.verdict.summary.contains("depend on the data"), "{found:#?}");
}

#[test]
fn more_cores_and_a_faster_gpu_are_capped_by_the_next_bottleneck() {
    let gains = |pipeline: Pipeline| {
        let remedies = pipeline.findings().what_would_help;
        ["more_cores", "faster_disk", "faster_gpu"]
            .map(|id| format!("{:.1}", remedies.iter().find(|one| one.id == id).unwrap().speedup))
    };
    assert_eq!(gains(CPU_BOUND), ["2.0", "1.0", "1.0"]);
    assert_eq!(gains(DISK_BOUND), ["1.0", "4.0", "1.0"]);
    assert_eq!(gains(HEALTHY), ["1.0", "1.0", "1.9"]);
    assert_eq!(gains(Pipeline { workers: 0, ..HEALTHY })[0], "1.0", "a missing num_workers must not sell a CPU");
}

fn pipelines() -> impl Strategy<Value = Pipeline> {
    let costs = (0.001..1.0, 0.0..2.0, 0.0..2.0, 0..9u32, 1..17u32, any::<bool>(), 0.0..0.2);
    costs.prop_map(|(step, cpu, storage, workers, cores, gpu, noise)| Pipeline {
        step,
        cpu,
        storage,
        workers,
        cores,
        gpu,
        noise,
    })
}

proptest! {
    #![proptest_config(crate::seeded(300))]

    #[test]
    fn faster_storage_never_moves_a_verdict_towards_disk(slow in pipelines(), factor in 0.0..1.0) {
        let fast = Pipeline { storage: slow.storage * factor, ..slow };
        let is_disk = |pipeline: Pipeline| pipeline.findings().verdict.bottleneck == Bottleneck::DiskIo;
        prop_assert!(is_disk(slow) || !is_disk(fast));
    }

    #[test]
    fn scaling_all_times_changes_nothing(pipeline in pipelines(), factor in 0.01..100.0) {
        let Pipeline { step, cpu, storage, .. } = pipeline;
        let scaled = Pipeline { step: step * factor, cpu: cpu * factor, storage: storage * factor, ..pipeline };
        let (before, after) = (pipeline.findings().verdict, scaled.findings().verdict);
        prop_assert_eq!(before.bottleneck, after.bottleneck);
        prop_assert!((before.stall_share.unwrap() - after.stall_share.unwrap()).abs() < 1e-9);
    }

    #[test]
    fn no_data_side_fix_promises_more_than_free_data(pipeline in pipelines()) {
        let verdict = pipeline.findings().verdict;
        for cause in verdict.causes.iter().filter(|_| verdict.bottleneck != Bottleneck::Compute) {
            prop_assert!(cause.speedup <= verdict.max_speedup, "{cause:?}");
        }
    }

    #[test]
    fn a_run_cut_off_anywhere_gives_a_report_that_opens_again(pipeline in pipelines(), kept in 0..18usize, emptied in 0..18usize) {
        let mut recording = pipeline.record();
        recording.ranks[0].windows[emptied].times = Default::default();
        recording.ranks[0].windows.truncate(kept);
        let report = Report::of(&recording);
        prop_assert_eq!(serde_json::from_str::<Report>(&serde_json::to_string(&report).unwrap()).unwrap(), report);
        prop_assert!(kept > 6 || diagnose(&recording).verdict.bottleneck == Bottleneck::Inconclusive);
    }
}

#[test]
fn a_slower_step_is_laid_to_the_loader_only_where_that_runs_beside_it() {
    let last_part = |workers| {
        let findings = Pipeline { workers, ..CPU_BOUND }
            .with(|recording| in_stage(recording, Stage::FullStep, |window| window.times.seconds *= 1.04));
        findings.breakdown.full_step.last().unwrap().name.clone()
    };
    assert_eq!([last_part(8), last_part(0)], ["slowed by the loader", "unexplained"]);
}

#[test]
fn the_models_own_threads_on_a_busy_machine_are_not_taken_for_a_hand_written_loaders() {
    use stallcheck::recording::facts::LoaderKind;
    use stallcheck::recording::timing::Stage;

    let found = Pipeline { workers: 0, cpu: 0.001, gpu: false, ..HEALTHY }.with(|recording| {
        recording.ranks[0].facts.loader.kind = LoaderKind::Custom;
        for window in &mut recording.ranks[0].windows {
            window.usage.trainer_cpu = window.usage.cpu;
            if window.stage == Stage::FullStep {
                window.times.seconds *= 2.5;
                window.usage.seconds *= 2.5;
                window.usage.trainer_run_queue = Some(window.usage.seconds / 2.0);
                window.usage.cpu = window.usage.cpu.map(|cpu| cpu + window.usage.seconds / 2.0);
            }
        }
    });
    assert_eq!(found.verdict.bottleneck, Bottleneck::Inconclusive);
}
