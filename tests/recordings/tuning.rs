//! What is read from the trials of `--tune`.

use stallcheck::diagnosis::diagnose;
use stallcheck::diagnosis::findings::Findings;
use stallcheck::recording::facts::{Hazard, Settings};
use stallcheck::recording::timing::Stage;
use stallcheck::recording::{Engine, Recording, Role, Trial};

use crate::simulation::*;

const NO_WORKERS: Pipeline = Pipeline { workers: 0, cpu: 0.3, ..HEALTHY };

/// Each count of workers is tried between two runs of the pipeline as it is.
fn tuned(pipeline: Pipeline, counts: &[u32], change: impl FnOnce(&mut Recording)) -> Findings {
    let mut recording = pipeline.record();
    change(&mut recording);
    let own = recording.ranks[0].facts.loader.settings();
    for workers in counts.iter().flat_map(|&workers| [pipeline.workers, workers]).chain([pipeline.workers]) {
        let trial = Some(recording.trials.len());
        let settings = Settings { workers, persistent_workers: workers > 0, ..own };
        recording.trials.push(Trial { settings, ..Trial::default() });
        Pipeline { workers, ..pipeline }.extend(&mut recording, Stage::FullStep, Role::Measured, 4);
        recording.ranks[0].windows.iter_mut().rev().take(4).for_each(|window| window.trial = trial);
    }
    diagnose(&recording)
}

#[test]
fn the_cheapest_of_the_best_settings_wins() {
    let tuning = tuned(NO_WORKERS, &[2, 3, 8], |_| {}).tuning.unwrap();
    assert_eq!(tuning.line_to_paste.unwrap(), "DataLoader(..., num_workers=3, persistent_workers=True)");
    assert!((tuning.measured_speedup.unwrap() - 4.0).abs() < 1e-6);
}

#[test]
fn the_stock_recipe_is_given_only_a_flag_that_exists() {
    let tuning = tuned(NO_WORKERS, &[3], |recording| recording.engine = Engine::Python).tuning.unwrap();
    assert_eq!(tuning.line_to_paste.unwrap(), "--workers 3");
}

#[test]
fn a_slow_function_is_left_alone_where_a_safe_setting_was_measured_to_hide_it() {
    let found = tuned(Pipeline { cpu: 0.11, ..NO_WORKERS }, &[1], |recording| {
        recording.ranks[0].profile.loader_parts.push(("Blur".into(), 3.0));
        recording.ranks[0].facts.loader.hazards = vec![Hazard::UnshardedStream];
    });
    assert_eq!(ids(&found), ["too_few_workers"]);
}
