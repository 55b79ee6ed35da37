//! Resolutions of the images among the files, and how fast this CPU can decode them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::clock::{Deadline, map_until};
use super::inventory::Inventory;
use super::model::{Images, Resolution};
use crate::images::{cost, decode, folder};
use crate::samplers::limits;

/// Fewer than this share of the files are illustrations beside the data. Images with a few labels each are above it.
const LEAST_SHARE: f64 = 0.1;
const MOST_HEADERS: usize = 500;
const MOST_DECODED: usize = 100;
const MOST_RESOLUTIONS: usize = 5;

pub const NOT_IMAGES: &str = "the files are not images";

/// Reads headers for up to `time`, then decodes for up to `time`.
pub fn measure(inventory: &Inventory, target_size: u32, time: Duration, deadline: Deadline) -> Result<Images, String> {
    let formats = inventory.files.formats.iter();
    let image_formats =
        formats.filter(|format| folder::has_image_extension(Path::new(&format!("a.{}", format.extension))));
    let count: u64 = image_formats.map(|format| format.count).sum();
    if (count as f64) < LEAST_SHARE * inventory.files.count as f64 {
        return Err(NOT_IMAGES.to_owned());
    }
    deadline.check()?;

    let paths = inventory.shuffled.iter().map(|file| &file.path).filter(|path| folder::has_image_extension(path));
    let paths: Vec<_> = paths.take(MOST_HEADERS).collect();
    let with_size =
        |path: &&PathBuf| decode::header(path).ok().map(|header| ((*path).clone(), (header.width, header.height)));
    let (mut valid, sizes): (Vec<_>, Vec<_>) =
        map_until(&paths, deadline.within(time), with_size).into_iter().flatten().unzip();
    if valid.is_empty() {
        return Err("none of the images that were tried could be opened".to_owned());
    }
    valid.truncate(MOST_DECODED);

    let visible_cores = std::thread::available_parallelism().map_or(1.0, |cores| cores.get() as f64);
    let cores = limits::cpu_quota_cores().map_or(visible_cores, |quota| quota.min(visible_cores));
    let cost = cost::cpu_seconds_per_image(&valid, target_size, time);
    let rate = |seconds: f64| (seconds > 0.0).then(|| cores / seconds);
    Ok(Images {
        count,
        resolutions: commonest(&sizes),
        target_size,
        cores,
        decoded_per_second: cost.as_ref().and_then(|cost| rate(cost.as_stored)),
        decoded_per_second_if_resized: cost.as_ref().and_then(|cost| rate(cost.if_resized)),
    })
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
