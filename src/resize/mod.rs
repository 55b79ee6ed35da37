//! Makes a copy of a data set with its images scaled down or its audio resampled, where such a copy is right.

mod audio;
mod destination;
mod formats;
mod journal;
mod labels;
mod masks;
mod memory;
mod raster;
mod resume;
pub mod sample;
mod sizes;
mod source;
mod survey;
mod target;
mod threads;

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result};

use crate::images::decode;
use destination::Destination;
use journal::Journal;
use labels::Labels;
use masks::{Hints, Named};
use memory::Memory;
use raster::{Goal, Size};
use sizes::Sizes;
use source::{Entry, Source};
pub use survey::Doubts;
pub use target::Target;
use threads::Threads;

/// A large file is copied in pieces of this size, and Ctrl-C is noticed between them.
const PIECE_BYTES: u64 = 16 << 20;

#[derive(Debug)]
pub struct Options {
    pub source: PathBuf,
    pub destination: PathBuf,
    pub target: Target,
    /// Whether to make the copy although some labels may not fit it.
    pub allows_unscaled: bool,
}

pub enum Event<'a> {
    /// The folders were accepted, and work starts on this many files.
    Began {
        files: u64,
    },
    Finished {
        file: &'a Path,
        outcome: FileResult,
        bytes: u64,
    },
    /// This image was put back at its full size, since it belongs to one that cannot be resized.
    Restored(&'a Path),
}

pub enum FileResult {
    Resized,
    SmallEnough,
    LabelsScaled,
    OfAnotherKind,
    /// It is corrupt, or of a kind that cannot be written back. It was copied as it is.
    Unchanged(anyhow::Error),
    AlreadyThere,
    /// Nothing that a loader could read, such as a link to nowhere.
    LeftOut(&'static str),
    Unreadable(anyhow::Error),
}

/// Gives the files that may not fit the copy. If there are any, it writes nothing unless they are allowed.
///
/// Returns early, and without an error, once `interrupted` is set.
pub fn run(options: &Options, tell: &(dyn Fn(Event) + Sync), interrupted: &AtomicBool) -> Result<Doubts> {
    let (target, threads) = (options.target, Threads { interrupted });
    let destination = Destination::locate(&options.destination)?;
    let source = Source::open(&options.source, &destination)?;
    let survey::Survey { files, sizes, doubts } = survey::take(&source, target, &threads)?;
    if doubts.count > 0 && !options.allows_unscaled {
        return Ok(doubts);
    }
    let (journal, memory) = (Journal::beside(&destination.real, target), Memory::default());
    let job = Job { source: &source, destination: &destination, target, sizes, journal, memory, threads };
    let stale = resume::check(&job)?;
    if job.threads.are_interrupted() {
        return Ok(doubts);
    }
    let _lock = destination.claim()?;
    tell(Event::Began { files });
    // Images come first, since the labels depend on which of them keep their size.
    for shrinks in [true, false] {
        job.threads.work_through(source.walk(), |entry| {
            let (name, (outcome, bytes)) = match entry? {
                Entry::Folder(name) if shrinks => return destination.make_folder(&name),
                Entry::Skipped(name, outcome) if shrinks => (name, (outcome, 0)),
                Entry::File(name) if target.applies_to(&name) == shrinks => {
                    (name.clone(), job.carry_over(&name, &stale)?)
                }
                _ => return Ok(()),
            };
            tell(Event::Finished { file: &source.path(&name), outcome, bytes });
            Ok(())
        })?;
    }
    job.restore_partners(tell)?;
    if !job.threads.are_interrupted() {
        job.journal.remove();
    }
    Ok(doubts)
}

/// `None` unless it is an image with a sound header.
fn header_size(path: &Path) -> Option<Size> {
    let header = formats::is_image(path).then(|| decode::header(path).ok())??;
    (header.width > 0 && header.height > 0).then_some(Size { width: header.width, height: header.height })
}

struct Job<'a> {
    source: &'a Source<'a>,
    destination: &'a Destination,
    target: Target,
    sizes: Sizes,
    journal: Journal,
    memory: Memory,
    threads: Threads<'a>,
}

struct Shrunk {
    original: Vec<u8>,
    smaller: Vec<u8>,
}

impl Job<'_> {
    /// Gives the size of the copy too. An error is one of writing or of memory, which the next file may meet as well.
    fn carry_over(&self, name: &Path, stale: &HashSet<PathBuf>) -> Result<(FileResult, u64)> {
        if let (Ok(copy), false) = (self.destination.path(name).metadata(), stale.contains(name)) {
            return Ok((FileResult::AlreadyThere, copy.len()));
        }
        let write = |content: &[u8]| self.destination.write(name, |copy| io::copy(&mut &content[..], copy));
        let outcome = match self.target.applies_to(name).then(|| self.shrink(name)).transpose()? {
            Some(Ok(Some(Shrunk { original, smaller }))) => {
                self.journal.add(name, &original, &smaller);
                return Ok((FileResult::Resized, write(&smaller)?));
            }
            Some(Ok(None)) => FileResult::SmallEnough,
            Some(Err(reason)) => FileResult::Unchanged(reason),
            None => match self.labels(name) {
                Labels::Scaled(scaled) => return Ok((FileResult::LabelsScaled, write(&scaled)?)),
                _ => FileResult::OfAnotherKind,
            },
        };
        Ok(match File::open(self.source.path(name)) {
            Ok(file) => (outcome, self.destination.write(name, |copy| self.copy(&file, copy))?),
            Err(error) => (FileResult::Unreadable(error.into()), 0),
        })
    }

    fn labels(&self, name: &Path) -> Labels {
        let is_judged = self.sizes.any_shrinks() && !survey::is_in_tools_folder(name);
        is_judged
            .then(|| labels::judge(&self.source.path(name), &self.sizes).ok())
            .flatten()
            .unwrap_or(Labels::StillFit)
    }

    /// The inner error says why it cannot be resized, and `None` that it is small enough.
    fn shrink(&self, name: &Path) -> Result<Result<Option<Shrunk>>> {
        let path = self.source.path(name);
        let short_side = match self.target {
            Target::ShortSide(short_side) => short_side,
            Target::SampleRate(rate) => {
                let decoded = audio::header(&path).map(audio::Header::memory);
                return self.shrink_with(&path, decoded, |original| audio::resample(original, rate));
            }
        };
        let header = decode::header(&path).ok();
        let size = header.map(|header| Size { width: header.width, height: header.height });
        let has_partner = self.sizes.of_subject(name).iter().any(|(own, images)| Some(*own) == size && *images > 1);
        // The folder that was given may itself be the one called `masks`.
        let hints = Hints { named: Named::of(&self.source.real.join(name)), has_partner };
        let decoded = header.map(|header| memory::to_decode(&path, header));
        let shrunk =
            self.shrink_with(&path, decoded, |original| formats::shrink(original, Goal { short_side, hints }))?;
        if let Some(size) = size.filter(|size| shrunk.is_err() && size.short_side() > short_side) {
            self.sizes.keep(name, size);
        }
        Ok(shrunk)
    }

    fn shrink_with(
        &self,
        path: &Path,
        decoded_bytes: Option<u64>,
        shrink: impl FnOnce(&[u8]) -> Result<Option<Vec<u8>>>,
    ) -> Result<Result<Option<Shrunk>>> {
        self.memory.with_room_for(path, decoded_bytes, || {
            let mut original = Vec::new();
            decode::read_file(path, &mut original).context("it cannot be read")?;
            Ok(shrink(&original)?.map(|smaller| Shrunk { original, smaller }))
        })
    }

    /// A mask must stay as large as its image, and an image as large as its mask.
    fn restore_partners(&self, tell: &(dyn Fn(Event) + Sync)) -> Result<()> {
        self.threads.work_through(self.source.walk().take_while(|_| self.sizes.keeps_any()), |entry| {
            let Entry::File(name) = entry? else { return Ok(()) };
            let path = self.source.path(&name);
            let size = header_size(&path).filter(|size| self.sizes.is_kept(&name, *size));
            if size.is_some() && header_size(&self.destination.path(&name)) != size {
                self.destination.write(&name, |copy| self.copy(&File::open(&path)?, copy))?;
                tell(Event::Restored(&path));
            }
            Ok(())
        })
    }

    fn copy(&self, original: &File, copy: &mut File) -> io::Result<u64> {
        let mut bytes = 0;
        while !self.threads.are_interrupted() {
            match io::copy(&mut original.take(PIECE_BYTES), copy)? {
                0 => return Ok(bytes),
                piece => bytes += piece,
            }
        }
        Err(io::ErrorKind::Interrupted.into())
    }
}
