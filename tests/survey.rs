//! The survey's judgement and text on made-up measurements, and its listing on real folders.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use stallcheck::recording::storage::{Mount, StorageKind};
use stallcheck::survey::{self, Copies, Files, Finding, Format, Images, Memory, Options, Order, Pass, Remedy};
use stallcheck::survey::{Resolution, Storage, Survey, findings, text};

/// `count` files of `bytes` each and 16 GB of memory. Rates are in MB/s, shuffled for 1, 2, 4, 8 and 16 readers.
fn measured(count: u64, bytes: u64, shuffled: [f64; 5], in_order: f64) -> Survey {
    let pass = |order, readers, rate: f64| Pass {
        order,
        readers,
        bytes_per_second: rate * 1e6,
        reads_per_second: rate * 1e6 / bytes as f64,
        seconds_per_read: f64::from(readers) * bytes as f64 / (rate * 1e6),
    };
    let shuffled =
        [1, 2, 4, 8, 16].into_iter().zip(shuffled).map(|(readers, rate)| pass(Order::Shuffled, readers, rate));
    let mount = Mount { mount_point: "/data".into(), file_system: "ext4".into(), kind: StorageKind::Ssd, device: None };
    Survey {
        folder: "/data/train".into(),
        files: Files {
            count,
            listed_all: true,
            sampled: count.min(10_000),
            unreadable: 0,
            total_bytes: count * bytes,
            p10_bytes: bytes,
            median_bytes: bytes,
            p90_bytes: bytes,
            formats: vec![Format { extension: "npy".into(), count }],
        },
        memory: Memory { usable_bytes: Some(16_000_000_000), cached_share: Some(0.05) },
        storage: Storage {
            mount: Some(mount),
            passes: shuffled.chain([pass(Order::InOrder, 1, in_order)]).collect(),
            ..Storage::default()
        },
        ..Survey::default()
    }
}

fn large_arrays() -> Survey {
    measured(30_000, 8_000_000, [48.0, 50.0, 49.0, 50.0, 47.0], 50.0)
}

fn small_files_on_a_share() -> Survey {
    let mut survey = measured(100_000, 20_000, [1.0, 2.0, 4.0, 7.5, 8.0], 1.0);
    survey.storage.mount.as_mut().unwrap().kind = StorageKind::Network;
    survey
}

fn large_photos() -> Survey {
    let images = Images {
        count: 160_000,
        resolutions: vec![Resolution { width: 1440, height: 1080, share: 1.0 }],
        target_size: 112,
        cores: 6.0,
        decoded_per_second: Some(1000.0),
        decoded_per_second_if_resized: Some(12_000.0),
    };
    Survey { images: Some(images), ..measured(160_000, 400_000, [900.0, 1000.0, 1000.0, 1000.0, 1000.0], 1500.0) }
}

fn helpful(survey: &Survey) -> Vec<Remedy> {
    findings::judge(survey).iter().filter(|finding| finding.helps == Some(true)).map(|finding| finding.id).collect()
}

fn finding(survey: &Survey, id: Remedy) -> Finding {
    findings::judge(survey).into_iter().find(|finding| finding.id == id).unwrap()
}

fn rendered(mut survey: Survey) -> String {
    (survey.answer, survey.findings) = (findings::answer(&survey), findings::judge(&survey));
    text::render(&survey)
}

#[test]
fn a_saturated_disk_needs_memory_and_not_workers() {
    assert_eq!(helpful(&large_arrays()), [Remedy::MoreMemory]);
    insta::assert_snapshot!(rendered(large_arrays()));
}

#[test]
fn a_share_that_is_slow_to_answer_needs_readers_and_shards() {
    let survey = small_files_on_a_share();
    assert_eq!(helpful(&survey), [Remedy::MoreReaders, Remedy::Shards]);
    assert!(finding(&survey, Remedy::MoreReaders).text.contains("num_workers=8"));
    assert!(!findings::answer(&survey).contains("first epoch only"), "a share may cache nothing");
}

#[test]
fn where_the_cpu_is_the_limit_only_resizing_helps() {
    let copies =
        Copies { same_disk: false, original_bytes_per_second: 1e9, fresh_bytes_per_second: 3e9, ..Copies::default() };
    assert_eq!(helpful(&Survey { copies: Some(copies), ..large_photos() }), [Remedy::Resize]);
    insta::assert_snapshot!(rendered(large_photos()));
}

#[test]
fn faster_copies_mean_rewriting_on_the_same_disk_and_moving_on_another() {
    let with_copies = |same_disk, fresh_bytes_per_second| {
        let copies = Copies { same_disk, original_bytes_per_second: 5e7, fresh_bytes_per_second, ..Copies::default() };
        Survey { copies: Some(copies), ..large_arrays() }
    };
    assert_eq!(helpful(&with_copies(true, 4e8)), [Remedy::Rewrite, Remedy::MoreMemory]);
    assert_eq!(finding(&with_copies(false, 4e8), Remedy::Move).speedup, Some(8.0));
    assert_eq!(finding(&with_copies(true, 6e7), Remedy::Rewrite).helps, Some(false));
}

#[test]
fn shards_are_ruled_out_only_by_copies_on_the_same_storage() {
    for same_disk in [true, false] {
        let copies = Copies {
            same_disk,
            original_bytes_per_second: 8e6,
            fresh_bytes_per_second: 8e6,
            sharded_bytes_per_second: Some(9e6),
        };
        let survey = Survey { copies: Some(copies), ..small_files_on_a_share() };
        assert_eq!(finding(&survey, Remedy::Shards).helps, Some(!same_disk));
    }
}

#[test]
fn luck_with_file_sizes_is_not_a_gain() {
    let mut survey = large_arrays();
    survey.storage.passes[2].reads_per_second *= 3.0;
    assert_eq!(finding(&survey, Remedy::MoreReaders).helps, Some(false));
}

#[test]
fn a_listing_cut_short_never_promises_that_the_data_fits() {
    let mut survey = measured(1000, 1_000_000, [50.0; 5], 50.0);
    assert!(findings::answer(&survey).contains("fits in memory"));
    survey.files.listed_all = false;
    let text = rendered(survey);
    assert!(text.contains("at least") && !text.contains("fits in memory") && !text.contains("More memory"), "{text}");
}

#[test]
fn text_is_ascii_in_80_columns_whatever_the_names() {
    for mut survey in [large_arrays(), small_files_on_a_share(), large_photos(), Survey::default()] {
        survey.folder = "/donn\u{e9}es/\u{1b}[31m".repeat(20);
        assert!(
            rendered(survey).lines().all(|line| line.len() <= 80 && line.bytes().all(|byte| (32..127).contains(&byte)))
        );
    }
}

fn options(folder: &Path) -> Options {
    Options { folder: folder.to_owned(), scratch: None, image_size: 224, budget: Duration::from_secs(600) }
}

/// Interrupts as reading begins, which leaves the listing complete however slow the machine is.
fn list(folder: &Path) -> Survey {
    let interrupted = AtomicBool::new(false);
    let progress = |step: &str| {
        interrupted.store(interrupted.load(Ordering::Relaxed) || step.starts_with("Reading"), Ordering::Relaxed)
    };
    survey::run(&options(folder), &progress, &interrupted).unwrap()
}

#[test]
fn an_interrupted_survey_keeps_its_listing_and_gives_reasons() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join(".git")).unwrap();
    for (name, bytes) in [("a.NPY", 100), ("b.npy", 300), ("labels", 200), (".git/pack", 5000)] {
        fs::write(folder.path().join(name), vec![1; bytes]).unwrap();
    }
    let survey = list(folder.path());
    assert_eq!((survey.files.count, survey.files.total_bytes, survey.files.median_bytes), (3, 600, 200));
    assert_eq!(survey.files.formats[0], Format { extension: "npy".into(), count: 2 });
    assert_eq!(survey.storage.cold_bytes_per_second, None);
    assert!(survey.unmeasured["storage.cold_bytes_per_second"].contains("interrupted"));
    assert_eq!(serde_json::from_str::<Survey>(&serde_json::to_string(&survey).unwrap()).unwrap(), survey);
}

#[cfg(unix)]
#[test]
fn links_are_followed_but_not_in_circles_or_upwards() {
    let outer = tempfile::tempdir().unwrap();
    let at = |name: &str| outer.path().join(name);
    for file in ["data/class/own", "elsewhere/linked", "unrelated/file"] {
        fs::create_dir_all(at(file).parent().unwrap()).unwrap();
        fs::write(at(file), "12345").unwrap();
    }
    for (link, target) in [("more", "../elsewhere"), ("up", ".."), ("class/again", "."), ("broken", "nowhere")] {
        std::os::unix::fs::symlink(target, at("data").join(link)).unwrap();
    }
    let files = list(&at("data")).files;
    assert_eq!((files.count, files.total_bytes, files.unreadable), (2, 10, 1));
}
