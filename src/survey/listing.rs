//! Walks a folder once, counting every file but remembering only samples, so that memory does not grow with it.

use std::collections::{BTreeMap, BinaryHeap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::clock::Deadline;
use crate::units;

/// Puts the total size within about 2% where sizes vary as much as their mean.
const SAMPLE_SIZE: usize = 10_000;
const IN_ORDER_SIZE: usize = 5_000;
/// Names such as `part.00017` would otherwise make a format of each file.
const MOST_FORMATS: usize = 64;
const EXAMPLES_PER_FORMAT: usize = 32;
const PROGRESS_EVERY: u64 = 2_000;

#[derive(Default)]
pub struct Listing {
    pub count: u64,
    pub is_complete: bool,
    pub unreadable: u64,
    /// A uniform sample, shuffled.
    pub sample: Vec<PathBuf>,
    /// The first files by name, which is how a loader that does not shuffle meets them.
    pub in_order: Vec<PathBuf>,
    pub formats: BTreeMap<String, FormatListing>,
}

#[derive(Default)]
pub struct FormatListing {
    pub count: u64,
    /// A uniform sample would miss three archives among a million labels.
    pub examples: Vec<PathBuf>,
}

/// `root` must be canonical.
pub fn list(root: &Path, deadline: Deadline, progress: &(dyn Fn(&str) + Sync)) -> Listing {
    let mut listing = Listing { is_complete: true, ..Listing::default() };
    let mut first_by_name = BinaryHeap::<OsString>::new();
    let walk = WalkDir::new(root).follow_links(true).into_iter();
    for entry in walk.filter_entry(|entry| entry.depth() == 0 || belongs(entry, root)) {
        match entry {
            Ok(entry) if entry.file_type().is_file() => {
                keep_smallest(&mut first_by_name, entry.path());
                listing.add(entry.into_path());
                if listing.count.is_multiple_of(PROGRESS_EVERY) {
                    progress(&format!("Listing files: {}", units::count(listing.count)));
                }
            }
            Err(error) if error.loop_ancestor().is_none() => listing.unreadable += 1,
            _ => {}
        }
        if deadline.has_passed() {
            listing.is_complete = false;
            break;
        }
    }
    fastrand::shuffle(&mut listing.sample);
    listing.in_order = first_by_name.into_sorted_vec().into_iter().map(PathBuf::from).collect();
    listing
}

/// Leaves out hidden entries (`.git`, `.cache`), and links up to a folder that holds the data set itself.
fn belongs(entry: &DirEntry, root: &Path) -> bool {
    let leads_up = || entry.path().canonicalize().is_ok_and(|target| root.starts_with(target));
    let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
    !(is_hidden || entry.path_is_symlink() && entry.file_type().is_dir() && leads_up())
}

fn keep_smallest(names: &mut BinaryHeap<OsString>, path: &Path) {
    if names.len() < IN_ORDER_SIZE {
        names.push(path.into());
    } else if let Some(mut largest) = names.peek_mut()
        && path.as_os_str() < largest.as_os_str()
    {
        *largest = path.into();
    }
}

impl Listing {
    fn add(&mut self, path: PathBuf) {
        self.count += 1;
        let format = self.formats.entry(self.format_of(&path)).or_default();
        format.count += 1;
        if format.examples.len() < EXAMPLES_PER_FORMAT {
            format.examples.push(path.clone());
        }
        // Reservoir sampling: every file so far is equally likely to be in the sample.
        if self.sample.len() < SAMPLE_SIZE {
            self.sample.push(path);
        } else if let Some(slot) = self.sample.get_mut(fastrand::u64(..self.count) as usize) {
            *slot = path;
        }
    }

    /// The key in `formats` that `path` counts under.
    pub fn format_of(&self, path: &Path) -> String {
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        if self.formats.len() < MOST_FORMATS || self.formats.contains_key(&extension) { extension } else { "*".into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sample_is_bounded_and_favours_neither_end() {
        let mut listing = Listing::default();
        for index in 0..50_000 {
            listing.add(format!("{}/part.{index}", if index < 25_000 { "early" } else { "late" }).into());
        }
        let early = listing.sample.iter().filter(|path| path.starts_with("early")).count();
        assert_eq!((listing.count, listing.sample.len()), (50_000, SAMPLE_SIZE));
        assert!((4_500..5_500).contains(&early), "{early}");
        assert_eq!(listing.formats.len(), MOST_FORMATS + 1);
    }
}
