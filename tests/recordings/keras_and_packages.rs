//! Advice for loaders that are not the user's own `DataLoader`: those of Keras and JAX, and those inside a package.

use stallcheck::diagnosis::case::verdict::Bottleneck;
use stallcheck::recording::facts::{Facts, Hazard, LoaderKind, Setting, TfPipeline};
use stallcheck::recording::timing::Stage::FullStep;
use stallcheck::report::findings::Findings;

use crate::causes::separates;
use crate::loader_advice::fix_of;
use crate::simulation::*;

const ONE_WORKER: Pipeline = Pipeline { workers: 1, ..CPU_BOUND };

fn under(framework: &str, kind: LoaderKind, change: impl Fn(&mut Facts)) -> Findings {
    let found = ONE_WORKER.with(|recording| {
        let facts = &mut recording.ranks[0].facts;
        (facts.software.framework, facts.loader.kind, facts.loader.start_method) = (Some(framework.into()), kind, None);
        change(facts);
    });
    let has_data_loader = kind == LoaderKind::MapStyle;
    assert!(has_data_loader || !format!("{found:?}").contains("num_workers"), "{:#?}", found.verdict);
    found
}

fn tf_data(pipeline: TfPipeline) -> Findings {
    under("keras", LoaderKind::TfData, |facts| {
        (facts.loader.pipeline, facts.loader.batch_bytes) = (Some(pipeline.clone()), Some(1 << 20));
    })
}

#[test]
fn a_py_dataset_gets_processes_and_their_hazard_only_where_it_holds_the_lock() {
    let fix = |share| {
        let found = under("keras", LoaderKind::PyDataset, |facts| {
            (facts.loader.share_without_gil, facts.loader.hazards) = (Some(share), vec![Hazard::InNotebook]);
        });
        fix_of(&found, "too_few_workers").to_owned()
    };
    assert_eq!(fix(0.9), "Use super().__init__(workers=8) in the PyDataset (main, train.py:40).");
    assert!(fix(0.1).starts_with("First move") && fix(0.1).contains("workers=8, use_multiprocessing=True"));
}

#[test]
fn a_py_datasets_threads_are_blamed_for_a_slower_step_only_where_they_hold_the_lock() {
    let verdict = |share| {
        let found = ONE_WORKER.with(|recording| {
            let loader = &mut recording.ranks[0].facts.loader;
            (loader.kind, loader.start_method, loader.share_without_gil) = (LoaderKind::PyDataset, None, Some(share));
            in_stage(recording, FullStep, |window| window.times.wait = 0.0);
        });
        found.verdict
    };
    assert!(verdict(0.1).summary.contains("holds the GIL"), "{:#?}", verdict(0.1));
    assert_eq!(verdict(0.9).bottleneck, Bottleneck::Inconclusive);
}

#[test]
fn a_serial_map_is_made_parallel_unless_it_computes_in_python_or_is_cached() {
    let serial = TfPipeline { serial_maps: vec![place("decode", 7)], ..TfPipeline::default() };
    let in_python = TfPipeline { runs_python: true, ..serial.clone() };
    let found = separates("too_few_workers", [serial.clone(), in_python.clone()], tf_data);
    assert_eq!(
        fix_of(&found, "too_few_workers"),
        "Add num_parallel_calls=tf.data.AUTOTUNE where the pipeline maps decode (train.py:7), and end it with \
         .prefetch(tf.data.AUTOTUNE)."
    );
    assert!(fix_of(&tf_data(in_python), "slow_preprocessing").contains("TensorFlow's operations"));
    let cached = tf_data(TfPipeline { caches: true, ..serial });
    assert!(
        !ids(&cached).contains(&"too_few_workers")
            && cached.verdict.caveats.concat().contains("later epochs may be faster")
    );
}

#[test]
fn a_cached_batch_still_has_to_be_copied() {
    let found = under("keras", LoaderKind::TfData, |facts| {
        facts.loader.pipeline = Some(TfPipeline { batches: Some(10), ..TfPipeline::default() });
        facts.loader.batch_bytes = Some(100_000_000);
    });
    let cause = found.verdict.causes.iter().find(|cause| cause.fix.contains(".cache()")).unwrap();
    // 2.4 s a batch become 0.1 s of the step and 0.1 s of copying.
    assert!((cause.speedup.unwrap() - 12.0).abs() < 0.1, "{cause:?}");
}

#[test]
fn only_a_finite_pipeline_that_fits_and_draws_nothing_is_told_to_cache() {
    let caches = |batches, draws| {
        let found = tf_data(TfPipeline { batches, draws, ..TfPipeline::default() });
        found.verdict.causes.iter().any(|cause| cause.fix.contains(".cache()"))
    };
    assert!(caches(Some(100), false));
    assert!(!caches(Some(100), true) && !caches(None, false) && !caches(Some(1 << 30), false));
}

#[test]
fn a_function_is_moved_into_each_frameworks_own_loader_and_a_data_loader_keeps_its_words() {
    let fix = |framework, kind| fix_of(&under(framework, kind, |_| ()), "too_few_workers").to_owned();
    assert!(fix("keras", LoaderKind::Custom).contains("keras.utils.PyDataset"));
    assert!(fix("jax", LoaderKind::Custom).contains("grain.DataLoader(..., worker_count=8)"));
    assert!(fix("jax", LoaderKind::MapStyle).contains("DataLoader(..., num_workers=8)"));
}

#[test]
fn a_packages_setting_is_advised_unless_the_package_overrides_it() {
    let found = separates("too_few_workers", [None, Some(place("Trainer.__init__", 3))], |overridden_at| {
        let setting = Setting { package: "scanner".into(), name: "jobs".into(), overridden_at };
        under("", LoaderKind::MapStyle, |facts| facts.loader.workers_setting = Some(setting.clone()))
    });
    assert!(fix_of(&found, "too_few_workers").starts_with("Use jobs=8 in the settings that you give scanner"));
}
