//! Sample photos, for a run that has no data set.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use fast_image_resize::Resizer;
use fastrand::Rng;
use libjpeg_turbo_rs::{Encoder, PixelFormat, Subsampling};

use super::augment::{Crop, resize};
use super::decode::Picture;

const SIZE: (u32, u32) = (640, 480);
const CLASSES: u64 = 8;
const FILES_PER_CLASS: u64 = 64;
/// Patches of colour across and down.
const PATCHES: (u32, u32) = (16, 12);
/// Decoding time follows file size, and this much grain gives a photo's 2 bits a pixel.
const GRAIN: i8 = 7;

/// Fills `folder` with class folders of JPEGs, the same on every run.
pub fn write(folder: &Path) -> Result<()> {
    write_sized(folder, SIZE, FILES_PER_CLASS)
}

/// The files of a class are copies of one picture: a loader cannot tell, and encoding is slow.
pub fn write_sized(folder: &Path, size: (u32, u32), files_per_class: u64) -> Result<()> {
    for class in 0..CLASSES {
        let jpeg = photo(size, &mut Rng::with_seed(class))?;
        let class_folder = folder.join(format!("class{class}"));
        fs::create_dir_all(&class_folder)
            .and_then(|()| {
                (0..files_per_class).try_for_each(|number| fs::write(class_folder.join(format!("{number}.jpg")), &jpeg))
            })
            .with_context(|| format!("cannot write sample images to {}", class_folder.display()))?;
    }
    Ok(())
}

fn photo((width, height): (u32, u32), random: &mut Rng) -> Result<Vec<u8>> {
    let colours: Vec<u8> = (0..PATCHES.0 * PATCHES.1 * 3).map(|_| random.u8(..)).collect();
    let patches = Picture { width: PATCHES.0, height: PATCHES.1, pixels: &colours };
    let mut pixels = vec![0; width as usize * height as usize * 3];
    resize(&mut Resizer::new(), patches, Crop::whole(PATCHES.0, PATCHES.1), (width, height), &mut pixels)?;
    for pixel in pixels.as_chunks_mut::<3>().0 {
        let grain = random.i8(-GRAIN..=GRAIN);
        *pixel = pixel.map(|value| value.saturating_add_signed(grain));
    }
    encode_jpeg(Picture { width, height, pixels: &pixels })
}

/// Quality 90 with chroma at half resolution, as data sets are usually saved.
pub fn encode_jpeg(picture: Picture) -> Result<Vec<u8>> {
    let encoder = Encoder::new(picture.pixels, picture.width as usize, picture.height as usize, PixelFormat::Rgb);
    Ok(encoder.quality(90).subsampling(Subsampling::S420).encode()?)
}
