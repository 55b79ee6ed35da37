//! Which stage runs when, what it measures, and when the run stops.

use stallcheck::recording::Role;
use stallcheck::recording::ending::Status;
use stallcheck::recording::timing::Stage::{CachedBatch, FullStep, LoaderOnly};
use stallcheck::supervisor::job::Job;
use stallcheck::supervisor::job::Precision;

use crate::scripted::Outcome;
use crate::scripted::script::{Cost, Scene, Script, cpu, idle};
use crate::{assert_near, job, job_within};

fn measured_blocks(run: &Outcome) -> Vec<stallcheck::recording::timing::Stage> {
    let measured = run.recording.ranks[0].windows.iter().filter(|window| window.role == Role::Measured);
    let mut stages: Vec<_> = measured.map(|window| window.stage).collect();
    stages.dedup();
    stages
}

#[test]
fn a_clear_verdict_takes_two_rounds_and_the_loader_goes_last() {
    let run = Scene::of(Script::starved()).play(&job()).expect("data_loading");
    assert_eq!(measured_blocks(&run), [FullStep, CachedBatch, FullStep, LoaderOnly]);
    for (stage, seconds) in [("full_step", 0.05), ("cached_batch", 0.01), ("loader_only", 0.04)] {
        assert_near(run.stage(stage), seconds, 0.02);
    }
    assert_eq!(run.recording.ending.status, Status::Complete);
    assert!(run.recording.ending.seconds < Some(6.0));
}

#[test]
fn a_clear_verdict_still_waits_for_the_steps_time() {
    let full_seconds = |noise, seed| {
        let scene = Scene { seed, ..Scene::of(Script { noise, ..Script::starved() }) };
        scene.play(&job()).expect("data_loading").full_seconds()
    };
    assert!((2.4..3.0).contains(&full_seconds(0.0, 0)));
    for seed in 0..5 {
        assert!((3.0..5.6).contains(&full_seconds(0.95, seed)), "{}", full_seconds(0.95, seed));
    }
}

#[test]
fn a_step_that_is_far_from_known_is_timed_for_up_to_twice_as_long() {
    let full_seconds = |seed| {
        let script = Script { noise: 0.95, ..Script::new(idle(0.01), idle(0.25), 0) };
        Scene { seed, ..Scene::of(script) }.play(&job()).expect("data_loading").full_seconds()
    };
    let found: Vec<f64> = (0..5).map(full_seconds).collect();
    assert!(found.iter().all(|&seconds| seconds < 11.0), "{found:?}");
    assert!(found.iter().filter(|&&seconds| seconds > 7.0).count() >= 3, "{found:?}");
}

#[test]
fn a_clean_bill_needs_enough_steps_to_meet_a_burst() {
    for (step, seconds, batches) in [(0.005, 1.5, 40), (0.06, 1.5, 40), (0.3, 3.5, 1)] {
        let run = Scene::of(Script::new(idle(step), cpu(step / 4.0), 2)).play(&job()).expect("compute");
        assert!(run.full_seconds() >= seconds && run.figure("/stages/full_step/batches") >= f64::from(batches));
        assert!(run.causes().is_empty() && run.seconds < 15.0, "{:?} after {} s", run.causes(), run.seconds);
    }
}

#[test]
fn one_round_does_where_steps_are_slow() {
    let run = Scene::of(Script::new(idle(1.0), idle(2.0), 0)).play(&job()).expect("data_loading");
    assert_eq!(measured_blocks(&run), [FullStep, CachedBatch, LoaderOnly]);
}

#[test]
fn a_round_that_is_long_only_for_the_workers_queue_is_followed_by_another() {
    let run = Scene::of(Script::new(idle(0.02), idle(1.1), 2)).play(&job()).expect("data_loading");
    assert_eq!(measured_blocks(&run), [FullStep, CachedBatch, FullStep, LoaderOnly]);
}

#[test]
fn the_stall_is_that_of_the_bare_script_whatever_the_queue_holds() {
    let step = Cost { cpu: 0.01, idle: 0.03, ..Cost::default() };
    for (workers, cores) in [(0, 8), (1, 8), (4, 8), (8, 8), (4, 2)] {
        // How long the loader takes for a batch, with every worker at full speed, in steps.
        for load in [0.05, 0.5, 1.4, 4.0] {
            let batch = cpu(0.04 * load * f64::from(workers.max(1)));
            let scene = Scene { cores, ..Scene::of(Script::new(step, batch, workers)) };
            let (run, truth) = (scene.play(&job()), scene.bare_seconds_per_batch());
            let case = format!("{workers} workers on {cores} cores at {load}");
            let stall = 1.0 - 0.04 / truth;
            assert!(
                (run.figure("/verdict/stall_share") - stall).abs() < 0.04,
                "{case}: not {stall} in {}",
                run.report["verdict"]
            );
            // Nearer to the threshold, either verdict is fair.
            if (stall - 0.15).abs() > 0.04 {
                let expected = if stall > 0.15 { "data_loading" } else { "compute" };
                assert_eq!(run.report["verdict"]["bottleneck"], expected, "{case}");
            }
            assert!(
                (run.stage("full_step") / truth - 1.0).abs() < 0.06,
                "{case}: {}, not {truth}",
                run.stage("full_step")
            );
            assert!((run.stage("cached_batch") / 0.04 - 1.0).abs() < 0.03, "{case}: {}", run.stage("cached_batch"));
        }
    }
}

#[test]
fn slow_first_steps_are_left_out() {
    let run = Scene::of(Script { first_step: 2.0, ..Script::healthy() }).play(&job()).expect("compute");
    assert_near(run.stage("full_step"), 0.04, 0.1);
}

#[test]
fn a_machine_that_drifts_makes_no_stall() {
    let run = Scene::of(Script { drift: 0.05, ..Script::healthy() }).play(&job()).expect("compute");
    assert!(run.figure("/verdict/stall_share") < 0.03);
}

#[test]
fn noise_near_the_threshold_makes_the_run_longer_and_never_wrong() {
    // Stalls of 25% and of 5%.
    for (wait, bottleneck) in [(0.1 / 3.0, "data_loading"), (0.1 / 19.0, "compute")] {
        let scene =
            |noise, seed| Scene { seed, ..Scene::of(Script { noise, ..Script::new(idle(0.1), idle(wait), 0) }) };
        for seed in 0..10 {
            scene(0.5, seed).play(&job()).expect(bottleneck);
        }
        if bottleneck == "data_loading" {
            assert!(scene(0.5, 0).play(&job()).seconds > scene(0.0, 0).play(&job()).seconds + 1.0);
        }
    }
}

#[test]
fn a_verdict_that_stays_open_ends_within_the_budget_with_every_stage() {
    let script = Script { noise: 0.95, ..Script::new(idle(0.17), idle(0.03), 0) };
    let run = Scene::of(script).play(&job_within(15)).expect("inconclusive");
    assert_eq!(run.recording.ending.status, Status::Complete);
    assert!((10.0..=15.0).contains(&run.recording.ending.seconds.unwrap()) && run.stage("loader_only") > 0.0);
}

#[test]
fn steps_too_slow_for_the_budget_end_the_run_on_time_and_are_no_hang() {
    let run = Scene::of(Script::new(idle(3.0), idle(0.1), 0)).play(&job_within(10)).expect("inconclusive");
    assert_eq!(run.recording.ending.status, Status::OutOfTime);
    assert_near(run.recording.ending.seconds.unwrap(), 10.0, 0.01);
    crate::assert_says(run.message(), "at step, train.py:7. A longer --budget");
}

#[test]
fn restarting_workers_in_short_epochs_is_spread_over_the_epoch() {
    let scene = Scene::of(Script { batches_per_epoch: 10, worker_start: 0.5, ..Script::healthy() });
    let run = scene.play(&job()).expect("data_loading");
    assert_near(run.stage("full_step"), scene.bare_seconds_per_batch(), 0.05);
    assert_near(run.stage("cached_batch"), 0.04, 0.03);
    assert_eq!(run.causes()[0], "worker_startup");
}

#[test]
fn an_epochs_end_is_reached_by_replaying_if_it_is_near() {
    let scene = |batches_per_epoch| Scene::of(Script { batches_per_epoch, between_epochs: 2.5, ..Script::healthy() });
    let near = scene(250).play(&job()).expect("compute");
    assert_eq!(near.causes(), ["epoch_end_work"]);
    assert_near(near.stage("full_step"), scene(250).bare_seconds_per_batch(), 0.03);
    let far = scene(900).play(&job()).expect("compute");
    assert!(
        far.seconds < 12.0 && far.recording.ranks[0].windows.iter().all(|window| window.times.epoch_end.is_empty())
    );
}

#[test]
fn a_gate_measures_for_longer_and_a_baseline_for_longer_still() {
    let seconds = |precision| Scene::of(Script::starved()).play(&Job { precision, ..job() }).full_seconds();
    assert!(seconds(Precision::Verdict) < 3.0);
    assert!((4.0..5.0).contains(&seconds(Precision::Gate)));
    assert!((12.0..13.0).contains(&seconds(Precision::Baseline)));
}

#[test]
fn the_calibration_runs_only_while_the_workers_rest() {
    let run = Scene::of(Script::healthy()).play(&Job { precision: Precision::Gate, ..job() });
    let calibrated = |stage| run.windows(stage, Role::Measured).iter().any(|window| window.calibration.is_some());
    assert_eq!([FullStep, CachedBatch, LoaderOnly].map(calibrated), [false, true, false]);
}

#[test]
fn a_deep_queue_on_a_large_machine_hides_no_stall() {
    for (batch, bottleneck) in [(2.0, "compute"), (4.8, "data_loading")] {
        let mut script = Script::new(idle(0.05), cpu(batch), 48);
        script.settings.prefetch_factor = Some(8);
        let run = Scene { cores: 64, ..Scene::of(script) }.play(&job()).expect(bottleneck);
        assert_near(run.stage("full_step"), f64::max(0.05, batch / 48.0), 0.1);
    }
}
