//! The survey's judgement and text on made-up measurements, and its listing and its look into shards on real folders.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use stallcheck::diagnosis::survey::DataRemedy as Remedy;
use stallcheck::recording::storage::{Mount, StorageKind};
use stallcheck::recording::survey::*;
use stallcheck::report::survey::{Finding, SurveyReport, layout};
use stallcheck::report::{html, markdown, text};
use stallcheck::survey::{self, Options};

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
    let unmeasured = [("images".into(), NOT_IMAGES.into())].into();
    Survey { unmeasured, ..measured(30_000, 8_000_000, [48.0, 50.0, 49.0, 50.0, 47.0], 50.0) }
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

fn report(survey: &Survey) -> SurveyReport {
    SurveyReport::of(survey.clone())
}

fn helpful(survey: &Survey) -> Vec<Remedy> {
    report(survey).findings.iter().filter(|finding| finding.helps == Some(true)).map(|finding| finding.id).collect()
}

fn finding(survey: &Survey, id: Remedy) -> Finding {
    report(survey).findings.into_iter().find(|finding| finding.id == id).unwrap()
}

fn rendered(survey: Survey) -> String {
    text::render(&layout(&SurveyReport::of(survey)), false)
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
    assert!(!report(&survey).answer.contains("first epoch only"), "a share may cache nothing");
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
    assert!(report(&survey).answer.contains("fits in memory"));
    survey.files.listed_all = false;
    let text = rendered(survey);
    assert!(text.contains("at least") && !text.contains("fits in memory") && !text.contains("More memory"), "{text}");
}

#[test]
fn text_is_ascii_in_80_columns() {
    for survey in [large_arrays(), small_files_on_a_share(), large_photos(), Survey::default()] {
        assert!(rendered(survey).lines().all(|line| line.len() <= 80 && line.is_ascii()));
    }
}

#[test]
fn markdown_and_html_have_real_lists_and_tables_and_keep_a_name_as_text() {
    let document = layout(&report(&Survey { folder: "<b>*x*".into(), ..large_photos() }));
    let (post, page) = (markdown::render(&document), html::render(&document, ""));
    for expected in
        ["\n1. If the model takes", "\n- Shards will not", "| shuffled | 16 | 1.0 GB/s |", r"&lt;b&gt;\*x\*"]
    {
        assert!(post.contains(expected), "{expected} in {post}");
    }
    for expected in ["<ol><li>If the model takes", "<td>shuffled</td><td>16</td>", "<dd>&lt;b&gt;*x*</dd>"] {
        assert!(page.contains(expected), "{expected} in {page}");
    }
}

/// Shards of 1 GB on a disk that gives 1 GB/s in order, and a fifth of that in pieces.
fn shards(extension: &str, contents: Option<Contents>) -> Survey {
    let mut survey = measured(4, 1_000_000_000, [200.0; 5], 1000.0);
    survey.storage.packed = true;
    Survey { containers: Some(Containers { extension: extension.into(), contents }), ..survey }
}

#[test]
fn shards_of_large_photos_are_limited_by_decoding() {
    let contents = Contents { samples_read: 256, bytes_per_sample: 400_000.0, formats: Vec::new() };
    let survey = Survey { images: large_photos().images, ..shards("tar", Some(contents)) };
    let expected = "Fast enough for training at up to 1,000 images/s. \
                    The limit is the CPU, decoding them: the storage delivers 2,500 a second (1.0 GB/s).";
    assert!(report(&survey).answer.starts_with(expected), "{}", report(&survey).answer);
    assert_eq!(helpful(&survey), [Remedy::Resize]);
    assert_eq!(helpful(&shards("tar", None)), [Remedy::Shards]);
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

fn write_tar(path: &Path, members: &[(String, Vec<u8>)]) {
    let mut archive = tar::Builder::new(fs::File::create(path).unwrap());
    for (name, content) in members {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, name, &content[..]).unwrap();
    }
    archive.finish().unwrap();
}

/// Surveys a folder that `fill` has filled.
fn surveyed(fill: impl FnOnce(&Path)) -> SurveyReport {
    let folder = tempfile::tempdir().unwrap();
    fill(folder.path());
    SurveyReport::of(survey::run(&options(folder.path()), &|_| {}, &AtomicBool::new(false)).unwrap())
}

fn contents(report: &SurveyReport) -> Option<&Contents> {
    report.survey.containers.as_ref().unwrap().contents.as_ref()
}

#[test]
fn the_images_in_tar_shards_are_counted_and_decoded() {
    let photo = include_bytes!("fixtures/images/baseline.jpg");
    let sample = |number| {
        let files = [("", "JPG", &photo[..]), ("._", "JPG", b"from macOS"), ("", "cls", b"7")];
        files.map(|(prefix, extension, content)| (format!("train/{prefix}{number}.{extension}"), content.to_vec()))
    };
    let members: Vec<_> = (0..100).flat_map(sample).collect();
    let report = surveyed(|folder| ["0.tar", "1.TAR"].iter().for_each(|name| write_tar(&folder.join(name), &members)));

    // Three headers, two small files of a block each, and the photo.
    let expected = 5 * 512 + photo.len().next_multiple_of(512);
    assert_eq!(
        (contents(&report).unwrap().samples_read, contents(&report).unwrap().bytes_per_sample),
        (128, expected as f64)
    );
    let images = report.survey.images.unwrap();
    let mut decoder = stallcheck::images::decode::Decoder::default();
    let size = decoder.decode(photo).unwrap();
    assert_eq!(images.resolutions, [Resolution { width: size.width, height: size.height, share: 1.0 }]);
    assert_eq!(images.count, 200);
    assert!(images.decoded_per_second.is_some() && !report.answer.contains("cannot be judged"), "{}", report.answer);
}

#[test]
fn a_shard_that_is_cut_short_gives_its_whole_samples_and_other_files_than_images_get_no_clean_bill() {
    let members: Vec<_> =
        (0..10).flat_map(|n| ["x.npy", "y.npy"].map(|end| (format!("{n}.{end}"), vec![1; 512]))).collect();
    let report = surveyed(|folder| {
        write_tar(&folder.join("0.tar"), &members);
        fs::File::options().write(true).open(folder.join("0.tar")).unwrap().set_len(3 * 2048 + 700).unwrap();
    });
    let formats = vec![Format { extension: "npy".into(), count: 6 }];
    assert_eq!(contents(&report), Some(&Contents { samples_read: 3, bytes_per_sample: 2048.0, formats }));
    assert!(report.answer.contains("cannot be judged here: the files are not images"), "{}", report.answer);
}

#[test]
fn a_container_that_cannot_be_looked_into_is_not_called_fast_enough() {
    let unopened = "only uncompressed tar files can be looked into";
    let cases = [
        ("train.parquet", unopened),
        ("train.zip", unopened),
        ("train.H5", unopened),
        ("train.tar.gz", unopened),
        ("train.tfrecord-00001-of-00064", unopened),
        ("noise.tar", "they are damaged"),
        ("nested.tar", "they hold other containers"),
    ];
    for (name, reason) in cases {
        let report = surveyed(|folder| match name {
            "nested.tar" => write_tar(&folder.join(name), &[("class.tar".into(), vec![1; 9000])]),
            _ => fs::write(folder.join(name), [7; 9000]).unwrap(),
        });
        let answer = &report.answer;
        assert_eq!(contents(&report), None, "{name}");
        assert!(
            answer.contains("cannot be judged") && answer.contains(reason) && !answer.contains("Fast enough"),
            "{answer}"
        );
    }
    let volumes = surveyed(|folder| fs::write(folder.join("scan.zip.nii.gz"), [7; 9000]).unwrap());
    assert_eq!(volumes.survey.containers, None);
}
