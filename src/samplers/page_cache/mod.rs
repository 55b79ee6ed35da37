//! Which files the operating system holds in memory, and making it forget chosen ones.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::mount::{self, StorageKind};
use crate::units;

#[cfg(target_os = "linux")]
mod linux;
#[cfg(all(unix, not(target_os = "linux")))]
mod macos;
#[cfg(unix)]
mod mapping;
#[cfg(windows)]
mod windows;

#[cfg(target_os = "linux")]
use linux as platform;
#[cfg(all(unix, not(target_os = "linux")))]
use macos as platform;
#[cfg(windows)]
use windows as platform;

pub use platform::{disable_read_ahead, open_direct};

/// Buffers, offsets and lengths for [`open_direct`] must be multiples of this, the largest sector in common use.
pub const DIRECT_ALIGNMENT: usize = 4096;

/// Stray pages that survive an eviction change a read rate by no more than this.
const TOLERATED_SHARE: f64 = 0.02;
/// Where the cache can only be probed by reading, a miss costs a seek: about a second in all on a hard disk.
const PROBES: usize = 128;

/// The share of these files' bytes that is in memory. Files that cannot be opened are left out.
pub fn cached_share(paths: &[PathBuf]) -> Result<f64, String> {
    cached_share_of_ranges(&whole_files(paths), PROBES)
}

/// As [`cached_share`] for parts of files, with at most about `probes` reads.
pub fn cached_share_of_ranges(ranges: &[(&Path, Range<u64>)], probes: usize) -> Result<f64, String> {
    match ranges.first().and_then(|(path, _)| hidden_cache(path)) {
        Some(reason) => Err(reason.to_owned()),
        None => weighted_share(ranges, probes, platform::cached_share),
    }
}

/// Drops these files, and no others, from memory, and confirms that they went.
pub fn evict(paths: &[PathBuf]) -> Result<(), String> {
    match paths.first().and_then(|path| why_always_cached(path)) {
        Some(reason) => Err(reason.to_owned()),
        None => evict_ranges(&whole_files(paths), PROBES),
    }
}

/// As [`evict`] for parts of files, with at most about `probes` reads to confirm it. Ask [`why_always_cached`] first.
pub fn evict_ranges(ranges: &[(&Path, Range<u64>)], probes: usize) -> Result<(), String> {
    let left = weighted_share(ranges, probes, platform::evict)
        .map_err(|reason| format!("could not confirm that the files left the cache: {reason}"))?;
    if left > TOLERATED_SHARE {
        return Err(format!("{} of the data stayed in the cache: a running program may map it", units::percent(left)));
    }
    Ok(())
}

/// Why neither eviction nor direct reading reaches a disk at `path`, if that is so.
pub fn why_always_cached(path: &Path) -> Option<&'static str> {
    let in_memory = mount::of(path)?.kind == StorageKind::Memory;
    if in_memory { Some("the files are on a RAM disk, so they are always in memory") } else { hidden_cache(path) }
}

fn hidden_cache(path: &Path) -> Option<&'static str> {
    match mount::of(path)?.file_system.as_str() {
        "zfs" => Some("ZFS keeps a cache of its own, which cannot be inspected or emptied file by file"),
        "gpfs" => Some("GPFS keeps a cache of its own, which cannot be inspected or emptied file by file"),
        _ => None,
    }
}

fn whole_files(paths: &[PathBuf]) -> Vec<(&Path, Range<u64>)> {
    paths.iter().map(|path| (path.as_path(), 0..u64::MAX)).collect()
}

/// An open regular file, and a range in it that is not empty.
#[cfg_attr(windows, allow(dead_code))]
struct Extent<'a> {
    #[cfg_attr(unix, allow(dead_code))]
    path: &'a Path,
    file: File,
    range: Range<u64>,
    file_bytes: u64,
    /// How many reads may be spent on finding out whether it is cached.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    probes: usize,
}

impl<'a> Extent<'a> {
    fn open(path: &'a Path, range: &Range<u64>, probes: usize) -> io::Result<Option<Self>> {
        // Checked first, because opening a named pipe would block.
        let status = path.metadata()?;
        let range = range.start..range.end.min(status.len());
        if !status.is_file() || range.is_empty() {
            return Ok(None);
        }
        Ok(Some(Self { path, file: File::open(path)?, range, file_bytes: status.len(), probes }))
    }
}

/// The mean by size of `share_of`, which gives `None` for an extent that it would have had to probe and might not.
fn weighted_share(
    ranges: &[(&Path, Range<u64>)],
    probes: usize,
    share_of: fn(Extent) -> Result<Option<f64>, String>,
) -> Result<f64, String> {
    let probes = probes.max(1);
    let (mut cached, mut total) = (0.0, 0.0);
    let (mut unopened, mut unknown) = (None, None);
    for (index, (path, range)) in ranges.iter().enumerate() {
        let is_probed = total == 0.0 || index % ranges.len().div_ceil(probes) == 0;
        let probes = if is_probed { probes.div_ceil(ranges.len()) } else { 0 };
        let extent = match Extent::open(path, range, probes) {
            Ok(Some(extent)) => extent,
            Ok(None) => continue,
            Err(error) => {
                unopened = Some(format!("the files cannot be opened: {error}"));
                continue;
            }
        };
        let bytes = (extent.range.end - extent.range.start) as f64;
        // Carries on after a failure, so that an eviction that cannot be confirmed still reaches every file.
        match share_of(extent) {
            Ok(Some(share)) => (cached, total) = (cached + share * bytes, total + bytes),
            Ok(None) => {}
            Err(reason) => unknown = Some(reason),
        }
    }
    match unknown {
        Some(reason) => Err(reason),
        None if total == 0.0 => Err(unopened.unwrap_or_else(|| "the files hold no data".to_owned())),
        None => Ok(cached / total),
    }
}
