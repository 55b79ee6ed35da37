//! What is read from the trials of `--tune`.

use stallcheck::recording::change::Toggle::{self, *};
use stallcheck::recording::facts::Hazard;
use stallcheck::recording::timing::Stage;
use stallcheck::recording::{Engine, Recording, Role, Trial};
use stallcheck::report::findings::Findings;

use crate::simulation::*;

const NO_WORKERS: Pipeline = Pipeline { workers: 0, cpu: 0.3, ..HEALTHY };

/// Each list of changes runs as its pipeline does, between two runs of the script's own.
fn add_trials(recording: &mut Recording, own: Pipeline, trials: Vec<(Vec<Toggle>, Pipeline)>) {
    let as_written = || (Vec::new(), own);
    for (changes, pipeline) in trials.into_iter().flat_map(|trial| [as_written(), trial]).chain([as_written()]) {
        let trial = Some(recording.trials.len());
        recording.trials.push(Trial { changes, ..Trial::default() });
        pipeline.extend(recording, Stage::FullStep, Role::Measured, 4);
        recording.ranks[0].windows.iter_mut().rev().take(4).for_each(|window| window.trial = trial);
    }
}

fn tuned(pipeline: Pipeline, counts: &[u32], change: impl FnOnce(&mut Recording)) -> Findings {
    let trial = |&workers: &u32| (vec![Workers(workers), PersistentWorkers(true)], Pipeline { workers, ..pipeline });
    pipeline.with(|recording| {
        change(recording);
        add_trials(recording, pipeline, counts.iter().map(trial).collect());
    })
}

#[test]
fn a_cause_is_credited_with_its_own_setting_alone() {
    let own = Pipeline { workers: 2, ..CPU_BOUND };
    let found = own.with(|recording| {
        in_stage(recording, Stage::FullStep, |window| {
            window.usage.cpu = Some(8.0 * window.usage.seconds);
            for work in &mut window.work {
                (work.helper_cpu, work.run_queue) = (0.6 * work.cpu, Some(0.6 * work.cpu));
                work.cpu -= work.helper_cpu;
            }
        });
        let capped = Pipeline { cpu: 1.6, ..own };
        let both = (vec![Workers(8), CapThreads], Pipeline { workers: 8, ..capped });
        add_trials(recording, own, vec![(vec![CapThreads], capped), both]);
    });
    let cause = |id| found.verdict.causes.iter().find(|cause| cause.id == id).unwrap();
    let (threads, workers) = (cause("thread_oversubscription"), cause("too_few_workers"));
    let gains = [threads.speedup, workers.speedup, found.tuning.as_ref().unwrap().measured_speedup];
    assert_eq!(gains.map(|gain| format!("{:.2}", gain.unwrap())), ["1.50", "4.00", "6.00"]);
    assert_eq!(workers.fix, "Use DataLoader(..., num_workers=8) (main, train.py:40).");
    assert!(workers.measured && (0.01..0.4).contains(&workers.speedup_margin.unwrap()), "{workers:?}");
}

#[test]
fn the_cpu_is_not_called_enough_where_workers_were_tried_in_vain() {
    let is_enough = |tried| {
        let found = NO_WORKERS.with(|recording| add_trials(recording, NO_WORKERS, vec![(vec![Workers(3)], tried)]));
        serde_json::to_string(&found).unwrap().contains("This CPU is enough")
    };
    assert_eq!([Pipeline { workers: 3, ..NO_WORKERS }, NO_WORKERS].map(is_enough), [true, false]);
}

#[test]
fn the_cheapest_of_the_best_settings_wins() {
    let tuning = tuned(NO_WORKERS, &[2, 3, 8], |_| {}).tuning.unwrap();
    assert_eq!(tuning.line_to_paste.unwrap(), "DataLoader(..., num_workers=3, persistent_workers=True)");
    assert!((tuning.measured_speedup.unwrap() - 4.0).abs() < 1e-6);
}

#[test]
fn an_extra_setting_needs_a_gain_beyond_the_noise() {
    let line = |noise| {
        let own = Pipeline { noise, ..NO_WORKERS };
        let more = Pipeline { workers: 2, ..own };
        let extra = (vec![Workers(2), PersistentWorkers(true)], Pipeline { cpu: 0.27, ..more });
        let found = own.with(|recording| add_trials(recording, own, vec![(vec![Workers(2)], more), extra]));
        found.tuning.unwrap().line_to_paste.unwrap()
    };
    assert_eq!(line(0.01), "DataLoader(..., num_workers=2, persistent_workers=True)");
    assert_eq!(line(0.15), "DataLoader(..., num_workers=2)");
}

#[test]
fn the_stock_recipe_is_given_only_a_flag_that_exists() {
    let tuning = tuned(NO_WORKERS, &[3], |recording| recording.engine = Engine::Python).tuning.unwrap();
    assert_eq!(tuning.line_to_paste.unwrap(), "--workers 3");
    assert_eq!(tuning.trials[0].change, "--workers 3");
}

#[test]
fn a_slow_function_is_left_alone_where_a_safe_setting_was_measured_to_hide_it() {
    let found = tuned(Pipeline { cpu: 0.11, ..NO_WORKERS }, &[1], |recording| {
        recording.ranks[0].profile.loader_parts.push(("Blur".into(), 3.0));
        recording.ranks[0].facts.loader.hazards = vec![Hazard::UnshardedStream];
    });
    assert_eq!(ids(&found), ["too_few_workers"]);
}
