//! What `fix` launches, keeps and leaves for the user.

use anyhow::Result;
use stallcheck::diagnosis::causes::Remedy;
use stallcheck::diagnosis::speed::Speed;
use stallcheck::fix::{self, FixResult, Why};
use stallcheck::recording::Recording;
use stallcheck::recording::audit::{Audit, AuditOptions, Transcript, Update};
use stallcheck::recording::change::{Change, Toggle};
use stallcheck::recording::edits::{Edit, EditKind, EditsOfChange, FoundEdits};
use stallcheck::recording::step::StepFacts;
use stallcheck::supervisor::job::{Goal, Job};
use stallcheck::verify::findings::{Difference, Doubt};
use stallcheck::verify::{Launcher, Version};

use crate::scripted::script::{Scene, Script, cpu, idle};
use crate::{assert_near, job};

/// A script with a flag for its workers, and nothing else to set.
struct Flagged {
    /// For a number of workers, and the launch's purpose.
    script: fn(u32, &Goal) -> Script,
    /// Its loss, for a number of workers and of earlier audits.
    loss: fn(u32, usize) -> f64,
    /// Seconds, with cuDNN's autotuning.
    tuned_step: f64,
    audits: usize,
    timed: Vec<u32>,
}

impl Flagged {
    fn new(script: fn(u32, &Goal) -> Script) -> Flagged {
        Flagged { script, loss: |_, _| 1.0, tuned_step: 0.0, audits: 0, timed: Vec::new() }
    }

    fn fix(&mut self) -> FixResult {
        let interrupted = &std::sync::atomic::AtomicBool::new(false);
        fix::run(vec!["train".into()], fix::Options { lower_precision: false, approximate: false, interrupted }, self)
            .unwrap()
    }
}

fn workers_of(version: &Version) -> u32 {
    version.command.last().and_then(|word| word.to_str()?.parse().ok()).unwrap_or(0)
}

impl Launcher for Flagged {
    fn run(&mut self, version: &Version, goal: Goal) -> Result<Recording> {
        let workers = workers_of(version);
        self.timed.extend(matches!(goal, Goal::Time { .. }).then_some(workers));
        let mut script = (self.script)(workers, &goal);
        if version.variables.contains_key("TUNED") {
            (script.step, script.cudnn_benchmark) = (cpu(self.tuned_step), Some(true));
        }
        let mut recording =
            Scene::of(script).play(&Job { goal, expected: version.expected.clone(), ..job() }).recording;
        let flag = |count: u32| Edit { kind: EditKind::Flag, arguments: vec![count.to_string()], ..Edit::default() };
        let tuned =
            Edit { kind: EditKind::Variable, variables: [("TUNED".into(), "1".into())].into(), ..Edit::default() };
        let edits = (1..=64).map(|count| (Toggle::Workers(count).into(), flag(count)));
        let edits = edits.chain([(Change::new("cudnn_benchmark", ()), tuned)]);
        let changes = edits.map(|(change, edit)| EditsOfChange { change, edits: vec![edit], error: None }).collect();
        recording.edits = Some(FoundEdits { changes, ..FoundEdits::default() });
        Ok(recording)
    }

    fn audit(&mut self, version: &Version, _: AuditOptions) -> Audit {
        self.audits += 1;
        let update = Update { loss: Some((self.loss)(workers_of(version), self.audits)), ..Update::default() };
        Audit::Done(vec![Transcript { updates: vec![update; 4], ..Transcript::default() }])
    }
}

fn starved(workers: u32, _: &Goal) -> Script {
    Script::new(idle(0.04), cpu(0.08), workers)
}

fn advised(outcome: &FixResult) -> Vec<Toggle> {
    let remedies = outcome.remaining().causes.into_iter().filter_map(|cause| cause.remedy);
    remedies.flat_map(|remedy| if let Remedy::Change { changes, .. } = remedy { changes } else { Vec::new() }).collect()
}

#[test]
fn the_gain_is_that_of_launches_made_in_turn_and_not_of_those_that_searched() {
    let mut launcher = Flagged::new(|workers, purpose| match purpose {
        Goal::Search(_) if workers == 0 => Script::new(idle(0.4), cpu(0.8), 0),
        _ => starved(workers, purpose),
    });
    let outcome = launcher.fix();
    let (timing, workers) = (outcome.timing.unwrap(), outcome.plan.made[0].0.value.as_u64().unwrap() as u32);
    assert_eq!((timing.speed(), launcher.audits), (Speed::Faster, 2));
    assert_eq!(launcher.timed, [0, workers, workers, 0, 0, workers]);
    let bare = |workers| Scene::of(starved(workers, &Goal::Check)).bare_seconds_per_batch();
    assert_near(timing.speedup().unwrap().mean, bare(0) / bare(workers), 0.05);
}

#[test]
fn a_gain_is_no_larger_than_the_wait_that_it_removes() {
    // The machine happens to be slow whenever the original is timed.
    let mut launcher = Flagged::new(|workers, purpose| match purpose {
        Goal::Time { .. } if workers == 0 => Script::new(idle(0.4), cpu(0.8), 0),
        _ => starved(workers, purpose),
    });
    assert_near(launcher.fix().timing.unwrap().speedup().unwrap().mean, 3.0, 0.1);
}

#[test]
fn a_change_that_alters_training_is_neither_timed_nor_made_nor_advised() {
    let mut launcher = Flagged { loss: |workers, _| if workers > 0 { 1.1 } else { 1.0 }, ..Flagged::new(starved) };
    let outcome = launcher.fix();
    assert!(outcome.plan.made.is_empty() && launcher.timed.is_empty() && advised(&outcome).is_empty());
    assert!(
        matches!(&outcome.dropped[0].why, Why::AltersTraining(found) if matches!(**found, Difference::Step { step: 1, .. }))
    );
}

#[test]
fn a_change_is_not_made_where_the_original_differs_from_itself() {
    let mut launcher = Flagged { loss: |_, audits| audits as f64, ..Flagged::new(starved) };
    let outcome = launcher.fix();
    assert!(outcome.plan.made.is_empty());
    assert_eq!(outcome.dropped[0].why, Why::Unchecked(Doubt::StepDoesNotRepeat.into()));
}

#[test]
fn a_change_that_only_the_search_found_faster_is_given_up_and_not_advised() {
    let mut launcher = Flagged::new(|workers, purpose| {
        if matches!(purpose, Goal::Search(_)) {
            starved(workers, purpose)
        } else {
            Script::new(idle(0.04), cpu(0.0), workers)
        }
    });
    let outcome = launcher.fix();
    assert!(outcome.plan.made.is_empty() && advised(&outcome).is_empty());
    assert_eq!(outcome.dropped.last().unwrap().why, Why::GainsTooLittle);
}

#[test]
fn no_launch_is_spent_on_a_loader_that_takes_under_a_twentieth_of_the_step() {
    let mut launcher = Flagged::new(|workers, _| Script::new(idle(0.1), cpu(0.003), workers));
    assert!(launcher.fix().dropped.is_empty() && launcher.audits == 0 && launcher.timed.is_empty());
}

#[test]
fn a_setting_that_lost_its_trial_is_not_advised_from_a_prediction() {
    let script = |workers, _: &Goal| Script::new(idle(0.04), cpu(0.2), workers);
    let searched = Flagged::new(script).fix();
    let winner = searched.plan.changes()[0].toggle().unwrap();
    assert!(searched.lost.contains(&Toggle::Workers(2)) && !searched.lost.contains(&winner), "{:?}", searched.lost);

    let untuned =
        FixResult { first: Scene::of(script(0, &Goal::Check)).play(&job()).recording, ..FixResult::default() };
    let predicted = advised(&untuned);
    assert!(!predicted.is_empty());
    assert_eq!(advised(&FixResult { lost: predicted, ..untuned }), []);
}

#[test]
fn a_change_with_no_trial_is_timed_alone_and_made_only_if_it_gains_and_can_be_checked() {
    let fixed = |tuned_step, loss: fn(u32, usize) -> f64| {
        let convolving = |workers, _: &Goal| Script {
            step_facts: StepFacts { has_modules: true, ..StepFacts::default() },
            cudnn_benchmark: Some(false),
            ..Script::new(cpu(0.1), cpu(0.0001), workers)
        };
        let mut launcher = Flagged { tuned_step, loss, ..Flagged::new(convolving) };
        (launcher.fix(), launcher.timed.len())
    };
    let (made, launches) = fixed(0.05, |_, _| 1.0);
    assert_eq!((made.plan.changes(), launches), (vec![Change::new("cudnn_benchmark", ())], 6));
    assert_near(made.timing.unwrap().speedup().unwrap().mean, 2.0, 0.05);

    let (slower, _) = fixed(0.2, |_, _| 1.0);
    assert!(slower.plan.made.is_empty() && slower.dropped[0].why == Why::GainsTooLittle);

    let (unchecked, _) = fixed(0.05, |_, _| 0.0);
    assert!(unchecked.plan.made.is_empty() && matches!(unchecked.dropped[0].why, Why::Unchecked(_)));
    assert_near(unchecked.dropped[0].speedup.unwrap(), 2.0, 0.05);
}
