//! Gates and `compare`, through the binary.

use stallcheck::recording::timing::Stage;
use stallcheck::recording::usage::{Calibration, FixedWork};
use stallcheck::recording::{Engine, Recording};
use stallcheck::report::Report;

use crate::simulation::*;
use crate::{stallcheck, text};

/// Returns the exit status, and stdout and stderr together.
fn with_reports(before: Recording, after: Recording, arguments: &str) -> (i32, String) {
    let folder = tempfile::tempdir().unwrap();
    for (name, recording) in [("a.json", before), ("b.json", after)] {
        std::fs::write(folder.path().join(name), serde_json::to_vec(&Report::of(&recording)).unwrap()).unwrap();
    }
    let output = stallcheck(folder.path(), &arguments.split(' ').collect::<Vec<_>>());
    (output.status.code().unwrap(), text(&output.stdout) + &text(&output.stderr))
}

fn status(pipeline: Pipeline, gate: &str) -> i32 {
    with_reports(pipeline.record(), pipeline.record(), &format!("report b.json {gate}")).0
}

#[test]
fn each_gate_passes_and_fails() {
    for gate in ["--fail-on data-loading,disk-io", "--max-stall 20%", "--min-samples-per-second 300"] {
        assert_eq!([HEALTHY, CPU_BOUND, DISK_BOUND].map(|pipeline| status(pipeline, gate)), [0, 1, 1], "{gate}");
    }
}

#[test]
fn an_inconclusive_run_passes_no_gate() {
    for gate in ["--fail-on disk-io", "--max-stall 99%", "--min-samples-per-second 1", "--baseline a.json"] {
        let (status, said) = with_reports(NOISY.record(), NOISY.record(), &format!("report b.json {gate}"));
        assert!(status == 1 && said.contains("the run was inconclusive"), "{gate}: {said}");
    }
}

fn both(seconds: f64) -> FixedWork {
    FixedWork { arithmetic: seconds, sorting: seconds }
}

fn against(before: Pipeline, after: Pipeline, machine: f64) -> (i32, String) {
    let calibrated = |pipeline: Pipeline, seconds| {
        let mut recording = pipeline.record();
        for window in recording.ranks[0].windows.iter_mut().filter(|window| window.stage == Stage::CachedBatch) {
            window.calibration = Some(Calibration { own_core: both(seconds), all_cores: both(seconds) });
        }
        recording
    };
    with_reports(
        calibrated(before, 1.0),
        calibrated(after, machine),
        "report b.json --baseline a.json --max-regression 10%",
    )
}

#[test]
fn a_slower_runner_excuses_cpu_work_but_not_a_slower_model() {
    let slower_loader = Pipeline { cpu: 1.25 * CPU_BOUND.cpu, ..CPU_BOUND };
    assert_eq!(against(CPU_BOUND, Pipeline { cpu: 1.06 * CPU_BOUND.cpu, ..CPU_BOUND }, 1.0).0, 0);
    assert_eq!(against(CPU_BOUND, slower_loader, 1.0).0, 1);
    assert_eq!(against(CPU_BOUND, slower_loader, 1.25).0, 0);
    assert_eq!(against(HEALTHY, Pipeline { step: 0.125, ..HEALTHY }, 1.25).0, 1);
}

#[test]
fn a_stage_on_one_thread_is_held_against_its_own_core_at_its_own_time() {
    let run = |slowdown: f64, own_core: f64| {
        let mut recording = Pipeline { gpu: false, workers: 0, ..HEALTHY }.record();
        for window in &mut recording.ranks[0].windows {
            let (slowdown, own_core) =
                if window.stage == Stage::LoaderOnly { (slowdown, own_core) } else { (1.0, 1.0) };
            (window.times.seconds, window.times.wait) = (slowdown * window.times.seconds, slowdown * window.times.wait);
            window.usage.cpu = Some(window.usage.seconds);
            window.calibration = Some(Calibration { own_core: both(own_core), all_cores: both(1.0) });
        }
        recording
    };
    let status = |after| with_reports(run(1.0, 1.0), after, "report b.json --baseline a.json").0;
    assert_eq!([run(1.3, 1.3), run(1.3, 1.0)].map(status), [0, 1]);
}

#[test]
fn a_loader_is_excused_by_slower_sorting_and_a_model_by_slower_arithmetic() {
    let run = |stage: Option<Stage>, work: FixedWork| {
        let mut recording = Pipeline { gpu: false, workers: 0, ..HEALTHY }.record();
        for window in &mut recording.ranks[0].windows {
            let slowdown = if Some(window.stage) == stage { 1.3 } else { 1.0 };
            (window.times.seconds, window.times.wait) = (slowdown * window.times.seconds, slowdown * window.times.wait);
            window.usage.cpu = Some(window.usage.seconds);
            window.calibration = Some(Calibration { own_core: work, all_cores: work });
        }
        recording
    };
    let slower = [FixedWork { sorting: 1.3, ..both(1.0) }, FixedWork { arithmetic: 1.5, ..both(1.0) }];
    let statuses = |stage| {
        slower
            .map(|work| with_reports(run(None, both(1.0)), run(Some(stage), work), "report b.json --baseline a.json").0)
    };
    assert_eq!([Stage::LoaderOnly, Stage::CachedBatch].map(statuses), [[0, 1], [1, 0]]);
}

#[test]
fn a_slower_model_cannot_hide_behind_a_slow_loader() {
    let (status, said) = against(CPU_BOUND, Pipeline { step: 0.125, ..CPU_BOUND }, 1.0);
    assert!(status == 1 && said.contains("the cached batch stage is 25% slower"), "{said}");
}

#[test]
fn gates_refuse_to_compare_across_engines() {
    let tch = Recording { engine: Engine::Tch, ..HEALTHY.record() };
    let (status, said) = with_reports(tch, HEALTHY.record(), "report b.json --baseline a.json");
    assert!(status == 2 && said.contains("engine is tch"), "{said}");
}

#[test]
fn compare_shows_what_moved_and_what_is_noise() {
    let before = Pipeline { workers: 0, ..HEALTHY }.record();
    let (status, said) = with_reports(before, Pipeline { step: 0.101, ..HEALTHY }.record(), "compare a.json b.json");
    assert_eq!(status, 0);
    insta::assert_snapshot!(said);
}
