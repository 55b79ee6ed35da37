//! Writes an image back smaller, in the format and with the kind of pixel that it had.
//!
//! Pixels are never turned or converted. The orientation and the colour profile go with them, so a loader that obeys
//! those and one that ignores them both see what they saw before.

mod bmp;
mod gif;
mod jpeg;
mod png;
mod pnm;
mod tiff;
mod webp;

use std::ffi::OsStr;
use std::panic::catch_unwind;
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use image::{ImageDecoder, ImageFormat};

use super::raster::{Goal, Raster, Sample, Size};
use crate::images::decode::recognise;
use crate::images::folder::has_image_extension;

pub fn is_image(name: &Path) -> bool {
    let is_rare = |extension: &OsStr| ["gif", "pbm", "pnm"].iter().any(|rare| extension.eq_ignore_ascii_case(rare));
    // macOS keeps the attributes of `cat.jpg` in `._cat.jpg`.
    let is_attributes = name.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"._"));
    (has_image_extension(name) || name.extension().is_some_and(is_rare)) && !is_attributes
}

/// `None` if it is small enough. It is decoded even then, so that a corrupt one is found.
pub fn shrink(bytes: &[u8], goal: Goal) -> Result<Option<Vec<u8>>> {
    let shrink = match recognise(bytes)?.0 {
        ImageFormat::Jpeg => jpeg::shrink,
        ImageFormat::Png => png::shrink,
        ImageFormat::WebP => webp::shrink,
        ImageFormat::Bmp => bmp::shrink,
        ImageFormat::Gif => gif::shrink,
        ImageFormat::Pnm => pnm::shrink,
        ImageFormat::Tiff => tiff::shrink,
        other => bail!("{other:?} images cannot be resized"),
    };
    catch_unwind(|| shrink(bytes, goal)).unwrap_or_else(|_| Err(anyhow!("the decoder gave up")))
}

/// For the image crate's decoders that give 8 bits a sample.
fn read(decoder: impl ImageDecoder) -> Result<Raster> {
    let (width, height) = decoder.dimensions();
    let (size, channels) = (Size::checked(width, height)?, decoder.color_type().channel_count().into());
    let mut pixels = vec![0; decoder.total_bytes().try_into()?];
    decoder.read_image(&mut pixels)?;
    Ok(Raster { size, channels, sample: Sample::Level(8), pixels })
}
