//! Scales pixels, whatever file they came from.

use std::fmt;

use anyhow::{Result, bail, ensure};
use fast_image_resize::images::{Image, ImageRef};
use fast_image_resize::{FilterType, PixelType, ResizeAlg, ResizeOptions, Resizer};

use super::masks::{self, Content, Hints};
use crate::images::decode::check_size;

#[derive(Debug, Clone, Copy)]
pub struct Goal {
    pub short_side: u32,
    pub hints: Hints,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Size {
    pub width: u32,
    pub height: u32,
}

impl fmt::Display for Size {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}x{}", self.width, self.height)
    }
}

/// The old pixel under the centre of a new one.
pub fn nearest_place(at: usize, old: u32, new: u32) -> usize {
    ((2 * at as u64 + 1) * u64::from(old) / (2 * u64::from(new))) as usize
}

impl Size {
    pub fn checked(width: u32, height: u32) -> Result<Size> {
        check_size(width, height).map(|()| Size { width, height })
    }

    pub fn turned(self) -> Size {
        Size { width: self.height, height: self.width }
    }

    pub fn short_side(self) -> u32 {
        self.width.min(self.height)
    }

    /// `None` if it is small enough. The long side is rounded down, as torchvision's `Resize` does.
    pub fn shrunk_to(self, short_side: u32) -> Option<Size> {
        let scaled = |length| (u64::from(length) * u64::from(short_side) / u64::from(self.short_side())) as u32;
        (self.short_side() > short_side).then(|| Size { width: scaled(self.width), height: scaled(self.height) })
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Sample {
    /// Unsigned, of this many bits.
    Level(u8),
    Float32,
    /// Never blended: an index into a palette, or a signed or wide number. Of this many bits.
    Exact(u8),
}

/// Rows of interleaved samples in the machine's byte order. Each row starts on a new byte.
pub struct Raster {
    pub size: Size,
    pub channels: usize,
    pub sample: Sample,
    pub pixels: Vec<u8>,
}

impl Raster {
    /// For an image that was stored without loss, and so may be a mask. `None` if it is small enough.
    pub fn shrink(&self, goal: Goal) -> Result<Option<Raster>> {
        ensure!(self.pixels.len() == self.row_bytes() * self.size.height as usize, "it is cut short");
        let Some(size) = self.size.shrunk_to(goal.short_side) else { return Ok(None) };
        match masks::content(self, goal.hints, f64::from(self.size.width) / f64::from(size.width)) {
            Content::Mask => Ok(Some(self.nearest(size))),
            Content::Dots => bail!("it marks single pixels"),
            Content::Drawing if self.pixel_type().is_none() => bail!("its thin lines need more levels than it has"),
            _ => self.blend(size, [self.size.width, self.size.height].map(f64::from)).map(Some),
        }
    }

    /// Each pixel as one number, row by row. A pixel of over 8 bytes is folded.
    pub fn values(&self) -> impl Iterator<Item = u64> + Clone {
        let (bits, width) = (self.pixel_bits(), self.size.width as usize);
        self.pixels.chunks_exact(self.row_bytes()).flat_map(move |row| {
            (0..width).map(move |x| match (bits, &row[x * bits / 8..]) {
                (..=8, [byte, ..]) => u64::from((byte << (x * bits % 8)) >> (8 - bits)),
                (16, [a, b, ..]) => u16::from_ne_bytes([*a, *b]).into(),
                (32, [a, b, c, d, ..]) => u32::from_ne_bytes([*a, *b, *c, *d]).into(),
                (_, bytes) => bytes[..bits / 8].iter().fold(0, |all: u64, byte| all.rotate_left(8) ^ u64::from(*byte)),
            })
        })
    }

    /// From 0 to 255, for one of `values`. `None` for an index into a palette of several colours.
    pub fn brightness(&self, value: u64) -> Option<u8> {
        match self.sample {
            Sample::Level(8) => value.to_le_bytes().into_iter().take(self.channels).min(),
            Sample::Level(bits @ ..8) | Sample::Exact(bits @ 1) => Some((255 * value / ((1 << bits) - 1)) as u8),
            _ => None,
        }
    }

    /// With Pillow's bicubic filter. `extent` is the width and height that the picture fills.
    pub fn blend(&self, size: Size, extent: [f64; 2]) -> Result<Raster> {
        let Some(pixel_type) = self.pixel_type() else { return Ok(self.nearest(size)) };
        let large = ImageRef::new(self.size.width, self.size.height, &self.pixels, pixel_type)?;
        let mut small = Image::new(size.width, size.height, pixel_type);
        // Loaders drop the alpha channel and see the colours under it, so it must not weigh them.
        let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(FilterType::CatmullRom)).use_alpha(false);
        Resizer::new().resize(&large, &mut small, &options.crop(0.0, 0.0, extent[0], extent[1]))?;
        Ok(Raster { size, pixels: small.into_vec(), ..*self })
    }

    /// Takes the pixel under the centre of each new one. The resizing library has no packed or wide pixels.
    pub fn nearest(&self, size: Size) -> Raster {
        let mut small = Raster { size, pixels: Vec::new(), ..*self };
        let (bits, row_bytes) = (self.pixel_bits(), small.row_bytes());
        small.pixels = vec![0; row_bytes * size.height as usize];
        for (y, row) in small.pixels.chunks_exact_mut(row_bytes).enumerate() {
            let old_row = &self.pixels[nearest_place(y, self.size.height, size.height) * self.row_bytes()..];
            for x in 0..size.width as usize {
                let (from, to) = (nearest_place(x, self.size.width, size.width) * bits, x * bits);
                if bits < 8 {
                    // The first pixel of a byte is in its highest bits.
                    let value = (old_row[from / 8] << (from % 8)) >> (8 - bits);
                    row[to / 8] |= value << (8 - bits - to % 8);
                } else {
                    row[to / 8..][..bits / 8].copy_from_slice(&old_row[from / 8..][..bits / 8]);
                }
            }
        }
        small
    }

    /// Changes 16-bit samples from big-endian to the machine's order, or back.
    pub fn swap_big_endian(mut self) -> Raster {
        if matches!(self.sample, Sample::Level(16) | Sample::Exact(16)) {
            for sample in self.pixels.as_chunks_mut().0 {
                *sample = u16::from_be_bytes(*sample).to_ne_bytes();
            }
        }
        self
    }

    pub fn row_bytes(&self) -> usize {
        (self.size.width as usize * self.pixel_bits()).div_ceil(8)
    }

    fn pixel_bits(&self) -> usize {
        match self.sample {
            Sample::Level(bits) | Sample::Exact(bits) => self.channels * usize::from(bits),
            Sample::Float32 => self.channels * 32,
        }
    }

    /// `None` where the pixels cannot be blended.
    fn pixel_type(&self) -> Option<PixelType> {
        use PixelType::*;
        let by_channels = match self.sample {
            Sample::Level(8) => [U8, U8x2, U8x3, U8x4],
            Sample::Level(16) => [U16, U16x2, U16x3, U16x4],
            Sample::Float32 => [F32, F32x2, F32x3, F32x4],
            Sample::Level(_) | Sample::Exact(_) => return None,
        };
        by_channels.get(self.channels.checked_sub(1)?).copied()
    }
}
