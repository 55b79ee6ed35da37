//! What `fix` says where fresh launches did not bear a trial out.

use stallcheck::diagnosis::case::Case;
use stallcheck::diagnosis::evidence::Evidence;
use stallcheck::fix::{Dropped, FixResult, Why};
use stallcheck::recording::change::Toggle;
use stallcheck::recording::edits::{Edit, EditKind, FoundEdits};
use stallcheck::recording::{Recording, Trial, TrialFailure};
use stallcheck::report::fix::ToRun;
use stallcheck::report::redact::Redactor;
use stallcheck::report::wording::Wording;
use stallcheck::report::{Report, layout, text};
use stallcheck::verify::findings::{Difference, LoaderName};

use crate::simulation::*;

const ADVICE: &str = "Use DataLoader(..., num_workers=8)";

fn searched() -> Recording {
    Recording { edits: Some(FoundEdits::default()), ..Pipeline { workers: 2, ..CPU_BOUND }.record() }
}

fn said(why: Why) -> String {
    let edit = Edit { kind: EditKind::Flag, arguments: vec!["--workers=8".into()], ..Edit::default() };
    let dropped = vec![Dropped { change: Toggle::Workers(8).into(), edit: Some(edit), why, speedup: None }];
    text_of(FixResult { first: searched(), dropped, ..FixResult::default() })
}

fn text_of(outcome: FixResult) -> String {
    let fix = Some(Wording::of(&outcome.first).fix(&outcome, ToRun::default()));
    let text = text::render(&layout::of(&Report { fix, ..Report::of(&outcome.first) }), false);
    Vec::from_iter(text.split_whitespace()).join(" ")
}

#[test]
fn a_change_that_launches_disproved_is_not_advised() {
    let text = said(Why::GainsTooLittle);
    assert!(
        text.starts_with("Nothing was changed. The speed-up did not hold when the script was launched again."),
        "{text}"
    );
    assert!(text.contains("by --workers=8: fresh launches did not gain 5%.") && !text.contains(ADVICE), "{text}");
}

#[test]
fn a_change_that_noisy_launches_left_open_is_not_advised_either() {
    let text = said(Why::TooNoisy);
    assert!(text.contains("varied too much to show a gain") && !text.contains(ADVICE), "{text}");
}

#[test]
fn a_change_that_alters_training_is_shown_first_with_its_difference() {
    let loader = LoaderName { dataset: "Rows".into(), place: None, trains: false };
    let text = said(Why::AltersTraining(Box::new(Difference::SampleCount {
        loader,
        before: 100,
        after: 800,
        is_least: (false, false),
    })));
    let top = text.split("Bottleneck").next().unwrap();
    assert!(
        top.contains("it changes the results. An epoch of the loader of Rows has 800 samples, and had 100."),
        "{text}"
    );
    assert!(!text.contains(ADVICE), "{text}");
}

#[test]
fn nothing_gained_and_nothing_could_be_tried_are_different_sentences() {
    let with = |failure| {
        let trials = vec![Trial { changes: vec![Toggle::Workers(8)], failure, ..Trial::default() }];
        text_of(FixResult { first: Recording { trials, ..searched() }, ..FixResult::default() })
    };
    assert!(with(None).starts_with("Nothing was changed. No setting that was tried gains 5%."));
    assert!(with(Some(TrialFailure::OutOfTime)).starts_with("Nothing was changed. No setting could be tried"));
}

#[test]
fn what_needs_a_flag_is_offered_in_one_line() {
    let text = text_of(FixResult {
        first: searched(),
        offers: vec![stallcheck::fix::Offer { change: Toggle::Tf32.into(), speedup: 1.62, error: None }],
        ..FixResult::default()
    });
    assert!(
        text.contains("With --lower-precision, fix also tries torch.set_float32") && text.contains("1.6x"),
        "{text}"
    );
}

#[test]
fn a_secret_beside_the_edit_is_in_no_form_of_the_report_and_the_json_says_so() {
    let patch = "--- a/c.yaml\n+++ b/c.yaml\n@@ -1,2 +1,2 @@\n db_password: tr0ub4dor\n-workers: 0\n+workers: 8\n";
    let outcome = FixResult { first: searched(), ..FixResult::default() };
    let fix = Wording::of(&outcome.first).fix(&outcome, ToRun { patch: Some(patch.into()), ..ToRun::default() });
    let report = Report { fix: Some(fix), ..Report::of(&outcome.first) };
    let shown = Redactor::new(None, &[], std::iter::empty()).clean_report(&report).unwrap();
    assert!(!serde_json::to_string(&shown).unwrap().contains("tr0ub4dor"));
    let to_run = shown.fix.unwrap().to_run;
    assert!(to_run.patch_is_redacted && to_run.patch.unwrap().contains("+workers: 8"));
}

fn proposed(recording: &Recording) -> Vec<String> {
    let case = Case::new(Evidence::of_job(recording).unwrap());
    stallcheck::fixes::propose(&case, true).into_iter().map(|(change, _)| change.to_string()).collect()
}

#[test]
fn a_cache_is_looked_for_only_where_the_loop_waits_and_its_batches_can_be_compared() {
    let has_cache = |recording: &Recording| proposed(recording).contains(&"cache samples".into());
    let mut recording = CPU_BOUND.record();
    assert!(has_cache(&recording) && !has_cache(&HEALTHY.record()));
    recording.ranks[0].facts.software.framework = Some("jax".into());
    assert!(!has_cache(&recording));
}

#[test]
fn a_model_on_the_cpu_leaves_the_workers_their_cores() {
    let threads = |gpu| {
        let mut recording = Pipeline { cpu: 0.7, workers: 8, gpu, ..HEALTHY }.record();
        recording.ranks[0].facts.model.threads = Some(8);
        proposed(&recording).into_iter().find(|change| change.starts_with("model threads"))
    };
    assert_eq!((threads(false), threads(true)), (Some("model threads 1".into()), None));
}

#[test]
fn the_allocator_keeps_freed_memory_only_for_a_model_on_the_cpu_with_room_to_spare() {
    let is_proposed = |gpu, memory| {
        let mut recording = Pipeline { gpu, ..HEALTHY }.record();
        recording.machine.usable_memory_bytes = memory;
        recording.ranks[0].facts.model.step.has_modules = true;
        recording.ranks[0].windows.iter_mut().for_each(|window| window.usage.cpu = Some(4.0 * window.usage.seconds));
        proposed(&recording).contains(&"keep freed memory".into())
    };
    assert!(is_proposed(false, 24 << 30) && !is_proposed(false, 4 << 30) && !is_proposed(true, 24 << 30));
}
