//! From the launch to the first batch.

use crate::scripted::Outcome;
use crate::scripted::script::{Scene, Script, Start};
use crate::{assert_near, assert_says, job, job_within};

fn play(start: Start, budget: Option<u64>) -> Outcome {
    Scene::of(Script { start, ..Script::starved() }).play(&budget.map_or_else(job, job_within))
}

#[test]
fn a_start_that_reads_is_no_part_of_a_short_budget() {
    let run = play(Start::Reading(200.0), Some(9)).expect("data_loading");
    assert!(run.recording.ending.seconds < Some(9.0));
}

#[test]
fn a_start_that_reads_for_a_quarter_of_an_hour_gets_its_verdict() {
    let run = play(Start::Reading(900.0), None).expect("data_loading");
    assert_eq!(run.log.matches("still reading data").count(), 1);
}

#[test]
fn a_start_is_given_up_sooner_if_it_is_stuck_and_the_budget_is_short() {
    for (start, budget, seconds) in [
        (Start::Stuck, Some(9), 30.0),
        (Start::Stuck, None, 240.0),
        (Start::Stuck, Some(400), 400.0),
        (Start::Reading(9999.0), None, 3600.0),
    ] {
        let run = play(start, budget);
        assert_says(run.message(), "no training loader showed up");
        assert_near(run.seconds, seconds, 0.01);
    }
}

#[test]
fn a_long_wait_hints_at_a_loader_but_not_at_a_function_that_never_returns() {
    let hints = |share| play(Start::WithoutLoader { share }, Some(9)).log.matches("--loader make_batch").count();
    assert_eq!((hints(0.7), hints(1.0)), (1, 0));
}

#[test]
fn a_script_that_spins_without_training_is_shown_its_line_once_and_again_at_the_end() {
    let run = play(Start::WithoutLoader { share: 1.0 }, None);
    assert_eq!(run.log.matches("No training yet. The script is at train.py:7.").count(), 1, "{}", run.log);
    assert_says(run.message(), "last at train.py:7. Check that its data is there");
}

#[test]
fn a_command_that_never_loads_the_probe_is_stopped() {
    let run = play(Start::Unprobed, None);
    assert_says(run.message(), "did not load stallcheck's probe");
    assert!(run.seconds < 20.0);
}

#[test]
fn a_script_that_ends_before_any_batch_says_so_at_once() {
    let run = play(Start::Ends { steps: 0 }, None);
    assert_says(run.message(), "never trained");
    assert!(run.seconds < 1.0 && run.recording.ranks.is_empty());
}

#[test]
fn a_script_that_ends_after_a_few_steps_says_how_few() {
    assert_says(play(Start::Ends { steps: 3 }, None).message(), "ended after only 3 steps");
}

#[test]
fn a_slow_start_draws_no_hint() {
    let run = play(Start::Preparing(15), None).expect("data_loading");
    assert!(!run.log.contains("--loader") && !run.log.contains("No training"), "{}", run.log);
}
