//! Keeps the files in flight within the memory that there is.

use std::num::NonZero;
use std::path::Path;
use std::sync::{PoisonError, RwLock};
use std::thread;

use anyhow::{Result, ensure};
use image::{ImageDecoder, ImageReader};

use crate::images::decode::{Header, MAX_PIXELS};
use crate::units::bytes;

/// An image that needs more is worked on alone.
const LARGE_BYTES: u64 = 128 << 20;
/// For a decoder's tables, and the rows between the two passes of the filter.
const OVERHEAD: f64 = 1.25;

#[derive(Default)]
pub struct Memory(RwLock<()>);

impl Memory {
    /// Running out in the midst of the work would abort the process, so it asks for the memory first.
    pub fn with_room_for<T>(&self, path: &Path, decoded: Option<u64>, work: impl FnOnce() -> T) -> Result<T> {
        let needed = path.metadata().map_or(0, |file| file.len()) + decoded.unwrap_or(0);
        let threads = thread::available_parallelism().map_or(1, NonZero::get) as u64;
        if needed <= LARGE_BYTES {
            let _beside_others = self.0.read().unwrap_or_else(PoisonError::into_inner);
            if can_allocate(needed * threads) {
                return Ok(work());
            }
        }
        let _alone = self.0.write().unwrap_or_else(PoisonError::into_inner);
        ensure!(
            can_allocate(needed) && (needed <= LARGE_BYTES || container_limit().is_none_or(|limit| needed < limit)),
            "there is not enough memory for {}, which needs about {}: allow more, and run the same command again to resume",
            path.display(),
            bytes(needed as f64)
        );
        Ok(work())
    }
}

pub fn to_decode(path: &Path, header: Header) -> u64 {
    let pixels = u64::from(header.width) * u64::from(header.height);
    let decoder = || ImageReader::open(path).ok()?.with_guessed_format().ok()?.into_decoder().ok();
    let decoded = || decoder().map_or(4 * pixels, |decoder| decoder.total_bytes());
    let needed = match header.format {
        _ if pixels > MAX_PIXELS => 0,
        // A progressive one has all its coefficients in memory, at two bytes each.
        "JPEG" => 7 * pixels,
        "PNG" => decoded(),
        _ => 2 * decoded(),
    };
    (OVERHEAD * needed as f64) as u64
}

fn can_allocate(bytes: u64) -> bool {
    let mut room = Vec::<u8>::new();
    let is_granted = usize::try_from(bytes).is_ok_and(|bytes| room.try_reserve_exact(bytes).is_ok());
    // Or the compiler would leave the allocation out.
    std::hint::black_box(&mut room);
    is_granted
}

/// A container grants any amount, and kills the process that uses it.
fn container_limit() -> Option<u64> {
    let mut system = sysinfo::System::new().ok()?;
    system.refresh_memory();
    system.cgroup_limits().map(|limits| limits.total_memory)
}
