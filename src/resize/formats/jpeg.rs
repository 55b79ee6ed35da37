//! JPEG: grey, colour or CMYK.

use anyhow::{Result, ensure};
use libjpeg_turbo_rs::{Decoder, Encoder, Image, ScalingFactor, Subsampling};
use png::ColorType;

use crate::resize::masks;
use crate::resize::raster::{Goal, Raster, Sample, Size};

/// Above Pillow's 75, since the model sees these pixels nearly one to one.
const QUALITY: u8 = 90;

pub fn shrink(bytes: &[u8], goal: Goal) -> Result<Option<Vec<u8>>> {
    let mut decoder = Decoder::new(bytes)?;
    let header = decoder.header();
    let stored = Size::checked(header.width.into(), header.height.into())?;
    ensure!(header.precision == 8 && !header.is_lossless, "only lossy 8-bit JPEGs can be resized");
    let wanted = stored.shrunk_to(goal.short_side);

    // Most of the speed comes from here: the decoder skips the detail that would be thrown away.
    let leaves_enough = |divisor: &u32| wanted.is_none() || stored.short_side() / divisor >= goal.short_side;
    let divisor = [8, 4, 2].into_iter().find(leaves_enough).unwrap_or(1);
    decoder.set_scale(ScalingFactor::try_new(1, divisor)?);
    let mut image = decoder.decode_image()?;
    let Some(size) = wanted else { return Ok(None) };

    let draft = take_pixels(&mut image)?;
    let may_be_mask = goal.hints.has_partner || goal.hints.is_named_as_mask();
    if may_be_mask && draft.channels != 4 && masks::is_compressed_mask(&draft, goal.hints) {
        return shrink_mask(bytes, size).map(Some);
    }
    // The decoder rounds its size up. Stretching that would shift the picture against its mask.
    let small =
        draft.blend(size, [stored.width, stored.height].map(|length| f64::from(length) / f64::from(divisor)))?;

    let has_full_colour = draft.channels != 3 || decoder.jpeg_subsampling() == Subsampling::S444;
    let mut encoder = Encoder::new(&small.pixels, size.width as usize, size.height as usize, image.pixel_format)
        .quality(QUALITY)
        .subsampling(if has_full_colour { Subsampling::S444 } else { Subsampling::S420 });
    if let Some(profile) = &image.icc_profile {
        encoder = encoder.icc_profile(profile);
    }
    if let Some(exif) = &image.exif_data {
        encoder = encoder.exif_data(exif);
    }
    // Pillow looks for the orientation here too.
    if let Some(xmp) = image.xmp_data.as_ref().filter(|xmp| memchr::memmem::find(xmp, b"tiff:Orientation").is_some()) {
        encoder = encoder.xmp_data(xmp);
    }
    Ok(Some(encoder.encode()?))
}

/// As a PNG, since a second compression would add values to it. Loaders go by a file's content, and not by its name.
fn shrink_mask(bytes: &[u8], size: Size) -> Result<Vec<u8>> {
    let mut image = Decoder::new(bytes)?.decode_image()?;
    let large = take_pixels(&mut image)?;
    let (mut info, mut file) = (png::Info::with_size(size.width, size.height), Vec::new());
    info.color_type = if large.channels == 1 { ColorType::Grayscale } else { ColorType::Rgb };
    info.exif_metadata = image.exif_data.map(Into::into);
    let mut writer = png::Encoder::with_info(&mut file, info)?.write_header()?;
    writer.write_image_data(&large.nearest(size).pixels)?;
    writer.finish()?;
    Ok(file)
}

fn take_pixels(image: &mut Image) -> Result<Raster> {
    let size = Size { width: image.width.try_into()?, height: image.height.try_into()? };
    let channels = image.pixel_format.bytes_per_pixel();
    Ok(Raster { size, channels, sample: Sample::Level(8), pixels: std::mem::take(&mut image.data) })
}
