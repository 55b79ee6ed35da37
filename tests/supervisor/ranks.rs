//! Several ranks, on one node and on two.

use stallcheck::recording::ending::Status;
use stallcheck::supervisor::job::Goal;
use stallcheck::supervisor::job::Job;

use crate::scripted::Outcome;
use crate::scripted::script::{Mishap, Scene, Script, idle};
use crate::{assert_near, assert_says, job, job_within};

fn fed() -> Script {
    Script::new(idle(0.02), idle(0.0005), 0)
}

fn on_nodes(nodes: usize, ranks: [Script; 2]) -> Scene {
    Scene { nodes, ..Scene::of_ranks(ranks) }
}

fn states(run: &Outcome) -> Vec<&str> {
    run.report["ranks"].as_array().unwrap().iter().map(|row| row["state"].as_str().unwrap()).collect()
}

#[test]
fn a_rank_with_a_slow_loader_is_the_straggler_and_tuning_holds_on_every_rank() {
    for nodes in [1, 2] {
        let scene = on_nodes(nodes, [fed(), Script { batch: idle(0.06), ..fed() }]);
        let mut runs = scene.play_on_each_node(&Job { goal: Goal::Tune, ..job() });
        let leader = runs.remove(0).expect("data_loading");
        assert_eq!((states(&leader), leader.causes()[0]), (vec!["waiting", "data_loading"], "straggler"));
        assert_near(leader.figure("/tuning/measured_speedup"), 4.0, 0.1);
        assert!(runs.iter().all(|follower| follower.recording == Default::default()));
    }
}

#[test]
fn the_exchange_of_gradients_is_timed_by_leaving_it_out() {
    let script = Script { exchange: 0.06, ..fed() };
    let run = on_nodes(1, [script.clone(), script]).play(&job()).expect("compute");
    assert_eq!(run.causes(), ["communication"]);
}

#[test]
fn ranks_hold_together_while_their_workers_restart() {
    let script = Script { batches_per_epoch: 10, worker_start: 0.3, ..Script::healthy() };
    let run = on_nodes(1, [script.clone(), script]).play(&job()).expect("data_loading");
    assert_near(run.stage("cached_batch"), 0.04, 0.05);
}

#[test]
fn a_rank_that_dies_is_named_though_the_one_that_lost_it_is_heard_first() {
    for unnoticed_for in [0.0, 0.3, 2.5] {
        let run = on_nodes(1, [fed(), fed().with_mishap(30, Mishap::Killed(unnoticed_for))]).play(&job());
        assert_says(run.message(), "rank 1 was killed");
    }
}

#[test]
fn a_rank_that_hangs_is_named_wherever_in_a_window_that_happens() {
    for step in 20..35 {
        let run = on_nodes(1, [fed(), fed().with_mishap(step, Mishap::Hangs)]).play(&job_within(12));
        assert_says(run.message(), ": rank 1 took no batch");
    }
}

#[test]
fn a_node_that_dies_is_named_on_the_other() {
    let dies = fed().with_mishap(30, Mishap::Killed(0.0));
    let runs = on_nodes(2, [fed(), dies.clone()]).play_on_each_node(&job());
    assert_says(runs[0].message(), "rank 1, on another node, stopped answering");
    assert_says(runs[1].message(), "rank 1 was killed");
    assert!(runs[0].seconds < 15.0);

    let runs = on_nodes(2, [dies, fed()]).play_on_each_node(&job());
    assert_says(runs[0].message(), "rank 0 was killed");
    assert_says(runs[1].message(), "rank 0 or another, on another node, stopped answering");
}

#[test]
fn a_rank_that_freezes_on_another_node_is_named_on_both() {
    for run in on_nodes(2, [fed(), fed().with_mishap(30, Mishap::Freezes)]).play_on_each_node(&job_within(12)) {
        assert_says(run.message(), ": rank 1 took no batch");
        assert_eq!(run.recording.ending.status, Status::BrokeOff);
    }
}

#[test]
fn a_scripts_own_network_error_is_not_taken_for_a_lost_node() {
    let raises = fed().with_mishap(30, Mishap::Raises("ConnectionResetError: Connection reset by peer"));
    let run = on_nodes(2, [raises, fed()]).play(&job());
    assert_says(run.message(), "rank 0 failed");
}
