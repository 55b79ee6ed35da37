//! Asks about a file's pages through a mapping that is never touched, so that asking reads nothing.

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::ops::Range;

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use rustix::param::page_size;

/// A larger file is judged by this many evenly spaced windows, so that a terabyte takes no longer than a gigabyte.
const WINDOWS: u64 = 256;
const WINDOW_BYTES: u64 = 4 << 20;

pub struct Mapping {
    pub address: *mut c_void,
    pub length: usize,
}

impl Mapping {
    pub fn new(file: &File, range: Range<u64>) -> io::Result<Self> {
        let start = range.start - range.start % page_size() as u64;
        let length = usize::try_from(range.end - start).map_err(io::Error::other)?;
        // SAFETY: the kernel chooses the address, and nothing reads through it.
        let address = unsafe { mmap(std::ptr::null_mut(), length, ProtFlags::READ, MapFlags::SHARED, file, start)? };
        Ok(Self { address, length })
    }

    fn resident_share(&self) -> io::Result<f64> {
        let mut pages = vec![0u8; self.length.div_ceil(page_size())];
        // SAFETY: the range is mapped, and `pages` has a byte for each page of it.
        if unsafe { libc::mincore(self.address, self.length, pages.as_mut_ptr().cast()) } != 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(pages.iter().filter(|&&page| page & 1 == 1).count() as f64 / pages.len() as f64)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: `new` mapped exactly this range, and nothing borrows from it.
        let _ = unsafe { munmap(self.address, self.length) };
    }
}

/// The share of `range` that `mincore` calls resident.
pub fn resident_share(file: &File, range: &Range<u64>) -> io::Result<f64> {
    let length = range.end - range.start;
    if length <= WINDOWS * WINDOW_BYTES {
        return Mapping::new(file, range.clone())?.resident_share();
    }
    let starts = (0..WINDOWS).map(|window| range.start + length / WINDOWS * window);
    let shares = starts.map(|start| Mapping::new(file, start..start + WINDOW_BYTES)?.resident_share());
    Ok(shares.sum::<io::Result<f64>>()? / WINDOWS as f64)
}
