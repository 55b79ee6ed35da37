//! Work that is repeated, discarded or growing: each cause where it fires, and its near misses.

use stallcheck::diagnosis::case::verdict::Bottleneck;
use stallcheck::fix::FixResult;
use stallcheck::recording::change::{Change, Toggle};
use stallcheck::recording::facts::LoaderKind;
use stallcheck::recording::inspection::{Function, Inspection};
use stallcheck::recording::periodic::{Evaluated, Pause};
use stallcheck::recording::step::Optimizer;
use stallcheck::recording::timing::Stage::{CachedBatch, FullStep};
use stallcheck::recording::timing::{Frame, Stack};
use stallcheck::recording::waste::*;
use stallcheck::recording::{Recording, Role};
use stallcheck::report::findings::Findings;
use stallcheck::report::redact::Redactor;
use stallcheck::report::{Report, layout, text};

use crate::causes::{on, separates};
use crate::loader_advice::{fix_of, library, own, stack};
use crate::simulation::*;

const ON_CPU: Pipeline = Pipeline { gpu: false, workers: 0, cpu: 0.001, ..HEALTHY };

fn site(frame: &Frame) -> Site {
    Site { file: frame.place.file.clone(), function: frame.place.function.clone(), line: None }
}

fn at_line(function: &str, line: u32) -> Frame {
    Frame { place: place(function, line), own_code: true }
}

fn lasting(seconds: f64, frames: Vec<Frame>, line: &str) -> Stack {
    Stack { seconds, ..stack(frames, line) }
}

fn forward(seconds: f64) -> Stack {
    lasting(seconds, vec![own("main"), library("torch/nn/modules/module.py", "Net._call_impl")], "")
}

/// Nine tenths of each fetch go to `callee`.
fn loading(recording: &mut Recording, callee: &[Frame], line: &str, comparisons: Comparisons) {
    recording.data = None;
    let profile = &mut recording.ranks[0].profile;
    let hot = lasting(0.9, [&[own("Set.__getitem__")], callee].concat(), line);
    profile.loader_stacks = vec![hot, lasting(0.1, vec![at_line("Set.__getitem__", 20)], "return x")];
    (profile.loader_parts, profile.comparisons) = (vec![], Some(comparisons));
}

fn stepping(recording: &mut Recording, stacks: Vec<Stack>, comparisons: Comparisons) {
    let profile = &mut recording.ranks[0].profile;
    (profile.step_parts, profile.step_stacks, profile.comparisons) = (vec![], stacks, Some(comparisons));
}

fn constant(frame: &Frame) -> Calls {
    Calls { site: site(frame), per_batch: 32.0, count: 40, inputs: 1, results: 1, ..Calls::default() }
}

fn with_calls(calls: Calls) -> Comparisons {
    Comparisons { calls: vec![calls], ..Comparisons::default() }
}

fn copying(calls: Calls, recording: &mut Recording) {
    loading(recording, &[library("copy.py", "deepcopy")], "table = deepcopy(self.table)", with_calls(calls));
}

fn copies() -> Calls {
    constant(&library("copy.py", "deepcopy"))
}

fn plain(recording: &Recording) -> String {
    Vec::from_iter(text::render(&layout::of(&Report::of(recording)), false).split_whitespace()).join(" ")
}

#[test]
fn repeated_work_in_the_loader_says_how_often_it_runs_and_how_many_results_it_gave() {
    let near_misses = [
        Calls { inputs: 40, results: 40, ..copies() },
        Calls { results: 2, conflicts: 1, ..copies() },
        Calls { draws: true, ..copies() },
        Calls { unreadable: 40, ..copies() },
        Calls { count: 2, ..copies() },
        // Empty masks are equal by chance.
        Calls { inputs: 40, ..copies() },
    ];
    for miss in near_misses {
        let found = separates("repeated_work", [copies(), miss], on(CPU_BOUND, |r, calls| copying(calls, r)));
        assert_eq!(ids(&found), ["repeated_work"]);
        assert_eq!(
            found.verdict.causes[0].evidence,
            "deepcopy (Set.__getitem__, train.py:12) runs 32 times for each batch and takes 90% of the loader's time, \
             but 40 calls gave the same result."
        );
    }
    let by_shape = Calls { inputs: 40, are_detailed: true, ..copies() };
    assert_eq!(ids(&CPU_BOUND.with(|recording| copying(by_shape, recording))), ["repeated_work"]);
}

#[test]
fn nothing_is_called_repeated_where_every_batch_is_the_same() {
    let with_stand_in_data = |recording: &mut Recording, is_constant| {
        copying(copies(), recording);
        recording.ranks[0].profile.comparisons.as_mut().unwrap().batches_are_constant = is_constant;
    };
    separates("repeated_work", [false, true], on(CPU_BOUND, with_stand_in_data));
}

#[test]
fn an_environment_that_stands_still_does_no_repeated_work() {
    let calling = |recording: &mut Recording, name| {
        loading(recording, &[own(name)], "return self.board", with_calls(constant(&own(name))));
    };
    separates("repeated_work", ["Board.lookup", "MazeEnv.step"], on(CPU_BOUND, calling));
}

#[test]
fn a_constant_comes_before_more_workers_and_a_pool_of_results_after_them() {
    let order = |results| {
        let calls = Calls { count: 200, inputs: results, results, ..copies() };
        Pipeline { workers: 2, ..CPU_BOUND }.with(|recording| copying(calls, recording))
    };
    assert_eq!(ids(&order(1)), ["repeated_work", "too_few_workers"]);
    assert_eq!(ids(&order(50)), ["too_few_workers", "repeated_work"]);
}

#[test]
fn a_cause_that_knows_the_format_leads() {
    let rereading = |recording: &mut Recording, batch_bytes| {
        let load = library("numpy/lib/npyio.py", "load");
        loading(recording, std::slice::from_ref(&load), "rows = np.load(self.path)", with_calls(constant(&load)));
        recording.ranks[0].profile.inspection = Some(Inspection { bytes: batch_bytes, ..Inspection::default() });
    };
    let found = separates("read_amplification", [1000, BATCH_BYTES as u64], on(CPU_BOUND, rereading));
    assert_eq!(ids(&found), ["read_amplification"]);
    assert_eq!(ids(&on(CPU_BOUND, rereading)(BATCH_BYTES as u64)), ["repeated_work"]);
}

#[test]
fn repeated_work_in_the_loop_takes_the_place_of_the_advice_to_log_less() {
    let building = |recording: &mut Recording, results| {
        let hot = lasting(1.0, vec![own("main"), own("make_grid")], "grid = torch.stack(rows)");
        let calls = Calls { per_batch: 1.0, count: 8, inputs: results, results, ..constant(&own("make_grid")) };
        stepping(recording, vec![forward(1.0), hot], with_calls(calls));
    };
    let found = separates("repeated_work", [1, 8], on(ON_CPU, building));
    assert_eq!(ids(&found), ["repeated_work"]);
    assert!((found.verdict.causes[0].speedup.unwrap() - 2.0).abs() < 0.1);
    assert_eq!(ids(&on(ON_CPU, building)(8)), ["host_overhead"]);
}

#[test]
fn a_frozen_module_that_sees_the_same_samples_again() {
    let seen = FrozenModule { name: "Encoder".into(), share: 0.5, rows: 64, inputs: 24, ..FrozenModule::default() };
    let unseen = FrozenModule { inputs: 64, takes_batch: true, ..seen.clone() };
    let watched = on(HEALTHY, |recording, (module, samples_are_fixed)| {
        let comparisons = Comparisons { frozen: vec![module], samples_are_fixed, ..Comparisons::default() };
        recording.ranks[0].profile.comparisons = Some(comparisons);
    });
    for miss in [FrozenModule { conflicts: 3, ..seen.clone() }, FrozenModule { draws: true, ..seen.clone() }] {
        let found = separates("repeated_work", [(seen.clone(), false), (miss, true)], &watched);
        assert!(found.verdict.causes[0].evidence.contains("only 24 different samples"));
        assert!(!found.verdict.summary.contains("GPU"), "{}", found.verdict.summary);
    }
    // Augmented samples, and inputs that the step has made, differ in the next epoch.
    for miss in [(unseen.clone(), false), (FrozenModule { takes_batch: false, ..unseen.clone() }, true)] {
        separates("repeated_work", [(unseen.clone(), true), miss], &watched);
    }
}

#[test]
fn randomness_is_judged_by_what_the_costly_line_did() {
    let advice = |calls: Calls| {
        let found = CPU_BOUND.with(|recording| {
            let frames = [own("prepare"), library("scipy/signal.py", "resample_poly")];
            let calls = Calls { site: site(&frames[1]), count: 30, inputs: 30, results: 30, ..calls };
            loading(recording, &frames, "wave = resample_poly(wave, 160, 441)", with_calls(calls));
            let functions = vec![Function { name: "prepare".into(), draws: true, follows_draws: true }];
            recording.ranks[0].profile.inspection = Some(Inspection { functions, ..Inspection::default() });
        });
        assert_eq!(found.verdict.causes[0].call.as_deref(), Some("resample_poly"));
        fix_of(&found, "slow_preprocessing").to_owned()
    };
    let revisited = Calls { revisits: 24, ..Calls::default() };
    assert!(advice(revisited.clone()).contains("same result for all 24 samples"));
    assert!(advice(Calls { changed_on_revisit: 2, ..revisited.clone() }).starts_with("Do not store"));
    assert!(advice(Calls { revisits: 4, ..revisited.clone() }).starts_with("Do not store"));
    assert!(advice(Calls { rates: Some((44_100, 16_000)), ..revisited }).contains("from 44.1 kHz to 16 kHz"));
}

fn decoding(recording: &mut Recording, (unused, in_slices): (f64, bool)) {
    let frames = [at_line("Set.next_moves", 30), library("table.py", "decode")];
    let path = vec![place("Set.__getitem__", 12), place("Set.next_moves", 30)];
    let lost = Outputs { site: site(&frames[1]), path, per_sample: 12.0, are_images: !in_slices, unused, in_slices };
    let kept = Outputs { path: vec![place("Set.__getitem__", 11)], per_sample: 1.0, unused: 0.0, ..lost.clone() };
    loading(
        recording,
        &frames,
        "return self.table[ahead]",
        Comparisons { outputs: vec![kept, lost], ..Default::default() },
    );
}

#[test]
fn discarded_work_but_not_an_ordinary_crop() {
    let found = separates("discarded_work", [(1.0, false), (0.4, false)], on(CPU_BOUND, decoding));
    assert_eq!(ids(&found), ["discarded_work"]);
    assert_eq!(
        found.verdict.causes[0].evidence,
        "decode (Set.next_moves, train.py:30) makes 13 images for each sample, and 12 of them never reach the batch. \
         That wastes 90% of the loader's time."
    );
    separates("discarded_work", [(0.95, true), (0.7, true)], on(CPU_BOUND, decoding));
}

/// Sixteen windows of the full and the cached step, with factors for the step and for the machine's fixed work.
fn over_time(pipeline: Pipeline, step: impl Fn(f64) -> f64, machine: impl Fn(f64) -> f64) -> Recording {
    let mut recording = pipeline.record();
    (recording.ranks[0].windows, recording.timeline) = (Vec::new(), Vec::new());
    for number in 0..16 {
        let (through, stage) = (f64::from(number) / 15.0, if number / 4 % 2 == 0 { FullStep } else { CachedBatch });
        Pipeline { step: pipeline.step * step(through), ..pipeline }.extend(&mut recording, stage, Role::Measured, 1);
        let times = &mut recording.ranks[0].windows.last_mut().unwrap().times;
        (times.step, times.fixed_work) = (times.batches * (number as u64 + 1), Some(2e-5 * machine(through)));
    }
    recording
}

fn rising(through: f64) -> f64 {
    1.0 + through
}

#[test]
fn a_step_that_grows_has_no_epoch_time_and_no_gains() {
    let steady = over_time(ON_CPU, |_| 1.0, |_| 1.0);
    let found = separates("step_slows_down", [over_time(ON_CPU, rising, |_| 1.0), steady], |each| diagnose(&each));
    assert_eq!((found.verdict.bottleneck, found.verdict.epoch_seconds), (Bottleneck::Compute, None));
    assert!(found.what_would_help.is_empty() && found.verdict.causes.iter().all(|cause| cause.speedup.is_none()));
    assert!(found.verdict.causes[0].evidence.contains("at step 30 and"), "{}", found.verdict.causes[0].evidence);
}

#[test]
fn a_machine_that_drifts_is_not_a_step_that_grows() {
    let grows = |pipeline| over_time(pipeline, rising, |_| 1.0);
    let changed = |pipeline, change: &dyn Fn(&mut Recording)| {
        let mut recording = grows(pipeline);
        change(&mut recording);
        recording
    };
    let in_windows = |change: fn(&mut stallcheck::recording::Window, f64)| {
        changed(ON_CPU, &|recording| {
            let windows = recording.ranks[0].windows.iter_mut().enumerate();
            windows.for_each(|(number, window)| change(window, number as f64 / 15.0));
        })
    };
    let throttled = changed(HEALTHY, &|recording| {
        for (number, moment) in recording.timeline.iter_mut().enumerate() {
            moment.gpus[0].clock_mhz = Some(1800 - 55 * number as u32);
        }
    });
    let near_misses = [
        over_time(ON_CPU, rising, rising),
        over_time(ON_CPU, |through| if through < 0.5 { 1.0 } else { 2.0 }, |_| 1.0),
        throttled,
        in_windows(|window, through| {
            window.usage.trainer_run_queue = Some(window.usage.seconds * (1.0 - 1.0 / rising(through)));
        }),
        in_windows(|window, through| window.usage.machine_cpu = Some(7.0 * through * window.usage.seconds)),
        // Samples that are sorted by length.
        in_windows(|window, _| window.times.new_shapes = 5),
        in_windows(|window, _| window.times.fixed_work = None),
    ];
    for miss in near_misses {
        separates("step_slows_down", [grows(HEALTHY), miss], |each| diagnose(&each));
    }
}

#[test]
fn only_a_pile_that_the_growing_line_uses_is_named() {
    let evidence = |source: &str| {
        let mut recording = over_time(ON_CPU, rising, |_| 1.0);
        let line = LineOverTime { place: place("main", 30), sources: vec![source.into()], early: 0.1, late: 0.5 };
        let pile = Pile { kind: PileKind::Items, name: "meter.losses".into(), size: 320.0, per_step: 1.0 };
        stepping(&mut recording, vec![], Comparisons { lines: vec![line], piles: vec![pile], ..Default::default() });
        diagnose(&recording).verdict.causes.remove(0).evidence
    };
    assert!(evidence("mean = np.mean(self.losses)").ends_with("meter.losses has 320 items, and each step adds 1."));
    assert!(evidence("loss.backward()").ends_with("(main, train.py:30)."));
}

#[test]
fn housekeeping_in_each_step() {
    let collecting = |recording: &mut Recording, seconds| {
        stepping(
            recording,
            vec![forward(1.0), lasting(seconds, vec![own("main")], "gc.collect()")],
            Default::default(),
        );
    };
    assert_eq!(ids(&separates("housekeeping", [1.0, 0.03], on(ON_CPU, collecting))), ["housekeeping"]);
}

#[test]
fn many_optimizer_groups_but_not_rates_that_differ_by_layer() {
    let grouped = |recording: &mut Recording, settings| {
        let record = &mut recording.ranks[0];
        record.profile.step_parts = named(&[("forward", 0.7), ("optimizer", 0.3)]);
        let optimizer =
            Optimizer { name: "AdamW".into(), place: None, groups: Some(400), distinct_groups: Some(settings) };
        record.facts.model.step.optimizer = Some(optimizer);
    };
    separates("many_optimizer_groups", [2, 200], on(HEALTHY, grouped));
}

#[test]
fn a_call_that_walks_the_modules_is_no_forward_pass() {
    let calling = |recording: &mut Recording, method| {
        let frames = vec![own("main"), library("torch/nn/modules/module.py", method)];
        stepping(recording, vec![forward(1.0), Stack { before_model: true, ..stack(frames, "") }], Default::default());
    };
    let found = separates("host_overhead", ["Module.train", "Module._call_impl"], on(ON_CPU, calling));
    assert!(fix_of(&found, "host_overhead").contains("visits every module"));
}

#[test]
fn rows_that_a_frameworks_helper_indexes_one_by_one() {
    let indexing = |recording: &mut Recording, helper: Frame| {
        recording.data = None;
        in_stage(recording, FullStep, |window| window.times.samples = Some(4096 * window.times.batches));
        let frames = vec![library("framework/dataset.py", "Rows.__getitem__"), helper];
        let profile = &mut recording.ranks[0].profile;
        (profile.loader_parts, profile.loader_stacks) = (vec![], vec![stack(frames, "if isinstance(data, dict):")]);
        profile.inspection = Some(Inspection { calls: 40_000, bytes: 400_000, ..Inspection::default() });
    };
    let helpers = [library("framework/utils.py", "multi_indexing"), library("torchvision/transforms/f.py", "crop")];
    separates("per_sample_overhead", helpers, on(Pipeline { workers: 0, cpu: 0.3, ..HEALTHY }, indexing));
}

fn pausing(recording: &mut Recording, stacks: impl Fn(usize) -> Vec<Stack>) {
    for (number, window) in recording.ranks[0].windows.iter_mut().filter(|each| each.stage == FullStep).enumerate() {
        window.times.step = 20 * (number as u64 + 1);
        window.times.pauses = vec![Pause { step: window.times.step, seconds: 4.0, stacks: stacks(number) }];
    }
}

fn with_rollouts(plays_in_each_step: bool) -> Findings {
    ON_CPU.with(|recording| {
        let acting = vec![at_line("main", 26), library("torch/nn/modules/module.py", "Net._call_impl")];
        let playing = vec![at_line("main", 30), library("gymnasium/core.py", "Env.step")];
        let parts = [(0.5, acting), (0.3, playing.clone()), (0.2, vec![at_line("main", 33)])];
        // Chance decides which of its lines is sampled most.
        pausing(recording, |number| {
            Vec::from_iter(parts.iter().cycle().skip(number).take(3).map(|part| lasting(part.0, part.1.clone(), "")))
        });
        let record = &mut recording.ranks[0];
        record.windows.retain(|window| window.stage == FullStep);
        record.windows.last_mut().unwrap().role = Role::Profiled;
        (record.facts.loader.kind, record.facts.loader.batches_per_epoch) = (LoaderKind::Inline, None);
        (record.profile.loader_parts, record.profile.step_parts) = (vec![], vec![]);
        record.profile.loop_stacks = vec![forward(5.0)];
        // Line 30 is that of a rollout which was too short to be a pause.
        let line = at_line("main", if plays_in_each_step { 50 } else { 30 });
        record.profile.loop_stacks.push(lasting(1e-3, vec![line, playing[1].clone()], ""));
    })
}

#[test]
fn a_rollout_is_one_phase_that_is_split_into_environment_and_policy() {
    let found = with_rollouts(false);
    let periodic = Vec::from_iter(found.verdict.evidence.iter().filter(|sentence| sentence.contains("batches,")));
    assert_eq!(
        periodic,
        [
            "Every 20 batches, a rollout takes 4.0 s: 30% in the environment and 50% in the policy. The times include that."
        ]
    );
    assert!(fix_of(&found, "loading_in_step").starts_with("Use more environments"));
    assert!(found.breakdown.loader[0].name == "environment" && found.breakdown.loader[0].share > 0.99);
    assert!(!with_rollouts(true).verdict.evidence.concat().contains("rollout"));
}

#[test]
fn an_evaluation_names_its_data_and_speaks_of_saving_only_if_it_saves() {
    let cause = |is_training_set: bool, saves: bool| {
        let mut found = HEALTHY.with(|recording| {
            let reads = Some(Evaluated { name: "DataLoader(Held)".into(), place: None, is_training_set });
            let record = &mut recording.ranks[0];
            record.windows[2].times.epoch_end = vec![200.0];
            record.profile.epoch_end_stacks = vec![Stack { reads, ..stack(vec![own("main"), own("validate")], "") }];
            let saving = lasting(0.1, vec![own("main"), library("torch/serialization.py", "save")], "");
            record.profile.epoch_end_stacks.extend(saves.then_some(saving));
        });
        let cause = found.verdict.causes.remove(0);
        format!("{} {}", cause.evidence, cause.fix)
    };
    assert!(cause(true, false).contains("Its data is the training set. Validate every fifth epoch."));
    assert!(cause(false, true).contains("Its data is DataLoader(Held). Validate and save every fifth epoch."));
}

#[test]
fn a_wait_that_the_model_works_through_is_said_to_cost_nothing() {
    let mut recording = HEALTHY.record();
    assert!(!plain(&recording).contains("works on during"));
    in_stage(&mut recording, FullStep, |window| window.times.wait = 0.6 * window.times.seconds);
    assert!(plain(&recording).contains("waits 60 ms for each batch, but the model works on during 60 ms"));
}

#[test]
fn a_report_ends_with_what_an_edit_by_hand_needs() {
    let mut recording = CPU_BOUND.record();
    recording.script_arguments = ["--", "python", "train.py", "--lr", "1"].map(String::from).into();
    copying(copies(), &mut recording);
    let words = plain(&recording);
    let needs = [
        "train.py:12, `table = deepcopy(self.table)`",
        "could gain up to",
        "stallcheck verify -- python train.py --lr 1",
    ];
    assert!(needs.iter().all(|part| words.split_once("To fix by hand").unwrap().1.contains(part)), "{words}");

    // With no fix, the gain is only a ceiling. The question about the CPU then has no answer either.
    copying(Calls::default(), &mut recording);
    let words = plain(&recording);
    assert!(words.contains("at most") && !words.contains("Predicted gain") && !words.contains("Weak CPU"), "{words}");

    // A setting needs no edit by hand.
    let mut recording = Pipeline { workers: 2, ..CPU_BOUND }.record();
    recording.script_arguments = vec!["--".into(), "train.py".into()];
    recording.sources = vec![(place("main", 40), "loader = DataLoader(photos)".into())];
    let words = plain(&recording);
    assert!(words.contains("`loader = DataLoader(photos)`") && !words.contains("To fix by hand"), "{words}");
}

#[test]
fn a_quoted_line_and_the_command_to_verify_keep_no_secret() {
    let mut recording = CPU_BOUND.record();
    recording.script_arguments = ["--", "train.py", "--token", "Qz8secret1"].map(String::from).into();
    let frames = [library("hub.py", "load")];
    loading(&mut recording, &frames, "t = load(name, token=\"Qz8secret2\")", with_calls(constant(&frames[0])));
    let report = Redactor::new(None, &[], std::iter::empty()).clean_report(&Report::of(&recording)).unwrap();
    let json = serde_json::to_string(&report).unwrap();
    assert!(json.contains("t = load(name") && json.contains("\"verify\"") && !json.contains("Qz8secret"), "{json}");
}

#[test]
fn waste_that_more_workers_have_hidden_is_still_listed() {
    let left_after = |change: Change| {
        let mut first = Pipeline { workers: 2, ..CPU_BOUND }.record();
        copying(copies(), &mut first);
        let mut result = FixResult { first, last: Some(HEALTHY.record()), ..FixResult::default() };
        result.plan.made.push((change, Default::default()));
        Vec::from_iter(result.remaining().causes.iter().map(|cause| (<&str>::from(cause.id()), cause.speedup())))
    };
    assert_eq!(left_after(Toggle::Workers(8).into()), [("repeated_work", None)]);
    // A change to the code may have removed it.
    assert_eq!(left_after(Change::new("housekeeping", ())), []);
}
