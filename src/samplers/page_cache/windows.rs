use std::fs::{File, OpenOptions};
use std::io;
use std::os::windows::fs::OpenOptionsExt;
use std::path::Path;

use super::Extent;

const FILE_FLAG_NO_BUFFERING: u32 = 0x2000_0000;
const UNKNOWABLE: &str = "Windows does not tell which files are cached";

/// Opens a file for reads that go past the cache.
pub fn open_direct(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).custom_flags(FILE_FLAG_NO_BUFFERING).open(path)
}

/// Nothing to do: uncached reads on Windows are direct, and those have no read-ahead.
pub fn disable_read_ahead(_file: &File) {}

pub(super) fn cached_share(_extent: Extent) -> Result<Option<f64>, String> {
    Err(UNKNOWABLE.to_owned())
}

/// Opening a file unbuffered drops it from the cache, unless it is open elsewhere. Nothing can confirm that.
pub(super) fn evict(Extent { path, file, .. }: Extent) -> Result<Option<f64>, String> {
    drop(file);
    open_direct(path).map_err(|error| error.to_string())?;
    Err(UNKNOWABLE.to_owned())
}
