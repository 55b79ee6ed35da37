//! Getting to the work that a loop does only now and then.

use stallcheck::recording::ending::Status;
use stallcheck::supervisor::job::Job;
use stallcheck::supervisor::job::Precision;

use crate::scripted::Outcome;
use crate::scripted::script::{Periodic, Scene, Script};
use crate::{assert_near, assert_says, job};

/// The step takes 40 ms.
fn play(work: Periodic) -> Outcome {
    Scene::of(Script { periodic: Some(work), ..Script::healthy() }).play(&job()).expect("compute")
}

fn caveats(run: &Outcome) -> String {
    run.report["verdict"]["caveats"].to_string()
}

#[test]
fn work_that_was_seen_once_is_waited_for_and_counts_only_if_it_comes_again() {
    let seen = |recurs| play(Periodic { every: 80, seconds: 3.2, recurs, is_announced: false });
    let (again, once) = (seen(true), seen(false));
    assert_eq!((again.causes(), once.causes()), (vec!["epoch_end_work"], vec![]));
    assert_near(again.stage("full_step"), 0.08, 0.03);
    assert_near(again.stage("cached_batch"), 0.08, 0.03);
    assert_near(again.stage("loader_only"), 0.005, 0.2);
    assert_near(once.stage("full_step"), 0.04, 0.03);
}

#[test]
fn a_branch_that_is_due_soon_is_reached_and_a_distant_one_is_named_as_not_seen() {
    let announced = |every| play(Periodic { every, seconds: 8.0, recurs: true, is_announced: true });
    let (near, far) = (announced(400), announced(4000));
    assert_near(near.stage("full_step"), 0.06, 0.03);
    assert!(!caveats(&near).contains("leave out") && near.seconds < 32.0, "{} s", near.seconds);
    assert_says(&caveats(&far), "leave out evaluate");
    assert!(far.causes().is_empty() && far.seconds < 12.0);
}

fn long_epochs(between_epochs: f64, has_epochs_left: bool, job: &Job) -> Outcome {
    let script = Script { batches_per_epoch: 1000, between_epochs, has_epochs_left, ..Script::healthy() };
    Scene::of(script).play(job).expect("compute")
}

#[test]
fn a_distant_epoch_end_is_brought_forward_only_where_that_is_safe_and_never_for_a_gate() {
    let ended = long_epochs(20.0, true, &job());
    assert_eq!(ended.causes(), ["epoch_end_work"]);
    assert_near(ended.stage("full_step"), 0.06, 0.03);
    for run in [long_epochs(20.0, false, &job()), long_epochs(20.0, true, &Job { precision: Precision::Gate, ..job() })]
    {
        assert_says(&run.report["verdict"]["evidence"].to_string(), "No epoch ended");
        assert_near(run.stage("full_step"), 0.04, 0.03);
    }
}

#[test]
fn work_between_epochs_that_outlasts_the_wait_gives_a_lower_bound() {
    let run = long_epochs(600.0, true, &job());
    assert_eq!(run.recording.ending.status, Status::Complete);
    assert_says(&run.report["verdict"]["causes"][0]["evidence"].to_string(), "at least 45");
    assert_says(&caveats(&run), "still going on");
}

#[test]
fn an_epoch_end_with_nothing_to_show_is_not_replayed_up_to() {
    let play = |has_bare_loop, job: &Job| {
        Scene::of(Script { batches_per_epoch: 200, has_bare_loop, ..Script::healthy() }).play(job).expect("compute")
    };
    let crossed = |run: &Outcome| run.recording.ranks[0].windows.iter().any(|w| !w.times.epoch_end.is_empty());
    let (bare, unknown) = (play(true, &job()), play(false, &job()));
    assert!(!crossed(&bare) && crossed(&unknown) && bare.seconds < unknown.seconds - 1.0);
    assert!(crossed(&play(true, &Job { precision: Precision::Gate, ..job() })));
    assert!(!bare.report["verdict"]["evidence"].to_string().contains("unmeasured"));
}
