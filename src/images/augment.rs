//! The usual ImageNet training transform: random resized crop, flip, normalise.

use anyhow::Result;
use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::U8x3;
use fast_image_resize::{FilterType, ResizeAlg, ResizeOptions, Resizer};
use fastrand::Rng;

use super::decode::{Decoder, Picture};

// torchvision's defaults.
const AREA_RANGE: (f64, f64) = (0.08, 1.0);
const ASPECT_RANGE: (f64, f64) = (3.0 / 4.0, 4.0 / 3.0);
const CROP_ATTEMPTS: usize = 10;
pub const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
pub const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

/// The short side at which nine in ten of those crops need not be enlarged to `side`, to within 5% for the usual
/// shapes of a photo. At 8/7 of it, the usual 256 for 224, four in five would be.
pub fn side_for_sharp_crops(side: u32) -> u32 {
    side.saturating_mul(17) / 7
}

/// A rectangle of a picture, in pixels.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Crop {
    pub left: f64,
    pub top: f64,
    pub width: f64,
    pub height: f64,
}

impl Crop {
    pub fn whole(width: u32, height: u32) -> Self {
        Self { left: 0.0, top: 0.0, width: width.into(), height: height.into() }
    }

    /// Drawn from the same distribution as torchvision's `RandomResizedCrop`.
    pub fn random(width: u32, height: u32, random: &mut Rng) -> Self {
        let full = Self::whole(width, height);
        let mut between = |low: f64, high: f64| low + (high - low) * random.f64();
        for _ in 0..CROP_ATTEMPTS {
            let area = full.width * full.height * between(AREA_RANGE.0, AREA_RANGE.1);
            let aspect = between(ASPECT_RANGE.0.ln(), ASPECT_RANGE.1.ln()).exp();
            let (width, height) = ((area * aspect).sqrt().round(), (area / aspect).sqrt().round());
            if (1.0..=full.width).contains(&width) && (1.0..=full.height).contains(&height) {
                let left = between(0.0, full.width - width).round();
                let top = between(0.0, full.height - height).round();
                return Self { left, top, width, height };
            }
        }
        let width = full.width.min((full.height * ASPECT_RANGE.1).round());
        let height = full.height.min((full.width / ASPECT_RANGE.0).round());
        Self { left: ((full.width - width) / 2.0).floor(), top: ((full.height - height) / 2.0).floor(), width, height }
    }
}

/// Draws the crop first, so that the rows below it need not be decoded: about a fifth of the work.
///
/// Decoding at a reduced scale saves nothing more, because the entropy decoding stays the same.
pub fn decode_random_crop<'a>(decoder: &'a mut Decoder, bytes: &[u8], random: &mut Rng) -> Result<(Picture<'a>, Crop)> {
    let mut crop = Crop::whole(0, 0);
    let picture = decoder.decode_top(bytes, |width, height| {
        crop = Crop::random(width, height, random);
        (crop.top + crop.height) as u32
    })?;
    Ok((picture, crop))
}

/// Turns pictures into square samples, keeping its buffers from one to the next.
pub struct Augmenter {
    side: u32,
    resizer: Resizer,
    square: Vec<u8>,
}

impl Augmenter {
    pub fn new(side: u32) -> Self {
        Self { side, resizer: Resizer::new(), square: vec![0; sample_length(side)] }
    }

    /// Resizes the crop into a square that is kept for [`Self::normalise`].
    pub fn crop_and_resize(&mut self, picture: Picture, crop: Crop) -> Result<()> {
        resize(&mut self.resizer, picture, crop, (self.side, self.side), &mut self.square)
    }

    /// Writes the square as three planes, red first, mirrored if `flip`.
    pub fn normalise(&self, flip: bool, sample: &mut [f32]) {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            // SAFETY: this processor has AVX2.
            return unsafe { to_planes_avx2(&self.square, self.side as usize, flip, sample) };
        }
        to_planes(&self.square, self.side as usize, flip, sample);
    }
}

/// The number of values in one sample.
pub fn sample_length(side: u32) -> usize {
    3 * side as usize * side as usize
}

/// Bilinear with antialiasing, like Pillow.
pub fn resize(resizer: &mut Resizer, picture: Picture, crop: Crop, size: (u32, u32), output: &mut [u8]) -> Result<()> {
    let source = TypedImageRef::<U8x3>::from_buffer(picture.width, picture.height, picture.pixels)?;
    let mut target = TypedImage::<U8x3>::from_buffer(size.0, size.1, output)?;
    let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(FilterType::Bilinear));
    Ok(resizer.resize_typed(&source, &mut target, &options.crop(crop.left, crop.top, crop.width, crop.height))?)
}

/// The same loops, which the compiler vectorises once it may shuffle bytes.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn to_planes_avx2(square: &[u8], side: usize, flip: bool, sample: &mut [f32]) {
    to_planes(square, side, flip, sample);
}

#[inline(always)]
fn to_planes(square: &[u8], side: usize, flip: bool, sample: &mut [f32]) {
    let scale = DEVIATION.map(|deviation| 1.0 / (255.0 * deviation));
    let shift = [0, 1, 2].map(|channel| -MEAN[channel] / DEVIATION[channel]);
    let (red, rest) = sample.split_at_mut(side * side);
    let (green, blue) = rest.split_at_mut(side * side);
    for (y, row) in square.as_chunks::<3>().0.chunks_exact(side).enumerate() {
        let span = y * side..(y + 1) * side;
        let (red, green, blue) = (&mut red[span.clone()], &mut green[span.clone()], &mut blue[span]);
        for (((pixel, red), green), blue) in row.iter().zip(&mut *red).zip(&mut *green).zip(&mut *blue) {
            *red = f32::from(pixel[0]) * scale[0] + shift[0];
            *green = f32::from(pixel[1]) * scale[1] + shift[1];
            *blue = f32::from(pixel[2]) * scale[2] + shift[2];
        }
        if flip {
            red.reverse();
            green.reverse();
            blue.reverse();
        }
    }
}
