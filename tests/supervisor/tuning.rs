//! `--tune`, and the gains that are predicted without it, against the bare script with the change made.

use serde_json::Value;
use stallcheck::recording::Engine;
use stallcheck::recording::facts::{Hazard, Settings};
use stallcheck::supervisor::job::Goal;
use stallcheck::supervisor::job::{Job, Training};
use stallcheck::trainer::Options;

use crate::scripted::Outcome;
use crate::scripted::script::{Cost, Scene, Script, cpu, idle};
use crate::{assert_near, assert_says, job, job_within};

fn tuned(scene: &Scene) -> Outcome {
    scene.play(&Job { goal: Goal::Tune, ..job() })
}

fn best(run: &Outcome) -> Settings {
    serde_json::from_value(run.report["tuning"]["best"].clone()).unwrap()
}

fn trials(run: &Outcome) -> &[Value] {
    let trials = run.report["tuning"]["trials"].as_array().unwrap();
    assert!(!trials.is_empty());
    trials
}

fn true_gain(scene: &Scene, settings: Settings) -> f64 {
    let changed = Scene { ranks: vec![Script { settings, ..scene.ranks[0].clone() }], ..scene.clone() };
    scene.bare_seconds_per_batch() / changed.bare_seconds_per_batch()
}

fn short_of_workers() -> [Scene; 3] {
    let step = Cost { cpu: 0.01, idle: 0.03, ..Cost::default() };
    [
        Scene::of(Script::new(step, cpu(0.1), 0)),
        Scene::of(Script::new(step, idle(0.2), 1)),
        Scene { cores: 2, ..Scene::of(Script::new(step, cpu(0.2), 0)) },
    ]
}

#[test]
fn the_measured_gain_is_the_true_one() {
    for scene in short_of_workers() {
        let run = tuned(&scene).expect("data_loading");
        assert!(best(&run).workers >= 2);
        assert_near(run.figure("/tuning/measured_speedup"), true_gain(&scene, best(&run)), 0.1);
    }
}

#[test]
fn the_predicted_gain_of_more_workers_is_near_the_true_one() {
    for scene in short_of_workers() {
        let run = scene.play(&job());
        let cause = &run.report["verdict"]["causes"][0];
        let advised = cause["fix"].as_str().unwrap().split_once("num_workers=").unwrap().1;
        let workers = advised.split(|letter: char| !letter.is_ascii_digit()).next().unwrap().parse().unwrap();
        let truth = true_gain(&scene, Settings { workers, ..scene.ranks[0].settings });
        assert_near(cause["speedup"].as_f64().unwrap(), truth, 0.2);
    }
}

#[test]
fn persistent_workers_are_found_for_short_epochs() {
    let scene = Scene::of(Script { batches_per_epoch: 20, worker_start: 0.8, ..Script::healthy() });
    let run = tuned(&scene);
    assert!(best(&run).persistent_workers && best(&run).workers == 2);
    assert_near(run.figure("/tuning/measured_speedup"), true_gain(&scene, best(&run)), 0.05);
}

#[test]
fn neither_drift_nor_noise_passes_for_a_gain() {
    for seed in 0..5 {
        let script = Script { drift: -0.005, noise: 0.2, ..Script::healthy() };
        let run = tuned(&Scene { seed, ..Scene::of(script) }).expect("compute");
        assert!(trials(&run).iter().any(|trial| trial["speedup"].is_f64()));
        assert!(run.report["tuning"]["best"].is_null(), "{:#}", run.report["tuning"]);
    }
}

#[test]
fn the_winner_is_measured_again_and_the_scripts_own_settings_come_back() {
    let run = tuned(&Scene::of(Script::starved()));
    let again: Vec<bool> =
        run.recording.trials.iter().filter(|trial| trial.confirms).map(|trial| trial.changes.is_empty()).collect();
    assert_eq!(again, [false, true, false, true]);
    assert_near(run.stage("loader_only"), 0.04, 0.02);
}

#[test]
fn a_trial_that_fails_is_survived() {
    let run = tuned(&Scene::of(Script { most_workers: 0, ..Script::starved() })).expect("data_loading");
    for trial in trials(&run) {
        assert_says(trial["failure"].as_str().unwrap(), "a worker exited unexpectedly");
    }
    assert!(run.report["tuning"]["best"].is_null());
    assert_near(run.stage("loader_only"), 0.04, 0.02);
}

#[test]
fn what_would_change_the_training_is_never_tried() {
    for hazard in [Hazard::UnshardedStream, Hazard::OpenHdf5Handle, Hazard::NoMainGuard] {
        // More workers would raise, so a trial of them could not pass for one that was skipped.
        let script = Script { hazards: vec![hazard], most_workers: 1, ..Script::new(idle(0.01), idle(0.04), 1) };
        let run = tuned(&Scene::of(script));
        let more: Vec<&Value> = trials(&run).iter().filter(|trial| trial["settings"]["workers"] != 1).collect();
        assert!(!more.is_empty());
        more.iter().for_each(|trial| assert_says(trial["failure"].as_str().unwrap(), "skipped: first"));
    }
}

#[test]
fn a_loader_that_cannot_be_rebuilt_gets_no_trial() {
    let run = tuned(&Scene::of(Script { tunable: false, ..Script::starved() }));
    assert_says(trials(&run)[0]["failure"].as_str().unwrap(), "not a stock DataLoader");
    assert!(run.recording.ranks[0].windows.iter().all(|window| window.trial.is_none()));
}

#[test]
fn tuning_has_a_budget_of_its_own_and_skips_what_does_not_fit() {
    let run = Scene::of(Script::new(idle(0.3), idle(1.2), 0)).play(&Job { goal: Goal::Tune, ..job_within(20) });
    assert!(trials(&run).iter().any(|trial| trial["failure"] == "skipped: the budget ran out"));
    assert!(run.recording.ending.seconds < Some(40.0) && run.stage("loader_only") > 1.0, "{}", run.message());
}

#[test]
fn the_sweep_stops_at_the_batch_size_that_runs_out_of_memory() {
    let options = Options {
        data: "photos".into(),
        model: "resnet18".into(),
        batch_size: 4,
        workers: 2,
        image_size: 32,
        device: "cpu".into(),
        amp: false,
    };
    let job = Job { training: Training::Images { options, engine: Engine::Tch }, goal: Goal::Tune, ..job() };
    let run = Scene { largest_batch: 4, ..Scene::of(Script::healthy()) }.play(&job);
    let points: Vec<_> = run.recording.sweep.iter().map(|point| (point.batch_size, point.failure.as_deref())).collect();
    let skipped = Some("skipped: a smaller batch did not work");
    assert_eq!(points, [(4, None), (2, None), (8, Some("out of memory")), (16, skipped)]);
    assert_near(run.recording.sweep[0].samples_per_second.unwrap(), 100.0, 0.02);
}

#[test]
fn the_probe_can_apply_every_change() {
    let catalogue = include_str!("../../src/probe/stallcheck_probe/changes/catalogue.py");
    let schema = schemars::schema_for!(stallcheck::recording::change::Toggle).to_value();
    let variants = schema["oneOf"].as_array().unwrap();
    assert!(!variants.is_empty());
    for variant in variants {
        assert_says(catalogue, &format!("\n    {}: ", variant["properties"]["id"]["const"]));
    }
}
