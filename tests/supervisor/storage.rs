//! `--soak` and `--cold`.

use std::time::Duration;

use stallcheck::recording::Role;
use stallcheck::recording::timing::Stage;
use stallcheck::supervisor::job::Job;

use crate::scripted::script::{Scene, Script, disk, idle};
use crate::{assert_near, assert_says, job, job_within};

fn soak(seconds: u64) -> Job {
    Job { soak: Some(Duration::from_secs(seconds)), ..job_within(30) }
}

#[test]
fn a_soak_runs_on_top_of_the_budget_in_a_bounded_number_of_windows() {
    let run = Scene::of(Script::new(idle(0.2), idle(0.05), 1)).play(&soak(600)).expect("compute");
    let windows = run.windows(Stage::FullStep, Role::Soak);
    assert_near(windows.iter().map(|window| window.usage.seconds).sum(), 600.0, 0.02);
    assert!((100..=130).contains(&windows.len()), "{}", windows.len());
    assert!(run.report["soak"]["slowed_at"].is_null() && run.causes().is_empty());
}

#[test]
fn a_soak_finds_when_the_disk_slowed_and_judges_what_came_after() {
    let scene = Scene { disk_slows: Some((70.0, 10.0)), ..Scene::of(Script::new(idle(0.1), disk(0.03), 2)) };
    let run = scene.play(&soak(120)).expect("disk_io");
    let began = run.windows(Stage::FullStep, Role::Soak)[0].usage.at;
    assert!((run.figure("/soak/slowed_at") + began - 70.0).abs() < 8.0, "{} {began}", run.figure("/soak/slowed_at"));
    assert_near(run.stage("full_step"), 0.3, 0.05);
    assert!(run.causes().contains(&"storage_slows_down"), "{:?}", run.causes());
}

#[test]
fn a_soak_passes_epoch_ends_and_sees_memory_grow() {
    let run = Scene::of(Script { batches_per_epoch: 200, hoards: 2e6, ..Script::starved() }).play(&soak(60));
    assert!(run.figure("/soak/epochs_ended") >= 5.0 && run.causes().contains(&"memory_growth"));
}

fn cached_in_folders_of(batches: u64) -> Scene {
    Scene { cached_in_folders_of: Some(batches), ..Scene::of(Script::new(idle(0.02), disk(0.06), 2)) }
}

#[test]
fn cold_shows_the_disk_behind_the_cache() {
    cached_in_folders_of(100_000).play(&job()).expect("compute");
    let run = cached_in_folders_of(100_000).play(&Job { cold: true, ..job() }).expect("disk_io");
    assert_near(run.stage("full_step"), 0.06, 0.05);
    assert_eq!(run.recording.cold, Some(Ok(())));
}

#[test]
fn cold_never_passes_off_a_folder_that_it_missed() {
    let (mut mended, mut confessed) = (0, 0);
    for batches in (25..120).step_by(5) {
        let run = cached_in_folders_of(batches).play(&Job { cold: true, ..job() }).expect("disk_io");
        assert_near(run.stage("full_step"), 0.06, 0.1);
        match run.recording.cold.as_ref().unwrap() {
            Ok(()) => {
                assert_near(run.stage("loader_only"), 0.06, 0.1);
                mended += 1;
            }
            Err(reason) => {
                assert_says(reason, "dog/1.jpg");
                confessed += 1;
            }
        }
    }
    assert!(mended > confessed && confessed > 0, "{mended} and {confessed}");
}

#[test]
fn cold_says_why_it_did_not_work() {
    let run = Scene::of(Script::starved()).play(&Job { cold: true, ..job() }).expect("data_loading");
    assert_says(&run.report["verdict"]["caveats"].to_string(), "the files are on a RAM disk");
}
