//! A script that goes wrong, or is interrupted, while it trains.

use stallcheck::recording::ending::Status;
use stallcheck::supervisor::job::Goal;
use stallcheck::supervisor::job::Job;

use crate::scripted::script::{Mishap, Scene, Script, idle};
use crate::{assert_near, assert_says, job, job_within};

#[test]
fn a_mishap_is_named_at_once_with_its_stage_and_finished_stages_are_kept() {
    for (mishap, status, words) in [
        (Mishap::Raises("ValueError: NaN"), Status::BrokeOff, "the script failed during cached batch: ValueError: NaN"),
        (Mishap::Killed(0.0), Status::BrokeOff, "most likely for lack of memory, during cached batch"),
        (Mishap::Crashes(-1_073_741_819), Status::BrokeOff, "crashed with an access violation (0xC0000005) during"),
        (Mishap::SendsGarbage, Status::BrokeOff, "a fault in stallcheck, not in your script"),
        (Mishap::Finishes, Status::ScriptEnded, "the script ended during cached batch"),
    ] {
        let run = Scene::of(Script::starved().with_mishap(45, mishap)).play(&job());
        assert_says(run.message(), words);
        assert_eq!(run.recording.ending.status, status);
        assert_near(run.stage("full_step"), 0.05, 0.02);
        assert!(run.seconds < 4.0 && run.report["stages"]["loader_only"]["seconds_per_batch"].is_null());
    }
}

#[test]
fn a_hang_is_stopped_when_the_budget_is_spent_and_its_line_is_named() {
    for mishap in [Mishap::Hangs, Mishap::Freezes] {
        let run = Scene::of(Script::starved().with_mishap(45, mishap)).play(&job_within(60));
        assert_says(run.message(), "the run hung during cached batch: the script took no batch for");
        assert_says(run.message(), "train.py:7");
        assert_near(run.recording.ending.seconds.unwrap(), 60.0, 0.01);
        assert_eq!(run.recording.ending.output, ["last words"]);
    }
}

#[test]
fn a_death_at_any_step_leaves_a_report_that_is_not_wrong() {
    for step in (1..200).step_by(7) {
        let run = Scene::of(Script::new(idle(0.02), idle(0.1), 2).with_mishap(step, Mishap::Killed(0.0))).play(&job());
        let bottleneck = run.report["verdict"]["bottleneck"].as_str().unwrap();
        assert!(["data_loading", "inconclusive"].contains(&bottleneck), "{bottleneck} at step {step}");
    }
}

#[test]
fn an_interruption_at_any_time_ends_the_run_at_once() {
    let job = Job { goal: Goal::Tune, ..job() };
    let whole = Scene::of(Script::starved()).play(&job).seconds;
    for tenth in 0..10 {
        let at = whole * f64::from(tenth) / 10.0;
        let run = Scene { interrupted_at: Some(at), ..Scene::of(Script::starved()) }.play(&job);
        assert_eq!(run.recording.ending.status, Status::Interrupted);
        assert!(run.seconds < at + 0.06, "{} after {at}", run.seconds);
        if at > 5.0 {
            run.expect("data_loading");
        }
    }
}

#[test]
fn when_another_loader_takes_over_only_that_one_is_reported() {
    let mishap = Mishap::ChangesLoader { batch: idle(0.0002), again: false };
    let run = Scene::of(Script::starved().with_mishap(45, mishap)).play(&job()).expect("compute");
    assert_near(run.stage("full_step"), 0.0102, 0.03);
}

#[test]
fn a_script_that_keeps_changing_its_loader_is_asked_to_name_one() {
    let mishap = Mishap::ChangesLoader { batch: idle(0.04), again: true };
    let run = Scene::of(Script::starved().with_mishap(45, mishap)).play(&job());
    assert_says(run.message(), "keeps changing its training loader. Name one with --loader");
}
