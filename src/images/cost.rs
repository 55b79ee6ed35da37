//! What the tuned loader would spend on a script's images: the yardstick for that script's own loader.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use fast_image_resize::Resizer;
use fastrand::Rng;

use super::augment::{Augmenter, Crop, decode_random_crop, resize, sample_length, side_for_sharp_crops};
use super::decode::{Decoder, Picture, read_file};
use super::synthetic::encode_jpeg;
use crate::samplers::thread_clock::cpu_seconds;

/// No more files are taken past this, which keeps the supervisor small.
const MEMORY_BYTES: usize = 8 << 20;
/// Long enough to average over crops, and over the ticks of the CPU clock on Windows.
const ENOUGH: Duration = Duration::from_millis(300);

/// One core's seconds to decode and augment an image.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Cost {
    pub as_stored: f64,
    /// Were the images saved as JPEGs just large enough for sharp random crops.
    pub if_resized: f64,
}

struct Specimen {
    stored: Vec<u8>,
    /// `None` if the image is that small already.
    resized: Option<Vec<u8>>,
}

/// Measures on as many of the files as fit in about `limit`. `None` if none of them is a readable image.
pub fn cpu_seconds_per_image(paths: &[PathBuf], side: u32, limit: Duration) -> Option<Cost> {
    let read = |path: &PathBuf| {
        let mut file = Vec::new();
        // Not left out, so that a file that is slow to fail still counts against the limit.
        read_file(path, &mut file).map_or(Vec::new(), |()| file)
    };
    cpu_seconds_per_encoded_image(paths.iter().map(read), side, limit)
}

/// The same for the contents of files.
pub fn cpu_seconds_per_encoded_image(
    files: impl IntoIterator<Item = Vec<u8>>,
    side: u32,
    limit: Duration,
) -> Option<Cost> {
    if side == 0 {
        return None;
    }
    let mut decoder = Decoder::default();
    let (started, mut bytes, mut specimens) = (Instant::now(), 0, Vec::new());
    for file in files {
        if let Ok(specimen) = prepare(file, side_for_sharp_crops(side), &mut decoder) {
            bytes += specimen.stored.len();
            specimens.push(specimen);
        }
        let allowed = if specimens.is_empty() { limit } else { limit / 3 };
        if bytes > MEMORY_BYTES || started.elapsed() > allowed {
            break;
        }
    }
    let duration = ENOUGH.min(limit / 3);
    let stored: Vec<&[u8]> = specimens.iter().map(|specimen| &specimen.stored[..]).collect();
    let as_stored = time(&stored, side, duration, &mut decoder)?;
    if specimens.iter().all(|specimen| specimen.resized.is_none()) {
        return Some(Cost { as_stored, if_resized: as_stored });
    }
    let resized: Vec<&[u8]> = specimens.iter().map(|one| &one.resized.as_ref().unwrap_or(&one.stored)[..]).collect();
    Some(Cost { as_stored, if_resized: time(&resized, side, duration, &mut decoder)? })
}

fn prepare(stored: Vec<u8>, short_side: u32, decoder: &mut Decoder) -> Result<Specimen> {
    let picture = decoder.decode(&stored)?;
    let scale = f64::from(short_side) / f64::from(picture.width.min(picture.height));
    if scale >= 1.0 {
        return Ok(Specimen { stored, resized: None });
    }
    let [width, height] = [picture.width, picture.height].map(|length| (f64::from(length) * scale).round() as u32);
    let mut pixels = vec![0; width as usize * height as usize * 3];
    resize(&mut Resizer::new(), picture, Crop::whole(picture.width, picture.height), (width, height), &mut pixels)?;
    let resized = encode_jpeg(Picture { width, height, pixels: &pixels })?;
    Ok(Specimen { stored, resized: Some(resized) })
}

/// Makes whole passes over the files, so that each weighs the same.
fn time(files: &[&[u8]], side: u32, duration: Duration, decoder: &mut Decoder) -> Option<f64> {
    if files.is_empty() {
        return None;
    }
    let (mut augmenter, mut random) = (Augmenter::new(side), Rng::with_seed(0));
    let mut sample = vec![0.0; sample_length(side)];
    let (started, cpu_before, mut count) = (Instant::now(), cpu_seconds(), 0);
    while count == 0 || started.elapsed() < duration {
        for bytes in files {
            let (picture, crop) = decode_random_crop(decoder, bytes, &mut random).ok()?;
            augmenter.crop_and_resize(picture, crop).ok()?;
            augmenter.normalise(random.bool(), std::hint::black_box(&mut sample));
        }
        count += files.len();
    }
    Some((cpu_seconds() - cpu_before) / count as f64).filter(|seconds| *seconds > 0.0)
}
