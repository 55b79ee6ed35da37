use std::fs::{File, OpenOptions};
use std::io::{self, IoSliceMut};
use std::num::NonZeroU64;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::{Advice, fadvise};
use rustix::io::{Errno, ReadWriteFlags, preadv2};

use super::Extent;
use super::mapping::resident_share;

/// Opens a file for reads that go past the cache.
pub fn open_direct(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).custom_flags(libc::O_DIRECT).open(path)
}

/// Makes reads through `file` fetch what they ask for and no more.
pub fn disable_read_ahead(file: &File) {
    let _ = fadvise(file, 0, None, Advice::Random);
}

pub(super) fn cached_share(extent: Extent) -> Result<Option<f64>, String> {
    inspect(&extent)
}

/// Gives the share that is still cached.
pub(super) fn evict(extent: Extent) -> Result<Option<f64>, String> {
    // Only whole pages go, so a range that reaches the end of the file is left open-ended.
    let Range { start, end } = extent.range;
    let length = NonZeroU64::new(end - start).filter(|_| end < extent.file_bytes);
    let drop_pages = || fadvise(&extent.file, start, length, Advice::DontNeed).map_err(|error| error.to_string());

    // Pages that are not yet written out cannot go. This waits for them, without the disk flush of `fsync`.
    let flags = libc::SYNC_FILE_RANGE_WAIT_BEFORE | libc::SYNC_FILE_RANGE_WRITE | libc::SYNC_FILE_RANGE_WAIT_AFTER;
    // SAFETY: the descriptor is open, and the call takes no pointers.
    unsafe { libc::sync_file_range(extent.file.as_raw_fd(), 0, 0, flags) };
    drop_pages()?;
    let left = inspect(&extent)?;
    if left.is_none_or(|share| share == 0.0) {
        return Ok(left);
    }
    // An overlay passes on only a real sync.
    let _ = extent.file.sync_data();
    drop_pages()?;
    inspect(&extent)
}

fn inspect(extent: &Extent) -> Result<Option<f64>, String> {
    // For a file that is neither ours nor writable, `mincore` calls every page resident, even one far past the end.
    let past_the_end = extent.file_bytes + (1 << 30);
    let is_truthful = resident_share(&extent.file, &(past_the_end..past_the_end + 1)).is_ok_and(|share| share == 0.0);
    if is_truthful {
        return resident_share(&extent.file, &extent.range).map(Some).map_err(|error| error.to_string());
    }
    if extent.probes == 0 {
        return Ok(None);
    }
    probe(extent).map(Some).map_err(|_| "this file system does not tell this user what is cached".to_owned())
}

/// Tries evenly spaced pages with reads that fail rather than wait for the disk.
fn probe(Extent { file, range, probes, .. }: &Extent) -> io::Result<f64> {
    let page = rustix::param::page_size() as u64;
    let pages = (range.end - range.start).div_ceil(page);
    let probes = pages.min(*probes as u64);
    disable_read_ahead(file);
    let mut hits = 0;
    for index in 0..probes {
        let offset = (range.start / page + pages * (2 * index + 1) / (2 * probes)) * page;
        let blocks_before = blocks_fetched();
        let is_ready = match preadv2(file, &mut [IoSliceMut::new(&mut [0])], offset, ReadWriteFlags::NOWAIT) {
            Ok(bytes) => bytes > 0,
            Err(Errno::AGAIN) => false,
            Err(error) => return Err(error.into()),
        };
        if blocks_fetched() > blocks_before {
            // Some kernels fetch the missing page all the same, and a fast disk may even be in time. Undo that.
            file.read_at(&mut [0], offset)?;
            fadvise(file, offset, NonZeroU64::new(page), Advice::DontNeed)?;
        } else if is_ready {
            hits += 1;
        }
    }
    Ok(f64::from(hits) / probes as f64)
}

/// How many blocks this thread has asked of storage.
fn blocks_fetched() -> libc::c_long {
    // SAFETY: `rusage` is plain numbers, and the pointer is valid for the call.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        usage.ru_inblock
    }
}

#[cfg(test)]
mod tests {
    use super::super::{cached_share, evict, why_always_cached};
    use super::*;

    #[test]
    fn eviction_takes_only_the_named_file_and_probing_agrees_with_mincore() {
        // Beside the test binary, since the temporary folder may be a RAM disk.
        let folder = tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
        let [evicted, kept] = ["evicted", "kept"].map(|name| [folder.path().join(name)]);
        for [path] in [&evicted, &kept] {
            std::fs::write(path, vec![1; 1_000_001]).unwrap();
        }
        if let Some(reason) = why_always_cached(folder.path()) {
            assert_eq!(evict(&evicted), Err(reason.to_owned()));
            return;
        }
        assert_eq!(evict(&evicted), Ok(()));

        for (paths, share) in [(&evicted, 0.0), (&kept, 1.0)] {
            // Not every file system has reads that do not wait.
            if let Ok(probed) = probe(&Extent::open(&paths[0], &(0..u64::MAX), 16).unwrap().unwrap()) {
                assert_eq!(probed, share);
            }
            assert_eq!(cached_share(paths), Ok(share));
        }
    }

    #[test]
    fn nothing_to_inspect_is_a_reason_and_not_zero() {
        assert!(cached_share(&[]).unwrap_err().contains("no data"));
        assert!(evict(&["no such file".into()]).unwrap_err().contains("cannot be opened"));
    }
}
