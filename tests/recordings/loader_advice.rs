//! The causes and remedies that rest on the loader's parts: each where it fires, and a near miss.

use stallcheck::recording::facts::Place;
use stallcheck::recording::inspection::{Function, Inspection};
use stallcheck::recording::timing::Stage::{FullStep, LoaderOnly};
use stallcheck::recording::timing::{Frame, Stack};
use stallcheck::recording::{Recording, Window};
use stallcheck::report::findings::Findings;

use crate::causes::{on, separates};
use crate::simulation::*;

const NO_WORKERS: Pipeline = Pipeline { workers: 0, cpu: 0.3, ..HEALTHY };

pub fn own(function: &str) -> Frame {
    Frame { place: place(function, 12), own_code: true }
}

pub fn library(file: &str, function: &str) -> Frame {
    Frame { place: Place { file: format!("/python/{file}"), line: 1, function: function.into() }, own_code: false }
}

pub fn stack(frames: Vec<Frame>, line: &str) -> Stack {
    Stack { frames, source: line.into(), own_source: line.into(), seconds: 1.0, ..Stack::default() }
}

/// All of each fetch is spent in this stack.
fn fetching(recording: &mut Recording, stack: Stack, inspection: Inspection) {
    recording.data = None;
    let profile = &mut recording.ranks[0].profile;
    (profile.loader_parts, profile.loader_stacks, profile.inspection) = (vec![], vec![stack], Some(inspection));
}

fn while_loading(recording: &mut Recording, change: impl Fn(&mut Window)) {
    [FullStep, LoaderOnly].into_iter().for_each(|stage| in_stage(recording, stage, &change));
}

/// The loop waits this much longer for each batch.
fn wait_longer(window: &mut Window, seconds: f64) -> f64 {
    let added = seconds * window.times.batches as f64;
    window.times.seconds += added;
    window.times.wait += added;
    window.usage.seconds += added;
    added
}

pub fn fix_of<'a>(findings: &'a Findings, id: &str) -> &'a str {
    &findings.verdict.causes.iter().find(|cause| cause.id == id).unwrap().fix
}

#[test]
fn the_dataloaders_own_code_is_no_named_part() {
    let is_listed = |frames| {
        let findings = NO_WORKERS.with(|recording| fetching(recording, stack(frames, ""), Inspection::default()));
        serde_json::to_string(&findings.breakdown).unwrap().contains("OpOverloadPacket")
    };
    let operator = || library("torch/_ops.py", "OpOverloadPacket.__call__");
    assert!(!is_listed(vec![library("torch/autograd/profiler.py", "record_function.__enter__"), operator()]));
    assert!(is_listed(vec![own("Rows.__getitem__"), operator()]));
}

#[test]
fn slow_sampler_but_not_one_that_is_a_small_part_of_the_wait() {
    let drawing = |recording: &mut Recording, seconds| {
        recording.ranks[0].profile.sampler_stacks = vec![stack(vec![own("Groups.__iter__"), own("members")], "")];
        while_loading(recording, |window| {
            window.times.dispatch.draws = window.times.batches as f64;
            window.times.dispatch.sampler = wait_longer(window, seconds);
        });
    };
    let found = separates("slow_sampler", [0.9, 0.01], on(NO_WORKERS, drawing));
    assert_eq!(found.verdict.causes[0].place.as_ref().unwrap().function, "members");
}

#[test]
fn per_sample_overhead_but_not_with_few_rows_or_real_work_on_each() {
    let rows = |recording: &mut Recording, (rows, line): (u64, &str)| {
        let inspection = Inspection { calls: 3 * rows, bytes: 100 * rows, ..Inspection::default() };
        fetching(recording, stack(vec![own("Table.__getitem__")], line), inspection);
        while_loading(recording, |window| window.times.samples = Some(rows * window.times.batches));
    };
    let indexes = "return torch.tensor(self.rows[index])";
    let found = separates("per_sample_overhead", [(4096, indexes), (32, indexes)], on(NO_WORKERS, rows));
    assert!(fix_of(&found, "per_sample_overhead").contains("batch_size=None"));
    let computes = "return np.fft.rfft(self.rows[index])";
    separates("per_sample_overhead", [(4096, indexes), (4096, computes)], on(NO_WORKERS, rows));
}

#[test]
fn many_small_tensors_but_not_a_few_or_large_ones() {
    let crossing = |recording: &mut Recording, (tensors, bytes)| {
        let made_in = Some(place("collate", 20));
        let inspection = Inspection { in_worker: true, tensors, bytes, made_in, ..Inspection::default() };
        recording.ranks[0].profile.inspection = Some(inspection);
        while_loading(recording, |window| {
            window.times.dispatch.received = window.times.batches as f64;
            window.times.dispatch.receiving = wait_longer(window, 0.2);
        });
    };
    separates("many_small_tensors", [(400, 1_000_000), (3, 1_000_000)], on(HEALTHY, crossing));
    separates("many_small_tensors", [(400, 1_000_000), (400, 500_000_000)], on(HEALTHY, crossing));
}

#[test]
fn read_amplification_but_not_where_all_that_is_inflated_is_used() {
    let inflating = |recording: &mut Recording, unpacked_bytes| {
        let frames = vec![own("Slices.__getitem__"), library("gzip.py", "_GzipReader.read")];
        let inspection = Inspection { unpacked_bytes, bytes: 4_000_000, ..Inspection::default() };
        fetching(recording, stack(frames, "data = file.read(size)"), inspection);
    };
    let found = separates("read_amplification", [100_000_000, 6_000_000], on(NO_WORKERS, inflating));
    assert!(fix_of(&found, "read_amplification").contains("uncompressed"));
}

#[test]
fn too_many_workers_where_receiving_a_batch_takes_longer_than_making_it() {
    let receiving = |cpu| {
        Pipeline { cpu, ..HEALTHY }.with(|recording| {
            while_loading(recording, |window| {
                window.times.dispatch.received = window.times.batches as f64;
                window.times.dispatch.receiving = wait_longer(window, 0.1);
            })
        })
    };
    let found = separates("too_many_workers", [0.01, 0.2], receiving);
    assert!(fix_of(&found, "too_many_workers").contains("num_workers=0"));
}

#[test]
fn a_part_that_workers_hide_is_not_blamed_for_the_wait_to_receive_a_batch() {
    let found = HEALTHY.with(|recording| {
        fetching(recording, stack(vec![own("Photos.__getitem__"), own("warp")], "return remap(image)"), <_>::default());
        while_loading(recording, |window| {
            window.times.dispatch.received = window.times.batches as f64;
            window.times.dispatch.receiving = wait_longer(window, 0.03);
        })
    });
    let first = &found.verdict.causes[0];
    assert!(first.evidence.contains("hand-over") && first.speedup > Some(1.2), "{first:?}");
}

#[test]
fn a_transform_is_precomputed_only_if_it_was_seen_to_draw_nothing() {
    let fix = |seen: Option<(bool, bool)>| {
        let function = |(draws, follows_draws)| Function { name: "warp".into(), draws, follows_draws };
        let inspection = Inspection { functions: seen.map(function).into_iter().collect(), ..Inspection::default() };
        let warping = stack(vec![own("Photos.__getitem__"), own("warp")], "return remap(image)");
        fix_of(&CPU_BOUND.with(|recording| fetching(recording, warping, inspection)), "slow_preprocessing").to_owned()
    };
    assert!(fix(Some((false, false))).contains("precompute"));
    assert!(fix(Some((true, false))).contains("would remove the augmentation"));
    assert!(fix(Some((false, true))).contains("follows a random step"));
    assert_eq!(fix(None), "");
}

#[test]
fn a_transform_that_cannot_be_stored_follows_the_advice_to_add_workers() {
    let first_two = |draws, follows_draws| {
        let functions = vec![Function { name: "warp".into(), draws, follows_draws }];
        let warping = stack(vec![own("Photos.__getitem__"), own("warp")], "return remap(image)");
        let found = Pipeline { workers: 1, cpu: 5.0, ..HEALTHY }
            .with(|recording| fetching(recording, warping, Inspection { functions, ..Inspection::default() }));
        ids(&found)[..2].join(" ")
    };
    assert_eq!(first_two(false, false), "slow_preprocessing too_few_workers");
    assert_eq!(first_two(true, false), "too_few_workers slow_preprocessing");
    assert_eq!(first_two(false, true), "too_few_workers slow_preprocessing");
}

#[test]
fn a_wait_that_the_parts_do_not_explain_is_blamed_on_none_of_them() {
    let found = HEALTHY.with(|recording| while_loading(recording, |window| _ = wait_longer(window, 0.5)));
    assert_eq!(ids(&found), [""; 0]);
    assert!(found.verdict.caveats.iter().any(|caveat| caveat.contains("explain")), "{:#?}", found.verdict);
}

#[test]
fn code_is_called_slow_only_beside_a_change_that_would_gain() {
    let answer = |draws| {
        let found = CPU_BOUND.with(|recording| {
            recording.data.as_mut().unwrap().images.as_mut().unwrap().tuned_seconds_per_image = Some(0.005);
            let warp = Function { name: "warp".into(), draws, follows_draws: false };
            let profile = &mut recording.ranks[0].profile;
            profile.loader_parts.push(("warp".into(), 9.0));
            profile.inspection = Some(Inspection { functions: vec![warp], ..Inspection::default() });
        });
        serde_json::to_string(&found).unwrap().contains("the code is slow")
    };
    assert_eq!([answer(false), answer(true)], [true, false]);
}

#[test]
fn weak_cpu_or_slow_code_is_answered_for_data_that_is_no_images() {
    let answer = |draws| {
        let function = Function { name: "warp".into(), draws, follows_draws: false };
        let inspection = Inspection { functions: vec![function], ..Inspection::default() };
        let warping = stack(vec![own("Rows.__getitem__"), own("warp")], "return remap(row)");
        serde_json::to_string(&CPU_BOUND.with(|recording| fetching(recording, warping, inspection))).unwrap()
    };
    assert!(answer(false).contains("Change the code as above"));
    assert!(!answer(true).contains("Weak CPU"), "with no known change to the code, the question has no answer");
}

#[test]
fn a_function_that_only_resizes_oversized_images_is_no_second_cause() {
    let loading = |recording: &mut Recording, innermost: &str| {
        let images = recording.data.as_mut().unwrap().images.as_mut().unwrap();
        (images.width, images.height) = (1440, 1080);
        let load = |inner| stack(vec![own("Photos.__getitem__"), library("keras/utils.py", "load_img"), inner], "");
        let decoding = load(library("PIL/ImageFile.py", "load"));
        let resizing = Stack { seconds: 0.1, ..load(library("PIL/Image.py", "resize")) };
        let profile = &mut recording.ranks[0].profile;
        profile.loader_parts.clear();
        profile.loader_stacks = vec![decoding, resizing, load(library("PIL/Image.py", innermost))];
    };
    separates("slow_preprocessing", ["filter", "resize"], on(CPU_BOUND, loading));
}
