//! Decodes image files, recognised by their content, to 8-bit RGB.
//!
//! zune-jpeg decodes whole images in about a fifth less time than the libjpeg-turbo-rs that `resize` needs.

use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Read, Seek};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits};
use zune_jpeg::zune_core::bytestream::{ZByteReaderTrait, ZCursor};
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;
use zune_jpeg::{JpegDecoder, ScanlineReadStatus};

use super::rare_tiff;

/// Larger than any phone's or full-frame camera's usual photo, and 300 MB in each worker once decoded.
pub const MAX_PIXELS: u64 = 100_000_000;

/// The most that an image within the pixel limit needs: 16-bit RGBA, with room for metadata.
const MAX_BYTES: u64 = MAX_PIXELS * 9;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header {
    pub width: u32,
    pub height: u32,
    /// `JPEG`, `PNG`, `WebP`, `BMP`, `TIFF`, `GIF` or `PPM`.
    pub format: &'static str,
}

/// Rows of 8-bit RGB pixels.
#[derive(Debug, Clone, Copy)]
pub struct Picture<'a> {
    pub width: u32,
    pub height: u32,
    pub pixels: &'a [u8],
}

/// Reads no more of the file than its header. An error gives the reason and not the path.
pub fn header(path: &Path) -> Result<Header> {
    header_in(BufReader::new(File::open(path)?))
}

pub fn header_in(mut file: impl BufRead + Seek) -> Result<Header> {
    let (format, name) = recognise(file.fill_buf()?)?;
    let (width, height) = without_panic(|| match format {
        // The image crate would read the whole of a JPEG first.
        ImageFormat::Jpeg => jpeg_size(&mut jpeg_decoder(file)),
        ImageFormat::Tiff => rare_tiff::size(file).map_err(damaged),
        _ => Ok(general_decoder(file, format)?.dimensions()),
    })?;
    Ok(Header { width, height, format: name })
}

/// Reads a whole file into a buffer that is used again.
pub fn read_file(path: &Path, bytes: &mut Vec<u8>) -> Result<()> {
    let mut file = File::open(path)?;
    let length = file.metadata()?.len();
    ensure!(length <= MAX_BYTES, "the file is larger than the limit of {} MB", MAX_BYTES / 1_000_000);
    bytes.clear();
    file.read_to_end(bytes)?;
    Ok(())
}

/// Keeps its buffer from one image to the next.
#[derive(Default)]
pub struct Decoder {
    pixels: Vec<u8>,
}

impl Decoder {
    pub fn decode(&mut self, bytes: &[u8]) -> Result<Picture<'_>> {
        self.decode_top(bytes, |_, height| height)
    }

    /// Only the first `rows(width, height)` rows, which for most JPEGs is less work.
    pub fn decode_top(&mut self, bytes: &[u8], rows: impl FnOnce(u32, u32) -> u32) -> Result<Picture<'_>> {
        let (format, _) = recognise(bytes)?;
        let (width, height) = without_panic(|| match format {
            ImageFormat::Jpeg => self.decode_jpeg(bytes, rows),
            _ => self.decode_other(bytes, format).map(|(width, height)| (width, rows(width, height).min(height))),
        })?;
        Ok(Picture { width, height, pixels: self.room_for(width, height) })
    }

    fn decode_jpeg(&mut self, bytes: &[u8], rows: impl FnOnce(u32, u32) -> u32) -> Result<(u32, u32)> {
        let mut decoder = jpeg_decoder(ZCursor::new(bytes));
        let (width, height) = jpeg_size(&mut decoder)?;
        check_size(width, height)?;
        let scan_start = decoder.inner_reader().position().map_err(|_| anyhow!("the file is cut short"))?;
        check_complete(bytes.get(scan_start as usize..).unwrap_or_default())?;
        let rows = rows(width, height).min(height);
        // A progressive file spreads every row over its whole length.
        let can_stop_early = rows < height && decoder.info().is_some_and(|info| !info.sof.is_progressive());
        if !(can_stop_early && read_rows(decoder, self.room_for(width, rows), width as usize * 3)) {
            jpeg_decoder(ZCursor::new(bytes)).decode_into(self.room_for(width, height)).map_err(damaged)?;
        }
        Ok((width, rows))
    }

    fn decode_other(&mut self, bytes: &[u8], format: ImageFormat) -> Result<(u32, u32)> {
        let decoder = match general_decoder(Cursor::new(bytes), format) {
            Err(_) if format == ImageFormat::Tiff => return self.decode_rare_tiff(bytes),
            other => other?,
        };
        let (width, height) = decoder.dimensions();
        check_size(width, height)?;
        if decoder.color_type() == image::ColorType::Rgb8 {
            decoder.read_image(self.room_for(width, height)).map_err(damaged)?;
        } else {
            self.pixels = DynamicImage::from_decoder(decoder).map_err(damaged)?.into_rgb8().into_raw();
        }
        Ok((width, height))
    }

    fn decode_rare_tiff(&mut self, bytes: &[u8]) -> Result<(u32, u32)> {
        let (width, height) = rare_tiff::size(Cursor::new(bytes)).map_err(damaged)?;
        check_size(width, height)?;
        let pixels = rare_tiff::decode(bytes, MAX_BYTES as usize).map_err(damaged)?;
        ensure!(pixels.len() == width as usize * height as usize, damaged("it has too few pixels"));
        self.pixels = pixels.into_flattened();
        Ok((width, height))
    }

    fn room_for(&mut self, width: u32, height: u32) -> &mut [u8] {
        let length = width as usize * height as usize * 3;
        if self.pixels.len() < length {
            self.pixels = vec![0; length];
        }
        &mut self.pixels[..length]
    }
}

/// By content, since many a `.jpg` is a PNG.
pub fn recognise(start: &[u8]) -> Result<(ImageFormat, &'static str)> {
    ensure!(!start.is_empty(), "the file is empty");
    Ok(match image::guess_format(start) {
        Ok(format @ ImageFormat::Jpeg) => (format, "JPEG"),
        Ok(format @ ImageFormat::Png) => (format, "PNG"),
        Ok(format @ ImageFormat::WebP) => (format, "WebP"),
        Ok(format @ ImageFormat::Bmp) => (format, "BMP"),
        Ok(format @ ImageFormat::Tiff) => (format, "TIFF"),
        Ok(format @ ImageFormat::Gif) => (format, "GIF"),
        Ok(format @ ImageFormat::Pnm) => (format, "PPM"),
        // BigTIFF, which the image crate reads but does not recognise.
        _ if start.starts_with(b"II+\0") || start.starts_with(b"MM\0+") => (ImageFormat::Tiff, "TIFF"),
        _ => bail!("not a JPEG, PNG, WebP, BMP, TIFF, GIF or PPM image"),
    })
}

/// Refuses a size that a damaged header claims, before memory is taken for it.
pub fn check_size(width: u32, height: u32) -> Result<()> {
    let pixels = u64::from(width) * u64::from(height);
    ensure!(pixels > 0, "the image has no pixels");
    ensure!(pixels <= MAX_PIXELS, "{width}x{height} is over the limit of {} million pixels", MAX_PIXELS / 1_000_000);
    Ok(())
}

/// The decoder would fill in the missing part of a JPEG. Pillow refuses such a file, and so do we.
fn check_complete(scans: &[u8]) -> Result<()> {
    const END_OF_IMAGE: [u8; 2] = [0xFF, 0xD9];
    ensure!(scans.windows(2).rev().any(|pair| pair == END_OF_IMAGE), "the file is cut short");
    Ok(())
}

fn jpeg_decoder<T: ZByteReaderTrait>(source: T) -> JpegDecoder<T> {
    // Strict mode refuses harmless oddities that cameras write and libjpeg accepts.
    let options = DecoderOptions::default().set_strict_mode(false).jpeg_set_out_colorspace(ColorSpace::RGB);
    JpegDecoder::new_with_options(source, options.set_max_width(u16::MAX.into()).set_max_height(u16::MAX.into()))
}

/// Fills `output` from the top of the image. False if this file cannot be read row by row.
fn read_rows(mut decoder: JpegDecoder<ZCursor<&[u8]>>, mut output: &mut [u8], row_bytes: usize) -> bool {
    let mut scanlines = decoder.scanline_output();
    while !output.is_empty() {
        match scanlines.read_scanlines(output, row_bytes) {
            Ok(ScanlineReadStatus::RowsProcessed { rows }) if rows > 0 => output = &mut output[rows * row_bytes..],
            _ => return false,
        }
    }
    true
}

fn jpeg_size<T: ZByteReaderTrait>(decoder: &mut JpegDecoder<T>) -> Result<(u32, u32)> {
    decoder.decode_headers().map_err(damaged)?;
    let info = decoder.info().context("the image has no header")?;
    Ok((info.width.into(), info.height.into()))
}

fn general_decoder<'a>(source: impl BufRead + Seek + 'a, format: ImageFormat) -> Result<impl ImageDecoder + 'a> {
    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_BYTES);
    let mut reader = ImageReader::with_format(source, format);
    reader.limits(limits);
    reader.into_decoder().map_err(damaged)
}

fn damaged(error: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("cannot be decoded: {}", error.to_string().lines().next().unwrap_or_default().trim_matches('"'))
}

/// A file that trips a decoder up is one more broken file.
fn without_panic<T>(decode: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(decode)).unwrap_or_else(|_| Err(damaged("the decoder gave up")))
}
