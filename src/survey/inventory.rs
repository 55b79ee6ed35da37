//! Sizes for the sampled files, and from them the size of the whole.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::clock::{Deadline, map_until};
use super::containers::{self, Group};
use super::listing::Listing;
use crate::recording::survey::{Files, Format};

/// Anything larger is taken for a container of samples (tar, HDF5, LMDB, Parquet) and not for one sample.
pub const LARGEST_SAMPLE_BYTES: u64 = 64_000_000;
/// Above a half, so that an archive left beside its unpacked files does not make them count as packed.
const PACKED_SHARE: f64 = 0.75;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct SizedFile {
    pub path: PathBuf,
    pub bytes: u64,
}

pub struct Inventory {
    pub files: Files,
    pub is_packed: bool,
    /// Where most of the data is in containers, of whatever size.
    pub containers: Option<Group>,
    /// The files to read, shuffled: the containers if the data is packed, and otherwise the rest. None is empty.
    pub shuffled: Vec<SizedFile>,
    pub in_order: Vec<SizedFile>,
}

/// Looks up three lists of files, each for at most `time`.
pub fn take(listing: &Listing, deadline: Deadline, time: Duration) -> Inventory {
    let look_up = |paths: &[PathBuf]| {
        let sized = |path: &PathBuf| Some(SizedFile { bytes: path.metadata().ok()?.len(), path: path.clone() });
        map_until(paths, deadline.within(time), sized)
    };
    let tried = look_up(&listing.sample);
    let sampled = tried.len() as u64;
    let sample: Vec<_> = tried.into_iter().flatten().collect();
    let rare = if sampled < listing.count { examples_of_rare_formats(listing, &sample) } else { Vec::new() };
    let rare: Vec<_> = look_up(&rare).into_iter().flatten().collect();

    let mut known: Vec<_> = sample.iter().chain(&rare).cloned().collect();
    known.sort();
    known.dedup();
    let total_bytes = estimate_total(listing, &known, |_| true);
    let packed_bytes = estimate_total(listing, &known, |file| file.bytes > LARGEST_SAMPLE_BYTES);
    let is_packed = packed_bytes > PACKED_SHARE * total_bytes;
    let containers = main_containers(listing, &known, total_bytes);
    let is_wanted = |file: &SizedFile| file.bytes > 0 && (file.bytes > LARGEST_SAMPLE_BYTES) == is_packed;

    let mut sizes: Vec<_> = sample.iter().map(|file| file.bytes).collect();
    sizes.sort_unstable();
    let percentile = |percent: usize| sizes.get(sizes.len() * percent / 100).copied().unwrap_or_default();
    let files = Files {
        count: listing.count,
        listed_all: listing.is_complete,
        sampled,
        unreadable: listing.unreadable + sampled - sample.len() as u64,
        total_bytes: total_bytes.round() as u64,
        p10_bytes: percentile(10),
        median_bytes: percentile(50),
        p90_bytes: percentile(90),
        formats: formats(listing),
    };

    let (mut shuffled, mut in_order) = match is_packed {
        true => (known.clone(), known),
        false => (sample, look_up(&listing.in_order).into_iter().flatten().collect()),
    };
    shuffled.retain(is_wanted);
    in_order.retain(is_wanted);
    fastrand::shuffle(&mut shuffled);
    Inventory { files, is_packed, containers, shuffled, in_order }
}

fn examples_of_rare_formats(listing: &Listing, sample: &[SizedFile]) -> Vec<PathBuf> {
    let seen = by_format(listing, sample);
    let formats = listing.formats.iter();
    let rare = formats.filter(|(name, format)| seen.get(*name).map_or(0, Vec::len) < format.examples.len());
    rare.flat_map(|(_, format)| format.examples.clone()).collect()
}

/// Those of the format that has the most bytes in containers.
fn main_containers(listing: &Listing, known: &[SizedFile], total_bytes: f64) -> Option<Group> {
    let bytes = estimate_total(listing, known, containers::is_container);
    if bytes <= PACKED_SHARE * total_bytes {
        return None;
    }
    let group = |(extension, mut files): (String, Vec<&SizedFile>)| {
        let weight = scaled_up(listing, &extension, &files, containers::is_container);
        files.retain(|file| containers::is_container(file));
        (weight, Group { extension, bytes, paths: files.iter().map(|file| file.path.clone()).collect() })
    };
    by_format(listing, known).into_iter().map(group).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, group)| group)
}

/// Adds up the sizes of the files that count.
fn estimate_total(listing: &Listing, known: &[SizedFile], counts: fn(&SizedFile) -> bool) -> f64 {
    by_format(listing, known).iter().map(|(format, seen)| scaled_up(listing, format, seen, counts)).sum()
}

/// The same for one format, whose unseen files are taken to be like its seen ones.
fn scaled_up(listing: &Listing, format: &str, seen: &[&SizedFile], counts: fn(&SizedFile) -> bool) -> f64 {
    let all = listing.formats.get(format).map_or(0, |format| format.count);
    let bytes: f64 = seen.iter().filter(|file| counts(file)).map(|file| file.bytes as f64).sum();
    bytes * all as f64 / seen.len() as f64
}

fn by_format<'a>(listing: &Listing, files: &'a [SizedFile]) -> BTreeMap<String, Vec<&'a SizedFile>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for file in files {
        groups.entry(listing.format_of(&file.path)).or_default().push(file);
    }
    groups
}

fn formats(listing: &Listing) -> Vec<Format> {
    let mut formats: Vec<_> =
        listing.formats.iter().map(|(name, format)| Format { extension: name.clone(), count: format.count }).collect();
    formats.sort_by_key(|format| Reverse(format.count));
    formats
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;

    use super::*;

    #[test]
    fn a_rare_huge_format_counts_even_when_the_sample_misses_it() {
        let folder = tempfile::tempdir().unwrap();
        for index in 0..100 {
            std::fs::write(folder.path().join(format!("{index}.txt")), [0; 10]).unwrap();
        }
        std::fs::File::create(folder.path().join("all.tar")).unwrap().set_len(100_000_000).unwrap();
        let (interrupted, time) = (AtomicBool::new(false), Duration::from_secs(600));
        let deadline = Deadline::after(time, &interrupted);
        let mut listing = super::super::listing::list(folder.path(), deadline, &|_| {});
        listing.sample.retain(|path| !path.ends_with("all.tar"));
        listing.sample.truncate(50);

        let inventory = take(&listing, deadline, time);
        assert_eq!((inventory.files.sampled, inventory.files.total_bytes), (50, 100_001_000));
        assert!(inventory.is_packed);
        assert_eq!(inventory.shuffled.len(), 1);
    }
}
