//! Times several threads reading a list of pieces.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::clock::{Deadline, Queue, on_threads};
use super::plan::{Piece, PieceKind};
use crate::recording::survey::CacheAvoidance;
use crate::samplers::page_cache::{self, DIRECT_ALIGNMENT};

const BUFFER_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Tally {
    pub seconds: f64,
    pub bytes: u64,
    /// A piece that was cut short counts in part.
    pub reads: f64,
    /// Summed over the readers.
    pub seconds_reading: f64,
    pub failures: Vec<(PathBuf, io::Error)>,
}

impl Tally {
    pub fn add(&mut self, other: Self) {
        self.seconds += other.seconds;
        self.bytes += other.bytes;
        self.reads += other.reads;
        self.seconds_reading += other.seconds_reading;
        self.failures.extend(other.failures);
    }
}

/// Starts no piece after `time`. Pieces under way get as long again to finish, since read-ahead that is abandoned
/// uses the disk without being counted.
pub fn read(pieces: &[Piece], readers: usize, method: CacheAvoidance, time: Duration, deadline: Deadline) -> Tally {
    let queue = Queue::new(pieces, deadline.within(time));
    let deadline = deadline.within(time * 2);
    let start = Instant::now();
    let tallies = on_threads(0..readers, |_| {
        let mut reader = Reader { method, deadline, buffer: vec![0; BUFFER_BYTES + DIRECT_ALIGNMENT], open: None };
        let mut tally = Tally::default();
        while let Some((_, piece)) = queue.take() {
            let piece_start = Instant::now();
            match reader.read(piece) {
                Ok(bytes) => {
                    tally.bytes += bytes;
                    tally.reads += bytes as f64 / piece.bytes() as f64;
                    tally.seconds_reading += piece_start.elapsed().as_secs_f64();
                }
                Err(error) => tally.failures.push((piece.path.to_owned(), error)),
            }
        }
        tally
    });
    let mut total = Tally { seconds: start.elapsed().as_secs_f64(), ..Tally::default() };
    tallies.into_iter().for_each(|tally| total.add(tally));
    total
}

struct Reader<'a> {
    method: CacheAvoidance,
    deadline: Deadline<'a>,
    buffer: Vec<u8>,
    /// A container stays open between pieces, as it would in a loader.
    open: Option<(&'a Path, File)>,
}

impl<'a> Reader<'a> {
    fn read(&mut self, piece: &Piece<'a>) -> io::Result<u64> {
        let mut file = match self.open.take() {
            Some((path, file)) if path == piece.path => file,
            _ => self.open(piece)?,
        };
        if piece.kind != PieceKind::WholeFile {
            file.seek(SeekFrom::Start(piece.range.start))?;
        }
        let aligned = self.buffer.as_ptr().align_offset(DIRECT_ALIGNMENT);
        let mut done = 0;
        while done < piece.bytes() {
            let wanted = (piece.bytes() - done).min(BUFFER_BYTES as u64) as usize;
            let got = file.read(&mut self.buffer[aligned..][..wanted.next_multiple_of(DIRECT_ALIGNMENT)])?;
            done += got.min(wanted) as u64;
            if got == 0 || self.deadline.has_passed() {
                break;
            }
        }
        if piece.kind != PieceKind::WholeFile {
            self.open = Some((piece.path, file));
        }
        Ok(done)
    }

    fn open(&self, piece: &Piece) -> io::Result<File> {
        let file = match self.method {
            CacheAvoidance::Eviction => File::open(piece.path)?,
            CacheAvoidance::DirectReads => page_cache::open_direct(piece.path)?,
        };
        if piece.kind == PieceKind::Scattered {
            page_cache::disable_read_ahead(&file);
        }
        Ok(file)
    }
}
