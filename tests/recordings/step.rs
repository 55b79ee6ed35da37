//! Causes inside the step: for each, a recording where it fires and a near miss.

use stallcheck::recording::change::{DebugMode, Effect, Toggle};
use stallcheck::recording::step::*;
use stallcheck::recording::{Recording, TrialFailure};
use stallcheck::report::findings::Findings;
use stallcheck::report::wording;

use crate::causes::{on, separates};
use crate::simulation::*;

const ON_CPU: Pipeline = Pipeline { gpu: false, ..HEALTHY };
const STEP: f64 = HEALTHY.step;
const PEAK: f64 = 1e11;

fn facts(recording: &mut Recording) -> &mut StepFacts {
    &mut recording.ranks[0].facts.model.step
}

fn trial(change: Toggle, gain: f64) -> StepTrial {
    let pairs = [0.99, 1.01, 1.01, 0.99].map(|wobble| (STEP * wobble, STEP / gain)).into();
    let planned = stallcheck::fixes::candidate(&change.into(), &Default::default()).step_trial().unwrap();
    StepTrial { pairs, first_step: 10.0 + STEP / gain, ..planned }
}

fn failed(change: Toggle, failure: TrialFailure) -> StepTrial {
    StepTrial { changes: vec![change], failure: Some(failure), ..StepTrial::default() }
}

const DIFFERS: TrialFailure = TrialFailure::Differs { loss: 0.2, weights: 0.5 };

fn module(name: &str, share: f64) -> Module {
    let (forward, backward) = (share * STEP / 3.0, 2.0 * share * STEP / 3.0);
    let place = Some(place(&format!("{name}.forward"), 12));
    Module {
        name: name.into(),
        place,
        own_code: true,
        instances: 1.0,
        calls: 1.0,
        forward,
        backward,
        ..Module::default()
    }
}

/// `counted` is the share of the step in products.
fn dissected(recording: &mut Recording, rows: Vec<Module>, precision: &str, counted: f64) {
    let profile = &mut recording.ranks[0].profile;
    profile.modules = Some(Modules { seconds: STEP, optimizer: 0.05 * STEP, rows, steps_counted: Some(1.0) });
    let (flops, precision) = (counted * STEP * PEAK, Some(precision.into()));
    profile.arithmetic = Some(Arithmetic { flops, precision, peak: Some(PEAK), float32_peak: Some(2.0 * PEAK) });
    let in_counted = Some(counted * STEP);
    profile.operators =
        Some(Operators { seconds: STEP, in_operators: counted * STEP, in_counted, ..Default::default() });
}

#[track_caller]
fn assert_gains(findings: &Findings, gain: f64, measured: bool) {
    let cause = &findings.verdict.causes[0];
    assert!((cause.speedup.unwrap() / gain - 1.0).abs() < 0.02 && cause.measured == measured, "{cause:?}");
}

#[test]
fn debug_mode_unless_turning_it_off_gained_nothing() {
    let switched_on = |recording: &mut Recording, gain| {
        facts(recording).debug_switches = vec![DebugSwitch { mode: DebugMode::Anomaly, place: Some(place("main", 7)) }];
        recording.step_trials.push(trial(Toggle::DebugOff(DebugMode::Anomaly), gain));
    };
    let found = separates("debug_mode", [3.0, 1.02], on(ON_CPU, switched_on));
    assert_gains(&found, 3.0, true);
    let cause = &found.verdict.causes[0];
    assert_eq!((cause.place.as_ref().unwrap().line, cause.effect), (7, Some(Effect::Identical)));
}

#[test]
fn unused_gradients_but_not_a_few_or_those_that_the_result_depends_on() {
    let untrained = |recording: &mut Recording, share| {
        facts(recording).untrained = Some(Untrained { share, names: vec!["backbone".into()] });
    };
    let found = separates("unused_gradients", [0.998, 0.1], on(ON_CPU, untrained));
    assert!(found.verdict.causes[0].evidence.starts_with("Nearly all of the parameters (in backbone)"));
    let trials = [trial(Toggle::FreezeUntrained, 2.0), failed(Toggle::FreezeUntrained, DIFFERS)];
    let tried = |recording: &mut Recording, trial| {
        untrained(recording, 0.9);
        recording.step_trials.push(trial);
    };
    assert_gains(&separates("unused_gradients", trials, on(ON_CPU, tried)), 2.0, true);
}

#[test]
fn double_precision_but_not_where_little_of_the_step_is_arithmetic() {
    let in_float64 = |recording: &mut Recording, counted| {
        recording.ranks[0].facts.model.precision = Some("float64".into());
        dissected(recording, Vec::new(), "float64", counted);
    };
    let found = separates("double_precision", [0.8, 0.1], on(ON_CPU, in_float64));
    assert_gains(&found, 1.0 / 0.6, false);
    assert_eq!(found.verdict.causes[0].effect, Some(Effect::LowerPrecision));
}

#[test]
fn a_peak_that_the_step_beats_is_not_reported_and_does_not_hide_the_cost_of_float64() {
    let found = ON_CPU.with(|recording| {
        recording.ranks[0].facts.model.precision = Some("float64".into());
        dissected(recording, Vec::new(), "float64", 0.8);
        let arithmetic = recording.ranks[0].profile.arithmetic.as_mut().unwrap();
        (arithmetic.peak, arithmetic.float32_peak) = (Some(0.1 * PEAK), Some(0.1 * PEAK));
    });
    assert_gains(&found, 1.0 / 0.6, false);
    assert_eq!(found.model.unwrap().arithmetic.unwrap().peak_flops_per_second, None);
}

#[test]
fn slow_module_but_not_one_that_computes_sleeps_or_is_a_librarys() {
    let looping = Module { operations: 4000.0, flops: 1e7, ..module("Pooling", 0.7) };
    let near_misses = [
        Module { flops: 0.2 * STEP * PEAK, ..looping.clone() },
        Module { asleep: 0.6 * STEP, ..looping.clone() },
        Module { own_code: false, ..looping.clone() },
    ];
    for near_miss in near_misses {
        let with = |recording: &mut Recording, row| dissected(recording, vec![row], "float32", 0.2);
        let cause = &separates("slow_module", [looping.clone(), near_miss], on(ON_CPU, with)).verdict.causes[0];
        assert!(cause.evidence.starts_with("The module Pooling") && cause.fix.contains("Python loop"), "{cause:?}");
    }
}

#[test]
fn slow_module_on_a_gpu_but_not_for_a_kernel_from_outside_pytorch() {
    let with = |recording: &mut Recording, (kernels, cpu)| {
        dissected(recording, vec![Module { kernels, cpu, ..module("Scan", 0.7) }], "bfloat16", 0.2);
    };
    for fires in [(6.0, 0.0), (0.0, 0.7 * STEP)] {
        separates("slow_module", [fires, (0.0, 0.0)], on(HEALTHY, with));
    }
}

#[test]
fn slow_module_spares_a_module_that_has_operators_beside_a_kernel_from_outside_pytorch() {
    let with = |recording: &mut Recording, in_operators: f64| {
        dissected(recording, vec![Module { kernels: 3.0, ..module("Scan", 0.7) }], "bfloat16", 0.2);
        let operators = recording.ranks[0].profile.operators.as_mut().unwrap();
        (operators.in_operators, operators.device_busy) = (in_operators * STEP, Some(0.95 * STEP));
    };
    separates("slow_module", [0.95, 0.25], on(HEALTHY, with));
}

#[test]
fn padding_waste_with_the_fix_that_fits() {
    let padded = |recording: &mut Recording, (share, longest)| {
        recording.ranks[0].facts.loader.padding = Some(Padding { share, width: 512.0, longest });
    };
    let fix = |found: Findings| found.verdict.causes[0].fix.clone();
    let near_miss = (0.4, 400.0);
    assert!(fix(separates("padding_waste", [(0.9, 60.0), near_miss], on(ON_CPU, padded))).contains("collate_fn"));
    assert!(fix(separates("padding_waste", [(0.7, 512.0), near_miss], on(ON_CPU, padded))).contains("by length"));
    let unmasked = ON_CPU.with(|recording| {
        padded(recording, (0.9, 60.0));
        recording.step_trials.push(failed(Toggle::TrimPadding, DIFFERS));
    });
    assert!(fix(unmasked).contains("first mask it out"));
}

#[test]
fn a_trial_that_is_too_noisy_to_win_does_not_clear_a_fault_that_was_seen() {
    let tried = |recording: &mut Recording, pairs: Vec<(f64, f64)>| {
        recording.ranks[0].facts.loader.padding = Some(Padding { share: 0.9, width: 512.0, longest: 60.0 });
        recording.step_trials.push(StepTrial { pairs, ..trial(Toggle::TrimPadding, 1.0) });
    };
    let found = separates("padding_waste", [vec![(0.1, 0.02), (0.1, 0.06)], vec![(0.1, 0.1); 4]], on(ON_CPU, tried));
    assert_eq!(found.verdict.causes[0].speedup, None);
}

#[test]
fn frequent_sync_but_not_a_few_or_on_a_gpu_that_stays_busy() {
    let waiting = |recording: &mut Recording, (per_step, busy)| {
        recording.ranks[0].profile.syncs = vec![Sync { place: Some(place("accuracy", 31)), per_step }];
        in_readings(recording, |reading| reading.utilization = Some(busy));
    };
    for near_miss in [(3.0, 0.5), (32.0, 0.95)] {
        let found = separates("frequent_sync", [(32.0, 0.5), near_miss], on(HEALTHY, waiting));
        assert_eq!(ids(&found), ["frequent_sync"]);
        assert_eq!(found.verdict.causes[0].place.as_ref().unwrap().line, 31);
    }
}

#[test]
fn slow_optimizer_memory_layout_and_not_compiled_only_where_their_trial_won() {
    let causes = [
        ("slow_optimizer", Toggle::FusedOptimizer),
        ("memory_layout", Toggle::ChannelsLast),
        ("not_compiled", Toggle::Compile),
    ];
    let tried = |recording: &mut Recording, trial| {
        facts(recording).optimizer = Some(Optimizer { name: "AdamW".into(), ..Optimizer::default() });
        recording.step_trials.push(trial);
    };
    for (id, change) in causes {
        let noisy = StepTrial { pairs: vec![(0.2, 0.1), (0.1, 0.15), (0.15, 0.1)], ..trial(change, 1.0) };
        for near_miss in [trial(change, 1.03), noisy, failed(change, DIFFERS)] {
            assert_gains(&separates(id, [trial(change, 1.25), near_miss], on(ON_CPU, tried)), 1.25, true);
        }
    }
    // 10 s, at 20 ms saved on each.
    let compiled = ON_CPU.with(|recording| tried(recording, trial(Toggle::Compile, 1.25)));
    assert!(compiled.step_trials.unwrap().trials[0].steps_to_repay.unwrap().abs_diff(500) <= 1);
}

#[test]
fn a_change_that_clearly_slows_the_step_is_called_slower() {
    for (gain, words) in [(0.1, ": slower."), (0.95, ": no gain.")] {
        let found = ON_CPU.with(|recording| recording.step_trials.push(trial(Toggle::ChannelsLast, gain)));
        let said = wording::step::trial(&found.step_trials.unwrap().trials[0]);
        assert!(said.ends_with(words), "{said}");
    }
}

#[test]
fn a_winner_that_gains_nothing_when_measured_again_is_no_cause() {
    let measured_again = |recording: &mut Recording, gain| {
        let again = StepTrial { confirms: true, ..trial(Toggle::ChannelsLast, gain) };
        recording.step_trials = vec![trial(Toggle::ChannelsLast, 1.4), again];
    };
    assert_gains(&separates("memory_layout", [1.2, 1.0], on(ON_CPU, measured_again)), 1.2, true);
    let trials = on(ON_CPU, measured_again)(1.0).step_trials.unwrap();
    assert!(!trials.trials[0].wins && trials.measured_speedup.is_none());
}

#[test]
fn no_tf32_but_not_on_an_older_gpu_with_it_on_or_with_few_products() {
    let in_float32 = |recording: &mut Recording, (is_ampere, is_on, counted)| {
        recording.machine.gpus[0].bfloat16 = Some(is_ampere);
        recording.ranks[0].facts.model.tf32_products = Some(is_on);
        dissected(recording, Vec::new(), "float32", counted);
    };
    for near_miss in [(false, false, 0.8), (true, true, 0.8), (true, false, 0.3)] {
        let found = separates("no_tf32", [(true, false, 0.8), near_miss], on(HEALTHY, in_float32));
        assert_eq!(found.verdict.causes[0].effect, Some(Effect::LowerPrecision));
    }
}

#[test]
fn the_parts_sum_to_the_step_with_free_data_though_the_hooks_slowed_it() {
    let found = ON_CPU.with(|recording| {
        dissected(recording, vec![module("Encoder", 1.0), module("Head", 0.5)], "float32", 0.5);
        recording.ranks[0].profile.modules.as_mut().unwrap().seconds = 2.0 * STEP;
    });
    let model = found.model.unwrap();
    assert!((model.seconds() / STEP - 1.0).abs() < 0.01, "{model:?}");
    assert!((model.modules[0].share - 0.5).abs() < 0.01 && (model.modules[1].share - 0.25).abs() < 0.01);
}
