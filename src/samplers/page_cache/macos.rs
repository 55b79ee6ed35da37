use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use rustix::mm::{MsyncFlags, msync};

use super::Extent;
use super::mapping::{Mapping, resident_share};

/// Always fails: `F_NOCACHE` keeps pages out of the cache, but still serves those that are in it.
pub fn open_direct(_path: &Path) -> io::Result<File> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "macOS cannot read past its cache"))
}

/// Makes reads through `file` fetch what they ask for and no more.
pub fn disable_read_ahead(file: &File) {
    // SAFETY: the descriptor is open, and the call takes no pointers.
    unsafe { libc::fcntl(file.as_raw_fd(), libc::F_RDAHEAD, 0) };
}

pub(super) fn cached_share(extent: Extent) -> Result<Option<f64>, String> {
    resident_share(&extent.file, &extent.range).map(Some).map_err(|error| error.to_string())
}

/// Gives the share that is still cached.
pub(super) fn evict(extent: Extent) -> Result<Option<f64>, String> {
    let range = extent.range.start..extent.range.end.min(extent.file_bytes);
    let mapping = Mapping::new(&extent.file, range).map_err(|error| error.to_string())?;
    // SAFETY: the range is mapped, and nothing reads through it.
    unsafe { msync(mapping.address, mapping.length, MsyncFlags::SYNC | MsyncFlags::INVALIDATE) }
        .map_err(|error| error.to_string())?;
    drop(mapping);
    cached_share(extent)
}
