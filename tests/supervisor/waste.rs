//! The test for a step that grows, and the time that the comparisons take.

use crate::job;
use crate::scripted::script::{Mishap, Scene, Script, cpu};

#[test]
fn a_step_that_grows_is_told_from_a_machine_that_drifts_as_fast() {
    let run = Scene::of(Script { growth: 0.1, noise: 0.05, ..Script::healthy() }).play(&job()).expect("compute");
    assert_eq!(run.causes(), ["step_slows_down"]);
    assert!(run.report["verdict"]["epoch_seconds"].is_null());
    let run = Scene::of(Script { drift: 0.1, noise: 0.05, ..Script::healthy() }).play(&job()).expect("compute");
    assert_eq!(run.causes(), [""; 0]);
}

#[test]
fn noise_never_passes_for_growth() {
    for seed in 0..40 {
        let run = Scene { seed, ..Scene::of(Script { noise: 0.5, ..Script::healthy() }) }.play(&job());
        assert!(!run.causes().contains(&"step_slows_down"), "seed {seed}");
    }
}

#[test]
fn looking_into_growth_adds_three_seconds_at_most() {
    // Both slow down alike, and so take as long to reach their verdicts. Only the drift is cleared at once.
    let seconds = |script| Scene::of(script).play(&job()).figure("/run/ending/seconds");
    let added =
        seconds(Script { growth: 0.1, ..Script::healthy() }) - seconds(Script { drift: 0.1, ..Script::healthy() });
    assert!(added <= 3.0, "{added}");
}

#[test]
fn the_verdict_stands_if_the_script_hangs_while_calls_are_compared() {
    let mut script = Script { under_the_profiler: Some(Mishap::Hangs), ..Script::new(cpu(0.05), cpu(0.0002), 0) };
    script.step_facts.has_modules = true;
    let run = Scene::of(script).play(&job()).expect("compute");
    assert!(run.figure("/run/ending/seconds") < 30.0);
}
