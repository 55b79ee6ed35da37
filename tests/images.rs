//! Image folders, decoding, the transform and the tuned loader, on real files.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use stallcheck::images::augment::{Augmenter, Crop, DEVIATION, MEAN, sample_length};
use stallcheck::images::decode::{Decoder, Header, Picture, header};
use stallcheck::images::folder::{ImageFolder, scan};
use stallcheck::images::loader::{Batch, Loader, NothingReadable, Shape};
use stallcheck::images::{cost, synthetic};
use tempfile::TempDir;

const COLOURS: [[u8; 3]; 2] = [[200, 40, 60], [30, 90, 220]];
const GREYS: [[u8; 3]; 2] = [[50; 3], [180; 3]];
const FIXTURES: [(&str, &str, [[u8; 3]; 2]); 22] = [
    ("baseline.jpg", "JPEG", COLOURS),
    ("progressive.jpg", "JPEG", COLOURS),
    ("cmyk.jpg", "JPEG", COLOURS),
    ("grey.jpg", "JPEG", GREYS),
    ("png-inside.jpg", "PNG", COLOURS),
    ("alpha.png", "PNG", COLOURS),
    ("palette.png", "PNG", COLOURS),
    ("grey-16-bit.png", "PNG", GREYS),
    ("lossy.webp", "WebP", COLOURS),
    ("lossless.webp", "WebP", COLOURS),
    ("palette.bmp", "BMP", COLOURS),
    ("lzw.tiff", "TIFF", COLOURS),
    ("cmyk.tiff", "TIFF", COLOURS),
    ("palette.tiff", "TIFF", COLOURS),
    ("palette-big.tiff", "TIFF", COLOURS),
    ("ycbcr.tiff", "TIFF", COLOURS),
    ("float.tiff", "TIFF", GREYS),
    ("signed.tiff", "TIFF", GREYS),
    ("grey-alpha.tiff", "TIFF", GREYS),
    ("gif-inside.jpg", "GIF", COLOURS),
    ("colour.ppm", "PPM", COLOURS),
    ("grey.pgm", "PPM", GREYS),
];

fn fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/images").join(name)
}

fn fixture(name: &str) -> Vec<u8> {
    fs::read(fixture_path(name)).unwrap()
}

fn put(root: &Path, name: &str, bytes: &[u8]) {
    let path = root.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}

fn folder_with(names: &[&str]) -> TempDir {
    let root = TempDir::new().unwrap();
    names.iter().for_each(|name| put(root.path(), name, &fixture("baseline.jpg")));
    root
}

fn listing(folder: &ImageFolder) -> Vec<String> {
    let relative = |path: &Path| path.strip_prefix(&folder.root).unwrap().to_str().unwrap().replace('\\', "/");
    folder.images.iter().map(|(path, class)| format!("{class} {}", relative(path))).collect()
}

#[track_caller]
fn assert_scan(files: &[&str], used: &str, classes: usize, expected: &[&str]) {
    let root = folder_with(files);
    let folder = scan(root.path()).unwrap();
    assert_eq!((&folder.root, folder.classes), (&root.path().join(used), classes));
    assert_eq!(listing(&folder), expected);
}

#[test]
fn classes_are_the_folders_under_the_root() {
    assert_scan(&["dog/1.jpg", "cat/2.jpg", "cat/1.jpg"], "", 2, &["0 cat/1.jpg", "0 cat/2.jpg", "1 dog/1.jpg"]);
    assert_scan(&["1.jpg", "2.png", "3.ppm"], "", 1, &["0 1.jpg", "0 2.png", "0 3.ppm"]);
    assert_scan(&["a/x/y/1.jpg", "a/z/1.jpg", "b/1.jpg"], "", 2, &["0 a/x/y/1.jpg", "0 a/z/1.jpg", "1 b/1.jpg"]);
    assert_scan(&["1.jpg", "a/1.jpg", "z.jpg"], "", 2, &["0 1.jpg", "1 a/1.jpg", "0 z.jpg"]);
    assert_scan(&["my cats/A B.JPEG", "犬/é.Png"], "", 2, &["0 my cats/A B.JPEG", "1 犬/é.Png"]);
}

#[test]
fn the_training_split_is_used() {
    let both = ["0 a/1.jpg", "1 b/1.jpg"];
    assert_scan(&["train/a/1.jpg", "train/b/1.jpg", "val/a/2.jpg"], "train", 2, &both);
    assert_scan(&["Train/a/1.jpg", "Train/b/1.jpg", "Test/2.jpg"], "Train", 2, &both);
    assert_scan(&["set/train/a/1.jpg", "set/train/b/1.jpg", "set/val/a/2.jpg"], "set/train", 2, &both);
    assert_scan(&["train/a/1.jpg", "train/b/1.jpg"], "train", 2, &both);
    assert_scan(&["images/train/1.jpg", "images/val/2.jpg", "labels/train/1.txt"], "images/train", 1, &["0 1.jpg"]);
}

#[test]
fn a_class_may_be_called_train() {
    assert_scan(&["bus/1.jpg", "train/1.jpg"], "", 2, &["0 bus/1.jpg", "1 train/1.jpg"]);
}

#[test]
fn stray_files_are_left_out() {
    let files =
        ["1.jpg", ".DS_Store", "._1.jpg", "Thumbs.db", "labels.csv", ".ipynb_checkpoints/1.jpg", "__MACOSX/a/1.jpg"];
    assert_scan(&files, "", 1, &["0 1.jpg"]);
}

#[cfg(unix)]
#[test]
fn links_are_followed_but_not_round_in_circles() {
    let top = folder_with(&["set/a/1.jpg", "set/b/1.jpg", "elsewhere/1.jpg", "unrelated.jpg"]);
    for (link, target) in [
        ("set/a/loop", ".."),
        ("set/a/above", "../.."),
        ("set/a/sideways", "../b"),
        ("set/a/2.jpg", "1.jpg"),
        ("set/b/gone.jpg", "nothing"),
        ("set/c", "../elsewhere"),
        ("elsewhere/again", "."),
        ("shortcut", "set"),
    ] {
        std::os::unix::fs::symlink(target, top.path().join(link)).unwrap();
    }
    let folder = scan(&top.path().join("shortcut")).unwrap();
    assert_eq!(listing(&folder), ["0 a/1.jpg", "0 a/2.jpg", "1 b/1.jpg", "1 b/gone.jpg", "2 c/1.jpg"]);
}

#[test]
fn a_useless_folder_gets_one_line() {
    let root = folder_with(&["notes.txt"]);
    for (name, expected) in [("", "no images in"), ("absent", "does not exist"), ("notes.txt", "is a file")] {
        let message = format!("{:#}", scan(&root.path().join(name)).unwrap_err());
        assert!(message.contains(expected) && message.contains(name) && !message.contains('\n'), "{message}");
    }
}

#[test]
fn every_format_decodes_to_the_right_colours() {
    let mut decoder = Decoder::default();
    for (name, format, halves) in FIXTURES {
        assert_eq!(header(&fixture_path(name)).unwrap(), Header { width: 32, height: 16, format });
        let picture = decoder.decode(&fixture(name)).unwrap_or_else(|error| panic!("{name}: {error}"));
        assert_eq!((picture.width, picture.height, picture.pixels.len()), (32, 16, 32 * 16 * 3));
        for (x, expected) in [4, 27].into_iter().zip(halves) {
            let found = picture.pixels.as_chunks::<3>().0[8 * 32 + x];
            assert!(found.iter().zip(expected).all(|(a, b)| a.abs_diff(b) <= 5), "{name}: {found:?}");
        }
    }
}

#[test]
fn stopping_early_gives_the_same_rows() {
    let root = TempDir::new().unwrap();
    synthetic::write_sized(root.path(), (101, 75), 1).unwrap();
    let photo = fs::read(root.path().join("class0/0.jpg")).unwrap();
    for bytes in FIXTURES.map(|(name, ..)| fixture(name)).into_iter().chain([photo]) {
        let whole = Decoder::default().decode(&bytes).unwrap().pixels.to_vec();
        for share in [1, 5, 9] {
            let (mut decoder, mut asked) = (Decoder::default(), 0);
            let top = decoder.decode_top(&bytes, |_, height| {
                asked = height * share / 10;
                asked
            });
            let top = top.unwrap();
            assert!(top.height == asked && top.pixels == &whole[..(top.width * asked * 3) as usize]);
        }
    }
}

#[test]
fn broken_files_say_why() {
    let jpeg = fixture("baseline.jpg");
    let png = fixture("alpha.png");
    for (bytes, expected) in [
        (&b""[..], "empty"),
        (b"<html>404</html>", "not a JPEG"),
        (&jpeg[..jpeg.len() - 10], "cut short"),
        (&jpeg[..40], "cannot be decoded"),
        (&png[..png.len() / 2], "cannot be decoded"),
    ] {
        let message = Decoder::default().decode(bytes).unwrap_err().to_string();
        assert!(message.contains(expected) && !message.contains('\n'), "{message}");
    }
    assert!(Decoder::default().decode(&[&jpeg[..], b"a camera's trailer"].concat()).is_ok());
}

#[test]
fn damage_gives_an_error_or_a_whole_picture() {
    let (mut decoder, mut random) = (Decoder::default(), fastrand::Rng::with_seed(1));
    for (name, ..) in FIXTURES {
        for _ in 0..30 {
            let mut bytes = fixture(name);
            let place = random.usize(..bytes.len());
            bytes[place] ^= 1 << random.u8(..8);
            match decoder.decode(&bytes) {
                Ok(picture) => assert_eq!(picture.pixels.len() as u32, picture.width * picture.height * 3),
                Err(error) => assert_eq!(error.to_string().lines().count(), 1),
            }
        }
    }
}

#[test]
fn the_pixel_limit_is_applied_to_the_header() {
    let mut jpeg = fixture("baseline.jpg");
    let frame = jpeg.windows(2).position(|marker| marker == [0xFF, 0xC0]).unwrap();
    jpeg[frame + 5..frame + 9].copy_from_slice(&[20_000u16.to_be_bytes(); 2].concat());
    let mut bmp = fixture("palette.bmp");
    bmp[18..26].copy_from_slice(&[20_000u32.to_le_bytes(); 2].concat());
    for bytes in [jpeg, bmp] {
        let message = Decoder::default().decode(&bytes).unwrap_err().to_string();
        assert_eq!(message, "20000x20000 is over the limit of 100 million pixels");
    }
}

#[test]
fn samples_are_cropped_flipped_and_normalised() {
    let mut decoder = Decoder::default();
    let picture = decoder.decode(&fixture("palette.png")).unwrap();
    let right_half = Crop { left: 18.0, top: 2.0, width: 12.0, height: 12.0 };
    let whole = Crop::whole(32, 16);
    for (crop, flip, edges) in [(whole, false, [0, 1]), (whole, true, [1, 0]), (right_half, false, [1, 1])] {
        let (mut augmenter, mut sample) = (Augmenter::new(37), vec![f32::NAN; sample_length(37)]);
        augmenter.crop_and_resize(picture, crop).unwrap();
        augmenter.normalise(flip, &mut sample);
        for (number, row) in sample.chunks(37).enumerate() {
            let channel = number / 37;
            for (found, half) in [row[0], row[36]].into_iter().zip(edges) {
                let expected = (f32::from(COLOURS[half][channel]) / 255.0 - MEAN[channel]) / DEVIATION[channel];
                assert!((found - expected).abs() < 1e-4, "{found} is not {expected}");
            }
        }
    }
}

#[test]
fn random_crops_fit_any_picture() {
    let mut random = fastrand::Rng::with_seed(0);
    for (width, height) in [(640, 480), (1, 1), (1, 500), (500, 2)] {
        let pixels = vec![0; (width * height * 3) as usize];
        for _ in 0..50 {
            let crop = Crop::random(width, height, &mut random);
            assert!(crop.width >= 1.0 && crop.height >= 1.0, "{crop:?}");
            Augmenter::new(8).crop_and_resize(Picture { width, height, pixels: &pixels }, crop).unwrap();
        }
    }
}

fn loader(root: &Path, batch_size: u32, workers: u32) -> Loader<Batch> {
    Loader::start(scan(root).unwrap(), Shape { batch_size, side: 8 }, workers, Ok).unwrap()
}

#[test]
fn each_epoch_has_every_image_once_in_a_new_order() {
    let names: Vec<String> = (0..20).map(|class| format!("{class}/1.jpg")).collect();
    let root = folder_with(&names.iter().map(String::as_str).collect::<Vec<_>>());
    let mut loader = loader(root.path(), 20, 0);
    let epochs = [(); 2].map(|()| loader.next_batch().unwrap().labels.clone());
    assert_ne!(epochs[0], epochs[1]);
    assert!(epochs.iter().all(|labels| labels.iter().collect::<HashSet<_>>().len() == 20));
}

#[test]
fn threads_fill_whole_batches_from_a_tiny_folder_and_name_broken_images_once() {
    let root = TempDir::new().unwrap();
    let levels = [0, 255];
    for (class, level) in levels.into_iter().enumerate() {
        let jpeg = synthetic::encode_jpeg(Picture { width: 16, height: 16, pixels: &[level; 16 * 16 * 3] });
        put(root.path(), &format!("{class}/sound.jpg"), &jpeg.unwrap());
    }
    put(root.path(), "0/broken.jpg", b"");
    let mut loader = loader(root.path(), 7, 3);
    for workers in [3, 1, 0, 9] {
        loader.restart(workers).unwrap();
        for _ in 0..20 {
            let batch = loader.next_batch().unwrap();
            assert_eq!((batch.labels.len(), batch.pixels.len()), (7, 7 * sample_length(8)));
            for (sample, label) in batch.pixels.chunks(sample_length(8)).zip(&batch.labels) {
                assert!(sample.iter().all(|value| value.abs() > 1.5 && (*value > 0.0) == (*label == 1)));
            }
        }
    }
    let skipped = loader.take_activity().skipped;
    assert!(matches!(&skipped[..], [one] if one.path.ends_with("broken.jpg") && one.reason == "the file is empty"));
    assert!(loader.take_activity().skipped.is_empty());
}

#[test]
fn the_loader_accounts_for_its_work_and_runs_only_a_little_ahead() {
    let root = folder_with(&["1.jpg"]);
    let mut loader = loader(root.path(), 4, 2);
    (0..10).for_each(|_| drop(loader.next_batch().unwrap()));
    std::thread::sleep(Duration::from_millis(50));
    let activity = loader.take_activity();
    assert_eq!(activity.work.iter().map(|work| work.worker).collect::<Vec<_>>(), [Some(0), Some(1)]);
    let batches: f64 = activity.work.iter().map(|work| work.batches).sum();
    assert!((10.0..=10.0 + f64::from(loader.queue_depth())).contains(&batches), "{batches}");
    assert_eq!(activity.work.iter().map(|work| work.files_opened).sum::<u64>() as f64, batches * 4.0);
    assert!(activity.work.iter().all(|work| work.file_wait.is_some() && work.files.len() <= 8));
    let busy: f64 = activity.work.iter().map(|work| work.cpu + work.file_wait.unwrap()).sum();
    assert!(activity.parts.iter().sum::<f64>() <= busy + 1e-9);
    assert!(cfg!(windows) || activity.parts.iter().all(|part| *part > 0.0), "only Windows has a coarse CPU clock");
}

#[test]
fn a_folder_of_broken_images_is_an_error() {
    let root = TempDir::new().unwrap();
    (0..5).for_each(|number| put(root.path(), &format!("{number}.jpg"), b"not an image"));
    for workers in [0, 3] {
        let error = loader(root.path(), 4, workers).next_batch().err().unwrap();
        assert!(error.is::<NothingReadable>() && error.to_string().contains(".jpg: not a JPEG"), "{error}");
    }
}

#[test]
fn synthetic_photos_are_the_same_every_time() {
    let folders = [(); 2].map(|()| TempDir::new().unwrap());
    folders.iter().for_each(|folder| synthetic::write(folder.path()).unwrap());
    let [first, second] = folders.each_ref().map(|folder| scan(folder.path()).unwrap());
    assert_eq!((first.images.len(), first.classes), (512, 8));
    assert_eq!(header(&first.images[0].0).unwrap(), Header { width: 640, height: 480, format: "JPEG" });
    let bytes = fs::read(&first.images[300].0).unwrap();
    assert_eq!(bytes, fs::read(&second.images[300].0).unwrap());
    assert!((40_000..160_000).contains(&bytes.len()), "{} bytes is not like a photo", bytes.len());
}

#[test]
fn resizing_saves_work_only_on_large_images() {
    let root = TempDir::new().unwrap();
    synthetic::write_sized(root.path(), (640, 480), 1).unwrap();
    let (absent, limit) = (root.path().join("absent.jpg"), Duration::from_millis(300));
    // A 230th of the pixels.
    let large = cost::cpu_seconds_per_image(&[root.path().join("class0/0.jpg"), absent.clone()], 28, limit).unwrap();
    assert!(0.0 < large.if_resized && large.if_resized < large.as_stored, "{large:?}");
    let small = cost::cpu_seconds_per_image(&[fixture_path("baseline.jpg")], 28, limit).unwrap();
    assert_eq!(small.if_resized, small.as_stored);
    assert_eq!(cost::cpu_seconds_per_image(&[absent], 28, limit), None);
}
