//! Trials on the step, and the profilers.

use serde_json::Value;
use stallcheck::recording::change::Toggle::{self, *};
use stallcheck::recording::ending::Status;
use stallcheck::recording::step::{Optimizer, StepFacts};
use stallcheck::supervisor::job::Goal;
use stallcheck::supervisor::job::Job;

use crate::scripted::Outcome;
use crate::scripted::script::{Mishap, Scene, Script, cpu, idle};
use crate::{assert_near, assert_says, job};

fn with_modules(script: Script, changes: &[(Toggle, Option<f64>)]) -> Script {
    let optimizer = Some(Optimizer::default());
    let step_facts =
        StepFacts { has_modules: true, can_fuse: true, channels_last: Some(false), optimizer, ..Default::default() };
    Script { step_facts, step_changes: changes.to_vec(), ..script }
}

fn computing(changes: &[(Toggle, Option<f64>)]) -> Script {
    with_modules(Script::new(cpu(0.05), cpu(0.0002), 0), changes)
}

fn tuned(scene: Scene) -> Outcome {
    scene.play(&Job { goal: Goal::Tune, ..job() })
}

fn row<'a>(run: &'a Outcome, list: &str, id: &str) -> &'a Value {
    run.report["step_trials"][list].as_array().unwrap().iter().find(|row| row["id"] == id).unwrap()
}

#[test]
fn winners_are_tried_together_and_lower_precision_stands_apart() {
    let changes = [(FusedOptimizer, Some(0.5)), (ChannelsLast, None), (Autocast, Some(0.5)), (Compile, Some(0.8))];
    let run = tuned(Scene::of(computing(&changes))).expect("compute");
    assert_near(run.figure("/tuning/measured_speedup"), 2.5, 0.04);
    assert_eq!(run.causes(), ["slow_optimizer", "not_compiled"]);
    assert_near(run.figure("/verdict/causes/0/speedup"), 2.0, 0.04);
    assert_near(run.figure("/verdict/causes/1/speedup"), 1.25, 0.04);
    assert_near(row(&run, "lower_precision", "autocast")["step_speedup"].as_f64().unwrap(), 2.0, 0.04);
    assert_says(row(&run, "trials", "channels_last")["failure"].as_str().unwrap(), "not applicable");
    // 10 s, at 5 ms saved on a step that is fused already.
    assert_near(row(&run, "trials", "compile")["steps_to_repay"].as_f64().unwrap(), 2000.0, 0.1);
    assert_near(run.stage("cached_batch"), 0.05, 0.02);
}

#[test]
fn a_verdict_that_stays_open_neither_holds_fix_up_nor_stops_the_trials() {
    let script = Script { noise: 0.95, ..Script::new(cpu(0.17), cpu(0.03), 0) };
    let scene = Scene::of(with_modules(script, &[(FusedOptimizer, Some(0.2))]));
    let goal = Goal::Search(stallcheck::supervisor::job::Searched { loader_is_tuned: true, ..Default::default() });
    let run = scene.play(&Job { goal, expected: vec![Workers(0).into()], ..job() }).expect("inconclusive");
    assert!(run.full_seconds() < scene.play(&job()).full_seconds() / 2.0);
    assert_eq!(row(&run, "trials", "fused_optimizer")["wins"], true);
}

#[test]
fn neither_drift_nor_noise_passes_for_a_faster_step() {
    for seed in 0..5 {
        let run = tuned(Scene { seed, ..Scene::of(Script { drift: -0.005, noise: 0.2, ..computing(&[]) }) });
        assert!(row(&run, "trials", "compile")["step_speedup"].is_f64());
        assert!(
            run.causes().is_empty() && run.report["tuning"]["line_to_paste"].is_null(),
            "{:#}",
            run.report["step_trials"]
        );
    }
}

#[test]
fn the_loaders_winner_and_the_steps_are_measured_together() {
    let run = tuned(Scene::of(with_modules(Script::new(cpu(0.05), idle(0.05), 0), &[(FusedOptimizer, Some(0.8))])));
    assert_near(run.figure("/tuning/measured_speedup"), 2.5, 0.08);
    assert_says(run.report["tuning"]["line_to_paste"].as_str().unwrap(), " and fused=True");
}

#[test]
fn the_profilers_add_little_and_only_to_a_compute_verdict() {
    let added = |script: Script| {
        let plain = Scene::of(Script { step_facts: StepFacts::default(), ..script.clone() }).play(&job()).seconds;
        Scene::of(script).play(&job()).seconds - plain
    };
    assert!((0.1..1.0).contains(&added(computing(&[]))));
    assert_near(added(with_modules(Script::new(cpu(2.0), cpu(0.001), 0), &[])), 6.0, 0.05);
    assert_eq!(added(with_modules(Script::starved(), &[])), 0.0);
    assert!(added(Script { under_the_profiler: Some(Mishap::Hangs), ..computing(&[]) }) < 5.5);
}

#[test]
fn the_verdict_stands_if_a_profiler_fails_or_hangs() {
    for mishap in [Mishap::Hangs, Mishap::Killed(0.0), Mishap::Raises("RuntimeError: CUPTI")] {
        let run =
            Scene::of(Script { under_the_profiler: Some(mishap), ..computing(&[]) }).play(&job()).expect("compute");
        assert_eq!(run.recording.ending.status, Status::Complete);
    }
}

#[test]
fn a_first_worker_is_tried_before_the_step_only_where_the_fetch_is_worth_saving() {
    for (fetch, is_tried) in [(0.001, false), (0.01, true)] {
        let script = with_modules(Script::new(cpu(0.1), cpu(fetch), 0), &[(FusedOptimizer, Some(0.5))]);
        let run = tuned(Scene::of(script)).expect("compute");
        assert_eq!(!run.report["tuning"]["trials"].as_array().unwrap().is_empty(), is_tried, "{fetch}");
        assert!(run.figure("/tuning/measured_speedup") > 1.7);
    }
}
