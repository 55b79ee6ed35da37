//! Files that hold many samples: which those are, and what is in the ones that can be opened.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::clock::Deadline;
use super::inventory::{LARGEST_SAMPLE_BYTES, SizedFile};
use super::pictures::{self, Specimens};
use crate::images::folder::has_image_extension;
use crate::recording::survey::{Contents, Format, NOT_IMAGES};

/// These may follow a container's own extension.
const COMPRESSED: [&str; 5] = ["bz2", "gz", "lz4", "xz", "zst"];
const EXTENSIONS: [&str; 17] = [
    "7z",
    "arrayrecord",
    "arrow",
    "beton",
    "feather",
    "h5",
    "hdf5",
    "mdb",
    "mds",
    "parquet",
    "rar",
    "rec",
    "tar",
    "tfrecord",
    "tfrecords",
    "tgz",
    "zip",
];
/// Several, since shards are often sorted by class or by source.
const MOST_SHARDS: usize = 8;
const SAMPLES_PER_SHARD: usize = 64;
/// Of a shard's images, those that are kept to be decoded. The last may go beyond it.
const IMAGE_BYTES_PER_SHARD: u64 = 4_000_000;
/// A tar file pads each member to a multiple of this.
const TAR_BLOCK: u64 = 512;

pub struct Group {
    pub extension: String,
    /// In all containers.
    pub bytes: f64,
    pub paths: Vec<PathBuf>,
}

pub struct Inside {
    pub contents: Contents,
    pub specimens: Result<Specimens, String>,
}

/// What was found at the start of some shards.
#[derive(Default)]
struct Members {
    count_by_extension: BTreeMap<String, u64>,
    /// As WebDataset has it: files are one sample if their names agree up to the first dot.
    samples: u64,
    images: u64,
    /// Up to the end of the last of these members.
    bytes: u64,
    bytes_in_containers: u64,
    /// Of each shard.
    image_files: Vec<Vec<Vec<u8>>>,
}

pub fn is_container(file: &SizedFile) -> bool {
    let name = file.path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let extension = name.split('.').skip(1).filter(|part| !COMPRESSED.contains(part)).last().unwrap_or_default();
    // TensorFlow numbers its shards at the end: `train.tfrecord-00001-of-00064`.
    let extension = extension.split('-').next().unwrap_or_default();
    EXTENSIONS.contains(&extension) || file.bytes > LARGEST_SAMPLE_BYTES
}

/// An error is the reason why the samples are unknown.
pub fn look_inside(group: &Group, deadline: Deadline) -> Result<Inside, String> {
    if group.extension != "tar" {
        return Err("only uncompressed tar files can be looked into".into());
    }
    deadline.check()?;
    let (mut members, mut failure) = (Members::default(), None);
    for path in fastrand::choose_multiple(&group.paths, MOST_SHARDS) {
        failure = members.read(path, deadline).err().or(failure);
        if deadline.has_passed() {
            break;
        }
    }
    if members.samples == 0 {
        return Err(
            failure.map_or("they hold no files".into(), |_| "they are damaged, compressed or unreadable".into())
        );
    }
    if 2 * members.bytes_in_containers > members.bytes {
        return Err("they hold other containers".into());
    }
    let are_images = pictures::are_the_samples(members.images, members.count_by_extension.values().sum());
    let samples_read = if are_images { members.images } else { members.samples };
    let bytes_per_sample = members.bytes as f64 / samples_read as f64;
    let specimens = match are_images {
        true => pictures::in_memory(in_turns(members.image_files), (group.bytes / bytes_per_sample) as u64, deadline),
        false => Err(NOT_IMAGES.into()),
    };
    let mut formats: Vec<Format> =
        members.count_by_extension.into_iter().map(|(extension, count)| Format { extension, count }).collect();
    formats.sort_by_key(|format| Reverse(format.count));
    Ok(Inside { contents: Contents { samples_read, bytes_per_sample, formats }, specimens })
}

impl Members {
    /// Keeps what came before an error.
    fn read(&mut self, path: &Path, deadline: Deadline) -> io::Result<()> {
        let file = File::open(path)?;
        let length = file.metadata()?.len();
        let mut archive = tar::Archive::new(file);
        let (mut keys, mut read_up_to, mut image_bytes) = (BTreeSet::new(), 0, 0);
        let shard = self.image_files.len();
        self.image_files.push(Vec::new());
        for entry in archive.entries_with_seek()? {
            let mut entry = entry?;
            let member = SizedFile { path: entry.path()?.into_owned(), bytes: entry.size() };
            let Some(key) = sample_key(&member.path).filter(|_| entry.header().entry_type().is_file()) else {
                continue;
            };
            let has_enough = keys.len() >= SAMPLES_PER_SHARD || (!keys.is_empty() && deadline.has_passed());
            let end = entry.raw_file_position().saturating_add(member.bytes);
            if end > length || (has_enough && !keys.contains(&key)) {
                break;
            }
            if has_image_extension(&member.path) && !is_container(&member) {
                self.images += 1;
                if image_bytes < IMAGE_BYTES_PER_SHARD {
                    let mut content = Vec::new();
                    image_bytes += entry.read_to_end(&mut content)? as u64;
                    self.image_files[shard].push(content);
                }
            }
            let extension = member.path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
            *self.count_by_extension.entry(extension).or_default() += 1;
            self.samples += u64::from(keys.insert(key));
            self.bytes_in_containers += if is_container(&member) { member.bytes } else { 0 };
            self.bytes += end.next_multiple_of(TAR_BLOCK) - read_up_to;
            read_up_to = end.next_multiple_of(TAR_BLOCK);
        }
        Ok(())
    }
}

/// `None` for a hidden file, such as the `._` twin that macOS packs with each.
fn sample_key(path: &Path) -> Option<PathBuf> {
    let name = path.file_name()?.to_string_lossy();
    let stem = name.split('.').next().filter(|stem| !stem.is_empty())?;
    Some(path.with_file_name(stem))
}

/// The first of each list, then the second of each, so that whoever stops early has seen all alike.
fn in_turns<T>(lists: Vec<Vec<T>>) -> Vec<T> {
    let mut numbered: Vec<(usize, T)> = lists.into_iter().flat_map(|list| list.into_iter().enumerate()).collect();
    numbered.sort_by_key(|(position, _)| *position);
    numbered.into_iter().map(|(_, item)| item).collect()
}
