//! Writes a WAV file back at a lower sample rate, with the channels and the kind of sample that it had.

use std::io::Cursor;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hound::{SampleFormat, WavReader, WavSpec, WavWriter};
use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Fft, FixedSync, Resampler, WindowFunction};

const EXTENSIONS: [&str; 11] = ["wav", "wave", "flac", "mp3", "ogg", "opus", "m4a", "aac", "aif", "aiff", "sph"];
/// Frames. A filter this long keeps all but the top few percent of the band.
const FILTER: usize = 4096;
/// A header that claims more is damaged, and the filter's length grows with it.
const HIGHEST_RATE: u32 = 1_000_000;

const NOT_PLAIN: &str = "it is not a plain WAV file of 8 to 32 bits";

#[derive(Clone, Copy)]
pub struct Header {
    pub rate: u32,
    frames: u32,
    channels: u16,
}

impl Header {
    /// For its samples before and after, as floats.
    pub fn memory(self) -> u64 {
        2 * 4 * u64::from(self.frames) * u64::from(self.channels)
    }
}

pub fn is_audio(name: &Path) -> bool {
    let is_attributes = name.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"._"));
    !is_attributes
        && name.extension().is_some_and(|found| EXTENSIONS.iter().any(|known| found.eq_ignore_ascii_case(known)))
}

/// `None` unless it is a WAV file that holds as many samples as it claims.
pub fn header(path: &Path) -> Option<Header> {
    let reader = is_audio(path).then(|| WavReader::open(path).ok())??;
    let header =
        Header { rate: reader.spec().sample_rate, frames: reader.duration(), channels: reader.spec().channels };
    (u64::from(reader.len()) <= path.metadata().ok()?.len()).then_some(header)
}

/// `None` if its rate is no higher.
pub fn resample(bytes: &[u8], rate: u32) -> Result<Option<Vec<u8>>> {
    let mut reader = WavReader::new(bytes).context(NOT_PLAIN)?;
    let spec = reader.spec();
    if spec.sample_rate <= rate {
        return Ok(None);
    }
    ensure!(spec.sample_rate <= HIGHEST_RATE, "it claims a sample rate of {}", spec.sample_rate);
    let samples: hound::Result<Vec<f32>> = match spec.sample_format {
        SampleFormat::Float => reader.samples().collect(),
        SampleFormat::Int => reader.samples::<i32>().map(|sample| Ok(sample? as f32)).collect(),
    };
    let (samples, rest) = (samples.context(NOT_PLAIN)?, reader.into_inner());
    // The reader would take the wrong end of a padded sample, and trusts a length that a recorder never filled in.
    let read = WavReader::new(bytes)?.into_inner().len() - rest.len();
    ensure!(8 * read == samples.len() * usize::from(spec.bits_per_sample), NOT_PLAIN);
    let mut next_chunk = rest.iter().skip(read % 2).take(4);
    let is_whole = rest.len() <= 1 || (read > 0 && next_chunk.all(|byte| (b' '..=b'~').contains(byte)));
    ensure!(is_whole, "it is longer than its header says");
    let (from, to, channels) = (spec.sample_rate as usize, rate as usize, usize::from(spec.channels));
    // With an odd length on either side, the result would be shifted by a part of a sample.
    let length = FILTER.next_multiple_of(2 * from / num_integer::gcd(from, to));
    let mut resampler =
        Fft::new_custom(from, to, length, 1, channels, WindowFunction::BlackmanHarris2, FixedSync::Both)?;
    let frames = samples.len() / channels;
    let mut resampled =
        resampler.process_all(&InterleavedSlice::new(&samples, channels, frames)?, frames, None)?.take_data();
    // In floating point, a whole number of frames may have been rounded up.
    resampled.truncate((frames * to).div_ceil(from) * channels);
    write(&resampled, WavSpec { sample_rate: rate, ..spec }).map(Some)
}

fn write(samples: &[f32], spec: WavSpec) -> Result<Vec<u8>> {
    let (mut file, limit) = (Cursor::new(Vec::new()), 2f64.powi(i32::from(spec.bits_per_sample) - 1));
    let mut writer = WavWriter::new(&mut file, spec)?;
    for &sample in samples {
        match spec.sample_format {
            SampleFormat::Float => writer.write_sample(sample)?,
            SampleFormat::Int => writer.write_sample(f64::from(sample).round().clamp(-limit, limit - 1.0) as i32)?,
        }
    }
    writer.finalize()?;
    Ok(file.into_inner())
}
