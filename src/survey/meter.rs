//! Measures uncached reading: takes pieces out of the cache, confirms it, and only then times them.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use super::clock::{Deadline, map_chunks};
use super::plan::Piece;
use super::reader::{self, Tally};
use crate::recording::survey::{CacheAvoidance, Order, Pass};
use crate::samplers::page_cache;

/// For each helper thread, where the cache can only be probed by reading.
pub const PROBES_PER_CHUNK: usize = 4;
/// A short round can flatter a rate-limited disk, so the next is never more than this many times its size.
const MOST_GROWTH: usize = 16;
/// A pass is done once this share of its time was spent on reads that count.
const ENOUGH_TIME: f64 = 0.7;
/// Data that can be read this often in so little time has nothing more to show.
const TRIVIAL_ROUNDS: usize = 20;
const TRIVIAL_SECONDS: f64 = 0.1;

pub struct Meter<'a> {
    /// The reading time that a pass aims for.
    time: Duration,
    deadline: Deadline<'a>,
    /// Why eviction was given up for direct reads.
    eviction_failure: Option<String>,
    pub unreadable: BTreeSet<PathBuf>,
}

impl<'a> Meter<'a> {
    pub fn new(time: Duration, deadline: Deadline<'a>) -> Self {
        Self { time, deadline, eviction_failure: None, unreadable: BTreeSet::new() }
    }

    pub fn method(&self) -> CacheAvoidance {
        if self.eviction_failure.is_some() { CacheAvoidance::DirectReads } else { CacheAvoidance::Eviction }
    }

    /// Reads from the front of `pool`, and moves what it used to the back: a piece read twice may come from a cache
    /// in the drive or the server. Rounds grow until one fills the time, so little is evicted that is not read.
    pub fn pass(&mut self, pool: &mut [Piece], order: Order, readers: usize) -> Result<Pass, String> {
        self.deadline.check()?;
        if let Some(reason) =
            pool.first().map_or(Some("the files are empty"), |piece| page_cache::why_always_cached(piece.path))
        {
            return Err(reason.to_owned());
        }
        let give_up = self.deadline.within(self.time * 2);
        let mut counted = Tally::default();
        let (mut size, mut previous_size) = (readers.min(pool.len()), 0);
        let mut last_error = None;
        for rounds in 1.. {
            self.uncache(&pool[..size]);
            let mut round = reader::read(&pool[..size], readers, self.method(), self.time, self.deadline);
            pool.rotate_left(size);
            for (path, error) in round.failures.drain(..) {
                last_error = Some(error);
                if self.eviction_failure.is_none() || File::open(&path).is_err() {
                    self.unreadable.insert(path);
                }
            }

            let fills_time = (size as f64 * self.time.as_secs_f64() / round.seconds) as usize;
            // Smaller rounds only served to size this one.
            if size > previous_size && round.reads > counted.reads {
                counted = Tally::default();
            }
            counted.add(round);
            let is_trivial = rounds >= TRIVIAL_ROUNDS && counted.seconds < TRIVIAL_SECONDS;
            if counted.seconds >= ENOUGH_TIME * self.time.as_secs_f64() || is_trivial || give_up.has_passed() {
                break;
            }
            (previous_size, size) = (size, fills_time.clamp(size, size * MOST_GROWTH).min(pool.len()));
        }

        if counted.bytes == 0 {
            self.deadline.check()?;
            let error = last_error.map_or("they have become empty".to_owned(), |error| error.to_string());
            return Err(match &self.eviction_failure {
                Some(failure) => format!("{failure}; and reading past the cache failed: {error}"),
                None => format!("the files cannot be read: {error}"),
            });
        }
        Ok(Pass {
            order,
            readers: readers as u32,
            bytes_per_second: counted.bytes as f64 / counted.seconds,
            reads_per_second: counted.reads / counted.seconds,
            seconds_per_read: counted.seconds_reading / counted.reads,
        })
    }

    fn uncache(&mut self, pieces: &[Piece]) {
        if self.eviction_failure.is_some() {
            return;
        }
        let failures = map_chunks(pieces, |chunk| {
            let blocks: Vec<_> = chunk.iter().map(Piece::blocks).collect();
            // Files that cannot be opened cannot be read from the cache either.
            let matters = |_: &String| chunk.iter().any(|piece| File::open(piece.path).is_ok());
            page_cache::evict_ranges(&blocks, PROBES_PER_CHUNK).err().filter(matters)
        });
        self.eviction_failure = failures.into_iter().flatten().next();
    }
}
