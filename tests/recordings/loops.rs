//! Loops of other shapes than one fetch for each step: each finding where it fires, and a near miss.

use stallcheck::diagnosis::case::verdict::Bottleneck;
use stallcheck::diagnosis::findings::Grade;
use stallcheck::recording::facts::{LoaderFacts, LoaderKind, Queue, Rebuilding};
use stallcheck::recording::periodic::Pause;
use stallcheck::recording::timing::Stage::{CachedBatch, FullStep, LoaderOnly};
use stallcheck::recording::timing::{Frame, Profile, Stack};
use stallcheck::recording::{Recording, Role};
use stallcheck::report::findings::Findings;

use crate::causes::{on, separates};
use crate::loader_advice::{fix_of, library, own, stack};
use crate::simulation::*;

const ON_CPU: Pipeline = Pipeline { gpu: false, workers: 0, cpu: 0.001, ..HEALTHY };

fn within(frames: &[Frame], line: &str, seconds: f64) -> Stack {
    Stack { seconds, ..stack([&[own("main")], frames].concat(), line) }
}

fn before_model(function: &str, line: &str, seconds: f64) -> Stack {
    Stack { before_model: true, ..within(&[own(function)], line, seconds) }
}

fn forward(seconds: f64) -> Stack {
    within(&[library("torch/nn/modules/module.py", "Net._call_impl")], "", seconds)
}

#[track_caller]
fn assert_near(found: Option<f64>, expected: f64) {
    assert!(found.is_some_and(|found| (found / expected - 1.0).abs() < 0.1), "{found:?}, not {expected}");
}

#[test]
fn loader_rebuilt_takes_the_place_of_the_advice_to_keep_workers() {
    let restarting = |recording: &mut Recording, is_cut_short: bool| {
        let loader = &mut recording.ranks[0].facts.loader;
        (loader.batches_per_epoch, loader.persistent_workers) = (Some(2), Some(false));
        loader.rebuilding = is_cut_short.then(|| Rebuilding { place: Some(place("draw", 9)), new_loader: false });
        in_stage(recording, FullStep, |window| window.times.restart = vec![0.6]);
    };
    let found = separates("loader_rebuilt", [true, false], on(HEALTHY, restarting));
    assert_eq!(ids(&found), ["loader_rebuilt"]);
    assert!(found.verdict.causes[0].evidence.contains("(draw, train.py:9) every 2 batches"));
    assert_near(found.verdict.causes[0].speedup, 4.0);
    assert_eq!(found.verdict.epoch_seconds, None);
}

#[test]
fn workers_that_start_during_a_replay_are_no_part_of_the_step() {
    let found = Pipeline { step: 0.04, cpu: 0.01, workers: 1, cores: 2, gpu: false, ..HEALTHY }.with(|recording| {
        let loader = &mut recording.ranks[0].facts.loader;
        (loader.batches_per_epoch, loader.rebuilding) = (Some(1), Some(Rebuilding::default()));
        in_stage(recording, FullStep, |window| window.times.restart = vec![0.12]);
        in_stage(recording, CachedBatch, |window| {
            let restarts = 0.12 * window.times.batches as f64;
            (window.usage.seconds, window.usage.cpu) = (window.times.seconds + restarts, Some(restarts));
        });
    });
    assert_eq!(ids(&found)[0], "loader_rebuilt");
    assert_near(found.verdict.causes[0].speedup, 160.0 / 40.0);
}

#[test]
fn a_loader_that_starts_in_no_time_may_be_rebuilt() {
    separates(
        "loader_rebuilt",
        [0.3, 0.002],
        on(HEALTHY, |recording, seconds| {
            let loader = &mut recording.ranks[0].facts.loader;
            (loader.batches_per_epoch, loader.rebuilding) = (Some(1), Some(Rebuilding::default()));
            in_stage(recording, FullStep, |window| window.times.restart = vec![seconds]);
        }),
    );
}

fn with_step(beside_model: Stack) -> Findings {
    let step_stacks = vec![forward(1.0), beside_model];
    ON_CPU.with(|recording| recording.ranks[0].profile = Profile { step_stacks, ..Profile::default() })
}

#[test]
fn loading_in_step_is_told_from_logging_by_where_it_is_and_what_it_calls() {
    let tokenising = || before_model("tokenise", "ids = [vocabulary[word] for word in text]", 2.0);
    let found = separates("loading_in_step", [tokenising(), Stack { seconds: 0.2, ..tokenising() }], with_step);
    assert_eq!(ids(&found), ["loading_in_step"]);
    assert!(fix_of(&found, "loading_in_step").contains("collate_fn"));
    assert!(!found.verdict.will_not_help.concat().contains("More workers"));
    assert_near(found.verdict.causes[0].speedup, 3.0);

    let bar = Stack { before_model: true, ..within(&[library("tqdm/std.py", "tqdm.refresh")], "", 2.0) };
    for other in [Stack { before_model: false, ..tokenising() }, before_model("main", "print(losses)", 2.0), bar] {
        assert_eq!(ids(&with_step(other)), ["host_overhead"]);
    }
}

#[test]
fn the_gain_of_logging_less_often_counts_all_logging_and_no_other_small_work() {
    for (other, gain) in [("write_metrics", 4.0), ("update_average", 2.0)] {
        let step_stacks = vec![forward(1.0), within(&[own("draw_bar")], "", 2.0), within(&[own(other)], "", 1.0)];
        let found = ON_CPU.with(|recording| recording.ranks[0].profile = Profile { step_stacks, ..Profile::default() });
        assert_eq!(ids(&found), ["host_overhead"]);
        assert_near(found.verdict.causes[0].speedup, gain);
    }
}

#[test]
fn a_cached_stage_that_ran_at_a_slow_moment_does_not_add_to_the_gain_of_moving_work_into_the_loader() {
    let found = ON_CPU.with(|recording| {
        let step_stacks = vec![forward(1.0), before_model("tokenise", "ids = text.split()", 2.0)];
        recording.ranks[0].profile = Profile { step_stacks, ..Profile::default() };
        in_stage(recording, CachedBatch, |window| window.times.seconds *= 1.15);
    });
    assert_eq!(ids(&found), ["loading_in_step"]);
    assert_near(found.verdict.causes[0].speedup, 3.0);
}

/// A loop with no loader, whose step takes 0.1 s.
fn sampled(beside_model: Stack, change: impl FnOnce(&mut Recording)) -> Findings {
    let pipeline = Pipeline { cpu: 0.0, ..ON_CPU };
    pipeline.with(|recording| {
        recording.data = None;
        recording.ranks[0].windows.retain(|window| window.stage == FullStep);
        pipeline.extend(recording, FullStep, Role::Profiled, 1);
        let record = &mut recording.ranks[0];
        record.facts.loader = LoaderFacts { kind: LoaderKind::Inline, ..LoaderFacts::default() };
        record.profile = Profile { loop_stacks: vec![forward(1.0), beside_model], ..Profile::default() };
        change(recording);
    })
}

#[test]
fn with_nothing_to_replay_the_samples_give_the_verdict_and_say_so() {
    let loading = |seconds| sampled(before_model("main", "rows.append(parse(line))", seconds), |_| {});
    let found = separates("loading_in_step", [3.0, 0.05], loading);
    assert_eq!((found.verdict.bottleneck, found.verdict.grade), (Bottleneck::DataLoading, Some(Grade::Sampled)));
    assert_near(found.verdict.stall_share, 0.75);
    assert!(found.verdict.caveats[0].starts_with("No batch could be replayed"));
    assert_eq!(found.stages.cached_batch.seconds_per_batch, None);
    assert_eq!(loading(0.05).verdict.bottleneck, Bottleneck::Compute);
    assert_eq!(HEALTHY.findings().verdict.grade, Some(Grade::Staged));

    let logging = sampled(within(&[own("log_metrics")], "json.dump(rows, log)", 3.0), |_| {});
    assert_eq!((logging.verdict.bottleneck, ids(&logging)), (Bottleneck::Compute, vec!["host_overhead"]));
}

#[test]
fn a_loop_that_reads_its_own_files_from_a_slow_disk_waits_for_the_disk() {
    let found = sampled(before_model("main", "rows = np.load(path)", 3.0), |recording| {
        in_stage(recording, FullStep, |window| window.usage.file_wait = Some(0.7 * window.usage.seconds));
    });
    assert_eq!(found.verdict.bottleneck, Bottleneck::DiskIo);
}

/// A pause after every 20 steps.
fn pausing(recording: &mut Recording, seconds: f64, stacks: &[Stack]) {
    let steps = recording.ranks[0].windows.iter_mut().filter(|window| window.stage != LoaderOnly);
    for (number, window) in (1..).zip(steps) {
        window.times.step = 20 * number;
        window.times.pauses = vec![Pause { step: 20 * number, seconds, stacks: stacks.to_vec() }];
    }
}

#[test]
fn pauses_that_show_only_in_trials_are_not_the_scripts_periodic_work() {
    let in_trial = |recording: &mut Recording, trial| {
        ON_CPU.extend(recording, FullStep, Role::Measured, 4);
        pausing(recording, 2.0, &[within(&[own("evaluate")], "", 2.0)]);
        for (from_end, window) in recording.ranks[0].windows.iter_mut().rev().enumerate() {
            if from_end < 4 { window.trial = trial } else { window.times.pauses.clear() }
        }
    };
    separates("epoch_end_work", [None, Some(0)], on(ON_CPU, in_trial));
}

#[test]
fn pauses_under_a_profiler_or_a_trial_do_not_lengthen_the_periodic_work() {
    let chore_with = |role, trial, seconds| {
        let mut recording = ON_CPU.record();
        ON_CPU.extend(&mut recording, CachedBatch, role, 2);
        pausing(&mut recording, 2.0, &[within(&[own("evaluate")], "", 2.0)]);
        for window in recording.ranks[0].windows.iter_mut().rev().take(2) {
            (window.trial, window.times.pauses[0].seconds) = (trial, seconds);
        }
        let chores = stallcheck::diagnosis::evidence::periodic::between_steps(&recording.ranks[0]);
        (chores[0].seconds, chores[0].every)
    };
    assert_eq!(chore_with(Role::Profiled, None, 9.0), (2.0, 20.0));
    assert_eq!(chore_with(Role::Measured, Some(0), 9.0), (2.0, 20.0));
    assert!(chore_with(Role::Measured, None, 9.0).0 > 2.0);
}

#[test]
fn a_rollout_is_data_and_gets_no_advice_on_workers_but_an_evaluation_in_the_environment_is_periodic_work() {
    let between_updates = |function: &str| {
        let playing = within(&[own(function), own("GridEnv.step")], "", 6.0);
        sampled(forward(0.1), |recording| pausing(recording, 6.0, &[playing]))
    };
    let rollout = between_updates("collect");
    assert_eq!((rollout.verdict.bottleneck, ids(&rollout)), (Bottleneck::DataLoading, vec!["loading_in_step"]));
    assert!(fix_of(&rollout, "loading_in_step").contains("environments in parallel"));
    assert_near(rollout.verdict.stall_share, 0.75);
    assert_eq!(ids(&between_updates("evaluate")), ["epoch_end_work"]);
}

const LESS_OFTEN: &str =
    "Do it a fifth as often. Early stopping and the choice of the best checkpoint then see fewer scores.";

#[test]
fn evaluating_less_often_is_said_to_alter_training_where_the_score_drives_the_learning_rate() {
    let found = HEALTHY.with(|recording| {
        pausing(recording, 2.0, &[within(&[own("evaluate")], "", 1.0)]);
        let place =
            stallcheck::recording::facts::Place { file: "train.py".into(), line: 31, function: "<module>".into() };
        recording.ranks[0].facts.model.step.plateau_scheduler = Some(place);
    });
    let cause = &found.verdict.causes[0];
    assert!(cause.fix.contains("the score drives ReduceLROnPlateau (train.py:31)"), "{}", cause.fix);
    assert_eq!(cause.effect, Some(stallcheck::recording::change::Effect::Differs));
}

#[test]
fn periodic_work_is_named_and_only_evaluating_and_saving_are_to_be_done_less_often() {
    let calling = |function: &str, seconds| {
        let decorator = library("torch/utils/_contextlib.py", "no_grad.__call__");
        HEALTHY.with(|recording| pausing(recording, seconds, &[within(&[decorator, own(function)], "", 1.0)]))
    };
    let found = separates("epoch_end_work", [2.0, 0.2], |seconds| calling("estimate_loss", seconds));
    assert!(found.verdict.causes[0].evidence.starts_with("Every 20 batches, estimate_loss (main, train.py:12)"));
    assert_eq!((found.verdict.causes[0].fix.as_str(), found.verdict.causes[0].effect), (LESS_OFTEN, None));
    assert_near(found.stages.full_step.seconds_per_batch, 0.2);
    assert_eq!(fix_of(&calling("rebuild_index", 2.0), "epoch_end_work"), "");
}

#[test]
fn a_slow_step_of_the_optimizer_is_never_to_be_done_less_often() {
    let fix = |file| {
        let frames =
            [library(file, "wrapper"), library("torch/nn/modules/module.py", "_call_impl"), own("Net.forward")];
        fix_of(&HEALTHY.with(|recording| pausing(recording, 2.0, &[within(&frames, "", 1.0)])), "epoch_end_work")
            .to_owned()
    };
    assert_eq!(["torch/utils/_contextlib.py", "torch/optim/optimizer.py"].map(fix), [LESS_OFTEN, ""]);
}

#[test]
fn the_loaders_work_is_counted_for_each_batch_that_the_model_takes() {
    let starved = Pipeline { workers: 1, cpu: 0.4, ..HEALTHY };
    let rebatched = starved.with(|recording| {
        recording.ranks[0].facts.loader.fetches_per_step = Some(4.0);
        recording.ranks[0].windows.iter_mut().flat_map(|window| &mut window.work).for_each(|work| work.batches *= 4.0);
    });
    assert_eq!(rebatched.verdict.causes, starved.findings().verdict.causes);
}

#[test]
fn a_model_of_bare_tensors_is_not_taken_for_overhead() {
    separates("host_overhead", [false, true], |has_no_modules| {
        sampled(within(&[], "loss = (rows @ weights).mean()", 3.0), |recording| {
            recording.ranks[0].facts.model.has_no_modules = has_no_modules;
        })
    });
}

#[test]
fn processes_that_cannot_be_seen_are_not_taken_for_no_workers() {
    let found = Pipeline { cpu: 0.3, ..ON_CPU }.with(|recording| {
        recording.ranks[0].facts.loader.queue = Some(Queue { threads: 0 });
        recording.ranks[0].windows.iter_mut().for_each(|window| window.work.clear());
    });
    assert_eq!((found.verdict.bottleneck, ids(&found)), (Bottleneck::DataLoading, vec![]));
    assert!(found.verdict.caveats[0].contains("the processes that fill the queue"));
}

#[test]
fn a_thread_that_slows_the_step_without_a_wait_is_the_loaders_doing() {
    let slowed = |queue| {
        Pipeline { cpu: 0.3, ..ON_CPU }.with(|recording| {
            recording.ranks[0].facts.loader.queue = queue;
            in_stage(recording, FullStep, |window| window.times.wait = 0.0);
            in_stage(recording, CachedBatch, |window| window.work.clear());
        })
    };
    let found = separates("too_few_workers", [Some(Queue { threads: 1 }), None], slowed);
    assert!(found.verdict.summary.contains("holds the GIL"), "{}", found.verdict.summary);
}

#[test]
fn a_queue_that_drains_does_not_lower_the_gain_of_workers() {
    let gain_at = |pace: f64| {
        let found = Pipeline { cpu: 0.4, cores: 2, ..ON_CPU }.with(|recording| {
            recording.ranks[0].facts.loader.queue = Some(Queue { threads: 1 });
            in_stage(recording, FullStep, |window| {
                (window.times.seconds, window.times.wait) = (pace * window.times.batches as f64, 0.0);
            });
        });
        found.verdict.causes.iter().find(|cause| cause.id == "too_few_workers").unwrap().speedup.unwrap()
    };
    assert!((gain_at(0.32) / gain_at(0.4) - 1.0).abs() < 0.01);
}
