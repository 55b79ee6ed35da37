//! Chooses what to read. Nothing outside the plan is ever evicted.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;

use super::inventory::{Inventory, SizedFile};
use crate::recording::survey::PIECE_BYTES;

/// The most data in each order, which bounds how much of the cache a survey can disturb.
const MOST_BYTES: u64 = 4 << 30;
/// Linux caches files in aligned runs of up to this size, and evicts only whole runs.
const BLOCK_BYTES: u64 = 2 << 20;

/// One read: a whole file, or a part of a container.
#[derive(Debug, Clone, PartialEq)]
pub struct Piece<'a> {
    pub path: &'a Path,
    pub range: Range<u64>,
    pub kind: PieceKind,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum PieceKind {
    WholeFile,
    /// Read-ahead would fetch what nobody wants.
    Scattered,
    Consecutive,
}

impl<'a> Piece<'a> {
    pub fn whole(file: &'a SizedFile) -> Self {
        Self { path: &file.path, range: 0..file.bytes, kind: PieceKind::WholeFile }
    }

    pub fn bytes(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// What must be evicted for this piece to be uncached.
    pub fn blocks(&self) -> (&'a Path, Range<u64>) {
        (self.path, self.range.start / BLOCK_BYTES * BLOCK_BYTES..self.range.end.next_multiple_of(BLOCK_BYTES))
    }
}

pub struct Plan<'a> {
    pub shuffled: Vec<Piece<'a>>,
    pub in_order: Vec<Piece<'a>>,
}

impl<'a> Plan<'a> {
    pub fn new(inventory: &'a Inventory) -> Self {
        let whole = |files: &'a [SizedFile]| up_to(MOST_BYTES, files.iter().map(Piece::whole));
        if inventory.is_packed {
            Self { shuffled: scattered(&inventory.shuffled), in_order: consecutive(&inventory.in_order) }
        } else {
            Self { shuffled: whole(&inventory.shuffled), in_order: whole(&inventory.in_order) }
        }
    }
}

/// The leading pieces that fit in `bytes`.
pub fn up_to<'a>(bytes: u64, pieces: impl Iterator<Item = Piece<'a>>) -> Vec<Piece<'a>> {
    let mut total = 0;
    let fits = |piece: &Piece| {
        total += piece.bytes();
        total <= bytes
    };
    pieces.take_while(fits).collect()
}

pub fn consecutive(files: &[SizedFile]) -> Vec<Piece<'_>> {
    up_to(MOST_BYTES, files.iter().flat_map(|file| split(file, 0..file.bytes, BLOCK_BYTES, PieceKind::Consecutive)))
}

fn scattered(files: &[SizedFile]) -> Vec<Piece<'_>> {
    let random_block = |(index, file): (usize, &SizedFile)| (index, fastrand::u64(..file.bytes) / BLOCK_BYTES);
    let draws = files.iter().enumerate().cycle().take((MOST_BYTES / BLOCK_BYTES) as usize);
    let blocks: BTreeSet<_> = draws.map(random_block).collect();
    let pieces_of = |(index, block): (usize, u64)| {
        split(&files[index], block * BLOCK_BYTES..(block + 1) * BLOCK_BYTES, PIECE_BYTES, PieceKind::Scattered)
    };
    let mut pieces: Vec<_> = blocks.into_iter().flat_map(pieces_of).collect();
    fastrand::shuffle(&mut pieces);
    pieces
}

fn split(file: &SizedFile, range: Range<u64>, bytes: u64, kind: PieceKind) -> impl Iterator<Item = Piece<'_>> {
    let end = range.end.min(file.bytes);
    let piece = move |start| Piece { path: &file.path, range: start..end.min(start + bytes), kind };
    (range.start..end).step_by(bytes as usize).map(piece)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_stay_inside_their_file_and_the_cap_and_never_repeat() {
        for bytes in [70_000_001, 3_000_000_000_000] {
            let files = [SizedFile { path: "data.h5".into(), bytes }];
            for pieces in [scattered(&files), consecutive(&files)] {
                let starts: BTreeSet<_> = pieces.iter().map(|piece| piece.range.start).collect();
                assert_eq!(starts.len(), pieces.len());
                assert!(pieces.iter().all(|piece| !piece.range.is_empty() && piece.range.end <= bytes));
                assert!((bytes.min(MOST_BYTES) / 2..=MOST_BYTES).contains(&pieces.iter().map(Piece::bytes).sum()));
            }
        }
    }
}
