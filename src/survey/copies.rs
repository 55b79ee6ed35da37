//! Old files against fresh copies of them. This is the only part of a survey that writes.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use tempfile::TempDir;

use super::clock::Deadline;
use super::inventory::SizedFile;
use super::meter::Meter;
use super::plan::{self, Piece, Plan};
use crate::recording::survey::{Copies, Order, Storage};
use crate::samplers::{mount, page_cache};
use crate::units;

const MOST_BYTES: u64 = 256_000_000;
/// Deleting a file can take milliseconds, and cleaning up must be quick after Ctrl-C.
const MOST_FILES: usize = 1000;
/// Left free, so that a survey never fills a disk.
const RESERVE_BYTES: u64 = 100_000_000;
/// What even the smallest file takes on most file systems.
const CLUSTER_BYTES: u64 = 4096;

/// A private folder that is removed with all its content when this is dropped.
pub struct Scratch {
    folder: TempDir,
    parent: PathBuf,
}

impl Scratch {
    pub fn create(parent: &Path) -> anyhow::Result<Self> {
        // Hidden, so that the listing passes over it if it is inside the data.
        let folder = tempfile::Builder::new().prefix(".stallcheck-").tempdir_in(parent);
        let folder = folder.map_err(|error| error.kind()).or_else(|kind| {
            bail!("cannot write in {} ({kind}): give --scratch an existing folder that you may write", parent.display())
        })?;
        Ok(Self { folder, parent: parent.to_owned() })
    }

    pub fn check_space(&self, plan: &Plan, is_packed: bool) -> anyhow::Result<()> {
        let bytes: u64 = originals(plan, is_packed).iter().map(|piece| piece.bytes() + CLUSTER_BYTES).sum();
        let needed = if is_packed { bytes } else { 2 * bytes } + RESERVE_BYTES;
        let parent = self.parent.display();
        let free = mount::free_bytes(self.folder.path())
            .with_context(|| format!("cannot tell the free space in {parent}: give --scratch a local folder"))?;
        if free < needed {
            let [free, needed] = [free, needed].map(|bytes| units::bytes(bytes as f64));
            bail!("{parent} has {free} free and the copies need {needed}: make room, or give --scratch another folder");
        }
        Ok(())
    }

    /// Copies for up to `time`, then reads originals, copies and shards for about `time` each.
    pub fn compare(
        &self,
        plan: &Plan,
        storage: &Storage,
        time: Duration,
        deadline: Deadline,
    ) -> Result<Copies, String> {
        deadline.check()?;
        if let Some(reason) = page_cache::why_always_cached(self.folder.path()) {
            return Err(format!("in the scratch folder, {reason}"));
        }
        let best = storage.best_pass().ok_or("the originals could not be read uncached")?;
        let readers = if storage.packed { 1 } else { best.readers as usize };
        let mut written = self
            .write(originals(plan, storage.packed), storage.packed, readers, deadline.within(time))
            .map_err(|error| format!("writing in the scratch folder failed: {error}"))?;

        let mut meter = Meter::new(time, deadline);
        let mut rate = |pieces: &mut [Piece]| {
            let pass = meter.pass(pieces, Order::Shuffled, readers)?;
            Ok::<_, String>(pass.bytes_per_second)
        };
        let original_bytes_per_second = rate(&mut written.originals)?;
        let (fresh_bytes_per_second, sharded_bytes_per_second) = if storage.packed {
            (rate(&mut plan::consecutive(&written.shards))?, None)
        } else {
            // In the order of writing they would be neighbours on the disk, which the originals are not.
            fastrand::shuffle(&mut written.copies);
            let mut whole = |files: &[SizedFile]| rate(&mut files.iter().map(Piece::whole).collect::<Vec<_>>());
            (whole(&written.copies)?, Some(whole(&written.shards)?))
        };
        let same_disk = storage.mount.as_ref().zip(mount::of(self.folder.path())).is_some_and(|(data, scratch)| {
            data.mount_point == scratch.mount_point || data.device.is_some() && data.device == scratch.device
        });
        Ok(Copies { same_disk, original_bytes_per_second, fresh_bytes_per_second, sharded_bytes_per_second })
    }

    /// Goes through memory, because the system's own copy may only share the old blocks.
    fn write<'a>(
        &self,
        pieces: Vec<Piece<'a>>,
        is_packed: bool,
        shards: usize,
        deadline: Deadline,
    ) -> io::Result<Written<'a>> {
        let mut written = Written::default();
        for piece in pieces {
            let Some(content) = content_of(&piece).ok().filter(|content| !content.is_empty()) else { continue };
            let index = written.originals.len();
            let new_file = |name| SizedFile { path: self.folder.path().join(format!("{name}-{index}")), bytes: 0 };
            if index < shards {
                written.shards.push(new_file("shard"));
            }
            append(&mut written.shards[index % shards], &content)?;
            if !is_packed {
                written.copies.push(new_file("copy"));
                append(&mut written.copies[index], &content)?;
            }
            written.originals.push(piece);
            if deadline.has_passed() {
                break;
            }
        }
        Ok(written)
    }
}

#[derive(Default)]
struct Written<'a> {
    originals: Vec<Piece<'a>>,
    copies: Vec<SizedFile>,
    /// One for each reader.
    shards: Vec<SizedFile>,
}

fn originals<'a>(plan: &Plan<'a>, is_packed: bool) -> Vec<Piece<'a>> {
    plan::up_to(MOST_BYTES, if is_packed { &plan.in_order } else { &plan.shuffled }.iter().take(MOST_FILES).cloned())
}

fn content_of(piece: &Piece) -> io::Result<Vec<u8>> {
    let mut file = File::open(piece.path)?;
    file.seek(SeekFrom::Start(piece.range.start))?;
    let mut content = Vec::with_capacity(piece.bytes() as usize);
    file.take(piece.bytes()).read_to_end(&mut content)?;
    Ok(content)
}

fn append(file: &mut SizedFile, content: &[u8]) -> io::Result<()> {
    file.bytes += content.len() as u64;
    File::options().create(true).append(true).open(&file.path)?.write_all(content)
}
