//! Resolutions of the images in the data, and how fast this CPU can decode them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::clock::{Deadline, map_until};
use super::inventory::Inventory;
use crate::images::{cost, decode, folder};
use crate::recording::survey::{Images, NOT_IMAGES, Resolution};
use crate::samplers::limits;

/// Fewer than this share of the files are illustrations beside the data. Images with a few labels each are above it.
const LEAST_SHARE: f64 = 0.1;
const MOST_HEADERS: usize = 500;
const MOST_DECODED: usize = 100;
const MOST_RESOLUTIONS: usize = 5;

const NONE_OPENED: &str = "none of the images that were tried could be opened";

/// Some of the data's images, each known to have a valid header.
pub struct Specimens {
    /// In the whole data.
    count: u64,
    sizes: Vec<(u32, u32)>,
    files: Files,
}

enum Files {
    OnDisk(Vec<PathBuf>),
    InMemory(Vec<Vec<u8>>),
}

pub fn are_the_samples(images: u64, files: u64) -> bool {
    images as f64 >= LEAST_SHARE * files as f64
}

pub fn among_files(inventory: &Inventory, deadline: Deadline) -> Result<Specimens, String> {
    let formats = inventory.files.formats.iter();
    let image_formats =
        formats.filter(|format| folder::has_image_extension(Path::new(&format!("a.{}", format.extension))));
    let count: u64 = image_formats.map(|format| format.count).sum();
    if !are_the_samples(count, inventory.files.count) {
        return Err(NOT_IMAGES.to_owned());
    }
    deadline.check()?;

    let paths = inventory.shuffled.iter().map(|file| &file.path).filter(|path| folder::has_image_extension(path));
    let paths: Vec<_> = paths.take(MOST_HEADERS).collect();
    let with_size =
        |path: &&PathBuf| decode::header(path).ok().map(|header| ((*path).clone(), (header.width, header.height)));
    let (mut valid, sizes): (Vec<_>, Vec<_>) = map_until(&paths, deadline, with_size).into_iter().flatten().unzip();
    valid.truncate(MOST_DECODED);
    (!sizes.is_empty()).then_some(Specimens { count, sizes, files: Files::OnDisk(valid) }).ok_or(NONE_OPENED.into())
}

/// `files` are some of `count` images.
pub fn in_memory(files: Vec<Vec<u8>>, count: u64, deadline: Deadline) -> Result<Specimens, String> {
    let mut decoder = decode::Decoder::default();
    let (mut valid, mut sizes) = (Vec::new(), Vec::new());
    for file in files.into_iter().take(MOST_DECODED) {
        if let Ok(picture) = decoder.decode(&file) {
            sizes.push((picture.width, picture.height));
            valid.push(file);
        }
        if deadline.has_passed() && !valid.is_empty() {
            break;
        }
    }
    (!sizes.is_empty()).then_some(Specimens { count, sizes, files: Files::InMemory(valid) }).ok_or(NONE_OPENED.into())
}

/// Decodes for up to `time`.
pub fn measure(Specimens { count, sizes, files }: Specimens, target_size: u32, time: Duration) -> Images {
    let visible_cores = std::thread::available_parallelism().map_or(1.0, |cores| cores.get() as f64);
    let cores = limits::cpu_quota_cores().map_or(visible_cores, |quota| quota.min(visible_cores));
    let cost = match files {
        Files::OnDisk(paths) => cost::cpu_seconds_per_image(&paths, target_size, time),
        Files::InMemory(files) => cost::cpu_seconds_per_encoded_image(files, target_size, time),
    };
    let rate = |seconds: f64| (seconds > 0.0).then(|| cores / seconds);
    Images {
        count,
        resolutions: commonest(&sizes),
        target_size,
        cores,
        decoded_per_second: cost.as_ref().and_then(|cost| rate(cost.as_stored)),
        decoded_per_second_if_resized: cost.as_ref().and_then(|cost| rate(cost.if_resized)),
    }
}

fn commonest(sizes: &[(u32, u32)]) -> Vec<Resolution> {
    let mut counts = BTreeMap::<_, u32>::new();
    for size in sizes {
        *counts.entry(*size).or_default() += 1;
    }
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|(_, count)| Reverse(*count));
    let resolution =
        |((width, height), count)| Resolution { width, height, share: f64::from(count) / sizes.len() as f64 };
    counts.into_iter().take(MOST_RESOLUTIONS).map(resolution).collect()
}
